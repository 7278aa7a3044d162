"""The CodeBuild projects, and the custom resource that makes CloudFormation wait for a build."""

import tempfile
from collections.abc import Mapping
from pathlib import Path

from aws_cdk import CustomResource, Duration, Stack
from aws_cdk import aws_codebuild as codebuild
from aws_cdk import aws_iam as iam
from aws_cdk import aws_lambda as lambda_
from aws_cdk import aws_s3_assets as assets
from aws_cdk import custom_resources as cr
from constructs import Construct

import logitgate_build
from logitgate.instances import Hardware
from logitgate.releases import ADAPTER_FOLDER
from logitgate_build.context import source_files, write_files
from logitgate_stacks.functions import handler_function, handler_role
from logitgate_stacks.storage import Storage

# CloudFormation gives a custom resource an hour. The handler tries to start a build for up to 4
# minutes and then waits for up to 52, so that it is the one to report, with the log's address.
_QUEUED = Duration.minutes(10)
_BUILD = Duration.minutes(40)
_PROVIDER = Duration.minutes(55)


class Builds(Construct):
    """Runs a stack's builds one after another, since a new account may run only one at a time."""

    def __init__(
        self, scope: Construct, id: str, *, storage: Storage, hub_token_secret: str | None = None
    ) -> None:
        """`hub_token_secret` is a secret's name or ARN. Without it, hub downloads are anonymous."""
        super().__init__(scope, id)
        self.storage = storage
        self._source = self._job_source()
        self._last: CustomResource | None = None
        self._image_projects: dict[str, codebuild.Project] = {}
        self._role = handler_role(self, "HandlerRole", storage.build_logs)
        storage.build_logs.grant(self._role, "logs:GetLogEvents")
        self._provider = cr.Provider(
            self,
            "Provider",
            on_event_handler=self._handler("Start", "on_event"),
            is_complete_handler=self._handler("Poll", "is_complete"),
            query_interval=Duration.seconds(15),
            total_timeout=_PROVIDER,
            log_group=storage.build_logs,
            disable_waiter_state_machine_logging=True,
        )
        token = {}
        if hub_token_secret:
            token["HF_TOKEN"] = codebuild.BuildEnvironmentVariable(
                type=codebuild.BuildEnvironmentVariableType.SECRETS_MANAGER, value=hub_token_secret
            )
        self.staging_project = self._project(
            "Staging",
            "Fetches a pinned model, verifies it and stages it in S3",
            codebuild.BuildEnvironment(
                build_image=codebuild.LinuxBuildImage.AMAZON_LINUX_2023_5,
                compute_type=codebuild.ComputeType.SMALL,
                environment_variables=token,
            ),
        )

    @property
    def handler(self) -> iam.IGrantable:
        """Checks whether a build's output exists, and needs the grants to do so."""
        return self._role

    def image_project(self, hardware: Hardware) -> codebuild.Project:
        """One project for each architecture, made when first needed."""
        arm = hardware is Hardware.GRAVITON
        name = "ImageArm" if arm else "ImageX86"
        if name not in self._image_projects:
            self._image_projects[name] = self._project(
                name,
                "Builds the adapter onto AWS's llama.cpp container",
                codebuild.BuildEnvironment(
                    build_image=codebuild.LinuxArmBuildImage.AMAZON_LINUX_2023_STANDARD_3_0
                    if arm
                    else codebuild.LinuxBuildImage.AMAZON_LINUX_2023_5,
                    compute_type=codebuild.ComputeType.SMALL,
                    privileged=True,  # Docker needs it.
                ),
            )
        return self._image_projects[name]

    def run(
        self,
        scope: Construct,
        *,
        project: codebuild.Project,
        job: Mapping[str, object],
        output: Mapping[str, object],
    ) -> CustomResource:
        """A resource that is complete once `output` exists, and runs `job` if it does not."""
        build = CustomResource(
            scope,
            "Build",
            resource_type="Custom::LogitgateBuild",
            service_token=self._provider.service_token,
            properties={
                "Project": project.project_name,
                "Job": Stack.of(self).to_json_string(job),
                "Output": output,
            },
        )
        # A reference waits for a resource alone, and not for its role's policy.
        build.node.add_dependency(project, self._role, *filter(None, [self._last]))
        self._last = build
        return build

    def _job_source(self) -> codebuild.ISource:
        files = {
            **source_files(Path(logitgate_build.__file__).parent, "logitgate_build/"),
            **source_files(ADAPTER_FOLDER, "logitgate_adapter/"),
        }
        with tempfile.TemporaryDirectory() as folder:
            write_files(files, Path(folder))
            asset = assets.Asset(self, "Source", path=folder)
        return codebuild.Source.s3(bucket=asset.bucket, path=asset.s3_object_key)

    def _project(
        self, name: str, description: str, environment: codebuild.BuildEnvironment
    ) -> codebuild.Project:
        log = codebuild.CloudWatchLoggingOptions(log_group=self.storage.build_logs, prefix=name)
        project = codebuild.Project(
            self,
            name,
            description=description,
            source=self._source,
            build_spec=codebuild.BuildSpec.from_source_filename("logitgate_build/buildspec.yml"),
            environment=environment,
            timeout=_BUILD,
            queued_timeout=_QUEUED,
            logging=codebuild.LoggingOptions(cloud_watch=log),
            grant_report_group_permissions=False,
        )
        iam.Grant.add_to_principal(
            grantee=self._role,
            actions=["codebuild:StartBuild", "codebuild:BatchGetBuilds", "codebuild:StopBuild"],
            resource_arns=[project.project_arn],
        )
        return project

    def _handler(self, name: str, function: str) -> lambda_.Function:
        log_group = self.storage.build_logs
        return handler_function(
            self, name, f"await_build.{function}", role=self._role, log_group=log_group
        )
