"""Reads what happened to a stack's SageMaker endpoints during its latest operation."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Self

from logitgate.aws.account import Json

# SageMaker has one error code for all its refusals, and CloudFormation passes on only the words.
BUSY_WORDS = ("in-progress", "should be in 'InService'", "while it is in state")
NO_CAPACITY = "InsufficientInstanceCapacity|compute capacity"
NO_QUOTA = "LimitExceeded|service limit"
_SAME_CONFIG_WORDS = "currently in use"

_ENDPOINT = "AWS::SageMaker::Endpoint"
_COMPONENT = "AWS::SageMaker::InferenceComponent"
_TARGET = "AWS::ApplicationAutoScaling::ScalableTarget"
_BEGINNINGS = ("CREATE_IN_PROGRESS", "UPDATE_IN_PROGRESS")
_UNDOINGS = ("UPDATE_ROLLBACK_IN_PROGRESS", "ROLLBACK_IN_PROGRESS", "DELETE_IN_PROGRESS")


@dataclass(frozen=True)
class Operation:
    """A stack's events since its latest create or update began, newest first."""

    events: list[Json]

    @classmethod
    def latest(cls, events: Iterable[Json]) -> Self:
        return cls(_back_to(_BEGINNINGS, events))

    @property
    def endpoints(self) -> dict[str, Json]:
        """The last event of each endpoint that the operation touched, by its SageMaker name."""
        return self._last_events(_ENDPOINT)

    @property
    def components(self) -> dict[str, Json]:
        """The same for inference components, each of which has its endpoint's name."""
        return self._last_events(_COMPONENT)

    @property
    def scaled(self) -> set[str]:
        """The SageMaker names of the endpoints whose limits of scaling the operation touched."""
        ids = [it.get("PhysicalResourceId") for it in self.events if it["ResourceType"] == _TARGET]
        return {it.partition("|")[0].split("/")[1] for it in ids if it and "/" in it}

    @property
    def obstacles(self) -> dict[str, str]:
        """Why each resource failed in the latest attempt to undo or delete, by logical id."""
        return {
            event["LogicalResourceId"]: event.get("ResourceStatusReason", "")
            for event in _back_to(_UNDOINGS, self.events)
            if not _is_own(event) and event["ResourceStatus"].endswith("_FAILED")
        }

    @property
    def obstacle(self) -> str:
        """The first of those reasons."""
        return next(reversed(self.obstacles.values()), "see its events")

    @property
    def already_restored(self) -> list[str]:
        """The logical ids of endpoints that a rollback failed on for having their old config."""
        return [name for name, reason in self.obstacles.items() if _SAME_CONFIG_WORDS in reason]

    def _last_events(self, kind: str) -> dict[str, Json]:
        return {
            event["PhysicalResourceId"].rpartition("/")[2]: event
            for event in reversed(self.events)
            if event["ResourceType"] == kind and event.get("PhysicalResourceId")
        }


def _is_own(event: Json) -> bool:
    """Says whether an event is of the stack itself. A nested stack's has the same type."""
    return bool(event.get("PhysicalResourceId") == event["StackId"])


def _back_to(statuses: tuple[str, ...], events: Iterable[Json]) -> list[Json]:
    found = []
    for event in events:
        if _is_own(event) and event["ResourceStatus"] in statuses:
            break
        found.append(event)
    return found
