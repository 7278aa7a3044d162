"""The roles that CI assumes by OIDC: one stack for each account, outside every environment."""

import aws_cdk as cdk
from aws_cdk import aws_iam as iam
from constructs import Construct

from logitgate.aws import names
from logitgate.errors import FileError
from logitgate.manifest import Manifest
from logitgate.manifest.pipeline import SESSION_HOURS, Pipeline, load_pipeline
from logitgate_stacks.governance import govern
from logitgate_stacks.pipeline_policy import PipelinePolicy


class PipelineStack(cdk.Stack):
    """The CI roles of the environments in one account. An `account` of None is the caller's."""

    def __init__(
        self, scope: Construct, account: str | None, *, manifest: Manifest, pipeline: Pipeline
    ) -> None:
        super().__init__(
            scope,
            account or "Roles",
            env=cdk.Environment(account=account, region=pipeline.region),
            # This name cannot be mistaken for an environment's stacks, which are logitgate-ENV-*.
            stack_name="logitgate-pipeline",
            description="logitgate: the roles that CI assumes",
        )
        self._manifest, self._pipeline = manifest, pipeline
        self._provider_arn = pipeline.provider(account) or self._provider().oidc_provider_arn
        self.roles = {
            name: self._role(name)
            for name, environment in manifest.environments.items()
            if environment.account == account and pipeline.subjects(manifest, name)
        }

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

    def _role(self, name: str) -> iam.Role:
        environment, issuer = self._manifest.environments[name], self._pipeline.issuer_name
        claims = {
            "StringEquals": {f"{issuer}:aud": self._pipeline.audience},
            "StringLike": {f"{issuer}:sub": list(self._pipeline.subjects(self._manifest, name))},
        }
        role = iam.Role(
            self,
            f"Role-{name}",
            role_name=names.pipeline_role(name),  # Upstream buckets trust it by this name.
            description=f"Promotes, certifies and rolls back logitgate's {name}",
            assumed_by=iam.WebIdentityPrincipal(self._provider_arn, claims),
            max_session_duration=cdk.Duration.hours(SESSION_HOURS),
        )
        govern(role, name, environment)
        PipelinePolicy(role, "Grants", role=role, manifest=self._manifest, environment=name)
        cdk.CfnOutput(role, "Arn", value=role.role_arn)
        return role


def add_pipeline(app: cdk.App, manifest: Manifest) -> list[PipelineStack]:
    """Adds the stage `Pipeline` and returns its stacks, if the manifest has a pipeline.yaml.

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
        if pipeline.subjects(manifest, name)
    )
    return [PipelineStack(stage, it, manifest=manifest, pipeline=pipeline) for it in accounts]
