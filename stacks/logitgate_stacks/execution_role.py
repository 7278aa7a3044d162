"""The role that SageMaker assumes to start an endpoint's containers."""

import json

from aws_cdk import CustomResource
from aws_cdk import aws_iam as iam
from aws_cdk import aws_logs as logs
from aws_cdk.custom_resources import Provider
from constructs import Construct

from logitgate.aws import names
from logitgate.manifest import Hosting
from logitgate_adapter.contract.decisions import short_hash
from logitgate_build import layout
from logitgate_stacks.chains import shared
from logitgate_stacks.functions import handler_function, handler_role, provider
from logitgate_stacks.policies import acknowledge_wildcards, allow, named_arn
from logitgate_stacks.release import StagedRelease
from logitgate_stacks.storage import log_group_arn

_LOGGING = "logs:CreateLogGroup logs:CreateLogStream logs:DescribeLogStreams logs:PutLogEvents"
_NETWORK = (
    "ec2:CreateNetworkInterface ec2:CreateNetworkInterfacePermission ec2:DeleteNetworkInterface "
    "ec2:DeleteNetworkInterfacePermission ec2:DescribeDhcpOptions ec2:DescribeNetworkInterfaces "
    "ec2:DescribeSecurityGroups ec2:DescribeSubnets ec2:DescribeVpcEndpoints ec2:DescribeVpcs"
)


def execution_role(
    scope: Construct,
    endpoint_name: str,
    release: StagedRelease,
    hosting: Hosting,
    *,
    batch: bool,
    component: bool = False,
) -> iam.Role:
    """Creates an endpoint's role. With `batch`, it can also run Batch Transform jobs."""
    role = iam.Role(scope, "Role", assumed_by=iam.ServicePrincipal("sagemaker.amazonaws.com"))
    release.grant_read(role)
    release.image.grant_pull(role)
    groups = [names.endpoint_log_group(endpoint_name)]
    if component:
        groups.append(names.endpoint_log_group(endpoint_name, component=True))
    if batch:
        release.storage.grant_read(role, layout.BATCH)
        release.storage.grant_write(role, layout.BATCH)
        groups.append(names.TRANSFORM_LOG_GROUP)
        if hosting.kms_key:  # SageMaker's guide asks for this wherever a job's output names a key.
            allow(role, "kms:Encrypt", hosting.kms_key)
    for arn in (log_group_arn(scope, group) for group in groups):
        allow(role, _LOGGING, arn, f"{arn}:*", why="SageMaker names the log streams.")
    allow(role, "cloudwatch:PutMetricData", "*", why="Metrics have no ARNs.")
    alarms = named_arn(scope, "cloudwatch", "alarm", f"{endpoint_name}-rollback-*")
    allow(role, "cloudwatch:DescribeAlarms", alarms, why="Each new fleet has alarms of its own.")
    # CreateModel uses the grants at once, but IAM takes a while to spread them. Staging the release
    # after the role is made gives IAM that time.
    release.build.node.add_dependency(role)
    return role


def cleanup_delays(
    scope: Construct, role: iam.Role, hosting: Hosting, log_group: logs.ILogGroup
) -> list[CustomResource]:
    """Grants the role the VPC and the key. Make the model depend on the resources returned.

    SageMaker removes a fleet's network interfaces and key grants in this role, for some minutes
    after the fleet has gone. So these grants have a policy that is replaced and never edited, and a
    resource that is slow to delete stands between that policy and the model.
    """
    grants = [(_NETWORK, "*")] if hosting.vpc else []
    if hosting.kms_key:
        grants.append(("kms:CreateGrant kms:DescribeKey", hosting.kms_key))
    if not grants:
        return []
    name = short_hash(json.dumps([bool(hosting.vpc), hosting.kms_key]))[:8]
    statements = [iam.PolicyStatement(actions=it.split(), resources=[arn]) for it, arn in grants]
    policy = iam.Policy(role, f"Cleanup-{name}", roles=[role], statements=statements)
    acknowledge_wildcards(policy, ["*"], "SageMaker makes network interfaces as it needs.")
    token = shared(scope, "DelayProvider", _delay_provider, log_group).service_token
    delay = CustomResource(
        scope, f"Delay-{name}", resource_type="Custom::LogitgateDelay", service_token=token
    )
    delay.node.add_dependency(policy)
    return [delay]


def _delay_provider(scope: Construct, id: str, log_group: logs.ILogGroup) -> Provider:
    role = handler_role(scope, "DelayRole", log_group)
    handler = handler_function(scope, "Delay", "delay.on_event", role=role, log_group=log_group)
    return provider(scope, id, handler, log_group=log_group)
