"""Asks for one decision, waits out a busy server, and checks the answer."""

import json
import math
import random
import time
from collections.abc import Mapping
from typing import Any

from logitgate.errors import LogitgateError
from logitgate.transports import Reply, Transport

RETRY_SECONDS = (0.5, 1, 2, 4, 8, 16)


class RefusedError(LogitgateError):
    """The server answered, but with an error."""

    def __init__(self, reply: Reply) -> None:
        body = reply.json()
        super().__init__(body.get("error") or f"the server answered HTTP {reply.status}")
        self.code = str(body.get("code", f"http_{reply.status}"))
        self.exit_status = 2 if reply.status in (400, 413) else 1


def request_body(row: Mapping[str, Any]) -> bytes:
    return json.dumps({"decision": row}, ensure_ascii=False).encode(errors="backslashreplace")


def decide(
    transport: Transport, row: Mapping[str, Any], *, retries: int = len(RETRY_SECONDS)
) -> dict[str, Any]:
    body = request_body(row)
    reply = transport.send(body)
    for pause in RETRY_SECONDS[:retries]:
        if not reply.retryable:
            break
        time.sleep(pause * random.uniform(0.5, 1))
        reply = transport.send(body)
    if reply.status != 200:
        raise RefusedError(reply)
    return checked_result(reply, row)


def checked_result(reply: Reply, row: Mapping[str, Any]) -> dict[str, Any]:
    result = reply.json().get("result")
    ids = [option["id"] for option in row["options"]]
    if not isinstance(result, dict):
        fault = "holds no result"
    elif result.get("id") != row["id"] or result.get("option_ids") != ids:
        fault = "is for another row or other options"
    elif not _is_distribution(result.get("probabilities"), len(ids)):
        fault = "holds no probabilities that sum to 1"
    else:
        return result
    raise LogitgateError(f"the answer to row {row['id']} {fault}; is this a decision server?")


def _is_distribution(values: Any, count: int) -> bool:
    return (
        isinstance(values, list)
        and len(values) == count
        and all(type(value) in (int, float) and 0 <= value <= 1 for value in values)
        and math.isclose(sum(values), 1, abs_tol=1e-3)
    )
