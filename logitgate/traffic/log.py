"""Reads a server's log, in files or in an endpoint's log group, and one decision's answers."""

import json
import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from datetime import datetime
from itertools import chain
from operator import attrgetter
from pathlib import Path
from typing import Annotated, NamedTuple

from pydantic import AwareDatetime, Field, TypeAdapter

from logitgate.aws.account import AbsentError, Aws, AwsError, aws_errors
from logitgate.aws.names import endpoint_log_group
from logitgate.client.sagemaker import locate
from logitgate.errors import InputError
from logitgate.evidence.probes import PROBES
from logitgate.files.text import as_text, open_bytes
from logitgate_adapter.contract.decisions import Action
from logitgate_adapter.contract.telemetry import Variant

EXPORT = (
    "check the time span. A saved log has one JSON object on each line, as from "
    "aws logs tail LOG_GROUP --since 7d"
)
OWN_ID = re.compile("|".join([*(row["id"] for row in PROBES), "smoke-[0-9a-f]{32}"]))
"""The ids of the rows that promote and smoke send. Older logs do not mark them as synthetic."""

_MAX_LINE_CHARS = 16 << 20
"""No line of ours is so long, and a file that is one endless line must not fill the memory."""


class Logged(NamedTuple):
    """One answer to a named decision, as the server logged it."""

    id: str
    choice: str
    confidence: Annotated[float, Field(ge=0, le=1)]
    action: Action
    spot_check: bool
    decision_version: str
    policy_version: str | None
    prompt_sha256: str
    time: AwareDatetime
    reason: str | None = None


@dataclass(frozen=True, kw_only=True)
class LogSource:
    """Saved logs, or else the log of an endpoint in CloudWatch, from some time on."""

    files: Sequence[Path]
    endpoint: str
    manifests: Path
    since: datetime

    def lines(self, decision: str | None = None) -> Iterator[str]:
        """CloudWatch is asked for one decision's answers, or else for every answer and failure."""
        if self.files:
            return chain.from_iterable(map(_file_lines, self.files))
        pattern = '{ $.event = "decision" || $.event = "failure" }'
        if decision:
            pattern = f'{{ $.event = "decision" && $.name = {json.dumps(decision)} }}'
        address = locate(self.endpoint, self.manifests)
        return _matching(Aws(address.region), address.name, pattern, self.since)


def json_part(line: str) -> str:
    """Returns a line without the columns that an export puts around it, or raises `ValueError`."""
    return line[line.index("{") : line.rindex("}") + 1]


def last_answers(log: LogSource, name: str) -> list[Logged]:
    """Returns the last answer to each id and prompt, on which the caller acted, oldest first."""
    by_time = attrgetter("time")
    last = {(it.id, it.prompt_sha256): it for it in sorted(_answers(log, name), key=by_time)}
    if not last:
        raise InputError(f"the log holds no answer of {name}", EXPORT)
    return sorted(last.values(), key=by_time)


def _answers(log: LogSource, name: str) -> Iterator[Logged]:
    """Yields production's answers to one decision, skipping every other line."""
    adapter = TypeAdapter(Logged)
    for line in log.lines(name):
        # Skip lines that do not parse, such as llama.cpp's own or one that was cut short.
        with suppress(ValueError, RecursionError):
            event = json.loads(json_part(line))
            is_served = event.get("variant", Variant.PRODUCTION) == Variant.PRODUCTION
            if (
                is_served
                and not event.get("synthetic")
                and (event.get("event"), event.get("name")) == ("decision", name)
            ):
                answer = adapter.validate_python([event.get(key) for key in Logged._fields])
                if answer.time >= log.since and not OWN_ID.fullmatch(answer.id):
                    yield answer


def _file_lines(path: Path) -> Iterator[str]:
    """Streams the lines of a log, which may be plain or gzipped as CloudWatch exports it."""
    with open_bytes(path, str(path)) as data:
        text = as_text(data, errors="replace")
        yield from iter(lambda: text.readline(_MAX_LINE_CHARS), "")


def _matching(aws: Aws, endpoint: str, pattern: str, since: datetime) -> Iterator[str]:
    """Reads the endpoint's group, and then the one that it has if it ever scaled to zero."""

    def lines(*, component: bool) -> Iterator[str]:
        with aws_errors(f"read the log of {endpoint}"):
            paginator = aws.client("logs").get_paginator("filter_log_events")
            for page in paginator.paginate(
                logGroupName=endpoint_log_group(endpoint, component=component),
                startTime=max(0, int(since.timestamp() * 1000)),
                filterPattern=pattern,
            ):
                yield from (event["message"] for event in page["events"])

    found = False
    for line in lines(component=False):
        found = True
        yield line
    # A role that reads an endpoint's own log need have no right to the second group.
    with suppress(AwsError if found else AbsentError):
        yield from lines(component=True)
