"""Asks a server for its model's features, which is the one request that every model answers."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from functools import partial
from typing import Any

from logitgate.client import BadRequestError, patient_policy
from logitgate.client.concurrency import Steps, run
from logitgate.client.routing import Router
from logitgate.client.transports import Reply, Transport
from logitgate.errors import InputError, LogitgateError
from logitgate_adapter.contract.errors import Code
from logitgate_adapter.contract.fields import Fields

_SAMPLE = {
    "id": "sample",
    "state": "It runs.",
    "question": "Does it run?",
    "options": [{"id": "yes", "description": "Yes"}, {"id": "no", "description": "No"}],
}


def ask_features(
    transport: Transport, rows: Sequence[Mapping[str, Any]] = (_SAMPLE,)
) -> dict[str, Any]:
    """Returns the whole reply, with `features` for each row, `model`, and `learned` decisions."""
    return run(request_features(transport, rows))


def request_features(
    transport: Transport, rows: Sequence[Mapping[str, Any]]
) -> Steps[dict[str, Any]]:
    router = Router(transport, None, patient_policy())
    reply, _ = yield from router.exchange({"features": list(rows)}, partial(_checked, rows))
    return reply


def learned_decision(transport: Transport) -> str:
    """Returns the name of a decision that an embedding model's server can answer."""
    if not (names := ask_features(transport)["learned"]):
        raise InputError(
            "this is an embedding model, and no decision has learned a head for it",
            "make one with logitgate new, or certify a decision that has learn: true",
            Code.NOT_LEARNED,
        )
    return str(names[0])


def served_fields(transport: Transport) -> dict[str, Fields]:
    """Returns the shape of each decision's states. A server that does not say takes any."""
    with suppress(BadRequestError):
        return dict(ask_features(transport).get("fields", {}))
    return {}


def _checked(rows: Sequence[Mapping[str, Any]], reply: Reply) -> dict[str, Any]:
    match body := reply.json():
        case {"features": list(found), "model": dict(), "learned": list()} if [
            item.get("id") for item in found if isinstance(item, dict)
        ] == [row["id"] for row in rows]:
            return dict(body)
    raise LogitgateError("the answer holds no features of these rows", "is this a decision server?")
