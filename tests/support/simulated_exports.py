"""Certifies made-up exports with default settings, and checks each certificate on fresh traffic.

An export is a CSV file, which is read, grouped, learned and judged by the product's own code. Even
seeds are prompted decisions, and odd seeds learned ones.
"""

import csv
import tempfile
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache, lru_cache
from pathlib import Path
from typing import Any

import numpy as np

from logitgate.cases.case import Case, CaseSet, holds_out
from logitgate.cases.sets import decision_cases, teaching_cases
from logitgate.certification.certify import Certification, certification_of, with_facts
from logitgate.evidence.bounds import Limit, automated
from logitgate.evidence.conclusion import Conclusion
from logitgate.evidence.looks import Looks
from logitgate.evidence.runs import CertificationTerms, Run, RunHeader, Scored, ScorerIdentity
from logitgate.learning.dataset import TrainingSet, group_numbers
from logitgate.learning.train import train_head
from logitgate.learning.words import teaching_passages, teaching_words
from logitgate.manifest import Cases, Decision, DecisionOption
from logitgate.scoring.features import RowFeatures
from logitgate.statistics.regression import one_blas_thread
from logitgate_adapter.contract.head_file import unpack
from logitgate_adapter.contract.plain_text import passages_of
from logitgate_adapter.engine.head import Head
from logitgate_adapter.engine.words import Terms, terms_of
from tests.support.traffic import (
    OPTIONS,
    Message,
    Traffic,
    dated,
    plain,
    take,
    template,
    threads,
    zipf,
)

MAX_ERROR = 0.05
MOST_NEW_LABELS = 150
"""A user labels what is asked for, but no more than this for one try."""
_FRESH_ROWS = 40_000
_TERMS = CertificationTerms(
    decision_version="", cases="", must_pass="", abstain=(), max_error=MAX_ERROR, max_miss={}
)
_HEADER = RunHeader(title="", origin=ScorerIdentity(sha256="0", hardware="x"), option_ids=OPTIONS)


@dataclass(frozen=True)
class World:
    traffic: Traffic
    rows: Sequence[int]
    """The sizes of export, which the seeds take in turn."""
    tries: int = 1
    true_error: float | None = None
    """The error of fresh traffic at any threshold, if that is known without drawing some."""


_SIZES = (600, 1200, 2400)
WORLDS = {
    "threads with an id": (
        World(threads(0.06, ids=True), _SIZES),
        World(threads(0.005, ids=True), [3600]),
    ),
    "threads without an id": (
        World(threads(0.06, ids=False), _SIZES),
        World(threads(0.005, ids=False), [3600]),
    ),
    "Zipf repeats": (World(zipf(2, 0.01), _SIZES), World(zipf(20, 0.01), [2400])),
    "a template": (World(template(0.22), _SIZES), World(template(0.04), [1200])),
    "eight tries": (
        World(plain(0.0505), [300], tries=8, true_error=0.0505),
        World(plain(0.015), [300], tries=8, true_error=0.015),
    ),
}
"""Traffic that is a little over the bound, and its honest twin, which is well inside it."""
CHANGED = World(dated(0.02, 0.15, 1500), [1500], true_error=0.15)
UNCHANGED = World(dated(0.02, 0.02, 1500), [1500], true_error=0.02)


def ending(world: World, seed: int, *, naive: bool = False) -> Certification:
    """Returns a user's last try. If `naive`, rows are distinct and timeless, and tries are free."""
    random, looks = np.random.default_rng(seed), Looks()
    messages = take(world.traffic, random, world.rows[seed // 2 % len(world.rows)])
    for _ in range(world.tries):
        found = _certify(messages, looks, learned=bool(seed % 2), naive=naive)
        if found.verdict is Conclusion.PASS:
            break
        if not naive:
            found.record(looks, "pool")
        asked = found.certificate.labels_needed or MOST_NEW_LABELS
        messages += take(world.traffic, random, min(asked, MOST_NEW_LABELS) * (world.tries > 1))
    return found


def is_false(world: World, found: Certification) -> bool:
    """Says whether a try passed, and yet over `MAX_ERROR` of fresh automated answers are wrong."""
    if found.verdict is not Conclusion.PASS:
        return False
    if world.true_error:
        return world.true_error > MAX_ERROR
    policy, counts = found.certificate.policy, np.zeros(2)
    for message, times in _fresh(world.traffic):
        case = _scored(message.text, message.row_features, found.head, hash="", label=message.label)
        if automated(case, policy, ()) and policy.profile and policy.profile.admits(message.text):
            counts[int(case.right)] += times
    return bool(counts[0] > MAX_ERROR * counts.sum())


@cache
def _fresh(traffic: Traffic) -> list[tuple[Message, int]]:
    """Returns fresh messages, each with the number of rows that have the same scores and label."""
    alike: dict[tuple[object, str], list[Message]] = {}
    for message in take(traffic, np.random.default_rng([1, 2, 3]), _FRESH_ROWS):
        alike.setdefault((message.row_features.letters, message.label), []).append(message)
    return [(messages[0], len(messages)) for messages in alike.values()]


def _certify(messages: list[Message], looks: Looks, *, learned: bool, naive: bool) -> Certification:
    options = tuple(DecisionOption(id=it, description=it) for it in OPTIONS)
    decision = Decision(question="?", options=options, cases=Cases(source="x.csv"), learn=learned)
    cases, row_features = _read(messages, decision), {it.text: it.row_features for it in messages}
    if naive:
        distinct = {it.hash: Case(row=it.row, hash=it.hash, label=it.label) for it in cases.cases}
        cases = CaseSet(list(distinct.values()))
    head, tested = None, cases.cases
    if learned:
        teaching = teaching_cases(cases)
        features = [row_features[it.text]._replace(letters=()) for it in teaching]
        words = teaching_words(*teaching_passages(teaching), group_numbers(teaching), len(OPTIONS))
        training = TrainingSet(decision.named(""), teaching, features, words)
        with one_blas_thread():
            head = Head(
                unpack(
                    train_head(training, _HEADER.origin, "", [Limit("max_error", _TERMS.max_error)])
                )
            )
        tested = [it for it in tested if holds_out(it.group_id, learned=True)]
    header = _HEADER.model_copy(update={"head": head.sha256 if head else None})
    run = Run(header, [_scored(it.text, row_features[it.text], head, **it.marks) for it in tested])
    return certification_of(with_facts(run, tested, cases, ()), decision, _TERMS, looks, head)


def _read(messages: Sequence[Message], decision: Decision) -> CaseSet:
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "decisions").mkdir()
        with Path(folder, "decisions/x.csv").open("w", newline="") as file:
            rows = [(it.text, it.label, it.ticket, it.day) for it in messages]
            csv.writer(file).writerows([("state", "label", "Ticket ID", "Created"), *rows])
        return decision_cases(Path(folder), "", decision)


def _scored(text: str, row_features: RowFeatures, head: Head | None, **marks: Any) -> Scored:
    if not head:
        return Scored(option_ids=OPTIONS, logits=row_features.letters, **marks)
    words = head.lexicon.vector(_terms(text, head.boilerplate)) if head.lexicon else None
    logits, familiarity = head.read_words(words) or head.read(row_features.features, words=words)
    return Scored(option_ids=OPTIONS, logits=tuple(logits), familiarity=familiarity, **marks)


@lru_cache(_FRESH_ROWS * 2)
def _terms(text: str, boilerplate: frozenset[int]) -> list[Terms]:
    """This is the slow part of `Head.prepare`, and every head gets the same fresh messages."""
    return terms_of(passages_of(text, boilerplate))
