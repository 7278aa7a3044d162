"""Scores cases on any target, and collects the answers in a `Run`."""

import json
import math
import time
from collections import ChainMap
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from dataclasses import dataclass, replace
from typing import Any

from logitgate import client
from logitgate.cases.case import Case
from logitgate.client.errors import caused_by_input
from logitgate.client.transports import Transport
from logitgate.errors import LogitgateError
from logitgate.evidence.probes import PROBES
from logitgate.evidence.runs import Run, RunHeader, Scored, ScorerIdentity, Throughput
from logitgate.models.local import cache_folder
from logitgate.scoring.journal import Journal, JournalEntry
from logitgate_adapter.contract.decisions import best_option, calibrate, short_hash
from logitgate_adapter.contract.prompts import state_text
from logitgate_adapter.contract.wire import Layout, Row
from logitgate_build.progress import Progress, silent

MAX_TEXT_CHARS = 2000
"""The most characters of a state that a run and its report keep."""
KEY_DIGITS = 16
"""How much of a row's key the evidence keeps."""
_SPOT_CHECKS = 3
_MAX_ROTATIONS = 15


@dataclass(frozen=True, kw_only=True)
class InstanceInfo:
    """What the caller knows of the machines behind a transport."""

    instance_type: str | None = None
    instances: int = 1
    hourly_price: float | None = None


@dataclass(frozen=True)
class Scoring:
    """A scored run, and how complete it is."""

    run: Run
    resumed: int
    """How many answers were taken over from an interrupted run."""
    unsettled: int
    """How many rows failed in a way that another try might cure."""

    def require_settled(self) -> None:
        """Raises if any row failed in a way that another try might cure."""
        if self.unsettled:
            raise LogitgateError(
                f"{self.unsettled:,} of the rows got no answer, for a reason that may be temporary",
                "run the same command again to retry only those. A second failure counts as wrong",
            )


def identify(transport: Transport, title: str, fleet: InstanceInfo) -> RunHeader:
    """Returns a header that says which model and hardware answer on the target.

    It finds out by scoring the probe rows, which also warms the target up.
    """
    results = [client.decide(transport, row) for row in PROBES]
    probes = {row["id"]: _logits(result) for row, result in zip(PROBES, results, strict=True)}
    return RunHeader(title=title, origin=origin_of(results[0], fleet), probes=probes)


def origin_of(result: Mapping[str, Any], fleet: InstanceInfo) -> ScorerIdentity:
    """Reads the model and hardware from a result, or from a reply with features."""
    model = _identity(result)
    return ScorerIdentity(
        model=model.get("name") or model.get("source"),
        sha256=model.get("gguf", {}).get("sha256"),
        prompt=result.get("prompt_version"),
        fingerprint=model.get("fingerprint"),
        hardware=model.get("hardware"),
        instance_type=fleet.instance_type,
    )


def score(
    transport: Transport,
    header: RunHeader,
    cases: Sequence[Case],
    fleet: InstanceInfo,
    *,
    concurrency: int = 1,
    flip_cases: int = 0,
    known: Mapping[str, JournalEntry] = {},
    progress: Progress = silent,
    resume: bool = True,
) -> Scoring:
    """Scores the cases, under the `header` that `identify` returned.

    The first `flip_cases` cases, by hash, are also scored with their options rotated. If the target
    stops answering, it raises `LogitgateError`, and another call resumes the run, unless `resume`
    is false. Rows whose keys are `known` are not sent.
    """
    origin = header.origin
    target = [
        header.title,
        origin.model_dump(),
        origin.fingerprint or getattr(transport, "name", ""),
    ]
    drawn = [case for _, case in sorted({it.hash: it for it in cases if it.drawn}.items())]
    rotations = {id(case): _rotations(case.row) for case in drawn[:flip_cases]}
    keys = [row_key(case.row) for case in cases]
    rows = dict(zip(keys, (case.row for case in cases), strict=True))
    rows |= {row_key(row): row for turned in rotations.values() for row in turned}
    with closing(Journal(cache_folder() / "runs", short_hash(json.dumps(target)))) as journal:
        # A server without a fingerprint may have changed its model, which the probes would show.
        journal.require([x for logits in header.probes.values() for x in calibrate(logits, 1)])
        if not resume:
            journal.answers.clear()
        answers = ChainMap(journal.answers, dict(known))
        missing = [key for key in rows if key not in answers or not answers[key].final]
        step = "Scoring" if len(missing) + len(known) == len(rows) else "Resuming"
        _each(
            lambda key: journal.add(key, _ask(transport, key, rows[key], again=key in answers)),
            missing,
            concurrency,
            lambda done: progress(step, len(rows) - len(missing) + done, len(rows)),
        )
    if not (unsettled := sum(not answers[key].final for key in rows)):
        journal.remove()
    # Rotated rows are left out of the timing, because they reuse more of the server's cache.
    timed = [answers[key] for key in dict.fromkeys(keys) if key not in known]
    run = collect(
        header, cases, [answers[key] for key in keys], timed, fleet, concurrency=concurrency
    )
    scored = [
        replace(item, flipped=_flipped([(it, answers[row_key(it)]) for it in (case.row, *turned)]))
        if (turned := rotations.get(id(case)))
        else item
        for case, item in zip(cases, run.cases, strict=True)
    ]
    return Scoring(Run(run.header, scored), len(rows) - len(missing), unsettled)


def collect(
    header: RunHeader,
    cases: Sequence[Case],
    answers: Sequence[JournalEntry],
    timed: Sequence[JournalEntry],
    fleet: InstanceInfo,
    *,
    concurrency: int,
) -> Run:
    """Makes a run of the answer to each case. `timed` holds the target's newest answers."""
    pace = None
    if seconds := sum(item.elapsed for item in timed):
        pace = Throughput(
            per_second=sum(not item.error for item in timed) / seconds,
            concurrency=concurrency,
            instances=fleet.instances,
            hourly_price=fleet.hourly_price,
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


def reusable(transport: Transport, cases: Sequence[Case], earlier: Run) -> dict[str, JournalEntry]:
    """Returns the answers in earlier evidence to rows that are unchanged, by the rows' keys."""
    stored = {case.key: entry_of(case) for case in earlier.cases if case.key and case.logits}
    return verified_cached_scores(transport, cases, stored)


def entry_of(case: Scored) -> JournalEntry:
    return JournalEntry(
        logits=case.logits, letter_mass=case.letter_mass, unknown_share=case.unknown_share
    )


def verified_cached_scores(
    transport: Transport, cases: Sequence[Case], stored: Mapping[str, JournalEntry]
) -> dict[str, JournalEntry]:
    """Returns the answers to these cases that are `stored` under the first digits of their keys.

    It first scores a few of them again, and returns nothing unless the target repeats their logits.
    """
    rows = {key: case.row for case in cases if (key := row_key(case.row))[:KEY_DIGITS] in stored}
    known = {key: stored[key[:KEY_DIGITS]] for key in rows}
    checked = sorted(rows)[:_SPOT_CHECKS]
    same = all(
        _ask(transport, it, rows[it], again=False).logits == known[it].logits for it in checked
    )
    return known if same else {}


def _each(
    work: Callable[[str], None], keys: Sequence[str], threads: int, tell: Callable[[int], None]
) -> None:
    pool = ThreadPoolExecutor(threads)
    try:
        tell(0)
        for done, _ in enumerate(pool.map(work, keys), 1):
            tell(done)
    finally:
        pool.shutdown(cancel_futures=True)  # Rows in flight still reach the journal.


def row_content(row: Row) -> dict[str, Any]:
    options = [{"id": option.id, "description": option.description} for option in row.options]
    layout = {} if row.layout is Layout.STATE_FIRST else {"layout": row.layout.value}
    return {"state": row.state, "question": row.question, "options": options, **layout}


def row_key(row: Row) -> str:
    """Returns a hash of the row, which the target also sees and logs in place of the user's id."""
    return short_hash(json.dumps(row_content(row)))


def _rotations(row: Row) -> list[Row]:
    options = row.options
    steps = range(1, len(options), math.ceil((len(options) - 1) / _MAX_ROTATIONS))
    return [replace(row, options=options[k:] + options[:k]) for k in steps]


def _ask(transport: Transport, key: str, row: Row, *, again: bool) -> JournalEntry:
    """Scores one row. A failure is final if the row is at fault or this is its second try."""
    started = time.monotonic()
    try:
        result = client.decide(transport, {"id": key, **row_content(row)})
        seconds, logits = time.monotonic() - started, _logits(result)
    except LogitgateError as error:
        code = error.code if isinstance(error, client.RefusedError) else "no_answer"
        if caused_by_input(error):
            return JournalEntry(error=code)
        try:
            client.decide(transport, PROBES[0])  # If a probe fails too, the target is down.
        except LogitgateError:
            fix = "The same command resumes from here."
            raise LogitgateError(
                f"{error}\nThe answers so far are kept.", fix, error.code
            ) from None
        return JournalEntry(error=code, final=again)
    model = _identity(result)
    return JournalEntry(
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


def _flipped(tried: Sequence[tuple[Row, JournalEntry]]) -> bool | None:
    if not all(item.logits for _, item in tried):
        return None
    return len({best_option([it.id for it in row.options], item.logits) for row, item in tried}) > 1


def _scored(case: Case, answer: JournalEntry) -> Scored:
    return Scored(
        **case.marks,
        option_ids=tuple(option.id for option in case.row.options),
        logits=answer.logits,
        error=answer.error,
        letter_mass=answer.letter_mass,
        unknown_share=answer.unknown_share,
        familiarity=answer.familiarity,
        id=case.name,
        text=state_text(case.row.state)[:MAX_TEXT_CHARS],
        seconds=answer.seconds,
    )


def _seen(origin: ScorerIdentity, answers: Sequence[JournalEntry]) -> ScorerIdentity:
    """Returns `origin` with every fingerprint and hardware name that the answers reported.

    There may be several if the endpoint has several pools or is being updated.
    """
    changes = {}
    for key in ("fingerprint", "hardware"):
        values = {getattr(item, key) for item in (origin, *answers)} - {None}
        changes[key] = " and ".join(sorted(values)) or None
    return origin.model_copy(update=changes)
