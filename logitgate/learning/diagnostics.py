"""Measures what more labels would gain, and how TF-IDF does without any model."""

import math
import re
from collections import Counter
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from itertools import compress, pairwise
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy.sparse import csr_array
from scipy.special import softmax

from logitgate.cases.case import Case
from logitgate.evidence.bounds import Limit
from logitgate.evidence.heads import taught
from logitgate.evidence.looks import delta_of
from logitgate.evidence.runs import CertificationTerms
from logitgate.learning.dataset import TrainingSet, group_numbers
from logitgate.learning.train import Floats
from logitgate.scoring.score import MAX_TEXT_CHARS
from logitgate.statistics.metrics import Rate, fit_temperature, risk_curve
from logitgate.statistics.regression import (
    FOLDS,
    CrossValidation,
    DesignMatrix,
    Labels,
    fit,
    one_blas_thread,
)
from logitgate.statistics.threshold import LEARNED_CANDIDATES, NEVER, Search, Split
from logitgate_adapter.contract.prompts import state_text
from logitgate_adapter.engine.head import Head

_SHARES = (1 / 8, 1 / 4, 1 / 2, 1)
_CURVE_PENALTY = 0.1
"""The penalty of the learning curve if no head was chosen, so that it shows when one would help."""
_TFIDF_PENALTY = 0.03
_TFIDF_VALIDATED = 1000
"""TF-IDF is slow to fit, so it runs only as many folds as it takes to score this many."""

MAX_WEIGHTS = 1_200_000
"""The limit on terms times options, which keeps the fit within a few hundred megabytes."""
MAX_TERMS = 20_000


@dataclass(frozen=True)
class CurvePoint:
    """A point of the learning curve, which is measured on the teaching cases, out of fold."""

    cases: int
    """How many cases taught."""
    accuracy: float
    coverage: float
    """The most that could be automated within max_error. A certificate allows somewhat less."""


@dataclass(frozen=True)
class TfidfResult:
    """How TF-IDF does if it learns from the same cases, and is certified on the same ones.

    While the held-out cases are unopened, it is measured as a point of the learning curve is.
    """

    accuracy: Rate
    coverage: float


@dataclass(frozen=True)
class LearningDiagnostics:
    curve: Sequence[CurvePoint]
    tfidf: TfidfResult | None


def diagnose(
    training: TrainingSet, head: Head, held_out: Sequence[Case], terms: CertificationTerms
) -> LearningDiagnostics:
    with one_blas_thread(), ThreadPoolExecutor(1) as beside:
        tfidf = beside.submit(_tfidf, training, held_out, terms)
        return LearningDiagnostics(_curve(training, head, terms), tfidf.result())


def _curve(training: TrainingSet, head: Head, terms: CertificationTerms) -> list[CurvePoint]:
    validation, penalty, curve = CrossValidation(training.design), head.info.penalty, []
    for share in _SHARES:
        if penalty and share == 1:  # The slowest point was measured when the head was fitted.
            part = _recorded(training, head, terms)
        else:
            logits = validation.logits(penalty or _CURVE_PENALTY, share=share)
            calibrated = logits / fit_temperature(logits, training.labels)
            part = _split(training, calibrated, training.labels, terms)
        cases = round(share * len(training.cases) * (FOLDS - 1) / FOLDS)
        curve.append(CurvePoint(cases, float(1 - part.wrong.mean()), _most(part, terms)))
    return curve


def _most(part: Split, terms: CertificationTerms) -> float:
    """Returns the largest share of the cases that could be automated within max_error."""
    risks = risk_curve(part.confidence, part.wrong)
    return float(risks.coverage[risks.risk <= terms.max_error].max(initial=0))


def _recorded(training: TrainingSet, head: Head, terms: CertificationTerms) -> Split:
    cases = taught(head.file, tuple(option.id for option in training.decision.options))
    return _split_of_choices(
        np.array([case.chosen for case in cases]),
        np.array([case.confidence for case in cases]),
        np.array([case.label for case in cases]),
        terms,
    )


def _tfidf(
    training: TrainingSet, held_out: Sequence[Case], terms: CertificationTerms
) -> TfidfResult:
    def texts(cases: Sequence[Case]) -> list[str]:
        return [state_text(case.row.state)[:MAX_TEXT_CHARS] for case in cases]

    ids = [option.id for option in training.decision.options]
    labels = np.array([ids.index(case.label) for case in held_out], np.intp)
    matrices = tfidf_matrices(texts(training.cases), texts(held_out), len(ids))
    teaching, held = (
        DesignMatrix(matrix, np.zeros((len(right), len(ids)), np.float32), right, groups)
        for matrix, right, groups in zip(
            matrices,
            (training.labels, labels),
            (training.groups, group_numbers(held_out)),
            strict=True,
        )
    )
    validation = CrossValidation(teaching)
    folds = min(FOLDS, math.ceil(FOLDS * _TFIDF_VALIDATED / len(teaching)))
    scored = validation.folds < folds
    logits = validation.logits(_TFIDF_PENALTY, folds=folds)[scored]
    temperature = fit_temperature(logits, training.labels[scored])
    known = _split(training, logits / temperature, training.labels[scored], terms)
    if not held_out:
        return TfidfResult(Rate(int((~known.wrong).sum()), len(known)), _most(known, terms))
    tested = held.logits(fit(teaching, _TFIDF_PENALTY, validation.latest[0])).astype(np.float64)
    part = _split(training, tested / temperature, labels, terms)
    trial = Search(
        _related(known, list(compress(training.cases, scored))),
        _related(part, held_out),
        [Limit("max_error", terms.max_error)],
        delta=delta_of(1),
        candidates=LEARNED_CANDIDATES,
    ).best()
    coverage = trial.automated.cases / len(part) if trial.passes else 0.0
    return TfidfResult(Rate(int((~part.wrong).sum()), len(part)), coverage)


def _related(part: Split, cases: Sequence[Case]) -> Split:
    groups, frequent = zip(*((case.group_id, case.frequent) for case in cases), strict=True)
    return replace(part, groups=np.array(groups), frequent=np.array(frequent))


def _split(
    training: TrainingSet, calibrated: Floats, labels: Labels, terms: CertificationTerms
) -> Split:
    ids = np.array([option.id for option in training.decision.options])
    confidence = softmax(calibrated, axis=1).max(axis=1)
    return _split_of_choices(ids[calibrated.argmax(axis=1)], confidence, ids[labels], terms)


def _split_of_choices(
    chosen: NDArray[np.str_],
    confidence: Floats,
    labels: NDArray[np.str_],
    terms: CertificationTerms,
) -> Split:
    automatable = np.where(np.isin(chosen, terms.abstain), NEVER, confidence)
    return Split(automatable, chosen != labels, labels)


def tfidf_matrices(
    teaching: Sequence[str], held_out: Sequence[str], options: int
) -> tuple[Any, Any]:
    """Returns a sparse matrix for each part. The terms and their rarity come from `teaching`.

    A term is a word, a pair of words or a run of characters.
    """
    texts_with = Counter(term for text in teaching for term in dict.fromkeys(_terms(text)))
    common = texts_with.most_common(min(MAX_TERMS, MAX_WEIGHTS // options))
    columns = {term: column for column, (term, _) in enumerate(common)}
    rarity = np.array([1 + math.log((1 + len(teaching)) / (1 + count)) for _, count in common])

    def matrix(texts: Sequence[str]) -> Any:
        if not texts:
            return csr_array((0, len(columns) or 1), dtype=np.float32)
        places, values = [], []
        for text in texts:
            counts = Counter(columns[term] for term in _terms(text) if term in columns)
            places.append(np.fromiter(counts, np.int32))
            weights = (1 + np.log(np.fromiter(counts.values(), float))) * rarity[places[-1]]
            values.append((weights / (np.linalg.norm(weights) or 1)).astype(np.float32))
        ends = np.cumsum([0, *map(len, places)])
        parts = (np.concatenate(values), np.concatenate(places), ends)
        return csr_array(parts, shape=(len(texts), len(columns) or 1))

    return matrix(teaching), matrix(held_out)


def _terms(text: str) -> Iterator[str]:
    words = re.findall(r"\w+", text.casefold())
    yield from map("_".join, pairwise(words))
    for word in map(" {} ".format, words):
        yield word
        for length in range(3, min(6, len(word))):
            yield from (word[start : start + length] for start in range(len(word) - length + 1))
