"""What an endpoint serves now, as SageMaker describes it."""

from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass

from logitgate.aws import names
from logitgate.aws.account import Aws, Json
from logitgate.aws.instances import INSTANCE_TYPES, Hardware


@dataclass(frozen=True, kw_only=True)
class LiveEndpoint:
    """An update that SageMaker rolled back leaves `InService` with the old config and release."""

    name: str
    status: str
    failure: str | None
    config: str
    release: str | None
    """None if logitgate did not make the model."""
    image: str | None
    """As the model names it."""
    resolved_image: str | None
    """By digest, as SageMaker pulled it. None until it has."""
    environment: Mapping[str, str]
    """The container's variables."""
    instances: tuple[str, ...]
    """The types that the config asks for, in order of preference."""
    pools: Mapping[str, int]
    """The instances that serve, by type."""

    @property
    def in_service(self) -> bool:
        return self.status == "InService"

    @property
    def changing(self) -> bool:
        """It serves meanwhile. Scaling is such a change too."""
        return self.status in ("Updating", "SystemUpdating")

    @property
    def count(self) -> int:
        return sum(self.pools.values())

    @property
    def hardware(self) -> Hardware | None:
        known = [INSTANCE_TYPES[name] for name in self.instances if name in INSTANCE_TYPES]
        return known[0].hardware if known else None

    @property
    def digest(self) -> str | None:
        return (self.resolved_image or "").partition("@")[2] or None


def live_endpoint(aws: Aws, name: str) -> LiveEndpoint | None:
    """None if there is no endpoint of that SageMaker name."""
    if not (endpoint := aws.find("sagemaker", "describe_endpoint", EndpointName=name)):
        return None
    asked = _configured_variants(aws, endpoint)
    variant = next(iter(asked.values()), {})
    model, tags = _model(aws, variant.get("ModelName"))
    container = model.get("PrimaryContainer", {})
    serving = endpoint.get("ProductionVariants", [])
    images = [image for running in serving for image in running.get("DeployedImages", [])]
    return LiveEndpoint(
        name=name,
        status=endpoint["EndpointStatus"],
        failure=endpoint.get("FailureReason"),
        config=endpoint.get("EndpointConfigName", ""),
        release=tags.get(names.RELEASE_TAG),
        image=container.get("Image"),
        resolved_image=images[0].get("ResolvedImage") if images else None,
        environment=container.get("Environment", {}),
        instances=instance_types(variant),
        pools=dict(_count(serving, asked)),
    )


def instances_held(aws: Aws, name: str) -> Counter[str]:
    """What any endpoint takes of the account's quotas, the new fleet of an update included."""
    endpoint = aws.find("sagemaker", "describe_endpoint", EndpointName=name) or {}
    coming = endpoint.get("PendingDeploymentSummary", {}).get("ProductionVariants", [])
    variants = [*endpoint.get("ProductionVariants", []), *coming]
    return _count(variants, _configured_variants(aws, endpoint))


def scaling_limits(aws: Aws, name: str) -> tuple[int, int] | None:
    """The least and the greatest count. None unless the endpoint is registered for scaling."""
    targets = aws.call(
        "application-autoscaling",
        "describe_scalable_targets",
        ServiceNamespace="sagemaker",
        ResourceIds=[f"endpoint/{name}/variant/{names.VARIANT}"],
    )["ScalableTargets"]
    return (targets[0]["MinCapacity"], targets[0]["MaxCapacity"]) if targets else None


def instance_types(variant: Json) -> tuple[str, ...]:
    """Of a config's variant, in order of preference."""
    pools = sorted(variant.get("InstancePools", []), key=lambda pool: pool["Priority"])
    return tuple(item["InstanceType"] for item in pools or [variant] if "InstanceType" in item)


def runs_adapter(variables: Mapping[str, str]) -> bool:
    """Of the two kinds of container, only the adapter is told its image."""
    return "LOGITGATE_IMAGE" in variables


def describe_pools(pools: Mapping[str, int]) -> str:
    return ", ".join(f"{count} {name}" for name, count in pools.items())


def _configured_variants(aws: Aws, endpoint: Json) -> dict[str, Json]:
    """Empty if the config has been deleted, which SageMaker allows."""
    name = endpoint.get("EndpointConfigName")
    config = name and aws.find("sagemaker", "describe_endpoint_config", EndpointConfigName=name)
    return {item["VariantName"]: item for item in config["ProductionVariants"]} if config else {}


def _model(aws: Aws, name: str | None) -> tuple[Json, dict[str, str]]:
    if not name or not (model := aws.find("sagemaker", "describe_model", ModelName=name)):
        return {}, {}
    tags = aws.pages("sagemaker", "list_tags", "Tags", ResourceArn=model["ModelArn"])
    return model, {tag["Key"]: tag["Value"] for tag in tags}


def _count(variants: list[Json], asked: Mapping[str, Json]) -> Counter[str]:
    counts: Counter[str] = Counter()
    for variant in variants:
        # A running variant without pools does not say its type. A serverless one has none.
        only = asked.get(variant["VariantName"], {}).get("InstanceType")
        for pool in variant.get("InstancePools") or [variant]:
            if instance_type := pool.get("InstanceType", only):
                counts[instance_type] += pool.get("CurrentInstanceCount", 0)
    return +counts
