"""What an environment keeps: models, images and logs."""

from collections.abc import Iterable

from aws_cdk import ArnFormat, CfnResource, CustomResource, Duration, RemovalPolicy, Stack
from aws_cdk import aws_ecr as ecr
from aws_cdk import aws_iam as iam
from aws_cdk import aws_logs as logs
from aws_cdk import aws_s3 as s3
from aws_cdk.custom_resources import Provider
from constructs import Construct

from logitgate import names
from logitgate.instances import Hardware
from logitgate_stacks.functions import handler_function, handler_role

LOG_RETENTION, LOG_DAYS = logs.RetentionDays.ONE_MONTH, 30


def log_group_arn(scope: Construct, name: str) -> str:
    return Stack.of(scope).format_arn(
        service="logs",
        resource="log-group",
        resource_name=name,
        arn_format=ArnFormat.COLON_RESOURCE_NAME,
    )


class Storage(Construct):
    """A bucket, a repository for each kind of hardware, and log groups.

    Give it a stack of its own. A deploy that fails then rolls back without taking along its
    finished builds, or the logs that say what went wrong.
    """

    def __init__(
        self,
        scope: Construct,
        id: str,
        *,
        environment: str,
        retain: bool,
        endpoints: Iterable[str] = (),
    ) -> None:
        """With `retain`, models, images and the logs of the `endpoints` survive the stack."""
        super().__init__(scope, id)
        stack = Stack.of(self)
        # Plain RETAIN would leave a failed first deploy's empty bucket in the way of the second.
        removal = RemovalPolicy.RETAIN_ON_UPDATE_OR_DELETE if retain else RemovalPolicy.DESTROY
        self.bucket = s3.Bucket(
            self,
            "Bucket",
            bucket_name=names.bucket_name(environment, stack.account, stack.region),
            block_public_access=s3.BlockPublicAccess.BLOCK_ALL,
            encryption=s3.BucketEncryption.S3_MANAGED,
            enforce_ssl=True,
            versioned=True,
            lifecycle_rules=[
                s3.LifecycleRule(abort_incomplete_multipart_upload_after=Duration.days(1))
            ],
            removal_policy=removal,
            auto_delete_objects=not retain,
        )
        # All three always exist: an empty one is free, and no edit can delete one that is in use.
        # No lifecycle rule either, since every scale-out pulls the deployed digest again.
        self.repositories = {
            hardware: ecr.Repository(
                self,
                f"{hardware.value.title()}Repository",
                repository_name=names.repository_name(environment, hardware),
                image_tag_mutability=ecr.TagMutability.IMMUTABLE,
                image_scan_on_push=True,
                removal_policy=removal,
                empty_on_delete=not retain,
            )
            for hardware in Hardware
        }
        self.build_logs = logs.LogGroup(
            self, "BuildLogs", retention=LOG_RETENTION, removal_policy=RemovalPolicy.DESTROY
        )
        self._manage_endpoint_logs(environment, endpoints, retain=retain)
        if not retain:
            self._collect_cleanup_logs()

    def export_all(self) -> None:
        """Exports what other stacks may use, needed or not: an export in use cannot be removed."""
        values = [self.bucket.bucket_name, self.bucket.bucket_arn]
        values += [self.build_logs.log_group_name, self.build_logs.log_group_arn]
        for repository in self.repositories.values():
            values += [repository.repository_name, repository.repository_arn]
        for value in values:
            Stack.of(self).export_value(value)

    def _manage_endpoint_logs(
        self, environment: str, endpoints: Iterable[str], *, retain: bool
    ) -> None:
        def group(endpoint: str) -> str:
            return names.endpoint_log_group(names.endpoint_name(environment, endpoint))

        role = handler_role(self, "LogsRole", self.build_logs)
        iam.Grant.add_to_principal(
            grantee=role,
            actions=["logs:CreateLogGroup", "logs:DeleteLogGroup", "logs:PutRetentionPolicy"],
            resource_arns=[log_group_arn(self, group("*"))],
        )
        handler = handler_function(
            self, "LogsHandler", "log_groups.on_event", role=role, log_group=self.build_logs
        )
        provider = Provider(
            self, "LogsProvider", on_event_handler=handler, log_group=self.build_logs
        )
        CustomResource(
            self,
            "EndpointLogs",
            resource_type="Custom::LogitgateLogs",
            service_token=provider.service_token,
            properties={
                "Names": sorted(map(group, endpoints)),
                "Days": str(LOG_DAYS),
                "Retain": "true" if retain else "false",
            },
        )

    def _collect_cleanup_logs(self) -> None:
        """The CDK's function that empties the bucket would leave a log group that never expires."""
        provider = Stack.of(self).node.find_child(
            "Custom::S3AutoDeleteObjectsCustomResourceProvider"
        )
        function = provider.node.find_child("Handler")
        assert isinstance(function, CfnResource)
        function.add_property_override("LoggingConfig.LogGroup", self.build_logs.log_group_name)
