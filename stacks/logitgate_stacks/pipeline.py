"""The roles that CI assumes: one stack for each account, outside every environment."""

import aws_cdk as cdk
from aws_cdk import aws_iam as iam
from constructs import Construct

from logitgate.aws import names
from logitgate.errors import FileError
from logitgate.manifest import Manifest
from logitgate.manifest.pipeline import SESSION_HOURS, Pipeline, load_pipeline
from logitgate_stacks.pipeline_policy import PipelinePolicy
from logitgate_stacks.policies import apply_tags_and_boundary
from logitgate_stacks.upstream import role_principal


class PipelineStack(cdk.Stack):
    """The CI roles of the environments in one account.

    An `account` of None is the caller's, or with CodePipeline the connection's.
    """

    def __init__(
        self, scope: Construct, account: str | None, *, manifest: Manifest, pipeline: Pipeline
    ) -> None:
        held = {key: it for key, it in manifest.environments.items() if it.account == account}
        place = cdk.Environment(account=account, region=pipeline.region)
        if home := pipeline.codepipeline:
            # The grants for an environment that names no region are for this stack's region.
            default = None if all(it.region for it in held.values()) else home.region
            place = cdk.Environment(
                account=account or home.account, region=pipeline.region or default
            )
        super().__init__(
            scope,
            account or "Roles",
            env=place,
            # This name cannot be mistaken for an environment's stacks, which are logitgate-ENV-*.
            stack_name="logitgate-pipeline",
            description="logitgate: the roles that CI assumes",
        )
        self._manifest, self._pipeline = manifest, pipeline
        if not home:
            self._provider_arn = pipeline.provider(account) or self._provider().oidc_provider_arn
        self.roles = {name: self._role(name) for name in held if pipeline.has_role(manifest, name)}

    def _provider(self) -> iam.OidcProviderNative:
        return iam.OidcProviderNative(
            self,
            "Provider",
            url=self._pipeline.issuer_url,
            client_ids=[self._pipeline.audience],
            # An account has only one provider for each issuer, so other roles may come to trust
            # this one.
            removal_policy=cdk.RemovalPolicy.RETAIN_ON_UPDATE_OR_DELETE,
        )

    def _trusted(self, name: str) -> iam.IPrincipal:
        """Returns who may assume an environment's role: its own builds, or jobs with its claims."""
        if home := self._pipeline.codepipeline:
            certifies = name == self._pipeline.certifying(self._manifest)
            jobs = ("promote", "certify") if certifies else ("promote",)
            return iam.CompositePrincipal(
                *(role_principal(self, home.account, names.build_role(name, it)) for it in jobs)
            )
        issuer = self._pipeline.issuer_name
        claims = {
            "StringEquals": {f"{issuer}:aud": self._pipeline.audience},
            "StringLike": {f"{issuer}:sub": list(self._pipeline.subjects(self._manifest, name))},
        }
        return iam.WebIdentityPrincipal(self._provider_arn, claims)

    def _role(self, name: str) -> iam.Role:
        environment = self._manifest.environments[name]
        role = iam.Role(
            self,
            f"Role-{name}",
            role_name=names.pipeline_role(name),  # Upstream buckets trust it by this name.
            description=f"Promotes, certifies and rolls back logitgate's {name}",
            assumed_by=self._trusted(name),
            max_session_duration=cdk.Duration.hours(SESSION_HOURS),
        )
        apply_tags_and_boundary(role, name, environment)
        PipelinePolicy(role, "Grants", role=role, manifest=self._manifest, environment=name)
        cdk.CfnOutput(role, "Arn", value=role.role_arn)
        return role


def add_pipeline(app: cdk.App, manifest: Manifest) -> list[PipelineStack]:
    """Adds the stage `Pipeline` and returns its stacks of roles, if there is a pipeline.yaml.

    A faulty file ends the program with its problems and no traceback.
    """
    try:
        pipeline = load_pipeline(manifest)
    except FileError as error:
        raise SystemExit(str(error)) from None
    if not pipeline:
        return []
    stage = cdk.Stage(app, "Pipeline")
    accounts = dict.fromkeys(
        environment.account
        for name, environment in manifest.environments.items()
        if pipeline.has_role(manifest, name)
    )
    stacks = [PipelineStack(stage, it, manifest=manifest, pipeline=pipeline) for it in accounts]
    if pipeline.codepipeline:
        # Imported late, since the CDK's actions load a dozen more of its modules.
        from logitgate_stacks.codepipeline import CodePipelineStack

        pipelines = CodePipelineStack(stage, manifest=manifest, pipeline=pipeline)
        for roles in stacks:  # A pipeline runs as soon as it is made.
            if roles.account == pipelines.account:
                pipelines.add_stack_dependency(roles)
    return stacks
