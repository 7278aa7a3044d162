"""Reports which release each endpoint serves, on which instances, and at what cost."""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

from logitgate.aws import names
from logitgate.aws.account import Aws, AwsError
from logitgate.aws.instances import daily_cost
from logitgate.aws.live import MISSING, ShadowVariant, live_endpoint
from logitgate.manifest import Manifest, load_manifest
from logitgate.operations.selection import Selected, select, select_environment

NOT_DEPLOYED, UNKNOWN = "NotDeployed", "Unknown"
_ASLEEP = "it is asleep, until a request or logitgate wake wakes it"


@dataclass(frozen=True, kw_only=True)
class ShadowStatus:
    release: str | None
    percent: int
    pools: Mapping[str, int]
    usd_per_day: float | None


@dataclass(frozen=True, kw_only=True)
class EndpointStatus:
    endpoint: str
    status: str
    """SageMaker's status for the endpoint, or else `NOT_DEPLOYED` or `UNKNOWN`."""
    release: str | None = None
    expected_release: str | None = None
    image: str | None = None
    pools: Mapping[str, int] | None = None
    usd_per_day: float | None = None
    shadow: ShadowStatus | None = None
    """The shadow that runs. The other fields leave it out."""
    notes: tuple[str, ...] = ()
    asleep: bool = False
    """Whether it has scaled to zero, and has not finished waking."""

    @property
    def broken(self) -> bool:
        return self.status.endswith("Failed") or self.status in ("OutOfService", MISSING)


def status(folder: Path, reference: str | None = None) -> list[EndpointStatus]:
    """Describes the endpoints that `reference` names, or else those of every environment.

    In the second case, an environment that is out of reach, as in another account, is `UNKNOWN`.
    """
    if reference is not None:
        aws, selected = select(folder, reference)
        rows = [_describe(item) for item in selected]
        if selected[0].label.startswith(f"{reference}/"):
            rows += _strays(aws, load_manifest(folder), reference)
        return rows
    manifest, rows = load_manifest(folder), []
    for name in manifest.environments:
        try:
            aws, selected = select_environment(manifest, name)
            rows += [*map(_describe, selected), *_strays(aws, manifest, name)]
        except AwsError as error:
            rows.append(EndpointStatus(endpoint=name, status=UNKNOWN, notes=(str(error),)))
    return rows


def _describe(item: Selected, *notes: str) -> EndpointStatus:
    if not (live := item.live):
        return EndpointStatus(
            endpoint=item.label, status=NOT_DEPLOYED, expected_release=item.release
        )
    if live.failure:
        notes += (live.failure,)
    if item.release not in (None, live.release):
        notes += (f"the manifest has release {item.release}: not deployed yet, or rolled back",)
    if item.shadow_fault:
        notes += (f"{item.shadow_fault}: not deployed yet, or rolled back",)
    if live.component and live.asleep and (live.in_service or live.changing):
        notes += ("it is waking" if live.component.desired else _ASLEEP,)
    if later := [name for name in live.pools if name in live.instances[1:]]:
        notes += (f"{live.instances[0]} had no capacity, so it runs on {', '.join(later)}",)
    return EndpointStatus(
        endpoint=item.label,
        status=live.status,
        release=live.release,
        expected_release=item.release,
        image=live.resolved_image,
        pools=live.pools,
        usd_per_day=daily_cost(live.pools),
        shadow=_shadow(live.shadow) if live.shadow else None,
        notes=notes,
        asleep=live.asleep,
    )


def _shadow(live: ShadowVariant) -> ShadowStatus:
    cost = daily_cost(live.pools)
    return ShadowStatus(
        release=live.release, percent=live.percent, pools=live.pools, usd_per_day=cost
    )


def _strays(aws: Aws, manifest: Manifest, environment: str) -> list[EndpointStatus]:
    """Returns the endpoints that bear the environment's name, and bill, but are not in its file."""
    prefixes = [names.endpoint_name(name, "") for name in manifest.environments]
    prefix = names.endpoint_name(environment, "")
    listed = {
        names.endpoint_name(name, key)
        for name, entry in manifest.environments.items()
        for key in entry.endpoints
    }
    found = aws.pages("sagemaker", "list_endpoints", "Endpoints", NameContains=prefix)
    return [
        _describe(Selected(label=name, live=live_endpoint(aws, name)), "not in the manifest")
        for name in sorted({item["EndpointName"] for item in found} - listed)
        if max(filter(name.startswith, prefixes), key=len, default=None) == prefix
    ]
