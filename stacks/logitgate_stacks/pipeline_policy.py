"""What an environment's pipeline role may do, with the reason for each wildcard."""

from collections.abc import Sequence
from posixpath import dirname

from aws_cdk import ArnFormat, Stack
from aws_cdk import aws_iam as iam
from constructs import Construct

from logitgate.aws import names
from logitgate.aws.instances import Hardware
from logitgate.cases.storage import cases_bucket
from logitgate.manifest import Manifest
from logitgate.manifest.pipeline import chain
from logitgate.manifest.values import secret_id
from logitgate.releases.build_inputs import image_inputs, model_input
from logitgate_build import layout
from logitgate_build.artifacts import S3Source, parse_source
from logitgate_build.context import private_repository
from logitgate_stacks.policies import acknowledge_wildcards

_CANDIDATES = names.candidate("*")


class PipelinePolicy(Construct):
    """Grants a CI role what it needs to promote, certify and roll back one environment."""

    def __init__(
        self, scope: Construct, id: str, *, role: iam.Role, manifest: Manifest, environment: str
    ) -> None:
        super().__init__(scope, id)
        self._role, self._manifest, self._name = role, manifest, environment
        self._environment = manifest.environments[environment]
        self._stack = Stack.of(self)
        self._region = self._environment.region or self._stack.region
        self._account = self._environment.account or self._stack.account
        self._deploy()
        self._storage()
        self._endpoints()
        self._inputs()
        self._doctor()
        self._deny_other_environments()

    def _deploy(self) -> None:
        qualifier = self._stack.synthesizer.bootstrap_qualifier
        place = f"{self._stack.account}-{self._region}"

        def bootstrap_role(job: str) -> str:
            return self._arn("iam", f"role/cdk-{qualifier}-{job}-role-{place}", region="")

        roles = [bootstrap_role("deploy"), bootstrap_role("file-publishing")]
        self._allow("sts", "AssumeRole TagSession", roles)
        self._allow(
            "iam",
            "PassRole",
            [bootstrap_role("cfn-exec")],
            when={"StringEquals": {"iam:PassedToService": "cloudformation.amazonaws.com"}},
        )
        version = self._arn("ssm", f"parameter/cdk-bootstrap/{qualifier}/version")
        self._allow("ssm", "GetParameter GetParameters", [version])
        self._allow(
            "cloudformation",
            "DescribeStacks DescribeStackEvents GetTemplate UpdateStack CancelUpdateStack "
            "ContinueUpdateRollback",
            [self._stacks(self._name, "*")],
            why="A rollback updates the environment's stacks, whose ARNs end in a generated id.",
        )
        self._allow(
            "cloudformation",
            "DeleteStack",
            [self._stacks(self._name, "endpoints/*")],
            why="A first deploy that cannot be undone is deleted, so that it stops billing.",
        )
        why = "Each certification names its candidates anew, and removes them."
        self._allow(
            "cloudformation", "DeleteStack", [self._stacks(self._name, _CANDIDATES)], why=why
        )
        group = names.endpoint_log_group(names.endpoint_name(self._name, _CANDIDATES))
        self._allow("logs", "DeleteLogGroup", [self._arn("logs", f"log-group:{group}")], why=why)

    def _storage(self) -> None:
        own, *upstream = chain(self._manifest, self._name)
        bucket, why = self._bucket(own), "Objects are named by their content or their time."
        # Without ListBucket, S3 answers 403 for a key that is merely absent.
        self._allow("s3", "ListBucket", [bucket, *map(self._bucket, upstream)])
        self._allow(
            "s3", "GetObject PutObject DeleteObject", [f"{bucket}/{layout.HISTORY}*"], why=why
        )
        readable = [f"{bucket}/{layout.RELEASES}*", f"{bucket}/{layout.source_key('*', '*')}"]
        readable += [f"{self._bucket(name)}/{layout.HISTORY}*" for name in upstream]
        self._allow("s3", "GetObject", readable, why=why)
        repositories = [names.repository_name(own, hardware) for hardware in Hardware]
        arns = [self._arn("ecr", f"repository/{name}") for name in repositories]
        self._allow("ecr", "DescribeImages DescribeRepositories", arns)
        key = self._environment.kms_key
        self._allow("kms", "Decrypt DescribeKey GenerateDataKey GetKeyPolicy", [key])
        self._allow("kms", "Decrypt", [self._manifest.environments[it].kms_key for it in upstream])

    def _endpoints(self) -> None:
        endpoints = names.endpoint_name(self._name, "*")
        why = "A merge may add an endpoint, and a certification its candidates."
        self._allow(
            "sagemaker", "DeleteEndpoint InvokeEndpoint", [self._endpoint(endpoints)], why=why
        )
        alarms = self._alarms(endpoints)
        self._allow("cloudwatch", "SetAlarmState", [alarms], why="Each fleet has its own alarms.")
        self._allow(
            "sagemaker",
            "DescribeEndpoint DescribeEndpointConfig",
            [self._endpoint("*"), self._arn("sagemaker", "endpoint-config/*")],
            why="Quotas are the account's, so doctor counts the instances of every endpoint.",
        )
        self._allow(
            "sagemaker",
            "DescribeModel ListTags",
            [self._arn("sagemaker", "model/*")],
            when={"StringEquals": {"aws:ResourceTag/logitgate:environment": self._name}},
            why="CloudFormation names the models, so their tag limits this.",
        )
        group = self._arn("logs", f"log-group:{names.endpoint_log_group(endpoints)}")
        self._allow("logs", "FilterLogEvents", [group], why=why)
        # The role is deployed apart, so it must be ready for a merge that adds the first of these.
        actions = (
            "DeleteInferenceComponent DescribeInferenceComponent InvokeEndpoint "
            "UpdateInferenceComponentRuntimeConfig"
        )
        self._allow("sagemaker", actions, [self._component(endpoints)], why=why)
        self._allow("logs", "FilterLogEvents", [self._component_log(endpoints)], why=why)

    def _inputs(self) -> None:
        """Grants read access to the models and cases in S3, and to private runtimes.

        Each grant covers a source's whole folder, so a new pin beside the old needs no new one.
        """
        entries, builds = self._environment.endpoints.values(), self._environment.builds
        models = [self._manifest.models[it.model] for entry in entries for it in entry.fleets]
        images = [
            image_inputs(builds, self._manifest.runtimes[it.runtime], adapter=it.kind != "chat")
            for it in entries
        ]
        sources = [model_input(builds, model).source for model in models]
        sources += [str(it.llama_source) for it in images if it.llama_source]
        sources += [file.source for it in self._manifest.decisions.values() for file in it.files]
        in_s3 = [parse_source(source) for source in sources if source.startswith("s3://")]
        folders = [
            self._s3(f"{source.bucket}/{dirname(source.key)}".rstrip("/") + "/*")
            for source in in_s3
            if isinstance(source, S3Source)
        ]
        # The role is deployed apart, so it must be ready for the first cases that are shared.
        folders.append(self._s3(f"{cases_bucket(self._account, self._region)}/*"))
        # The CDK can spread a long policy over several, but never splits a statement.
        for folder in dict.fromkeys(folders):
            self._allow(
                "s3", "GetObject", [folder], why="Pins of models and cases change by merge."
            )
        for image in images:
            if not (private := private_repository(image.repository)):
                continue
            base = self._arn(
                "ecr", f"repository/{private[2]}", account=private[0], region=private[1]
            )
            self._allow("ecr", "BatchGetImage" + " GetDownloadUrlForLayer" * image.prebuilt, [base])
            self._allow_anywhere("ecr", "GetAuthorizationToken")

    def _doctor(self) -> None:
        environment = self._environment
        self._allow_anywhere("application-autoscaling", "DescribeScalableTargets")
        self._allow_anywhere("cloudformation", "ListStacks")
        self._allow_anywhere("cloudwatch", "GetMetricData GetMetricStatistics")
        self._allow_anywhere("pricing", "GetProducts")
        self._allow_anywhere("sagemaker", "ListEndpoints")
        self._allow_anywhere("servicequotas", "ListAWSDefaultServiceQuotas ListServiceQuotas")
        self._allow_anywhere("servicequotas", "GetAWSDefaultServiceQuota GetServiceQuota")
        self._allow("sns", "GetTopicAttributes", [environment.alarm_topic])
        if environment.vpc or environment.builds.vpc:
            self._allow_anywhere(
                "ec2",
                "DescribeRouteTables DescribeSecurityGroups DescribeSubnets DescribeVpcEndpoints",
            )
        if boundary := environment.permissions_boundary:
            named = self._arn("iam", f"policy/{boundary}", region="")
            self._allow("iam", "GetPolicy", [boundary if boundary.startswith("arn:") else named])
        hub = secret_id(environment.hub_token_secret or "")
        for secret in filter(None, [hub, *environment.builds.secrets.values()]):
            named = self._arn("secretsmanager", f"secret:{secret}-??????")
            arn = secret if secret.startswith("arn:") else named
            self._allow("secretsmanager", "DescribeSecret", [arn])

    def _deny_other_environments(self) -> None:
        """Denies access to environments whose names start with this one's.

        For example, the grants on logitgate-prod-* would otherwise cover prod-eu too.
        """
        for name, other in self._manifest.environments.items():
            if name.startswith(f"{self._name}-"):
                self._deny(self._stacks(name, "*"))
                for endpoint in (names.endpoint_name(name, key) for key in other.endpoints):
                    group = self._arn("logs", f"log-group:{names.endpoint_log_group(endpoint)}:*")
                    self._deny(self._endpoint(endpoint), self._alarms(endpoint), group)
                    self._deny(self._component(endpoint), f"{self._component_log(endpoint)}:*")

    def _deny(self, *resources: str) -> None:
        actions = (
            "cloudformation:* cloudwatch:SetAlarmState logs:* sagemaker:Delete* "
            "sagemaker:InvokeEndpoint sagemaker:Update*"
        )
        self._role.add_to_policy(
            iam.PolicyStatement(
                effect=iam.Effect.DENY,
                actions=actions.split(),
                resources=list(resources),
            )
        )

    def _allow_anywhere(self, service: str, actions: str) -> None:
        self._allow(service, actions, ["*"], why="These calls read, and take no resource.")

    def _allow(
        self,
        service: str,
        actions: str,
        resources: Sequence[str | None],
        *,
        when: dict[str, object] | None = None,
        why: str | None = None,
    ) -> None:
        """Grants the actions. `why` justifies only these resources' wildcards to cdk-nag."""
        if not (arns := [arn for arn in resources if arn]):
            return
        named = [f"{service}:{action}" for action in actions.split()]
        self._role.add_to_policy(
            iam.PolicyStatement(actions=named, resources=arns, conditions=when)
        )
        if why:
            acknowledge_wildcards(self._role, arns, why)

    def _arn(self, service: str, resource: str, **place: str) -> str:
        return self._stack.format_arn(
            service=service,
            resource=resource,
            arn_format=ArnFormat.NO_RESOURCE_NAME,
            region=place.get("region", self._region),
            account=place.get("account"),
        )

    def _stacks(self, environment: str, part: str) -> str:
        return self._arn("cloudformation", f"stack/{names.stack_name(environment, part)}")

    def _endpoint(self, name: str) -> str:
        return self._arn("sagemaker", f"endpoint/{name}")

    def _component(self, name: str) -> str:
        return self._arn("sagemaker", f"inference-component/{name}")

    def _component_log(self, name: str) -> str:
        return self._arn("logs", f"log-group:{names.endpoint_log_group(name, component=True)}")

    def _alarms(self, endpoint: str) -> str:
        return self._arn("cloudwatch", f"alarm:{names.rollback_alarm(endpoint, '*')}")

    def _s3(self, path: str) -> str:
        return self._arn("s3", path, region="", account="")

    def _bucket(self, environment: str) -> str:
        entry = self._manifest.environments[environment]
        account, region = entry.account or self._stack.account, entry.region or self._stack.region
        return self._s3(names.bucket_name(environment, account, region))
