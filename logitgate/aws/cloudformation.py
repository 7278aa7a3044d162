"""Reads and updates a CloudFormation stack without the CDK, and interprets its events."""

import json
import re
import time
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from itertools import takewhile
from typing import Self

from logitgate.aws.account import Aws, AwsError, Json, UnchangedError
from logitgate.aws.live import MISSING, live_component, remove_component, wait_for_endpoint
from logitgate.errors import LogitgateError
from logitgate.terminal import Say
from logitgate_adapter.contract.decisions import short_hash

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

_UNDONE = "UPDATE_ROLLBACK_COMPLETE"
_WHOLE = ("CREATE_COMPLETE", "UPDATE_COMPLETE", "IMPORT_COMPLETE", _UNDONE)
EMPTY_STATES = (None, "REVIEW_IN_PROGRESS", "ROLLBACK_COMPLETE")
"""The statuses in which a stack owns no resources. None means that there is no stack."""
MENDABLE_STATES = ("UPDATE_ROLLBACK_FAILED", "ROLLBACK_FAILED")
TRIES = 3
"""How often a step is tried that keeps failing for the same reason."""

Meanwhile = Callable[[], None]
"""A function that is called now and then during a wait."""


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


class UpdateError(LogitgateError):
    """CloudFormation or SageMaker has refused the update, and would refuse it again."""

    code = "update_refused"


@dataclass(frozen=True)
class Snapshot:
    """A stack's template and parameters, which are all that is needed to restore it."""

    template: Json
    parameters: Mapping[str, str]

    @property
    def template_id(self) -> str:
        """A hash of the template that is the same before and after it is deployed.

        CloudFormation returns "?" for each non-ASCII character, so the hash treats them as "?" too.
        """
        text = json.dumps(self.template, sort_keys=True, ensure_ascii=False)
        return short_hash(re.sub(r"[^\x00-\x7f]", "?", text))


@dataclass(frozen=True)
class Stack:
    """A CloudFormation stack, which need not exist yet."""

    aws: Aws
    name: str
    say: Say = field(default=lambda _: None, compare=False)

    def status(self) -> str | None:
        """Returns the stack's status, or None if there is no such stack."""
        return self._describe().get("StackStatus")

    def busy(self) -> bool:
        return _busy(self.status())

    def empty(self) -> bool:
        return self.status() in EMPTY_STATES

    def wait(self, meanwhile: Meanwhile = lambda: None) -> str | None:
        """Waits until no operation is running on the stack, and returns its status."""
        pause = 0.2
        while _busy(status := self.status()):
            meanwhile()
            time.sleep(pause)
            pause = min(2 * pause, 10)
        return status

    def halt(self, meanwhile: Meanwhile = lambda: None) -> bool:
        """Cancels a running update, and then mends the stack.

        Returns whether an update was rolled back during this call.
        """
        if (found := self.status()) == "UPDATE_IN_PROGRESS":
            self._call_if_due("cancel_update_stack")
        return self.mend(meanwhile) == _UNDONE != found

    def mend(self, meanwhile: Meanwhile = lambda: None) -> str | None:
        """Waits for the running operation, finishes what it left undone, and returns the status.

        CloudFormation gives up on an endpoint that SageMaker is still working on. So this resumes
        a rollback, deletes a stack whose creation could not be undone, and deletes any abandoned
        endpoint or inference component.
        """
        # A delete that has failed is resumed only if this call began it.
        unborn = self.wait(meanwhile) == "ROLLBACK_FAILED"
        status = self._persist((*MENDABLE_STATES, *["DELETE_FAILED"] * unborn), meanwhile)
        for name in self._abandoned_components():
            self.say(f"Deleting the component {name}, which {self.name} has left behind")
            remove_component(self.aws, name)
        for name in self.abandoned_endpoints():
            if wait_for_endpoint(self.aws, name, self.say):
                self.say(f"Deleting {name}, which {self.name} has left behind")
                self.aws.find("sagemaker", "delete_endpoint", EndpointName=name)
                wait_for_endpoint(self.aws, name, self.say)
        return status

    def snapshot(self) -> Snapshot | None:
        """Returns the template and parameters, or None unless the stack is deployed and stable."""
        stack = self._describe()
        if stack.get("StackStatus") not in _WHOLE:
            return None
        given = {it["ParameterKey"]: it["ParameterValue"] for it in stack.get("Parameters", [])}
        return Snapshot(self._call("get_template")["TemplateBody"], given)

    def update(self, template_url: str, parameters: Mapping[str, str]) -> None:
        """Updates the stack with the role that it was last deployed with, and then mends it."""
        given = [{"ParameterKey": key, "ParameterValue": it} for key, it in parameters.items()]
        mark = self.latest_event()
        try:
            self._call(
                "update_stack",
                TemplateURL=template_url,
                Parameters=given,
                Capabilities=["CAPABILITY_NAMED_IAM"],
            )
        except UnchangedError:
            return
        except AwsError as error:
            if error.code != "ValidationError":
                raise
            raise UpdateError(error.cause) from None
        if (status := self.mend()) != "UPDATE_COMPLETE":
            raise UpdateError(f"{self.name} is {status}: {self.failure(mark)}")

    def start_delete(self) -> None:
        self._call("delete_stack")

    def finish_delete(self) -> str | None:
        """Waits for a delete, and repeats it if it fails. Returns the status, or None if gone."""
        return self._persist(("DELETE_FAILED",), lambda: None)

    def latest_operation(self) -> Operation:
        return Operation.latest(self._events())

    def abandoned_endpoints(self) -> list[str]:
        """Lists the endpoints that the latest update took out of the stack but could not delete.

        CloudFormation reports such an update as complete, and the endpoints go on billing.
        """
        events = self.latest_operation().endpoints if self.status() in _WHOLE else {}
        return [
            name
            for name, event in events.items()
            if event["ResourceStatus"] == "DELETE_FAILED"
            and (found := self.aws.find("sagemaker", "describe_endpoint", EndpointName=name))
            and found["CreationTime"] <= event["Timestamp"]  # Or else it only shares the name.
        ]

    def met_busy_endpoint(self, since: str | None) -> bool:
        """Says whether the first failure after that event came of an endpoint that was changing."""
        reason = self.failure(since)
        return any(words in reason for words in BUSY_WORDS)

    def latest_event(self) -> str | None:
        """Returns the id of the stack's newest event, which `failure` takes as `since`."""
        return next((event["EventId"] for event in self._events()), None)

    def failure(self, since: str | None = None) -> str:
        """Returns the reason for the first failure after the event whose id is `since`."""
        events = takewhile(lambda event: event["EventId"] != since, self._events())
        failed = [event for event in events if event["ResourceStatus"].endswith("_FAILED")]
        return str(failed[-1].get("ResourceStatusReason")) if failed else "see the output above"

    def _abandoned_components(self) -> list[str]:
        """Lists those that were waking when they were to go. They outlive their endpoints."""
        events = self.latest_operation().components if self.status() in _WHOLE else {}
        failed = [name for name, it in events.items() if it["ResourceStatus"] == "DELETE_FAILED"]
        return [name for name in failed if live_component(self.aws, name).status != MISSING]

    def _persist(self, stuck: tuple[str, ...], meanwhile: Meanwhile) -> str | None:
        """Resumes a rollback or a delete for as long as it ends in a `stuck` status and gains."""
        seen: Counter[frozenset[tuple[str, str]]] = Counter()
        while (status := self.wait(meanwhile)) in stuck:
            operation = self.latest_operation()
            seen[obstacles := frozenset(operation.obstacles.items())] += 1
            # The second limit is for reasons that never repeat, as they hold a request's id.
            if seen[obstacles] > TRIES or seen.total() > 3 * TRIES:
                break
            for name in sorted({*operation.endpoints, *operation.components, *operation.scaled}):
                wait_for_endpoint(self.aws, name, self.say, meanwhile)
            self.say(f"{self.name} is {status}. Trying again")
            if status != "UPDATE_ROLLBACK_FAILED":
                self.start_delete()
            elif skipped := operation.already_restored:
                self._call_if_due("continue_update_rollback", ResourcesToSkip=skipped)
            else:
                self._call_if_due("continue_update_rollback")
        return status

    def _call_if_due(self, method: str, **parameters: object) -> None:
        """Makes a call that only one status allows, which the stack may have just left."""
        try:
            self._call(method, **parameters)
        except AwsError as error:
            if error.code != "ValidationError":
                raise

    def _events(self) -> Iterator[Json]:
        """Yields the stack's events, newest first, fetching each page only when it is needed."""
        more: Json = {}
        while page := self.aws.find(
            "cloudformation", "describe_stack_events", StackName=self.name, **more
        ):
            yield from page["StackEvents"]
            if "NextToken" not in page:
                return
            more = {"NextToken": page["NextToken"]}

    def _describe(self) -> Json:
        found = self.aws.find("cloudformation", "describe_stacks", StackName=self.name)
        return found["Stacks"][0] if found else {}

    def _call(self, method: str, **parameters: object) -> Json:
        return self.aws.call("cloudformation", method, StackName=self.name, **parameters)


def _busy(status: str | None) -> bool:
    """Returns whether an operation is running.

    A stack under review does not count, because it waits for a change set that may never run.
    """
    return status not in (None, "REVIEW_IN_PROGRESS") and str(status).endswith("_IN_PROGRESS")
