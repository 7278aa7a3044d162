"""The log groups of an environment's endpoints."""

from aws_cdk import CfnResource, CustomResource, Stack
from aws_cdk import aws_logs as logs
from constructs import Construct

from logitgate.aws import names
from logitgate.manifest.environment import LOG_DAYS
from logitgate_stacks.functions import handler_function, handler_role, provider
from logitgate_stacks.policies import allow, named_arn

_RETAIN = {True: "true", False: "false", None: "unset"}


def log_group_arn(scope: Construct, name: str) -> str:
    return named_arn(scope, "logs", "log-group", name)


class EndpointLogs:
    """Makes each log group before SageMaker does, so it expires and can have metric filters."""

    def __init__(
        self,
        scope: Construct,
        *,
        environment: str,
        retain: bool | None,
        kms_key: str | None,
        handler_logs: logs.ILogGroup,
        days: int = LOG_DAYS,
    ) -> None:
        self._environment = environment
        self._groups: set[str] = set()
        role = handler_role(scope, "LogsRole", handler_logs)
        groups = [log_group_arn(scope, group) for group in self._groups_of("*", component=True)]
        actions = "logs:CreateLogGroup logs:DeleteLogGroup logs:PutRetentionPolicy"
        allow(role, actions, *groups, why="An endpoint's removal must not take its grant along.")
        allow(role, "cloudformation:DescribeStacks", Stack.of(scope).stack_id)
        if kms_key:
            allow(role, "logs:AssociateKmsKey", *groups)
            allow(role, "kms:DescribeKey", kms_key)
        handler = handler_function(
            scope, "LogsHandler", "log_groups.on_event", role=role, log_group=handler_logs
        )
        framework = provider(scope, "LogsProvider", handler, log_group=handler_logs)
        settings = {"Names": [], "Days": str(days), "Retain": _RETAIN[retain]}
        self.resource = CustomResource(
            scope,
            "EndpointLogs",
            resource_type="Custom::LogitgateLogs",
            service_token=framework.service_token,
            properties=settings | ({"Key": kms_key} if kms_key else {}),
        )

    def add(self, endpoint: str, *, component: bool = False) -> None:
        self._groups.update(self._groups_of(endpoint, component=component))
        resource = self.resource.node.default_child
        assert isinstance(resource, CfnResource)
        resource.add_property_override("Names", sorted(self._groups))

    def _groups_of(self, endpoint: str, *, component: bool) -> list[str]:
        name = names.endpoint_name(self._environment, endpoint)
        return [names.endpoint_log_group(name, component=it) for it in sorted({False, component})]
