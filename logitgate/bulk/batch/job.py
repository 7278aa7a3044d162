"""Starts a transform job on an endpoint's own SageMaker Model, and waits for it."""

import json
import secrets
import time
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from datetime import UTC, datetime

from logitgate.aws.account import Aws, Json
from logitgate.aws.instances import INSTANCE_TYPES, Hardware
from logitgate.aws.live import instance_types, runs_adapter
from logitgate.aws.s3 import S3Location
from logitgate.errors import InputError, suggest
from logitgate_adapter.release import RELEASE_FILE
from logitgate_adapter.transform import CONTENT_TYPE, EXECUTION_PARAMETERS
from logitgate_build.layout import BATCH

GPU_AMI = "al2-ami-sagemaker-batch-gpu-580"
"""The host image for GPU jobs. It has NVIDIA driver 580, which CUDA 13 needs."""
POLL_SECONDS = 15
_RUNNING = ("InProgress", "Stopping")


@dataclass(frozen=True, kw_only=True)
class TransformJob:
    """A Batch Transform job that has been planned but not started."""

    name: str
    model: str
    release: S3Location
    """The model's folder, in the environment's bucket."""
    instance_type: str
    volume_key: str | None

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

    def start(self, aws: Aws, instances: int) -> None:
        resources: Json = {"InstanceType": self.instance_type, "InstanceCount": instances}
        if INSTANCE_TYPES[self.instance_type].hardware is Hardware.CUDA:
            resources["TransformAmiVersion"] = GPU_AMI
        elif self.volume_key:
            resources["VolumeKmsKeyId"] = self.volume_key
        aws.call(
            "sagemaker",
            "create_transform_job",
            TransformJobName=self.name,
            ModelName=self.model,
            TransformInput={
                "DataSource": {
                    "S3DataSource": {"S3DataType": "S3Prefix", "S3Uri": str(self.inputs)}
                },
                "ContentType": CONTENT_TYPE,
                "SplitType": "Line",
            },
            TransformOutput={
                "S3OutputPath": f"s3://{self.release.bucket}/{BATCH}{self.name}/output/",
                "Accept": CONTENT_TYPE,
                "AssembleWith": "Line",
            },
            TransformResources=resources,
            **EXECUTION_PARAMETERS | {"BatchStrategy": "SingleRecord"},
        )


def plan_job(aws: Aws, endpoint: str, instance_type: str | None) -> TransformJob:
    """Plans a job that runs the endpoint's model.

    `instance_type` defaults to the first of the endpoint's types that Batch Transform offers.
    """
    described = aws.call("sagemaker", "describe_endpoint", EndpointName=endpoint)
    config = aws.call(
        "sagemaker", "describe_endpoint_config", EndpointConfigName=described["EndpointConfigName"]
    )
    variant = config["ProductionVariants"][0]
    model = aws.call("sagemaker", "describe_model", ModelName=variant["ModelName"])
    container = model.get("PrimaryContainer", {})
    if not runs_adapter(container.get("Environment", {})):
        raise InputError(f"{endpoint} does not run logitgate's adapter", "name a decision endpoint")
    return TransformJob(
        name=f"{endpoint[:40].rstrip('-')}-{datetime.now(UTC):%Y%m%d-%H%M%S}-{secrets.token_hex(2)}",
        model=variant["ModelName"],
        release=S3Location.parse(container["ModelDataSource"]["S3DataSource"]["S3Uri"]),
        instance_type=_instance_type(aws, instance_types(variant), instance_type),
        volume_key=config.get("KmsKeyId"),
    )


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
