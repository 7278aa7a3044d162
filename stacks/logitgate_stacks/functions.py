"""Lambda functions made from the modules in `handler/`."""

from pathlib import Path

from aws_cdk import Duration
from aws_cdk import aws_iam as iam
from aws_cdk import aws_lambda as lambda_
from aws_cdk import aws_logs as logs
from constructs import Construct


def handler_role(scope: Construct, id: str, log_group: logs.ILogGroup) -> iam.Role:
    role = iam.Role(scope, id, assumed_by=iam.ServicePrincipal("lambda.amazonaws.com"))
    log_group.grant_write(role)
    return role


def handler_function(
    scope: Construct, id: str, handler: str, *, role: iam.IRole, log_group: logs.ILogGroup
) -> lambda_.Function:
    """`handler` is MODULE.FUNCTION."""
    folder, module = Path(__file__).with_name("handler"), handler.partition(".")[0]
    return lambda_.Function(
        scope,
        id,
        runtime=lambda_.Runtime.PYTHON_3_13,
        code=lambda_.Code.from_asset(str(folder), exclude=["*", ".*", f"!{module}.py"]),
        handler=handler,
        role=role,
        timeout=Duration.minutes(5),
        memory_size=256,
        log_group=log_group,
    )
