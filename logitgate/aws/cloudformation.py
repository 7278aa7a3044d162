"""Reads and updates a CloudFormation stack directly, without the CDK."""

import json
import re
import time
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from itertools import takewhile

from logitgate.aws.account import Aws, AwsError, Json, UnchangedError
from logitgate.errors import LogitgateError
from logitgate_adapter.decisions import short_hash

_UNDONE = "UPDATE_ROLLBACK_COMPLETE"
_WHOLE = ("CREATE_COMPLETE", "UPDATE_COMPLETE", "IMPORT_COMPLETE", _UNDONE)
EMPTY_STATES = (None, "REVIEW_IN_PROGRESS", "ROLLBACK_COMPLETE")
"""The statuses in which a stack owns no resources. None means that there is no stack."""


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

    def status(self) -> str | None:
        """Returns the stack's status, or None if there is no such stack."""
        return self._describe().get("StackStatus")

    def busy(self) -> bool:
        return _busy(self.status())

    def empty(self) -> bool:
        return self.status() in EMPTY_STATES

    def wait(self) -> str | None:
        """Waits until no operation is running on the stack, and returns its status."""
        pause = 0.2
        while _busy(status := self.status()):
            time.sleep(pause)
            pause = min(2 * pause, 10)
        return status

    def halt(self) -> bool:
        """Cancels a running update, or resumes a rollback that failed, and waits for the end.

        Returns whether an update was rolled back during this call.
        """
        found = self.status()
        if found == "UPDATE_IN_PROGRESS":
            try:
                self._call("cancel_update_stack")
            except AwsError as error:
                if error.code != "ValidationError":  # That code means the update has just ended.
                    raise
        if self.wait() == "UPDATE_ROLLBACK_FAILED":
            self._call("continue_update_rollback")
        return self.wait() == _UNDONE != found

    def snapshot(self) -> Snapshot | None:
        """Returns the template and parameters, or None unless the stack is deployed and stable."""
        stack = self._describe()
        if stack.get("StackStatus") not in _WHOLE:
            return None
        given = {it["ParameterKey"]: it["ParameterValue"] for it in stack.get("Parameters", [])}
        return Snapshot(self._call("get_template")["TemplateBody"], given)

    def update(self, template_url: str, parameters: Mapping[str, str]) -> None:
        """Updates the stack and waits, using the role that it was last deployed with."""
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
        if (status := self.wait()) != "UPDATE_COMPLETE":
            raise UpdateError(f"{self.name} is {status}: {self.failure(mark)}")

    def start_delete(self) -> None:
        self._call("delete_stack")

    def latest_event(self) -> str | None:
        """Returns the id of the stack's newest event, which `failure` takes as `since`."""
        return next((event["EventId"] for event in self._events()), None)

    def failure(self, since: str | None = None) -> str:
        """Returns the reason for the first failure after the event whose id is `since`."""
        events = takewhile(lambda event: event["EventId"] != since, self._events())
        failed = [event for event in events if event["ResourceStatus"].endswith("_FAILED")]
        return str(failed[-1].get("ResourceStatusReason")) if failed else "see the output above"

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
