"""IAM grants, each beside the reason that cdk-nag is given for it, and the owners' guardrails."""

from collections.abc import Iterable
from typing import Any

from aws_cdk import Acknowledgment, ArnFormat, Stack, Tags, Validations
from aws_cdk import aws_iam as iam
from constructs import Construct, IConstruct

from logitgate.manifest import Hosting

ECR_PULL = "ecr:BatchCheckLayerAvailability ecr:BatchGetImage ecr:GetDownloadUrlForLayer"
ECR_PUSH = "ecr:CompleteLayerUpload ecr:InitiateLayerUpload ecr:PutImage ecr:UploadLayerPart"


def allow(
    grantee: iam.IGrantable, actions: str, *resources: str, why: str | None = None
) -> iam.Grant:
    """Grants the actions. `why` justifies only these resources' wildcards to cdk-nag."""
    if why and isinstance(grantee, Construct):
        acknowledge_wildcards(grantee, resources, why)
    return iam.Grant.add_to_principal(
        grantee=grantee, actions=actions.split(), resource_arns=list(resources)
    )


def allow_pull(grantee: iam.IGrantable, repository_arn: str) -> iam.Grant:
    allow(grantee, "ecr:GetAuthorizationToken", "*", why="An ECR login has no resource.")
    return allow(grantee, ECR_PULL, repository_arn)


def acknowledge(scope: IConstruct, finding: str, reason: str) -> None:
    Validations.of(scope).acknowledge(Acknowledgment(id=f"AwsSolutions-{finding}", reason=reason))


def acknowledge_wildcards(scope: IConstruct, resources: Iterable[str], reason: str) -> None:
    for arn in resources:
        if "*" in arn:
            acknowledge(scope, f"IAM5[Resource::{_flat(Stack.of(scope).resolve(arn))}]", reason)


def named_arn(scope: Construct, service: str, resource: str, name: str) -> str:
    """Returns an ARN that ends in RESOURCE:NAME."""
    return Stack.of(scope).format_arn(
        service=service,
        resource=resource,
        resource_name=name,
        arn_format=ArnFormat.COLON_RESOURCE_NAME,
    )


def _flat(value: Any) -> str:
    """Formats a template's value as cdk-nag writes it in a finding."""
    match value:
        case {"Fn::Join": [separator, parts]}:
            return str(separator).join(map(_flat, parts))
        case {"Fn::GetAtt": [name, attribute]}:
            return f"<{name}.{attribute}>"
        case {"Fn::Sub": str(text)}:
            return text.replace("${", "<").replace("}", ">")
        case {"Ref": name}:
            return f"<{name}>"
    return str(value)


def apply_tags_and_boundary(scope: IConstruct, environment: str, hosting: Hosting) -> None:
    """Tags everything below `scope`, and sets the boundary on its roles, even the CDK's own."""
    for key, value in {**hosting.tags, "logitgate:environment": environment}.items():
        Tags.of(scope).add(key, value)
    if boundary := hosting.permissions_boundary:
        assert isinstance(scope, Construct)
        policies = iam.ManagedPolicy
        by_arn = boundary.startswith("arn:")
        find = policies.from_managed_policy_arn if by_arn else policies.from_managed_policy_name
        iam.PermissionsBoundary.of(scope).apply(find(scope, "Boundary", boundary))
