"""The CodeBuild projects, and the custom resource that makes CloudFormation wait for a build."""

import tempfile
from collections.abc import Iterable, Mapping
from functools import cached_property
from pathlib import Path

from aws_cdk import CustomResource, Duration, Stack
from aws_cdk import aws_codebuild as codebuild
from aws_cdk import aws_iam as iam
from aws_cdk import aws_lambda as lambda_
from aws_cdk import aws_s3_assets as assets
from constructs import Construct

import logitgate_build
from logitgate.aws import names
from logitgate.aws.instances import Hardware
from logitgate.manifest.environment import BuildSettings, BuildVpc
from logitgate.manifest.values import secret_id
from logitgate.releases import ADAPTER_FOLDER
from logitgate_build import layout
from logitgate_build.artifacts import S3Source
from logitgate_build.context import source_files, write_files
from logitgate_build.mirrors import CodeArtifactIndex, Mirror
from logitgate_stacks.functions import handler_function, handler_role, provider
from logitgate_stacks.policies import acknowledge, acknowledge_wildcards, allow, named_arn
from logitgate_stacks.storage import Storage

# CloudFormation gives a custom resource an hour. The handler tries to start a build for up to 4
# minutes and then waits for up to 52, so that it times out first and can report the log's address.
_QUEUED = Duration.minutes(10)
_BUILD = Duration.minutes(40)
_PROVIDER = Duration.minutes(55)

Variables = dict[str, codebuild.BuildEnvironmentVariable]

_SERVICE = "codebuild.amazonaws.com"
_NETWORK = (
    "ec2:CreateNetworkInterface ec2:DeleteNetworkInterface ec2:DescribeDhcpOptions "
    "ec2:DescribeNetworkInterfaces ec2:DescribeSecurityGroups ec2:DescribeSubnets ec2:DescribeVpcs"
)


class Builds(Construct):
    """Runs a stack's builds one after another, since a new account may run only one at a time."""

    def __init__(
        self,
        scope: Construct,
        id: str,
        *,
        storage: Storage,
        hub_token_secret: str | None = None,
        settings: BuildSettings | None = None,
    ) -> None:
        """Sets up the builds' custom resource. Each project is made when it is first needed.

        `hub_token_secret` is a secret's name or ARN. Without it, hub downloads are anonymous.
        Without `settings`, builds run outside any VPC and use no mirror.
        """
        super().__init__(scope, id)
        self.storage = storage
        self.settings = settings or BuildSettings()
        self._hub_token_secret = hub_token_secret
        self._source = self._job_source()
        self._last: CustomResource | None = None
        self._image_projects: dict[str, codebuild.Project] = {}
        self._role = handler_role(self, "HandlerRole", storage.build_logs)
        storage.build_logs.grant(self._role, "logs:GetLogEvents")
        storage.grant_write(self._role, layout.JOBS)
        self._provider = provider(
            self,
            "Provider",
            self._handler("Start", "on_event"),
            is_complete=self._handler("Poll", "is_complete"),
            total_timeout=_PROVIDER,
            log_group=storage.build_logs,
        )

    @cached_property
    def staging_project(self) -> codebuild.Project:
        secret = self._hub_token_secret
        token = {"HF_TOKEN": secret_variable(secret)} if secret else {}
        does = "Fetches a pinned model, verifies it and stages it in S3"
        return self._project("Staging", does, variables=token)

    @cached_property
    def copy_project(self) -> codebuild.Project:
        """The project that copies from the upstream, which trusts this project's role by name."""
        role = iam.Role(
            self,
            "CopyRole",
            role_name=names.copy_role(self.storage.environment, Stack.of(self).region),
            assumed_by=iam.ServicePrincipal("codebuild.amazonaws.com"),
        )
        return self._project("Copy", "Copies and verifies what upstream serves", role=role)

    @property
    def handler(self) -> iam.IGrantable:
        """The role that checks whether a build's output exists. Grant it access to each output."""
        return self._role

    def image_project(self, hardware: Hardware) -> codebuild.Project:
        """Returns the image project for this hardware's architecture, making it on first use."""
        arm = hardware is Hardware.GRAVITON
        name = "ImageArm" if arm else "ImageX86"
        if name not in self._image_projects:
            does = "Builds the adapter onto AWS's llama.cpp container, or copies that container"
            self._image_projects[name] = self._project(name, does, arm=arm, docker=True)
        return self._image_projects[name]

    def run(
        self,
        scope: Construct,
        *,
        project: codebuild.Project,
        job: Mapping[str, object],
        output: Mapping[str, object],
    ) -> CustomResource:
        """Adds a resource that runs `job` unless `output` exists, and completes once it does."""
        build = CustomResource(
            scope,
            "Build",
            resource_type="Custom::LogitgateBuild",
            service_token=self._provider.service_token,
            properties={
                "Project": project.project_name,
                "Job": Stack.of(self).to_json_string(job),
                "JobBucket": self.storage.bucket.bucket_name,
                "Output": output,
            },
        )
        # A reference makes CloudFormation wait for the resource, but not for its role's policy.
        earlier = filter(None, [self._last])
        build.node.add_dependency(project, job_role(project), self._role, *earlier)
        self._last = build
        return build

    def grant_source(self, role: iam.IRole, source: S3Source, kms_key: str | None) -> None:
        """Lets a job read one object from a bucket that is not the environment's."""
        arn = f"arn:{Stack.of(self).partition}:s3:::{source.bucket}/{source.key}"
        allow(role, "s3:GetObject", arn)
        if kms_key:
            allow(role, "kms:Decrypt", kms_key)

    def _job_source(self) -> assets.Asset:
        files = {
            **source_files(Path(logitgate_build.__file__).parent, "logitgate_build/"),
            **source_files(ADAPTER_FOLDER, "logitgate_adapter/"),
        }
        with tempfile.TemporaryDirectory() as folder:
            write_files(files, Path(folder))
            return assets.Asset(self, "Source", path=folder)

    def _project(
        self,
        name: str,
        description: str,
        *,
        arm: bool = False,
        docker: bool = False,
        variables: Mapping[str, codebuild.BuildEnvironmentVariable] | None = None,
        role: iam.Role | None = None,
    ) -> codebuild.Project:
        log = codebuild.CloudWatchLoggingOptions(log_group=self.storage.build_logs, prefix=name)
        mirrors = list(Mirror) if docker else [Mirror.PYTHON_INDEX]
        variables = {**(variables or {}), **mirror_variables(self.settings, mirrors)}
        project = codebuild.Project(
            self,
            name,
            description=description,
            role=role,
            source=codebuild.Source.s3(bucket=self._source.bucket, path=self._source.s3_object_key),
            build_spec=codebuild.BuildSpec.from_source_filename("logitgate_build/buildspec.yml"),
            environment=codebuild.BuildEnvironment(
                build_image=codebuild.LinuxArmBuildImage.AMAZON_LINUX_2023_STANDARD_3_0
                if arm
                else codebuild.LinuxBuildImage.AMAZON_LINUX_2023_5,
                compute_type=codebuild.ComputeType.SMALL,
                privileged=docker,
                environment_variables=variables or None,
            ),
            timeout=_BUILD,
            queued_timeout=_QUEUED,
            logging=codebuild.LoggingOptions(cloud_watch=log),
            grant_report_group_permissions=False,
        )
        self.storage.grant_read(job_role(project), layout.JOBS)
        actions = "codebuild:BatchGetBuilds codebuild:StartBuild codebuild:StopBuild"
        allow(self._role, actions, project.project_arn)
        if index := CodeArtifactIndex.at(self.settings.python_index):
            grant_index(job_role(project), index)
        if self.settings.vpc:
            place_in_vpc(project, job_role(project), self.settings.vpc)
        arns = [f"{secret_id(it.value)}*" for it in variables.values() if it.value[:4] == "arn:"]
        acknowledge_wildcards(project, arns, "A secret's ARN ends in a random suffix.")
        _explain_defaults(project)
        return project

    def _handler(self, name: str, function: str) -> lambda_.Function:
        log_group = self.storage.build_logs
        return handler_function(
            self, name, f"await_build.{function}", role=self._role, log_group=log_group
        )


def job_role(project: codebuild.Project) -> iam.Role:
    assert isinstance(project.role, iam.Role)
    return project.role


def _explain_defaults(project: codebuild.Project) -> None:
    acknowledge(project, "CB4", "It has no artifacts. What it writes, S3 and ECR encrypt.")
    role = job_role(project)
    streams = named_arn(project, "logs", "log-group", f"/aws/codebuild/{project.project_name}:*")
    acknowledge_wildcards(role, [streams], "The CDK grants a project its own log streams.")
    for action in ("s3:GetBucket*", "s3:GetObject*", "s3:List*"):
        acknowledge(role, f"IAM5[Action::{action}]", "The CDK grants these on the source's zip.")


def secret_variable(reference: str) -> codebuild.BuildEnvironmentVariable:
    """Returns a variable that CodeBuild reads from Secrets Manager, and masks in the log."""
    kind = codebuild.BuildEnvironmentVariableType.SECRETS_MANAGER
    return codebuild.BuildEnvironmentVariable(type=kind, value=reference)


def mirror_variables(settings: BuildSettings, mirrors: Iterable[Mirror]) -> Variables:
    variables = {}
    for mirror in mirrors:
        # The job carries the address of the system packages, whose $ CodeBuild might expand.
        if (address := getattr(settings, mirror)) and mirror is not Mirror.SYSTEM_PACKAGES:
            plain = codebuild.BuildEnvironmentVariable(value=address)
            variables[mirror.variable("address")] = plain
        if secret := settings.secrets.get(mirror):
            for part in ("username", "password"):
                variables[mirror.variable(part)] = secret_variable(f"{secret}:{part}")
    return variables


def grant_index(role: iam.Role, index: CodeArtifactIndex) -> None:
    def arn(resource: str) -> str:
        return Stack.of(role).format_arn(
            service="codeartifact", account=index.owner, region=index.region, resource=resource
        )

    allow(role, "codeartifact:GetAuthorizationToken", arn(f"domain/{index.domain}"))
    repository = arn(f"repository/{index.domain}/{index.repository}")
    allow(role, "codeartifact:ReadFromRepository", repository)
    role.add_to_policy(
        iam.PolicyStatement(
            actions=["sts:GetServiceBearerToken"],
            resources=["*"],
            conditions={"StringEquals": {"sts:AWSServiceName": "codeartifact.amazonaws.com"}},
        )
    )
    acknowledge_wildcards(role, ["*"], "A bearer token has no resource.")


def place_in_vpc(project: codebuild.Project, role: iam.Role, vpc: BuildVpc) -> None:
    """Runs the project's builds in the VPC.

    CodeBuild uses the role's network grants as soon as the project is made, and the role's default
    policy comes later, as it names the project. So these grants are part of the role itself.
    """
    cfn_project, cfn_role = project.node.default_child, role.node.default_child
    assert isinstance(cfn_project, codebuild.CfnProject) and isinstance(cfn_role, iam.CfnRole)
    cfn_project.vpc_config = codebuild.CfnProject.VpcConfigProperty(
        vpc_id=vpc.id, subnets=list(vpc.subnets), security_group_ids=list(vpc.security_groups)
    )
    stack = Stack.of(project)
    interfaces = stack.format_arn(service="ec2", resource="network-interface/*")
    # A shared VPC's subnets belong to another account.
    subnets = [
        stack.format_arn(service="ec2", account="*", resource=f"subnet/{it}") for it in vpc.subnets
    ]
    statements = [
        iam.PolicyStatement(actions=_NETWORK.split(), resources=["*"]),
        iam.PolicyStatement(
            actions=["ec2:CreateNetworkInterfacePermission"],
            resources=[interfaces],
            conditions={
                "StringEquals": {"ec2:AuthorizedService": _SERVICE},
                "ArnLike": {"ec2:Subnet": subnets},
            },
        ),
    ]
    document = iam.PolicyDocument(statements=statements)
    cfn_role.policies = [iam.CfnRole.PolicyProperty(policy_name="Vpc", policy_document=document)]
    acknowledge_wildcards(role, ["*", interfaces], "Each build gets a new network interface.")
