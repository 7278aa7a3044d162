"""Answers JSON Lines for Batch Transform, where one error status would lose a whole file."""

import asyncio
import json
from typing import TYPE_CHECKING, Any

from logitgate_adapter.contract.errors import Code, RequestError
from logitgate_adapter.contract.wire import MAX_ROWS, parse_document

# Code that starts a job imports the constants, and may lack the engine's packages.
if TYPE_CHECKING:
    from logitgate_adapter.service import Service

CONTENT_TYPE = "application/jsonlines"
EXECUTION_PARAMETERS = {
    "BatchStrategy": "SINGLE_RECORD",  # A megabyte of rows would outlast any time limit.
    "MaxConcurrentTransforms": 2,  # One request is in the engine while another waits.
    # This is above the adapter's own limit, so that SageMaker's limit never fails a file.
    "MaxPayloadInMB": 2,
}
BUSY_SECONDS = 0.2


async def answer_lines(service: "Service", body: bytes) -> bytes:
    """Returns a line with a result or an error for each row. SageMaker adds the last newline."""
    lines = [line for line in body.splitlines() if line.strip()]
    if len(lines) > MAX_ROWS:
        cause = f"a body holds at most {MAX_ROWS} lines"
        raise RequestError(Code.TOO_MANY_ROWS, cause, "use BatchStrategy SingleRecord")
    return "\n".join([json.dumps(await _outcome(service, line)) for line in lines]).encode()


async def _outcome(service: "Service", line: bytes) -> dict[str, Any]:
    row: dict[str, Any] = {}
    try:
        row = await asyncio.to_thread(parse_document, line)
        # The line has parsed as one JSON object, so it cannot break out of the object around it.
        return await _result(service, b'{"decision":%b}' % line.removeprefix(b"\xef\xbb\xbf"))
    except RequestError as error:
        if error.retryable:  # The instance is stopping, and SageMaker will send the rows again.
            raise
        service.telemetry.failure(error)
        return {"id": row.get("id"), "error": str(error), "code": error.code.value}


async def _result(service: "Service", body: bytes) -> dict[str, Any]:
    """Scores one row, retrying while the queue is full, since a batch job is in no hurry."""
    while True:
        try:
            result: dict[str, Any] = (await service.answer(body))["result"]
            return result
        except RequestError as error:
            if error.code not in (Code.OVERLOADED, Code.DEADLINE_EXCEEDED):
                raise
        await asyncio.sleep(BUSY_SECONDS)
