"""One CloudFormation stack, reached without the CDK."""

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
"""Those in which a stack owns nothing."""


class UpdateError(LogitgateError):
    """CloudFormation or SageMaker has refused the update, and would refuse it again."""

    code = "update_refused"


@dataclass(frozen=True)
class Snapshot:
    """All that it takes to put a stack back."""

    template: Json
    parameters: Mapping[str, str]

    @property
    def template_id(self) -> str:
        """CloudFormation hands a template back with a question mark for what is not ASCII."""
        text = json.dumps(self.template, sort_keys=True, ensure_ascii=False)
        return short_hash(re.sub(r"[^\x00-\x7f]", "?", text))


@dataclass(frozen=True)
class Stack:
    aws: Aws
    name: str

    def status(self) -> str | None:
        """None if there is no such stack."""
        return self._describe().get("StackStatus")

    def busy(self) -> bool:
        return _busy(self.status())

    def empty(self) -> bool:
        return self.status() in EMPTY_STATES

    def wait(self) -> str | None:
        """Until no operation is running."""
        pause = 0.2
        while _busy(status := self.status()):
            time.sleep(pause)
            pause = min(2 * pause, 10)
        return status

    def halt(self) -> bool:
        """Cancels a running update, or takes up its stalled rollback. Says if it undid one."""
        found = self.status()
        if found == "UPDATE_IN_PROGRESS":
            try:
                self._call("cancel_update_stack")
            except AwsError as error:
                if error.code != "ValidationError":  # It has ended meanwhile.
                    raise
        if self.wait() == "UPDATE_ROLLBACK_FAILED":
            self._call("continue_update_rollback")
        return self.wait() == _UNDONE != found

    def snapshot(self) -> Snapshot | None:
        """None unless the stack exists and is whole."""
        stack = self._describe()
        if stack.get("StackStatus") not in _WHOLE:
            return None
        given = {it["ParameterKey"]: it["ParameterValue"] for it in stack.get("Parameters", [])}
        return Snapshot(self._call("get_template")["TemplateBody"], given)

    def update(self, template_url: str, parameters: Mapping[str, str]) -> None:
        """In the role that the stack was last deployed with."""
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
        return next((event["EventId"] for event in self._events()), None)

    def failure(self, since: str | None = None) -> str:
        """The first thing that went wrong after that event."""
        events = takewhile(lambda event: event["EventId"] != since, self._events())
        failed = [event for event in events if event["ResourceStatus"].endswith("_FAILED")]
        return str(failed[-1].get("ResourceStatusReason")) if failed else "see the output above"

    def _events(self) -> Iterator[Json]:
        """Newest first, a page at a time."""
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
    """A stack under review waits for a change set that may never run."""
    return status not in (None, "REVIEW_IN_PROGRESS") and str(status).endswith("_IN_PROGRESS")
