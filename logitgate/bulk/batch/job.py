"""Starts a transform job on the release that an endpoint serves, and waits for it."""

import json
import secrets
import time
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from datetime import UTC, datetime

from logitgate.aws.account import Aws, AwsError, Json
from logitgate.aws.instances import INSTANCE_TYPES, Hardware, has_local_disk
from logitgate.aws.live import instance_types, live_component, runs_adapter
from logitgate.aws.names import TRANSFORM_LOG_GROUP, batch_job_stem, is_batch_job
from logitgate.aws.s3 import S3Location
from logitgate.bulk.batch.archive import ensure_archive
from logitgate.bulk.batch.staging import stage
from logitgate.bulk.rows import AnyRow
from logitgate.errors import InputError, suggest
from logitgate.terminal import Say
from logitgate_adapter.contract.release import RELEASE_FILE
from logitgate_adapter.contract.settings import Settings
from logitgate_adapter.http.transform import CONTENT_TYPE, EXECUTION_PARAMETERS
from logitgate_build.layout import BATCH
from logitgate_build.progress import Progress, silent

_SHARED = ("ExecutionRoleArn", "EnableNetworkIsolation", "VpcConfig")
[_SETTINGS] = Settings().to_environment()

GPU_AMI = "al2-ami-sagemaker-batch-gpu-580"
"""The host image for GPU jobs. It has NVIDIA driver 580, which CUDA 13 needs."""
MAX_INSTANCES = 100
"""The most instances that Batch Transform gives one job."""
POLL_SECONDS = 15
_RUNNING = ("InProgress", "Stopping")

LOG_DAYS = 30
"""As long as a job's rows and results are kept."""


@dataclass(frozen=True)
class ModelDefinition:
    """An endpoint's Model as SageMaker describes it, and those of its tags that can be copied.

    Each job gets a copy. Batch Transform refuses the endpoint's own, which reads its release
    uncompressed, and a deploy may delete that one while the job waits for instances.
    """

    described: Json
    tags: list[Json]

    @classmethod
    def read(cls, aws: Aws, name: str) -> "ModelDefinition":
        described = aws.call("sagemaker", "describe_model", ModelName=name)
        tags = aws.pages("sagemaker", "list_tags", "Tags", ResourceArn=described["ModelArn"])
        return cls(described, [tag for tag in tags if not tag["Key"].startswith("aws:")])

    @property
    def variables(self) -> dict[str, str]:
        return dict(self.described.get("PrimaryContainer", {}).get("Environment", {}))

    @property
    def folder(self) -> S3Location | None:
        """The folder that the container's model is copied from, if it has one."""
        source = self.described.get("PrimaryContainer", {}).get("ModelDataSource")
        return S3Location.parse(source["S3DataSource"]["S3Uri"]) if source else None

    @property
    def logs_text(self) -> bool:
        return bool(self._settings().get("log_text"))

    def create_copy(self, aws: Aws, name: str, archive: S3Location, *, may_log_text: bool) -> None:
        variables = self.variables
        if self.logs_text and not may_log_text:
            # The image may be older than this code, so it must get no setting that it did not have.
            variables[_SETTINGS] = json.dumps(self._settings() | {"log_text": False})
        aws.call(
            "sagemaker",
            "create_model",
            ModelName=name,
            PrimaryContainer={
                "Image": self.described["PrimaryContainer"]["Image"],
                "ModelDataUrl": str(archive),
                "Environment": variables,
            },
            Tags=self.tags,
            **{key: self.described[key] for key in _SHARED if key in self.described},
        )

    def _settings(self) -> Json:
        return dict(json.loads(self.variables.get(_SETTINGS, "{}")))


@dataclass(frozen=True, kw_only=True)
class TransformJob:
    """A Batch Transform job that has been planned but not started."""

    name: str
    model: str
    """The name of the endpoint's Model, which the job runs a copy of."""
    release: S3Location
    """The model's folder, in the environment's bucket."""
    instance_type: str
    volume_key: str | None
    key: str | None = None
    """The environment's KMS key, for the results and the log."""
    definition: ModelDefinition | None = None
    """What `model` held when the job was planned, since a deploy may delete it meanwhile."""

    @property
    def inputs(self) -> S3Location:
        return S3Location(self.release.bucket, f"{BATCH}{self.name}/input/")

    def check_decision(self, aws: Aws, name: str) -> None:
        """Raises unless the deployed release has this decision.

        Otherwise every row would fail, and only after the job had been paid for.
        """
        described = S3Location(self.release.bucket, self.release.key + RELEASE_FILE).read(aws)
        names = [decision["name"] for decision in json.loads(described).get("decisions", [])]
        if name not in names:
            raise InputError(f'the deployed release has no "{name}"', suggest(name, names))

    def start(self, aws: Aws, instances: int, progress: Progress = silent) -> list[str]:
        """Starts the job on a Model of its own, and returns notes for the user."""
        definition = self.definition or ModelDefinition.read(aws, self.model)
        archive = ensure_archive(aws, self.release, progress)
        notes = list(filter(None, [prepare_log(aws, self.key)]))
        try:
            definition.create_copy(aws, self.name, archive, may_log_text=not notes)
            request = self._request(instances)
            aws.call("sagemaker", "create_transform_job", **request, Tags=definition.tags)
        except AwsError as error:
            # If a reply was lost, botocore's retry is refused although the job has started.
            if not _describe(aws, self.name):
                with suppress(AwsError):
                    aws.call("sagemaker", "delete_model", ModelName=self.name)
                if error.code != "ResourceLimitExceeded":
                    raise
                quota = f'"{self.instance_type} for transform job usage"'
                fix = f"raise the quota {quota}, or change --instance or --instances"
                raise AwsError(error.cause, fix, error.code) from None
        if notes and definition.logs_text:
            notes.append("this job logs no text for that reason, although log_text is set")
        return notes

    def _request(self, instances: int) -> Json:
        resources: Json = {"InstanceType": self.instance_type, "InstanceCount": instances}
        if INSTANCE_TYPES[self.instance_type].hardware is Hardware.CUDA:
            resources["TransformAmiVersion"] = GPU_AMI
        if self.volume_key and not has_local_disk(self.instance_type):
            resources["VolumeKmsKeyId"] = self.volume_key
        return {
            "TransformJobName": self.name,
            "ModelName": self.name,
            "TransformInput": {
                "DataSource": {
                    "S3DataSource": {"S3DataType": "S3Prefix", "S3Uri": str(self.inputs)}
                },
                "ContentType": CONTENT_TYPE,
                "SplitType": "Line",
            },
            "TransformOutput": {
                "S3OutputPath": f"s3://{self.release.bucket}/{BATCH}{self.name}/output/",
                "Accept": CONTENT_TYPE,
                "AssembleWith": "Line",
                # Without this, SageMaker asks for S3's own key, whatever the bucket's default is.
                **({"KmsKeyId": self.key} if self.key else {}),
            },
            "TransformResources": resources,
            **EXECUTION_PARAMETERS,
            "BatchStrategy": "SingleRecord",
        }


def plan_job(aws: Aws, endpoint: str, instance_type: str | None) -> TransformJob:
    """Plans a job that runs the endpoint's release.

    `instance_type` defaults to the first of the endpoint's types that Batch Transform offers.
    """
    described = aws.call("sagemaker", "describe_endpoint", EndpointName=endpoint)
    config = aws.call(
        "sagemaker", "describe_endpoint_config", EndpointConfigName=described["EndpointConfigName"]
    )
    variant = config["ProductionVariants"][0]
    if not (model := variant.get("ModelName") or live_component(aws, endpoint).model):
        raise InputError(f"{endpoint} serves no model", "deploy it again, or name another")
    definition = ModelDefinition.read(aws, model)
    if not (runs_adapter(definition.variables) and (release := definition.folder)):
        raise InputError(f"{endpoint} does not run logitgate's adapter", "name a decision endpoint")
    instance_type = _instance_type(aws, instance_types(variant), instance_type)
    # A config with a GPU names no key, but the release was stored under the environment's.
    stored = aws.call("s3", "head_object", Bucket=release.bucket, Key=release.key + RELEASE_FILE)
    key = config.get("KmsKeyId") or stored.get("SSEKMSKeyId")
    return TransformJob(
        name=f"{batch_job_stem(endpoint)}-{datetime.now(UTC):%Y%m%d-%H%M%S}-{secrets.token_hex(2)}",
        model=model,
        release=release,
        instance_type=instance_type,
        volume_key=key,
        key=key,
        definition=definition,
    )


def remove_job_models(aws: Aws, endpoint: str) -> None:
    """Deletes the Model of each of the endpoint's jobs that has ended, whoever waited for it."""
    stem = batch_job_stem(endpoint)
    for model in aws.pages("sagemaker", "list_models", "Models", NameContains=stem):
        name = model["ModelName"]
        job = is_batch_job(name, endpoint) and _describe(aws, name)
        if job and job["TransformJobStatus"] not in _RUNNING:
            aws.find("sagemaker", "delete_model", ModelName=name)


def start_job(
    aws: Aws,
    job: TransformJob,
    source: str,
    rows: Iterator[AnyRow],
    decision: str | None,
    instances: int,
    say: Say,
    progress: Progress,
) -> None:
    """Stages the rows of `source`, and starts the job on no more instances than it can use."""
    if decision is not None:
        job.check_decision(aws, decision)
    say(f"Staging rows in {job.inputs}")
    staged = stage(aws, rows, job.inputs)
    if not staged.sound:
        fix = str(staged.first_problem or "check the path")
        raise InputError(f"{source} holds no usable rows", fix)
    instances = min(instances, staged.shards, MAX_INSTANCES)
    for text in job.start(aws, instances, progress):
        say(f"note: {text}")
    say(f"Started {job.name}: {staged.sound:,} rows on {instances} {job.instance_type}")


def watch(aws: Aws, name: str) -> Iterator[Json]:
    """Yields the job's description each time its status changes, until the job has ended."""
    status = None
    while True:
        described = aws.call("sagemaker", "describe_transform_job", TransformJobName=name)
        if described["TransformJobStatus"] != status:
            status = described["TransformJobStatus"]
            yield described
        if status not in _RUNNING:
            return
        time.sleep(POLL_SECONDS)


def _describe(aws: Aws, name: str) -> Json | None:
    return aws.find("sagemaker", "describe_transform_job", TransformJobName=name)


def _instance_type(aws: Aws, deployed: Sequence[str], wanted: str | None) -> str:
    offered = aws.client("sagemaker").meta.service_model.shape_for("TransformInstanceType").enum
    hardware = INSTANCE_TYPES[deployed[0]].hardware
    usable = [name for name, kind in INSTANCE_TYPES.items() if kind.hardware is hardware]
    usable = [name for name in usable if name in offered]
    if not usable:
        raise InputError(
            f"Batch Transform has no {hardware} instances", "name a CPU or GPU endpoint"
        )
    for name in [wanted] if wanted else deployed:
        if name in usable:
            return name
    families = ", ".join(dict.fromkeys(name.split(".")[1] for name in usable))
    raise InputError(
        f"Batch Transform cannot run this {hardware} release on {wanted or deployed[0]}",
        f"give --instance with a type of {families}",
    )


def prepare_log(aws: Aws, key: str | None) -> str | None:
    """Makes the group if it is absent. Returns what it lacks and the fix, if it lacks anything.

    A group that exists is never changed. A retention would delete other people's logs, and a key
    would take the place of theirs.

    Every transform job in an account and region writes to it, whoever starts the job.
    """
    group = {"logGroupName": TRANSFORM_LOG_GROUP}
    try:
        found = aws.pages(
            "logs", "describe_log_groups", "logGroups", logGroupNamePrefix=TRANSFORM_LOG_GROUP
        )
        held = next((it for it in found if it["logGroupName"] == TRANSFORM_LOG_GROUP), None)
        if not held:
            aws.call("logs", "create_log_group", **group, **({"kmsKeyId": key} if key else {}))
            aws.call("logs", "put_retention_policy", **group, retentionInDays=LOG_DAYS)
            return None
    except AwsError as error:
        return f"{TRANSFORM_LOG_GROUP} may lack its retention or key: {error}"
    lacks = {}
    if "retentionInDays" not in held:
        lacks["never expires"] = f"put-retention-policy --retention-in-days {LOG_DAYS}"
    if key and held.get("kmsKeyId") != key:
        lacks["does not use the environment's key"] = f"associate-kms-key --kms-key-id {key}"
    if not lacks:
        return None
    where = f"--log-group-name {TRANSFORM_LOG_GROUP} --region {aws.region}"
    commands = " && ".join(f"aws logs {command} {where}" for command in lacks.values())
    return (
        f"{TRANSFORM_LOG_GROUP} {' and '.join(lacks)}; every transform job in the account logs "
        f"there, so if their owners agree, run: {commands}"
    )
