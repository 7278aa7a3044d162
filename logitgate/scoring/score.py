"""Scores cases on any target, and collects the answers in a `Run`."""

import json
import math
import time
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass, replace
from typing import Any

from logitgate import client
from logitgate.cases.case import Case
from logitgate.client.concurrency import Item, concurrently
from logitgate.client.errors import caused_by_input
from logitgate.client.targets import Target
from logitgate.client.transports import Transport
from logitgate.errors import LogitgateError
from logitgate.evidence.probes import PROBES
from logitgate.evidence.runs import Run, RunHeader, Scored, ScorerIdentity, Throughput
from logitgate.operations.instances import UNKNOWN, InstanceInfo
from logitgate.scoring.cache import RowScore, ScoreCache
from logitgate_adapter.contract.decisions import best_option, calibrate, short_hash
from logitgate_adapter.contract.wire import Layout, Row
from logitgate_build.progress import Progress, silent

MAX_TEXT_CHARS = 2000
"""The most characters of a state that a run and its report keep."""
KEY_DIGITS = 16
"""How much of a row's key the evidence keeps."""
_SPOT_CHECKS = 3
_MAX_ROTATIONS = 15
_PROBES, _PROBE_NOISE = "probes", 0.05


@dataclass(frozen=True)
class Connection:
    """A target on which to score cases, and how to use it."""

    transport: Transport
    instances: InstanceInfo = UNKNOWN
    concurrency: int = 1
    progress: Progress = silent

    def send(
        self, ask: Callable[[Item], Mapping[str, RowScore]], requests: Iterable[Item]
    ) -> Iterator[dict[str, RowScore]]:
        """Yields the answers to each request by their rows' keys, with the time that they took."""
        last = time.monotonic()
        for answers in concurrently(ask, requests, self.concurrency):
            before, last = last, time.monotonic()
            share = (last - before) / len(answers)
            yield {key: replace(it, elapsed=share) for key, it in answers.items()}


Connect = Callable[[Target], AbstractContextManager[Connection]]
"""Opens a connection to a target, and closes it after use."""


@dataclass(frozen=True)
class Scoring:
    """A scored run, and how complete it is."""

    run: Run
    unsettled: int
    """How many rows failed in a way that another try might cure."""

    def require_settled(self) -> None:
        """Raises if any row failed in a way that another try might cure."""
        if self.unsettled:
            raise LogitgateError(
                f"{self.unsettled:,} of the rows got no answer, for a reason that may be temporary",
                "run the same command again to retry only those. A second failure counts as wrong",
            )


def identify(connection: Connection, title: str) -> RunHeader:
    """Returns a header that says which model and hardware answer on the target.

    It finds out by scoring the probe rows, which also warms the target up.
    """
    results = [client.decide(connection.transport, row) for row in PROBES]
    probes = {row["id"]: _logits(result) for row, result in zip(PROBES, results, strict=True)}
    return RunHeader(title=title, origin=origin_of(results[0], connection), probes=probes)


def origin_of(result: Mapping[str, Any], connection: Connection) -> ScorerIdentity:
    """Reads the model and hardware from a result, or from a reply with features."""
    model = _identity(result)
    return ScorerIdentity(
        model=model.get("name") or model.get("source"),
        sha256=model.get("gguf", {}).get("sha256"),
        prompt=result.get("prompt_version"),
        fingerprint=model.get("fingerprint"),
        hardware=model.get("hardware"),
        instance_type=connection.instances.instance_type,
    )


def score(
    connection: Connection,
    header: RunHeader,
    cases: Sequence[Case],
    *,
    flip_cases: int = 0,
    known: Mapping[str, RowScore] = {},
    resume: bool = True,
) -> Scoring:
    """Scores the cases, under the `header` that `identify` returned.

    The first `flip_cases` cases, by hash, are also scored with their options rotated. If the target
    stops answering, it raises `LogitgateError`, and another call resumes the run, unless `resume`
    is false. Rows whose keys are `known` are not sent.
    """
    drawn = [case for _, case in sorted({it.hash: it for it in cases if it.drawn}.items())]
    rotations = {id(case): _rotations(case.row) for case in drawn[:flip_cases]}
    keys = [row_key(case.row) for case in cases]
    rows = dict(zip(keys, (case.row for case in cases), strict=True))
    rows |= {row_key(row): row for turned in rotations.values() for row in turned}
    unfinished = _unfinished_run(connection.transport, header, resume=resume)
    answers = {**known, **unfinished.get(rows)}
    missing = [key for key in rows if key not in answers or not answers[key].final]
    done = len(rows) - len(missing)
    step = "Scoring" if done == len(known) else "Resuming"

    def ask(key: str) -> dict[str, RowScore]:
        return {key: _ask(connection.transport, key, rows[key], again=key in answers)}

    connection.progress(step, done, len(rows))
    with unfinished.saving() as save:
        for sent, answer in enumerate(connection.send(ask, missing), 1):
            save(answer)
            answers |= answer
            connection.progress(step, done + sent, len(rows))
    if not (unsettled := sum(not answers[key].final for key in rows)):
        unfinished.remove()
    # Rotated rows are left out of the timing, because they reuse more of the server's cache.
    timed = [answers[key] for key in dict.fromkeys(keys) if key not in known]
    run = collect(connection, header, cases, [answers[key] for key in keys], timed)
    scored = [
        replace(item, flipped=_flipped([(it, answers[row_key(it)]) for it in (case.row, *turned)]))
        if (turned := rotations.get(id(case)))
        else item
        for case, item in zip(cases, run.cases, strict=True)
    ]
    return Scoring(Run(run.header, scored), unsettled)


def collect(
    connection: Connection,
    header: RunHeader,
    cases: Sequence[Case],
    answers: Sequence[RowScore],
    timed: Sequence[RowScore],
) -> Run:
    """Makes a run of the answer to each case. `timed` holds the target's newest answers."""
    pace = None
    if seconds := sum(item.elapsed for item in timed):
        pace = Throughput(
            per_second=sum(not item.error for item in timed) / seconds,
            concurrency=connection.concurrency,
            instances=connection.instances.count,
            hourly_price=connection.instances.hourly_price,
        )
    scored = list(map(_scored, cases, answers))
    shapes = {case.option_ids for case in scored}
    changes = {
        "origin": _seen(header.origin, timed),
        "option_ids": shapes.pop() if len(shapes) == 1 else header.option_ids,
        "pace": pace,
        "hash_key": next((case.key.id for case in cases if case.key), None),
    }
    return Run(header.model_copy(update=changes), scored)


def earlier_scores(
    transport: Transport, origin: ScorerIdentity, cases: Sequence[Case], evidence: Run | None = None
) -> dict[str, RowScore]:
    """Returns the scores of these cases that are in evidence or in the cache, by their rows' keys.

    A few from each source are scored again, and it counts only if the target repeats their logits.
    """
    rows = {row_key(case.row): case.row for case in cases}

    def verified(found: dict[str, RowScore]) -> dict[str, RowScore]:
        again = (
            (it, _ask(transport, it, rows[it], again=False)) for it in sorted(found)[:_SPOT_CHECKS]
        )
        return found if all(it.logits == found[key].logits for key, it in again) else {}

    stored = {it.key: score_of(it) for it in (evidence.cases if evidence else ()) if it.logits}
    known = verified({key: stored[key[:KEY_DIGITS]] for key in rows if key[:KEY_DIGITS] in stored})
    return known | verified(ScoreCache(origin.key).get(rows.keys() - known.keys()))


def keep_scores(cases: Sequence[Case], run: Run) -> None:
    """Caches the scores of a run whose logits no evidence will hold."""
    origin, pairs = run.header.origin, zip(cases, run.cases, strict=True)
    if origin.fingerprint and origin.hardware:
        scores = {row_key(case.row): score_of(it) for case, it in pairs if it.logits}
        ScoreCache(origin.key).put(scores)


def score_of(case: Scored) -> RowScore:
    return RowScore(
        logits=case.logits, letter_mass=case.letter_mass, unknown_share=case.unknown_share
    )


def row_content(row: Row) -> dict[str, Any]:
    options = [{"id": option.id, "description": option.description} for option in row.options]
    layout = {} if row.layout is Layout.STATE_FIRST else {"layout": row.layout.value}
    return {"state": row.state, "question": row.question, "options": options, **layout}


def row_key(row: Row) -> str:
    """Returns a hash of the row, which the target also sees and logs in place of the user's id."""
    return short_hash(json.dumps(row_content(row)))


def _unfinished_run(transport: Transport, header: RunHeader, *, resume: bool) -> ScoreCache:
    """Returns the answers so far of this run on this target."""
    origin = header.origin
    target = [
        header.title,
        origin.model_dump(),
        origin.fingerprint or getattr(transport, "name", ""),
    ]
    cache = ScoreCache(f"run-{short_hash(json.dumps(target))}")
    # A server without a fingerprint may have changed its model, which the probes would show.
    shares = tuple(x for logits in header.probes.values() for x in calibrate(logits, 1))
    before = cache.get([_PROBES]).get(_PROBES, RowScore()).logits if resume else ()
    if not before or any(abs(a - b) > _PROBE_NOISE for a, b in zip(before, shares, strict=False)):
        cache.remove()
        cache.put({_PROBES: RowScore(logits=shares)})
    return cache


def _rotations(row: Row) -> list[Row]:
    options = row.options
    steps = range(1, len(options), math.ceil((len(options) - 1) / _MAX_ROTATIONS))
    return [replace(row, options=options[k:] + options[:k]) for k in steps]


def _ask(transport: Transport, key: str, row: Row, *, again: bool) -> RowScore:
    """Scores one row. A failure is final if the row is at fault or this is its second try."""
    started = time.monotonic()
    try:
        result = client.decide(transport, {"id": key, **row_content(row)})
        seconds, logits = time.monotonic() - started, _logits(result)
    except LogitgateError as error:
        code = error.code if isinstance(error, client.RefusedError) else "no_answer"
        if caused_by_input(error):
            return RowScore(error=code)
        try:
            client.decide(transport, PROBES[0])  # If a probe fails too, the target is down.
        except LogitgateError:
            fix = "The same command resumes from here."
            raise LogitgateError(
                f"{error}\nThe answers so far are kept.", fix, error.code
            ) from None
        return RowScore(error=code, final=again)
    model = _identity(result)
    return RowScore(
        logits=logits,
        # Later digits differ between machines. Rounding down keeps it on its side of the limit.
        letter_mass=math.floor(result.get("allowed_token_mass", 1) * 1e4) / 1e4,
        unknown_share=result.get("unknown_share", 0),
        seconds=seconds,
        fingerprint=model.get("fingerprint"),
        hardware=model.get("hardware"),
    )


def _identity(result: Mapping[str, Any]) -> Mapping[str, Any]:
    model = result.get("model")
    return model if isinstance(model, dict) else {"name": model}


def _logits(result: Mapping[str, Any]) -> tuple[float, ...]:
    shares = result["probabilities"]
    logits = result.get("option_logits") or [math.log(max(share, 1e-12)) for share in shares]
    sound = isinstance(logits, list) and len(logits) == len(shares)
    if not (sound and all(type(x) in (int, float) and math.isfinite(x) for x in logits)):
        raise LogitgateError("an answer lacks a finite logit for each option", "check the server")
    return tuple(map(float, logits))


def _flipped(tried: Sequence[tuple[Row, RowScore]]) -> bool | None:
    if not all(item.logits for _, item in tried):
        return None
    return len({best_option([it.id for it in row.options], item.logits) for row, item in tried}) > 1


def _scored(case: Case, answer: RowScore) -> Scored:
    return Scored(
        **case.marks,
        option_ids=tuple(option.id for option in case.row.options),
        logits=answer.logits,
        error=answer.error,
        letter_mass=answer.letter_mass,
        unknown_share=answer.unknown_share,
        familiarity=answer.familiarity,
        id=case.name,
        text=case.text[:MAX_TEXT_CHARS],
        seconds=answer.seconds,
    )


def _seen(origin: ScorerIdentity, answers: Sequence[RowScore]) -> ScorerIdentity:
    """Returns `origin` with every fingerprint and hardware name that the answers reported.

    There may be several if the endpoint has several pools or is being updated.
    """
    changes = {}
    for key in ("fingerprint", "hardware"):
        values = {getattr(item, key) for item in (origin, *answers)} - {None}
        changes[key] = " and ".join(sorted(values)) or None
    return origin.model_copy(update=changes)
