"""Gets the features of cases from a target, or from the cache if it has them."""

import json
import time
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any

from logitgate.cases.case import Case
from logitgate.client import BadRequestError
from logitgate.client.bodies import NumberedRows, groups, halves
from logitgate.client.errors import caused_by_input
from logitgate.client.features import ask_features
from logitgate.client.transports import Transport
from logitgate.errors import InputError, LogitgateError
from logitgate.models.local import cache_folder
from logitgate.scoring import score
from logitgate.scoring.cache import FeatureCache, RowFeatures
from logitgate.scoring.journal import JournalEntry
from logitgate_adapter.contract.decisions import short_hash
from logitgate_adapter.contract.prompts import EMBEDDING_PROMPT
from logitgate_adapter.contract.wire import MAX_ROWS, Row
from logitgate_adapter.prompts.readout import from_base64
from logitgate_build.progress import Progress, silent

_Answers = Iterator[tuple[str, RowFeatures | None, JournalEntry]]


class FeatureReader:
    """A target that is asked for features. It remembers every answer, and each row's error."""

    def __init__(
        self,
        transport: Transport,
        machines: score.InstanceInfo,
        *,
        concurrency: int = 1,
        fresh: bool = False,
        one_by_one: bool = False,
        progress: Progress = silent,
    ) -> None:
        """With `fresh` it reads nothing from the cache. `one_by_one` gives each row a latency."""
        self._transport, self._progress, self._fresh = transport, progress, fresh
        self.machines, self.concurrency = machines, concurrency
        try:
            reply = ask_features(transport)
        except BadRequestError as error:
            raise InputError(
                f"this target gives no features, which a learned decision needs ({error})",
                "use a model on this machine, or an endpoint that this logitgate has deployed",
            ) from None
        self.origin = score.origin_of(reply, machines)
        self._embeds = self.origin.prompt == EMBEDDING_PROMPT
        self._group_rows = MAX_ROWS if self._embeds and not one_by_one else 1
        self._cache = FeatureCache(cache_folder() / "features", self.origin.key)
        self._found: dict[str, RowFeatures] = {}
        self.asked: dict[str, JournalEntry] = {}
        """The time, the hardware or the error of each row that was sent, by its key."""
        self.reused = 0
        """How many cases' features came from the cache."""

    def key(self, row: Row) -> str:
        """Returns a hash of all that the model reads of a row."""
        return short_hash(json.dumps(self._fields(row)))

    def read(self, cases: Sequence[Case]) -> list[RowFeatures | None]:
        """Returns each case's features, or None if the target refuses its row."""
        keys = [self.key(case.row) for case in cases]
        if not self._fresh:
            self._found |= (cached := self._cache.get(set(keys) - self._found.keys()))
            self.reused += sum(k in cached for k, it in zip(keys, cases, strict=True) if it.label)
        missing = {
            key: case
            for key, case in zip(keys, cases, strict=True)
            if key not in self._found and key not in self.asked
        }
        if missing:
            self._ask_for(missing)
        return list(map(self._found.get, keys))

    def _fields(self, row: Row) -> dict[str, Any]:
        return {"state": row.state} if self._embeds else score.row_content(row)

    def _ask_for(self, missing: dict[str, Case]) -> None:
        rows = [{"id": key, **self._fields(case.row)} for key, case in missing.items()]
        pool, done, last = ThreadPoolExecutor(self.concurrency), 0, time.monotonic()
        self._progress("Reading", 0, len(rows))
        try:
            requests = groups(dict(enumerate(rows)), self._group_rows)
            for answers in pool.map(lambda group: list(self._ask(group)), requests):
                elapsed, last, keep = time.monotonic() - last, time.monotonic(), {}
                for key, row_features, entry in answers:
                    self.asked[key] = entry.taking(elapsed / len(answers))
                    if row_features:
                        self._found[key] = row_features
                        if self._is_ours(entry) and missing[key].cache:
                            keep[key] = row_features
                self._cache.put(keep)
                self._progress("Reading", done := done + len(answers), len(rows))
        finally:
            pool.shutdown(cancel_futures=True)

    def _is_ours(self, entry: JournalEntry) -> bool:
        origin = self.origin
        return (entry.fingerprint, entry.hardware) == (origin.fingerprint, origin.hardware)

    def _ask(self, group: NumberedRows) -> _Answers:
        """Yields the answers to a group of rows, halving it until a row at fault is alone."""
        rows, started = list(group.values()), time.monotonic()
        try:
            reply = ask_features(self._transport, rows)
        except LogitgateError as error:
            if not caused_by_input(error):
                raise
            if len(rows) == 1:
                yield rows[0]["id"], None, JournalEntry(error=error.code)
                return
            for half in halves(group):
                yield from self._ask(half)
            return
        entry = JournalEntry(
            seconds=time.monotonic() - started if self._group_rows == 1 else None,
            fingerprint=reply["model"].get("fingerprint"),
            hardware=reply["model"].get("hardware"),
        )
        for item in reply["features"]:
            letters = tuple(item["letter_logits"])
            row_features = RowFeatures(
                from_base64(item["features"]), letters, item["unknown_share"]
            )
            yield item["id"], row_features, entry
