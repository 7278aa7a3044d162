"""What an endpoint and its inference component serve now, as SageMaker describes them."""

import time
from collections import Counter
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field

from logitgate.aws import names
from logitgate.aws.account import Aws, Json
from logitgate.aws.instances import INSTANCE_TYPES, Hardware
from logitgate.terminal import Say

MISSING = "MissingItsComponent"

POLL_SECONDS = 10
_CHANGING = ("Updating", "SystemUpdating", "RollingBack")
_IN_PROGRESS = ("Creating", *_CHANGING, "Deleting")
_SHADOWS = "ShadowProductionVariants"


@dataclass(frozen=True, kw_only=True)
class LiveComponent:
    status: str
    """SageMaker's status for the component, or `MISSING`. It is Updating while it scales."""
    failure: str | None = None
    copies: int = 0
    """The number of containers that serve."""
    desired: int = 0
    model: str | None = None
    """The name of the SageMaker model that it serves."""
    resolved_image: str | None = None


def hosts_component(described: Json) -> bool:
    """Says whether an endpoint, or an endpoint's config, is one that scales to zero."""
    variants = described.get("ProductionVariants", [])
    return any(it.get("ManagedInstanceScaling", {}).get("MinInstanceCount") == 0 for it in variants)


def live_component(aws: Aws, name: str) -> LiveComponent:
    """Describes the component of the endpoint with this SageMaker name."""
    found = aws.find("sagemaker", "describe_inference_component", InferenceComponentName=name)
    if not found:
        return LiveComponent(status=MISSING)
    specification = (found.get("Specifications") or [found.get("Specification", {})])[0]
    counts = found.get("RuntimeConfig", {})
    image = specification.get("Container", {}).get("DeployedImage", {})
    return LiveComponent(
        status=found["InferenceComponentStatus"],
        failure=found.get("FailureReason"),
        copies=counts.get("CurrentCopyCount", 0),
        desired=counts.get("DesiredCopyCount", 0),
        model=specification.get("ModelName"),
        resolved_image=image.get("ResolvedImage"),
    )


@dataclass(frozen=True, kw_only=True)
class ShadowVariant:
    """A shadow, as it runs or as a manifest asks for it. Two are equal if their settings are."""

    release: str | None
    """The id of the release, or None if logitgate did not make the SageMaker model."""
    instances: tuple[str, ...]
    percent: int
    pools: Mapping[str, int] = field(default_factory=dict, compare=False)
    """The number of running instances of each type."""

    def __str__(self) -> str:
        return f"the shadow {self.release} on {', '.join(self.instances)} at {self.percent}%"


@dataclass(frozen=True, kw_only=True)
class LiveEndpoint:
    """The current state of a SageMaker endpoint.

    After SageMaker rolls back an update, the status is `InService` again, but the config and the
    release are the old ones.
    """

    name: str
    status: str
    failure: str | None
    config: str
    release: str | None
    """The id of the release, or None if logitgate did not make the SageMaker model."""
    image: str | None
    """The image's URI, as it is written in the SageMaker model."""
    resolved_image: str | None
    """The URI, with a digest, of the image that SageMaker pulled. It is None until the pull."""
    environment: Mapping[str, str]
    """The container's environment variables."""
    instances: tuple[str, ...]
    """The instance types that the config asks for, in order of preference."""
    pools: Mapping[str, int]
    """The number of running instances of each type."""
    fleet: str | None = None
    """The id of the fleet's settings, or None if the SageMaker model does not record it."""
    shadow: ShadowVariant | None = None
    """Its shadow. Every other field describes production alone."""
    component: LiveComponent | None = None
    """Its inference component, if it scales to zero. `status` then covers both."""
    most_instances: int | None = None
    """The limit in its config on the instances that SageMaker starts for a component."""

    @property
    def asleep(self) -> bool:
        """Whether it has scaled to zero or is doing so, and has not finished waking."""
        return bool(self.component and not (self.component.copies and self.component.desired))

    @property
    def log_group(self) -> str:
        return names.endpoint_log_group(self.name, component=bool(self.component))

    @property
    def in_service(self) -> bool:
        return self.status == "InService"

    @property
    def changing(self) -> bool:
        """Whether an update or a scaling step is being made or undone. It serves meanwhile."""
        return self.status in _CHANGING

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
    """Describes the endpoint with this SageMaker name, or returns None if there is none."""
    if not (endpoint := aws.find("sagemaker", "describe_endpoint", EndpointName=name)):
        return None
    config = _config(aws, endpoint)
    variant: Json = next(iter(config.get("ProductionVariants", [])), {})
    component = live_component(aws, name) if hosts_component(config) else None
    model, tags = _model(aws, component.model if component else variant.get("ModelName"))
    container = model.get("PrimaryContainer", {})
    serving = endpoint.get("ProductionVariants", [])
    images = [image for running in serving for image in running.get("DeployedImages", [])]
    status, failure = endpoint["EndpointStatus"], endpoint.get("FailureReason")
    resolved = images[0].get("ResolvedImage") if images else None
    if component:
        status = component.status if status == "InService" else status
        failure = failure or component.failure
        # Nothing is pulled while it sleeps. The model names its image by digest.
        resolved = component.resolved_image or container.get("Image")
    return LiveEndpoint(
        name=name,
        status=status,
        failure=failure,
        config=endpoint.get("EndpointConfigName", ""),
        release=tags.get(names.RELEASE_TAG),
        image=container.get("Image"),
        resolved_image=resolved,
        environment=container.get("Environment", {}),
        instances=instance_types(variant),
        pools=dict(_count(serving, config)),
        fleet=tags.get(names.FLEET_TAG),
        shadow=_shadow(aws, endpoint, config),
        component=component,
        most_instances=variant.get("ManagedInstanceScaling", {}).get("MaxInstanceCount"),
    )


def wait_for_endpoint(
    aws: Aws, name: str, say: Say, meanwhile: Callable[[], None] = lambda: None
) -> Json | None:
    """Waits until SageMaker would change or delete the endpoint. Returns its description, if any.

    Nothing cancels SageMaker's work on an endpoint, and it refuses both until that has ended.
    """
    said = None
    while endpoint := aws.find("sagemaker", "describe_endpoint", EndpointName=name):
        status = endpoint["EndpointStatus"]
        if status == "InService" and hosts_component(endpoint):
            status = live_component(aws, name).status
        if status not in _IN_PROGRESS:
            break
        if status != said:
            say(f"Waiting for {name}, which is {(said := status)}")
        meanwhile()
        time.sleep(POLL_SECONDS)
    return endpoint


def remove_component(aws: Aws, name: str) -> None:
    """Deletes an inference component, which SageMaker allows only once it has stopped scaling."""

    def settle() -> None:
        while live_component(aws, name).status in _IN_PROGRESS:
            time.sleep(POLL_SECONDS)

    settle()
    aws.find("sagemaker", "delete_inference_component", InferenceComponentName=name)
    settle()


def instances_held(aws: Aws, name: str) -> Counter[str]:
    """Counts by type the instances that an endpoint holds against the account's quotas.

    The endpoint need not be logitgate's. Its shadow counts too, and so do an update's new fleets.
    """
    endpoint = aws.find("sagemaker", "describe_endpoint", EndpointName=name) or {}
    coming = endpoint.get("PendingDeploymentSummary", {})
    return _count(_variants(endpoint) + _variants(coming), _config(aws, endpoint))


def scaling_limits(aws: Aws, name: str) -> tuple[int, int] | None:
    """Returns the minimum and maximum instance counts, or None if autoscaling is not set up."""
    targets = aws.call(
        "application-autoscaling",
        "describe_scalable_targets",
        ServiceNamespace="sagemaker",
        ResourceIds=[names.scalable_resource(name, component=it) for it in (False, True)],
    )["ScalableTargets"]
    return (targets[0]["MinCapacity"], targets[0]["MaxCapacity"]) if targets else None


def instance_types(variant: Json) -> tuple[str, ...]:
    """Returns the instance types of an endpoint config's variant, in order of preference."""
    pools = sorted(variant.get("InstancePools", []), key=lambda pool: int(pool["Priority"]))
    return tuple(item["InstanceType"] for item in pools or [variant] if "InstanceType" in item)


def runs_adapter(variables: Mapping[str, str]) -> bool:
    """Returns whether a container with these environment variables runs the adapter.

    Only the adapter is given `LOGITGATE_IMAGE`. A chat endpoint's container is not.
    """
    return "LOGITGATE_IMAGE" in variables


def describe_pools(pools: Mapping[str, int]) -> str:
    return ", ".join(f"{count} {name}" for name, count in pools.items())


def _config(aws: Aws, endpoint: Json) -> Json:
    """Returns an endpoint's config, which is empty if it has been deleted.

    SageMaker allows a config to be deleted while an endpoint still uses it.
    """
    name = endpoint.get("EndpointConfigName")
    config = name and aws.find("sagemaker", "describe_endpoint_config", EndpointConfigName=name)
    return config or {}


def _variants(described: Json) -> list[Json]:
    return [*described.get("ProductionVariants", []), *described.get(_SHADOWS, [])]


def _shadow(aws: Aws, endpoint: Json, config: Json) -> ShadowVariant | None:
    if not config.get(_SHADOWS):
        return None
    production, shadow, *_ = _variants(config)  # SageMaker allows one of each.
    whole, copied = (it.get("InitialVariantWeight", 1) for it in (production, shadow))
    return ShadowVariant(
        release=_model(aws, shadow.get("ModelName"))[1].get(names.RELEASE_TAG),
        instances=instance_types(shadow),
        percent=round(100 * copied / whole) if whole else 0,
        pools=dict(_count(endpoint.get(_SHADOWS, []), config)),
    )


def _model(aws: Aws, name: str | None) -> tuple[Json, dict[str, str]]:
    if not name or not (model := aws.find("sagemaker", "describe_model", ModelName=name)):
        return {}, {}
    tags = aws.pages("sagemaker", "list_tags", "Tags", ResourceArn=model["ModelArn"])
    return model, {tag["Key"]: tag["Value"] for tag in tags}


def _count(variants: list[Json], config: Json) -> Counter[str]:
    asked = {item["VariantName"]: item for item in _variants(config)}
    counts: Counter[str] = Counter()
    for variant in variants:
        # A running variant without pools does not report its type, so take it from the config.
        # A serverless variant has no type at all.
        only = asked.get(variant["VariantName"], {}).get("InstanceType")
        for pool in variant.get("InstancePools") or [variant]:
            if instance_type := pool.get("InstanceType", only):
                counts[instance_type] += pool.get("CurrentInstanceCount", 0)
    return +counts
