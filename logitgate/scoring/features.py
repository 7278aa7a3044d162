"""Gets the features of cases from a target, or from the cache if it has them."""

import json
import time
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from logitgate.cases.case import Case
from logitgate.client import BadRequestError
from logitgate.client.bodies import NumberedRows, groups
from logitgate.client.calls import send_group
from logitgate.client.concurrency import Steps, run
from logitgate.client.errors import caused_by_input
from logitgate.client.features import ask_features, request_features
from logitgate.errors import InputError, LogitgateError
from logitgate.scoring.cache import RowScore, ScoreCache
from logitgate.scoring.score import Connection, origin_of, row_content
from logitgate_adapter.contract.decisions import short_hash
from logitgate_adapter.contract.prompts import EMBEDDING_PROMPTS
from logitgate_adapter.contract.wire import MAX_ROWS, Row
from logitgate_adapter.prompts.readout import Features, from_base64

_CACHED = "features/"
"""What sets a row's features apart from its scores, in the cache."""


class RowFeatures(NamedTuple):
    """What the model made of one row."""

    features: Features
    letters: tuple[float, ...]
    """The logits of the options' letters. An embedding model has none."""
    unknown_share: float


class FeatureReader:
    """A target that is asked for features. It remembers every answer, and each row's error."""

    def __init__(
        self, connection: Connection, *, fresh: bool = False, one_by_one: bool = False
    ) -> None:
        """With `fresh` it reads nothing from the cache. `one_by_one` gives each row a latency."""
        self.connection, self._fresh = connection, fresh
        try:
            reply = ask_features(connection.transport)
        except BadRequestError as error:
            raise InputError(
                f"this target gives no features, which a learned decision needs ({error})",
                "use a model on this machine, or an endpoint that this logitgate has deployed",
            ) from None
        self.origin = origin_of(reply, connection)
        self.embeds = self.origin.prompt in EMBEDDING_PROMPTS
        self._group_rows = MAX_ROWS if self.embeds and not one_by_one else 1
        self._cache = ScoreCache(self.origin.key)
        self._found: dict[str, RowScore] = {}
        self.asked: dict[str, RowScore] = {}
        """The answer to each row that was sent, with its time and hardware, by its key."""
        self.reused = 0
        """How many cases' features came from the cache."""

    def key(self, row: Row) -> str:
        """Returns a hash of all that the model reads of a row."""
        return short_hash(json.dumps(self._fields(row)))

    def read(self, cases: Sequence[Case]) -> list[RowFeatures | None]:
        """Returns each case's features, or None if the target refuses its row."""
        keyed = [(self.key(case.row), case) for case in cases]
        if not self._fresh:
            cached = self._cache.get({_CACHED + key for key, _ in keyed if key not in self._found})
            self._found |= {key.removeprefix(_CACHED): it for key, it in cached.items()}
            self.reused += sum(_CACHED + key in cached for key, case in keyed if case.label)
        if missing := {key: case for key, case in keyed if key not in self._found}:
            self._ask_for(missing)
        found = (self._found[key] for key, _ in keyed)
        return [
            RowFeatures(np.frombuffer(it.features, "<i2"), it.logits, it.unknown_share)
            if it.features
            else None
            for it in found
        ]

    def _fields(self, row: Row) -> dict[str, Any]:
        return {"state": row.state} if self.embeds else row_content(row)

    def _ask_for(self, missing: Mapping[str, Case]) -> None:
        rows = [{"id": key, **self._fields(case.row)} for key, case in missing.items()]
        requests = groups(dict(enumerate(rows)), self._group_rows)
        ours, done = (self.origin.fingerprint, self.origin.hardware), 0
        self.connection.progress("Reading", 0, len(rows))
        with self._cache.saving() as save:
            for answers in self.connection.send(self._ask, requests):
                self.asked |= answers
                self._found |= answers
                for key, it in answers.items():
                    if it.features and (it.fingerprint, it.hardware) == ours and missing[key].cache:
                        save({_CACHED + key: it})
                self.connection.progress("Reading", done := done + len(answers), len(rows))

    def _ask(self, group: NumberedRows) -> dict[str, RowScore]:
        answers = {}
        for place, outcome in run(send_group(self._request, group)).items():
            if isinstance(outcome, LogitgateError):
                if not caused_by_input(outcome):
                    raise outcome
                outcome = RowScore(error=outcome.code)
            answers[group[place]["id"]] = outcome
        return answers

    def _request(self, rows: list[Mapping[str, Any]]) -> Steps[list[RowScore]]:
        started = time.monotonic()
        reply = yield from request_features(self.connection.transport, rows)
        return [
            RowScore(
                logits=tuple(item["letter_logits"]),
                features=from_base64(item["features"]).tobytes(),
                unknown_share=item["unknown_share"],
                seconds=time.monotonic() - started if self._group_rows == 1 else None,
                fingerprint=reply["model"].get("fingerprint"),
                hardware=reply["model"].get("hardware"),
            )
            for item in reply["features"]
        ]
