"""Whether alarms see their fleet, notify, and revert the updates that they should."""

from collections.abc import Iterator
from datetime import datetime, timedelta

from logitgate.aws import names
from logitgate.operations.assumptions.changes import AT_ONCE, IN_USE, EndpointChange
from logitgate.operations.assumptions.observations import Observation, held, refuted, unclear
from logitgate.operations.assumptions.records import Records
from logitgate.operations.assumptions.timeline import ResourceStep

_TO_REACT = timedelta(minutes=2)
"""An alarm that trips later than this before the end of an update may have come too late."""
_METRIC_DELAY = timedelta(minutes=5)


def notify(records: Records) -> Iterator[Observation]:
    alarms = {
        step.physical_id
        for step in records.steps
        if step.kind == "AWS::CloudWatch::Alarm" and step.complete
        if any(":sns:" in arn for arn in step.properties.get("AlarmActions", []))
    }
    for item in (it for name in sorted(alarms) for it in records.alarm_history(name, "Action")):
        summary = item.get("HistorySummary", "")
        if summary.startswith("Successfully"):
            yield held("an alarm reached its topic", item["Timestamp"])
        elif summary.startswith("Failed"):
            yield refuted("an alarm did not reach its topic", item["Timestamp"], summary)


def fleet_metrics(records: Records) -> Iterator[Observation]:
    for live in records.live:
        described = records.aws.find("sagemaker", "describe_endpoint", EndpointName=live.name)
        if live.component or not (described and live.in_service):
            continue
        since = max(described["LastModifiedTime"], records.now - timedelta(hours=12))
        variant = names.metric_dimensions(live.name, component=False)
        fleet = variant | {"EndpointConfigName": live.config}
        if _invoked(records, fleet, since, records.now + AT_ONCE):
            yield held("Invocations has data for a fleet")
        elif _invoked(records, variant, since, records.now - _METRIC_DELAY):
            yield refuted("Invocations has data for an endpoint, and none for its fleet")


def reverts_update(records: Records, *, forced: bool) -> Iterator[Observation]:
    """Looks at each update whose first alarm was tripped by its metric, or else was `forced`."""
    for change in records.changes:
        step = change.step
        if not change.replaces_fleet:
            continue
        dropped = step.outcome == "CANCELLED"
        back = _way_back(records, change) if dropped else [step]
        end = back[-1].end if back else None
        trips = records.trips(change, end) if end else []
        if not (end and trips and trips[0].forced is forced):
            continue
        if dropped:
            yield _after_cancelling(change, back)
        elif step.complete and step.end - trips[0].when > _TO_REACT:
            yield refuted("an update went through although its alarm had tripped", step.end)
        elif step.failed_over("alarm|roll(ed|ing)?.?back"):
            yield held("SageMaker reverted the update", step.end, step.reason)
        elif step.failed:
            yield unclear("an update failed after its alarm had tripped", step.end, step.reason)


def spare_rollback(records: Records) -> Iterator[Observation]:
    for change in records.changes:
        step = change.step
        if not (change.alarms and _goes_back(change)):
            continue
        if step.complete:
            yield held("a rollback went through under its alarms", step.end)
        elif step.failed and (step.failed_over("alarm") or records.trips(change, step.end)):
            yield refuted("an alarm reverted a rollback", step.end, step.reason)


def _goes_back(change: EndpointChange) -> bool:
    """Says whether the step replaces the fleet with a release that has served before."""
    served = {it.fleet.release for it in change.earlier if it.step.complete}
    served -= {None, change.before.release if change.before else None}
    return change.replaces_fleet and change.fleet.release in served


def _way_back(records: Records, change: EndpointChange) -> list[ResourceStep]:
    """Returns the steps that put the endpoint right after a cancelled one, if they have ended."""
    later = [it.step for it in records.changes if any(one is change for one in it.earlier)]
    ends = [number for number, it in enumerate(later) if it.outcome in ("COMPLETE", "SKIPPED")]
    return later[: ends[0] + 1] if ends else []


def _after_cancelling(change: EndpointChange, back: list[ResourceStep]) -> Observation:
    """Tells from the way back how an update ended, as the stack had stopped watching it."""
    last = back[-1]
    whole = last.end - change.step.start
    if any(it.failed_over(IN_USE) for it in back) or whole < 2 * change.bake:
        return held("SageMaker reverted a cancelled update", last.end)
    # After a failed step, the stack resumes only once the endpoint has come to rest.
    if len(back) > 1 and last.complete and last.duration >= change.bake:
        return refuted("a cancelled update went through although its alarm had tripped", last.end)
    return unclear("a cancelled update may have gone through", last.end)


def _invoked(records: Records, dimensions: dict[str, str], start: datetime, end: datetime) -> bool:
    if end - start < AT_ONCE:
        return False
    reply = records.aws.call(
        "cloudwatch",
        "get_metric_statistics",
        Namespace="AWS/SageMaker",
        MetricName="Invocations",
        Dimensions=[{"Name": key, "Value": value} for key, value in dimensions.items()],
        StartTime=start,
        EndTime=end,
        Period=60,
        Statistics=["Sum"],
    )
    return any(point["Sum"] for point in reply["Datapoints"])
