"""What an environment keeps: models, images, history and logs."""

from aws_cdk import CfnResource, CustomResource, Duration, RemovalPolicy, Stack
from aws_cdk import aws_ecr as ecr
from aws_cdk import aws_iam as iam
from aws_cdk import aws_kms as kms
from aws_cdk import aws_logs as logs
from aws_cdk import aws_s3 as s3
from constructs import Construct, IConstruct

from logitgate.aws import names
from logitgate.aws.instances import Hardware
from logitgate.manifest.environment import LOG_DAYS
from logitgate_build import layout
from logitgate_stacks.functions import handler_function, handler_role, provider
from logitgate_stacks.policies import acknowledge, allow, named_arn

_RETAIN = {True: "true", False: "false", None: "unset"}

_CLEANUP = "Custom::S3AutoDeleteObjectsCustomResourceProvider"
_WRITE = "s3:AbortMultipartUpload s3:PutObject"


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


class Storage(Construct):
    """A bucket, a repository for each kind of hardware, and log groups.

    Give it a stack of its own. A deploy that fails then rolls back without deleting its finished
    builds, or the logs that say what went wrong.
    """

    def __init__(
        self,
        scope: Construct,
        id: str,
        *,
        environment: str,
        retain: bool | None,
        kms_key: str | None = None,
        log_days: int = LOG_DAYS,
    ) -> None:
        """Creates the storage. With `retain`, the history, models, images and logs outlive it.

        With None they do not, but a deploy fails if they were retained until then.
        `kms_key` is a key's ARN. Without it, each service encrypts with its own key.
        """
        super().__init__(scope, id)
        stack = Stack.of(self)
        self.environment, self.kms_key = environment, kms_key
        key = kms.Key.from_key_arn(self, "Key", kms_key) if kms_key else None
        # Plain RETAIN would leave a failed first deploy's empty bucket in the way of the second.
        removal = RemovalPolicy.RETAIN_ON_UPDATE_OR_DELETE if retain else RemovalPolicy.DESTROY
        bucket_name = names.bucket_name(environment, stack.account, stack.region)
        self._bucket_arn = f"arn:{stack.partition}:s3:::{bucket_name}"
        self.bucket = s3.Bucket(
            self,
            "Bucket",
            bucket_name=bucket_name,
            block_public_access=s3.BlockPublicAccess.BLOCK_ALL,
            encryption=s3.BucketEncryption.KMS if key else s3.BucketEncryption.S3_MANAGED,
            encryption_key=key,
            bucket_key_enabled=True if key else None,
            enforce_ssl=True,
            versioned=True,
            lifecycle_rules=_lifecycle(),
            removal_policy=removal,
            # Turning this off removes a resource that empties the bucket as it goes. It spares a
            # bucket without the CDK's tag, which the same update has removed by then.
            auto_delete_objects=not retain,
        )
        acknowledge(self.bucket, "S1", "Versions keep every write. Audit reads with CloudTrail.")
        # All three repositories always exist: an empty one is free, and no edit can then delete one
        # that is in use. They have no lifecycle rule, since every scale-out pulls the deployed
        # digest again.
        self.repositories = {
            hardware: ecr.Repository(
                self,
                f"{hardware.value.title()}Repository",
                repository_name=names.repository_name(environment, hardware),
                image_tag_mutability=ecr.TagMutability.IMMUTABLE,
                image_scan_on_push=True,
                encryption_key=key,
                removal_policy=removal,
                empty_on_delete=not retain,
            )
            for hardware in Hardware
        }
        self.build_logs = logs.LogGroup(
            self,
            "BuildLogs",
            encryption_key=key,
            removal_policy=removal,
        )
        group = self.build_logs.node.default_child
        assert isinstance(group, logs.CfnLogGroup)
        group.retention_in_days = log_days  # The construct takes a name and not a number.
        self.endpoint_logs = EndpointLogs(
            self,
            environment=environment,
            retain=retain,
            kms_key=kms_key,
            handler_logs=self.build_logs,
            days=log_days,
        )
        # That resource may refuse to end a retention, and must do so before these change.
        if retain is None:
            for kept in (self.bucket, *self.repositories.values()):
                kept.node.add_dependency(self.endpoint_logs.resource)
        self.cleanup = None if retain else self._collect_cleanup_logs()
        """The CDK's function that empties the bucket. It is a child of the stack, not of this."""

    def export_all(self) -> None:
        """Exports everything that other stacks may use, whether or not they use it now.

        The set of exports stays fixed, because an export that is in use cannot be removed.
        """
        values = [self.bucket.bucket_name, self.bucket.bucket_arn]
        values += [self.build_logs.log_group_name, self.build_logs.log_group_arn]
        for repository in self.repositories.values():
            values += [repository.repository_name, repository.repository_arn]
        for value in values:
            Stack.of(self).export_value(value)

    def grant_read(self, grantee: iam.IGrantable, prefix: str) -> iam.Grant:
        # Without ListBucket, S3 answers 403 for a key that is merely absent.
        listing = allow(grantee, "s3:ListBucket", self._bucket_arn)
        return listing.combine(self._grant(grantee, "s3:GetObject", prefix, "kms:Decrypt"))

    def grant_write(self, grantee: iam.IGrantable, prefix: str) -> iam.Grant:
        """Grants writes, but never deletes, under a prefix. Multipart uploads need kms:Decrypt."""
        return self._grant(grantee, _WRITE, prefix, "kms:Decrypt kms:GenerateDataKey")

    def _grant(self, grantee: iam.IGrantable, actions: str, prefix: str, on_key: str) -> iam.Grant:
        if self.kms_key:
            allow(grantee, on_key, self.kms_key)
        why = "Objects are named by their content, and an update needs the old and the new."
        return allow(grantee, actions, f"{self._bucket_arn}/{prefix}*", why=why)

    def _collect_cleanup_logs(self) -> IConstruct:
        """Makes the cleanup function use the build logs, as its own group would never expire."""
        cleanup = Stack.of(self).node.find_child(_CLEANUP)
        function = cleanup.node.find_child("Handler")
        assert isinstance(function, CfnResource)
        function.add_property_override("LoggingConfig.LogGroup", self.build_logs.log_group_name)
        return cleanup


def _lifecycle() -> list[s3.LifecycleRule]:
    """Returns the bucket's lifecycle rules.

    Models, releases and history never expire, because a scale-out or a rollback may need them.
    """
    day, month = Duration.days(1), Duration.days(30)
    return [
        s3.LifecycleRule(abort_incomplete_multipart_upload_after=day),
        s3.LifecycleRule(prefix=layout.LOCK, noncurrent_version_expiration=day),
        *(
            s3.LifecycleRule(prefix=prefix, expiration=month, noncurrent_version_expiration=day)
            for prefix in layout.SCRATCH
        ),
    ]
