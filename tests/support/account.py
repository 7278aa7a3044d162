"""A mock account that is ready to deploy to, and a manifest whose sources are on loopback."""

import hashlib
import json
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import boto3
import yaml

from logitgate.aws import names
from logitgate.manifest import Manifest, load_manifest
from logitgate.releases import release_of, shadow_release_of
from logitgate.releases.fleet import fleet_id
from logitgate_adapter.contract.settings import Settings
from tests.support.aws_services import PriceList, SageMaker, ServiceQuotas
from tests.support.file_server import Answer, FileServer

CPU, G6E, G6, G5 = TYPES = ("ml.c7i.xlarge", "ml.g6e.xlarge", "ml.g6.xlarge", "ml.g5.xlarge")
MODEL, IMAGE = b"GGUF and some weights", b'{"schemaVersion": 2}'
SHA256, DIGEST = hashlib.sha256(MODEL).hexdigest(), "sha256:" + hashlib.sha256(IMAGE).hexdigest()
COMMIT = "1" * 40
MODEL_PATH, IMAGE_PATH = f"/org/repo/resolve/{COMMIT}/m.gguf", f"/v2/dlc/manifests/{DIGEST}"


@dataclass
class Account:
    folder: Path
    web: FileServer
    sagemaker: SageMaker
    quotas: ServiceQuotas
    prices: PriceList

    def __post_init__(self) -> None:
        docker = {"Content-Type": "application/vnd.docker.distribution.manifest.v2+json"}
        self.web.routes |= {MODEL_PATH: Answer(MODEL), IMAGE_PATH: Answer(IMAGE, headers=docker)}
        runtime = {"repository": f"{self.web.host}/dlc", "tag": "v1", "digest": DIGEST}
        self._write("runtimes", runtimes=dict.fromkeys(("cpu", "cuda", "graviton"), runtime))
        self.pin()
        self.environment()
        boto3.client("ssm").put_parameter(
            Name="/cdk-bootstrap/hnb659fds/version", Value="28", Type="String"
        )

    @property
    def manifest(self) -> Manifest:
        return load_manifest(self.folder)

    def pin(self, **changes: Any) -> None:
        source = f"hf://org/repo@{COMMIT}/m.gguf"
        model = {"source": source, "sha256": SHA256, "bytes": len(MODEL), "license": "mit"}
        self._write("models", models={"m": {**model, "prompt": "plain-v1", **changes}})

    def pin_another(self, name: str, **changes: Any) -> None:
        """Adds a model that is like m."""
        models = yaml.safe_load((self.folder / "models.yaml").read_text())["models"]
        self._write("models", models=models | {name: models["m"] | changes})

    def environment(self, name: str = "dev", /, **keys: Any) -> None:
        """Without `endpoints`, there is one called cpu. An endpoint needs only what differs."""
        plain = {"model": "m", "runtime": "cpu", "instances": [CPU]}
        endpoints = {key: plain | it for key, it in keys.pop("endpoints", {"cpu": {}}).items()}
        self._write(f"environments/{name}", endpoints=endpoints, **keys)

    def deploy(self, endpoint: str, pools: dict[str, int], **changes: Any) -> dict[str, Any]:
        """Gives dev its stacks, and the endpoint as the manifest has it now."""
        stacks = boto3.client("cloudformation")
        if not stacks.describe_stacks()["Stacks"]:
            template = json.dumps({"Resources": {"Topic": {"Type": "AWS::SNS::Topic"}}})
            for part in ("storage", "endpoints"):
                stacks.create_stack(StackName=f"logitgate-dev-{part}", TemplateBody=template)
        entry = self.manifest.environments["dev"].endpoints[endpoint]
        adapter = {"LOGITGATE_IMAGE": SageMaker.IMAGE, **Settings().to_environment()}
        described = {
            "release": release_of(self.manifest, "dev", endpoint).id,
            "environment": entry.chat.to_environment() if entry.kind == "chat" else adapter,
        }
        watched = entry.kind != "chat" or bool(entry.alarms.latency_ms)
        hosting = self.manifest.environments["dev"]
        described["fleet"] = fleet_id(
            entry.instances, entry.scaling, entry.update, hosting, watched
        )
        added = self.sagemaker.add(f"logitgate-dev-{endpoint}", pools, **described | changes)
        if shadow := shadow_release_of(self.manifest, "dev", endpoint):
            [instance] = entry.shadow_fleet.instances
            self.add_shadow(added["EndpointName"], instance, shadow.id, entry.shadow.percent)
        return added

    def add_shadow(
        self, endpoint: str, instance: str, release: str | None = None, percent: int = 100
    ) -> None:
        """Makes the shadow as an endpoint of its own, and moves its variant to the other."""
        sagemaker, name = self.sagemaker, f"{endpoint}-shadow"
        sagemaker.add(name, {instance: 1}, release=release)
        for things, own in (
            (sagemaker.configs, {"InitialVariantWeight": percent / 100}),
            (sagemaker.endpoints, {}),
        ):
            [variant] = things.pop(name)["ProductionVariants"]
            variant |= {"VariantName": names.SHADOW_VARIANT, **own}
            things[endpoint]["ShadowProductionVariants"] = [variant]

    def _write(self, name: str, **keys: Any) -> None:
        path = self.folder / f"{name}.yaml"
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(yaml.safe_dump({"version": 1, **keys}, sort_keys=False))


def create_key(kms: Any, services: Sequence[str] = ("logs", "cloudwatch")) -> str:
    """Returns the ARN of a new key, whose policy allows its account and these services."""
    principals = {"AWS": "arn:aws:iam::123456789012:root"}
    principals |= {"Service": [f"{it}.amazonaws.com" for it in services]}
    statement = {"Effect": "Allow", "Principal": principals, "Action": "kms:*", "Resource": "*"}
    policy = json.dumps({"Version": "2012-10-17", "Statement": [statement]})
    return kms.create_key(Policy=policy)["KeyMetadata"]["Arn"]
