"""Reports which release each endpoint serves, on which instances, and at what cost."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from datetime import UTC, datetime, timedelta
from pathlib import Path
from typing import Any

from logitgate.aws import names
from logitgate.aws.account import Aws, AwsError
from logitgate.aws.instances import daily_cost
from logitgate.aws.live import MISSING, ShadowVariant, live_endpoint
from logitgate.manifest import Manifest, load_manifest
from logitgate.operations.selection import Selected, in_manifest, select, select_environment
from logitgate.releases.placement import served_by
from logitgate_adapter.contract.decisions import Reason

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
    held_back: Mapping[str, int] = field(default_factory=dict)
    """By decision, the last hour's answers that the traffic guard held back, in all endpoints."""

    @property
    def broken(self) -> bool:
        return self.status.endswith("Failed") or self.status in ("OutOfService", MISSING)


def status(folder: Path, reference: str | None = None) -> list[EndpointStatus]:
    """Describes the endpoints that `reference` names, or else those of every environment.

    In the second case, an environment that is out of reach, as in another account, is `UNKNOWN`.
    """
    if reference is not None:
        aws, selected = select(folder, reference)
        if not in_manifest(folder, reference):
            return list(map(_describe, selected))
        rows = _with_guards(aws, manifest := load_manifest(folder), selected)
        return rows + ([] if "/" in reference else _strays(aws, manifest, reference))
    manifest, rows = load_manifest(folder), []
    for name in manifest.environments:
        try:
            aws, selected = select_environment(manifest, name)
            rows += [*_with_guards(aws, manifest, selected), *_strays(aws, manifest, name)]
        except AwsError as error:
            rows.append(EndpointStatus(endpoint=name, status=UNKNOWN, notes=(str(error),)))
    return rows


def _with_guards(
    aws: Aws, manifest: Manifest, selected: Sequence[Selected]
) -> list[EndpointStatus]:
    rows = []
    for item in selected:
        served = served_by(manifest, manifest.endpoints[item.label]) if item.live else {}
        guarded = [name for name, it in served.items() if it.traffic_guard and not it.advisory]
        try:
            counts = _held_back(aws, item.label.partition("/")[0], guarded)
        except AwsError as error:
            rows.append(_describe(item, f"the traffic guard's state is unknown: {error}"))
            continue
        notes = [
            f"the traffic guard of {name} sent {hour:,} answers to review in the last hour, and "
            f"{day:,} in the last day; if that goes on, run logitgate sample {name}"
            for name, (hour, day) in counts.items()
        ]
        latest = {name: hour for name, (hour, _) in counts.items() if hour}
        rows.append(replace(_describe(item, *notes), held_back=latest))
    return rows


def _held_back(aws: Aws, environment: str, decisions: Sequence[str]) -> dict[str, tuple[int, int]]:
    """Returns the counts of the last hour and the last day, for each decision that has any.

    SageMaker cannot ask each instance for its guard's state, so this reads the log's metric.
    """
    if not decisions:
        return {}
    end = datetime.now(UTC).replace(second=0, microsecond=0) + timedelta(minutes=1)
    queries = [
        {
            "Id": f"d{place}",
            "MetricStat": {
                "Metric": {
                    "Namespace": f"{names.METRIC_NAMESPACE}/{environment}",
                    "MetricName": names.ANSWERS_METRIC,
                    "Dimensions": [
                        {"Name": "name", "Value": name},
                        {"Name": "counted_as", "Value": Reason.TRAFFIC_SHIFTED.value},
                    ],
                },
                "Period": 3600,
                "Stat": "Sum",
            },
        }
        for place, name in enumerate(decisions)
    ]
    span: dict[str, Any] = {"StartTime": end - timedelta(days=1), "EndTime": end}
    found = aws.pages(
        "cloudwatch", "get_metric_data", "MetricDataResults", MetricDataQueries=queries, **span
    )
    counts = {}
    for result in (it for it in found if any(it["Values"])):
        points = zip(result["Timestamps"], result["Values"], strict=True)
        hour = sum(value for start, value in points if start >= end - timedelta(hours=1))
        counts[decisions[int(result["Id"][1:])]] = round(hour), round(sum(result["Values"]))
    return counts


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
