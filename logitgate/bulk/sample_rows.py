"""Meaningless rows of a realistic size, for measuring speed where the user gives none."""

import random
import secrets
from collections.abc import Iterator
from functools import cache
from itertools import count
from typing import Any

from logitgate import client
from logitgate.client.features import learned_decision, served_fields
from logitgate.client.transports import Transport
from logitgate_adapter.contract.errors import Code
from logitgate_adapter.contract.fields import Fields, shaped

_WORDS = (
    "the customer order was late and a refund for this card has not been sent to their account "
    "since last week when our support team asked about one broken parcel with two missing items"
)


def words(count: int, seed: object = 0) -> str:
    """Returns `count` random words of about one token each. Each seed gives a different text."""
    return " ".join(random.Random(str(seed)).choices(_WORDS.split(), k=count))


def sample_row(seed: object, name: str | None = None, fields: Fields = None) -> dict[str, Any]:
    """Returns a row of the size of JevBench's median task.

    That is about 160 tokens in SemIf's prompt, of which 14 are the state. With a `name`, it is that
    state alone, for a named decision.
    """
    if name:
        return {"id": str(seed), "name": name, "state": shaped(words(14, (seed, "state")), fields)}
    return {
        "id": str(seed),
        "state": words(14, (seed, "state")),
        "question": words(14, (seed, "question")) + "?",
        "options": [{"id": str(n), "description": words(7, (seed, n))} for n in range(4)],
    }


def sample_rows(transport: Transport, decision: str | None) -> Iterator[dict[str, Any]]:
    """Returns endless rows for a target. They name a learned decision if it takes no questions."""
    if not decision:
        try:
            client.decide(transport, sample_row("first"))
        except client.BadRequestError as error:
            if error.code != Code.NOT_LEARNED:
                raise
            decision = learned_decision(transport)
    fields = cache(lambda: served_fields(transport).get(decision) if decision else None)
    run = secrets.token_hex(4)  # No run may find an earlier run's rows cached.
    return (sample_row(f"{run}-{n}", decision, fields()) for n in count())
