"""How applications find an endpoint or a decision, and get the right to call it."""

from aws_cdk import CfnOutput
from aws_cdk import aws_iam as iam
from aws_cdk import aws_ssm as ssm
from constructs import Construct

from logitgate.aws import names
from logitgate.aws.route_pages import pages_path
from logitgate.manifest import Manifest
from logitgate.releases.placement import route_pages
from logitgate_stacks.endpoint import HostedEndpoint


def publish(endpoint: HostedEndpoint, environment: str, name: str) -> None:
    """Publishes an endpoint's name and invoke policy as SSM parameters and stack outputs.

    They are not exports, because an export in use would block the endpoint's removal.
    """
    policy = iam.ManagedPolicy(
        endpoint, "Invoke", description=f"Invokes {endpoint.endpoint_name}, and nothing else"
    )
    endpoint.grant_invoke(policy)
    for id, key, value in (
        ("Name", "name", endpoint.endpoint.attr_endpoint_name),
        ("InvokePolicy", "invoke-policy", policy.managed_policy_arn),
    ):
        CfnOutput(endpoint, id, value=value)
        path = names.parameter_name(environment, name, key)
        ssm.StringParameter(endpoint, f"{id}Parameter", parameter_name=path, string_value=value)
    CfnOutput(endpoint, "Release", value=endpoint.release.release_id)


def publish_routes(
    scope: Construct, manifest: Manifest, environment: str
) -> list[ssm.StringParameter]:
    """Publishes the SSM parameters that `Client.for_environment` reads.

    Make them depend on the endpoints, so that no route leads to one that is not ready.
    """
    return [
        ssm.StringParameter(
            scope,
            f"Routes{number}",
            parameter_name=f"{pages_path(environment)}/{number}",
            string_value=page,
        )
        for number, page in enumerate(route_pages(manifest, environment), start=1)
    ]
