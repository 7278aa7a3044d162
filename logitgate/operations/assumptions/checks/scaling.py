"""Whether endpoints scale, and how scaling and updates get along."""

from collections.abc import Iterator

from logitgate.aws import names
from logitgate.operations.assumptions.changes import EndpointChange
from logitgate.operations.assumptions.observations import Observation, held, refuted
from logitgate.operations.assumptions.records import Records

_REGISTERED = "deregister|scalable target"


def scales(records: Records) -> Iterator[Observation]:
    for activity in (it for live in records.live for it in records.scaling(live.name)):
        when, status = activity.get("EndTime", activity["StartTime"]), activity["StatusCode"]
        # Registering a target can also set the count, which says nothing about the policy.
        if status == "Successful" and "alarm" in activity["Cause"].lower():
            yield held("the policy changed the number of instances", when)
        elif status in ("Failed", "Unfulfilled"):
            yield refuted("a scaling activity failed", when, activity.get("StatusMessage"))
    for step in records.steps:
        if step.kind.startswith("AWS::ApplicationAutoScaling::") and step.failed:
            yield refuted("a scaling resource failed", step.end, f"{step.kind} {step.reason}")


def sleeps(records: Records) -> Iterator[Observation]:
    for live in (it for it in records.live if it.component):
        for activity in records.scaling(live.name):
            idle = names.idle_alarm(live.name) in activity["Cause"]
            if idle and activity["StatusCode"] == "Successful":
                yield held("the idle alarm removed copies", activity["StartTime"])


def same_types(records: Records) -> Iterator[Observation]:
    for change, before in _scaled_updates(records):
        step = change.step
        if before == change.fleet.types:
            if step.complete:
                yield held("an endpoint that scales got a new fleet", step.end)
            elif step.failed_over(_REGISTERED):
                yield refuted("the update was refused", step.end, step.reason)


def pool_change(records: Records) -> Iterator[Observation]:
    for change, before in _scaled_updates(records):
        step, after = change.step, change.fleet.types
        if before != after and max(len(before), len(after)) > 1:
            if step.failed_over(_REGISTERED):
                yield held("a change of pools was refused", step.end, step.reason)
            elif step.complete:
                yield refuted("a change of pools went through, so one deploy is enough", step.end)


def _scaled_updates(records: Records) -> Iterator[tuple[EndpointChange, tuple[str, ...]]]:
    """Yields each new fleet of a variant that scales, with the types of the fleet before it."""
    for change in records.changes:
        before = change.before.types if change.before else ()
        if change.scaled and change.replaces_fleet and before and change.fleet.types:
            yield change, before
