"""A stage for each environment of a manifest, and the stack of a candidate in one."""

from datetime import UTC, datetime
from pathlib import Path

import aws_cdk as cdk
from aws_cdk import Stack
from aws_cdk import aws_iam as iam
from aws_cdk import aws_scheduler as scheduler
from constructs import Construct

from logitgate.aws import names
from logitgate.errors import FileError
from logitgate.evidence.heads import UnreadableHeadError
from logitgate.manifest import Manifest, load_manifest
from logitgate.releases.candidate import CONTEXT_KEY, LIFETIME, Candidate
from logitgate.releases.snapshot import METADATA_KEY, write_snapshot
from logitgate_stacks.builds import Builds
from logitgate_stacks.endpoint import DecisionEndpoint
from logitgate_stacks.host import Host
from logitgate_stacks.image import AdapterImage
from logitgate_stacks.pipeline import add_pipeline
from logitgate_stacks.policies import allow, apply_tags_and_boundary
from logitgate_stacks.release import StagedRelease
from logitgate_stacks.storage import Storage


def add_candidate(stack: Stack, storage: Storage, manifest: Manifest, candidate: Candidate) -> None:
    """Adds a candidate endpoint to the stack, and builds whatever the storage lacks.

    It records nothing in the history, so downstream environments cannot copy from it.
    """
    hosting = manifest.environments[candidate.host]
    entry = manifest.environments[candidate.environment].endpoints[candidate.endpoint]
    token, settings = hosting.hub_token_secret, hosting.builds
    builds = Builds(stack, "Builds", storage=storage, hub_token_secret=token, settings=settings)
    image = AdapterImage(
        stack,
        "Image",
        builds=builds,
        runtime=manifest.runtimes[entry.runtime],
        hardware=manifest.hardware(entry.runtime),
        candidate=True,
    )
    model = manifest.models[entry.model]
    release = StagedRelease(
        stack, "Release", builds=builds, image=image, model_name=entry.model, model=model
    )
    hosted = DecisionEndpoint(
        stack,
        "Endpoint",
        endpoint_name=candidate.name,
        release=release,
        instances=[candidate.instance_type],
        server=entry.server,
        hosting=hosting,
    )
    # The schedule exists before anything bills, and outlives a delete that fails on the endpoint.
    hosted.endpoint.node.add_dependency(_self_removal(stack))


def _self_removal(stack: Stack) -> scheduler.CfnSchedule:
    """Adds a schedule that deletes the stack at the end of its lifetime, and retries each hour."""
    ours = {"StringEquals": {"aws:SourceAccount": stack.account}}
    service = iam.ServicePrincipal("scheduler.amazonaws.com", conditions=ours)
    role = iam.Role(stack, "RemovalRole", assumed_by=service)
    allow(role, "cloudformation:DeleteStack", stack.stack_id)
    schedule = scheduler.CfnSchedule(
        stack,
        "Removal",
        description="Deletes a logitgate candidate whose certification was killed",
        schedule_expression="rate(1 hour)",
        start_date=f"{datetime.now(UTC) + LIFETIME:%Y-%m-%dT%H:%M:%S}.000Z",
        flexible_time_window=scheduler.CfnSchedule.FlexibleTimeWindowProperty(mode="OFF"),
        target=scheduler.CfnSchedule.TargetProperty(
            arn=f"arn:{stack.partition}:scheduler:::aws-sdk:cloudformation:deleteStack",
            role_arn=role.role_arn,
            input=stack.to_json_string({"StackName": stack.stack_id}),
        ),
    )
    schedule.node.add_dependency(role)
    return schedule


class EnvironmentStage(cdk.Stage):
    """An environment's two stacks.

    No pin changes `Storage`. `Endpoints` holds the endpoints and the builds that they need.
    """

    def __init__(self, scope: Construct, name: str, *, manifest: Manifest) -> None:
        environment = manifest.environments[name]
        place = cdk.Environment(account=environment.account, region=environment.region)
        super().__init__(scope, name, env=place)
        self._name, self._environment = name, environment

        self.storage_stack = self._stack("Storage", "models, images, history and logs")
        self.storage = Storage(
            self.storage_stack,
            "Storage",
            environment=name,
            retain=environment.retains(name),
            kms_key=environment.kms_key,
            log_days=environment.log_retention_days,
        )
        self.storage.export_all()

        self.endpoints_stack = self._stack("Endpoints", "builds and SageMaker endpoints")
        # The CDK leaves the id "Default" out of logical ids, which deployed stacks depend on.
        self.host = Host.from_manifest(
            self.endpoints_stack,
            "Default",
            manifest=manifest,
            environment=name,
            storage=self.storage,
        )
        self.endpoints = self.host.endpoints

        asked = self.node.try_get_context(CONTEXT_KEY)
        if asked and (candidate := Candidate.model_validate_json(asked)).host == name:
            stack = self._stack(
                "Candidate", "a candidate under test", names.candidate(candidate.id)
            )
            add_candidate(stack, self.storage, manifest, candidate)
        cdk.Tags.of(self).add("logitgate:environment", name)

    def _stack(self, id: str, holds: str, part: str | None = None) -> cdk.Stack:
        stack = cdk.Stack(
            self,
            id,
            stack_name=names.stack_name(self._name, part or id.lower()),
            description=f"logitgate {self._name}: {holds}",
            suppress_template_indentation=True,  # A template may have 1 MB, spaces included.
        )
        # The CDK writes DependsOn for a role that a resource also refers to, which is harmless.
        stack.add_metadata("cfn-lint", {"config": {"ignore_checks": ["W3005"]}})
        apply_tags_and_boundary(stack, self._name, self._environment)
        return stack


def add_environments(app: cdk.App) -> dict[str, EnvironmentStage]:
    """Adds a stage for each environment of the manifest, and the pipeline if there is one.

    It reads the folder in the context key `manifests`, or else ./manifests. A faulty manifest ends
    the program with its problems and no traceback. It leaves a snapshot of the manifest beside the
    templates, from which `logitgate diff` makes its summary.
    """
    folder = Path(app.node.try_get_context("manifests") or "manifests")
    try:
        manifest = load_manifest(folder)
    except FileError as error:
        raise SystemExit(str(error)) from None
    if not manifest.environments:
        raise SystemExit(f"there is nothing to deploy; add {folder / 'environments' / 'dev.yaml'}")
    add_pipeline(app, manifest)
    try:
        stages = {it: EnvironmentStage(app, it, manifest=manifest) for it in manifest.environments}
    except (FileError, UnreadableHeadError) as error:
        raise SystemExit(str(error)) from None
    snapshot = write_snapshot(manifest, Path(app.outdir))
    for stage in stages.values():
        stage.endpoints_stack.node.add_metadata(METADATA_KEY, snapshot)
    return stages
