"""Lambda functions made from the modules in `handler/`."""

from pathlib import Path

from aws_cdk import Duration
from aws_cdk import aws_iam as iam
from aws_cdk import aws_lambda as lambda_
from aws_cdk import aws_logs as logs
from aws_cdk.custom_resources import Provider
from constructs import Construct

from logitgate_stacks.policies import acknowledge, acknowledge_wildcards


def handler_role(scope: Construct, id: str, log_group: logs.ILogGroup) -> iam.Role:
    role = iam.Role(scope, id, assumed_by=iam.ServicePrincipal("lambda.amazonaws.com"))
    log_group.grant_write(role)
    return role


def handler_function(
    scope: Construct, id: str, handler: str, *, role: iam.IRole, log_group: logs.ILogGroup
) -> lambda_.Function:
    """Creates a function from one module of `handler/`. Write `handler` as MODULE.FUNCTION."""
    folder, module = Path(__file__).with_name("handler"), handler.partition(".")[0]
    return lambda_.Function(
        scope,
        id,
        runtime=lambda_.Runtime.PYTHON_3_14,
        code=lambda_.Code.from_asset(str(folder), exclude=["*", ".*", f"!{module}.py"]),
        handler=handler,
        role=role,
        timeout=Duration.minutes(5),
        memory_size=256,
        log_group=log_group,
    )


def provider(
    scope: Construct,
    id: str,
    on_event: lambda_.Function,
    *,
    log_group: logs.ILogGroup,
    is_complete: lambda_.Function | None = None,
    total_timeout: Duration | None = None,
) -> Provider:
    """Wraps a custom resource's handlers in the CDK's provider framework."""
    framework = Provider(
        scope,
        id,
        on_event_handler=on_event,
        is_complete_handler=is_complete,
        query_interval=Duration.seconds(15) if is_complete else None,
        total_timeout=total_timeout,
        log_group=log_group,
        disable_waiter_state_machine_logging=True if is_complete else None,
    )
    own = [child for child in framework.node.children if isinstance(child, lambda_.Function)]
    versions = [f"{it.function_arn}:*" for it in (on_event, is_complete, *own) if it]
    acknowledge_wildcards(framework, versions, "The CDK grants a function with its versions.")
    basic = "arn:<AWS::Partition>:iam::aws:policy/service-role/AWSLambdaBasicExecutionRole"
    acknowledge(framework, f"IAM4[Policy::{basic}]", "The CDK's functions write logs through it.")
    if is_complete:
        for rule in ("SF1", "SF2"):
            acknowledge(framework, rule, "The CDK's waiter only calls a function, which logs.")
    return framework
