"""The tags and the permissions boundary that an account's owners require."""

from aws_cdk import Tags
from aws_cdk import aws_iam as iam
from constructs import Construct, IConstruct

from logitgate.manifest import Hosting


def govern(scope: IConstruct, environment: str, hosting: Hosting) -> None:
    """Tags everything below `scope`, and sets the boundary on its roles, even the CDK's own."""
    for key, value in {**hosting.tags, "logitgate:environment": environment}.items():
        Tags.of(scope).add(key, value)
    if boundary := hosting.permissions_boundary:
        assert isinstance(scope, Construct)
        policies = iam.ManagedPolicy
        by_arn = boundary.startswith("arn:")
        find = policies.from_managed_policy_arn if by_arn else policies.from_managed_policy_name
        iam.PermissionsBoundary.of(scope).apply(find(scope, "Boundary", boundary))
