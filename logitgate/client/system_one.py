"""Sends logitgate's rows to any System One server: the hosted API, llama.cpp's, or our own."""

import math
import os
from collections.abc import Mapping
from typing import Any

from logitgate.client.transports import HttpTransport, Reply
from logitgate.errors import InputError, LogitgateError
from logitgate_adapter.contract.errors import Code, RequestError, overloaded
from logitgate_adapter.contract.system_one import ROUTE
from logitgate_adapter.contract.wire import NamedRow, Row, parse_request

KEY_VARIABLE = "TYPESAFE_API_KEY"
MODEL_VARIABLE = "TYPESAFE_DEFAULT_MODEL"
DEFAULT_MODEL = "jev-latest"
ROUNDING = 0.02
"""Probabilities whose sum is this close to 1 are rescaled, as JevBench does."""
_ROUNDING_EACH = 0.005001
"""With many options the sum may be further off, by this much for each two-decimal share."""
SMALLEST = 1e-12
"""The stand-in for a probability of 0, whose logarithm JSON cannot hold."""


class SystemOneTransport:
    """A transport that asks each row as a System One `choice` question.

    The server chooses the prompt's layout, and the results name no release.
    """

    def __init__(self, url: str) -> None:
        self._key = os.getenv(KEY_VARIABLE, "").strip()
        if not all("!" <= char <= "~" for char in self._key):
            raise InputError(
                f"{KEY_VARIABLE} holds a space or other stray character", "set it again"
            )
        self._model = os.getenv(MODEL_VARIABLE) or DEFAULT_MODEL
        self._http = HttpTransport(url, route=ROUTE, key=self._key)
        self.name = self._http.name

    def send(self, body: bytes) -> Reply:
        try:
            request = parse_request(body)
            if request.features:
                raise RequestError(Code.INVALID_REQUEST, "System One gives no features")
            rows = [_askable(row) for row in request.rows]
        except RequestError as error:
            return Reply.refusing(error)
        results = []
        for row in rows:
            questions = {"q": _question(row)}  # A longer name could resemble a decision's.
            asked = {"state": row.state, "model": self._model, "questions": questions}
            reply = self._http.send(Reply.of(asked).body)
            if reply.status != 200:
                return self._refusal(reply)
            results.append(_result(row, reply.json()))
        return Reply.of({"results": results} if request.grouped else {"result": results[0]})

    def close(self) -> None:
        self._http.close()

    def _refusal(self, reply: Reply) -> Reply:
        if reply.status in (401, 403):
            raise LogitgateError(
                f"{self.name} answered HTTP {reply.status}", f"check {KEY_VARIABLE}"
            )
        if reply.status in (408, 429, 502, 503, 504, 529):
            return Reply.refusing(overloaded(f" (HTTP {reply.status})"))
        body = reply.json()
        message = _message(body.get("error") or body.get("detail") or body)
        if self._key:
            message = message.replace(self._key, "***")
        code = body.get("code", f"http_{reply.status}")
        return Reply.of({"error": message, "code": code, "retryable": False}, reply.status)


def _askable(row: Row | NamedRow) -> Row:
    if isinstance(row, NamedRow):
        raise RequestError(
            Code.INVALID_ROW, "System One has no named decisions", "send the question"
        )
    return row


def _question(row: Row) -> dict[str, Any]:
    criteria = {option.id: option.own_words for option in row.options}
    return {"type": "choice", "instructions": row.question, "criteria": criteria}


def _result(row: Row, reply: Mapping[str, Any]) -> dict[str, Any]:
    ids = [option.id for option in row.options]
    match reply:
        case {"answers": {"q": {"probabilities": dict(shares)}}} if (
            shares.keys() == set(ids)
            and all(type(share) in (int, float) and 0 <= share <= 1 for share in shares.values())
            and (total := sum(shares.values())) > 0
            and abs(total - 1) <= max(ROUNDING + 1e-9, _ROUNDING_EACH * len(ids))
        ):
            probabilities = [shares[name] / total for name in ids]
        case _:
            fault = "holds no probabilities that sum to 1"
            raise LogitgateError(f"the answer to row {row.id} {fault}", "is this System One?")
    result: dict[str, Any] = {
        "id": row.id,
        "option_ids": ids,
        "probabilities": probabilities,
        "option_logits": [math.log(max(share, SMALLEST)) for share in probabilities],
    }
    match reply:
        case {"usage": {"input_tokens": int(tokens)}}:
            result["input_tokens"] = tokens
    return result


def _message(detail: object) -> str:
    """Extracts the text of an error, which different servers send in different shapes."""
    match detail:
        case str():
            return detail
        case {"message": str(text)} | [{"msg": str(text)}, *_]:
            return text
    return ""
