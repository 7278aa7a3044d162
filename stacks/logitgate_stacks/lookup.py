"""How applications find an endpoint, and get the right to call it."""

from aws_cdk import CfnOutput
from aws_cdk import aws_iam as iam
from aws_cdk import aws_ssm as ssm

from logitgate.aws import names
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
