"""Reads one decision's answers from a server's log, in files or in an endpoint's log group."""

import json
from collections.abc import Iterable, Iterator
from contextlib import suppress
from datetime import datetime
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, NamedTuple

from pydantic import AwareDatetime, Field, TypeAdapter

from logitgate.aws.names import endpoint_log_group
from logitgate.files.text import as_text, open_bytes
from logitgate_adapter.decisions import Action

if TYPE_CHECKING:
    from logitgate.aws.account import Aws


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


def answers(lines: Iterable[str], name: str) -> Iterator[Logged]:
    """Yields the logged answers of one decision, ignoring any text before a line's JSON."""
    adapter = TypeAdapter(Logged)
    for line in lines:
        # Skip lines that do not parse, such as llama.cpp's own or one that was cut short.
        with suppress(ValueError, RecursionError):
            event = json.loads(line[line.index("{") :])
            if (event.get("event"), event.get("name")) == ("decision", name):
                yield adapter.validate_python([event.get(key) for key in Logged._fields])


def file_lines(path: Path) -> Iterator[str]:
    """Streams the lines of a log, which may be plain or gzipped as CloudWatch exports it."""
    with open_bytes(path, str(path)) as data:
        yield from as_text(data, errors="replace")


def endpoint_lines(aws: "Aws", endpoint: str, name: str, since: datetime) -> Iterator[str]:
    """Yields the lines that an endpoint has logged in CloudWatch for one decision."""
    from logitgate.aws.account import aws_errors

    with aws_errors(f"read the log of {endpoint}"):
        paginator = aws.client("logs").get_paginator("filter_log_events")
        for page in paginator.paginate(
            logGroupName=endpoint_log_group(endpoint),
            startTime=max(0, int(since.timestamp() * 1000)),
            filterPattern=f'{{ $.event = "decision" && $.name = {json.dumps(name)} }}',
        ):
            yield from (event["message"] for event in page["events"])
