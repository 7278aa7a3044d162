"""Measures what more labels would gain, and what the model and the words each do alone.

Every figure is of the teaching cases, out of fold, and is held to the decision's own bounds.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np
from scipy.special import softmax

from logitgate.evidence.bounds import Limit
from logitgate.learning.dataset import TrainingSet
from logitgate.learning.train import familiarity_of
from logitgate.learning.validation import QUICK_PENALTY, WORD_LEARNERS, Blend, Tick, word_logits
from logitgate.statistics.regression import FOLDS, CrossValidation, Weights, one_blas_thread
from logitgate.statistics.threshold import NEVER, Split, most_automated
from logitgate_adapter.engine.head import Head

_SHARES = (1 / 8, 1 / 4, 1 / 2, 1)
DIAGNOSTIC_FITS = len(_SHARES) * FOLDS * (1 + len(WORD_LEARNERS))


@dataclass(frozen=True)
class CurvePoint:
    cases: int
    """How many cases taught."""
    accuracy: float
    coverage: float
    """The most that could be automated within the bounds. A certificate allows somewhat less."""


@dataclass(frozen=True)
class LearningDiagnostics:
    curve: Sequence[CurvePoint]
    candidates: Mapping[str, CurvePoint]
    """The curve's last point for "model" and "words" alone, and for "both"."""


def diagnose(
    training: TrainingSet, head: Head, limits: Sequence[Limit], tick: Tick
) -> LearningDiagnostics:
    ids = np.array([option.id for option in training.decision.options])
    drawn = np.array([case.drawn for case in training.cases])
    familiar = familiarity_of(training) >= head.info.min_familiarity

    def point(parts: Sequence[Weights], share: float = 1) -> CurvePoint:
        logits = Blend.of(parts, training.labels).logits
        chosen, labels = ids[logits.argmax(axis=1)], ids[training.labels]
        automatable = familiar & ~np.isin(chosen, training.decision.abstain)
        confidence = np.where(automatable, softmax(logits, axis=1).max(axis=1), NEVER)
        part = Split(confidence, chosen != labels, labels)[drawn | ~drawn.any()]
        cases = round(share * len(labels) * (FOLDS - 1) / FOLDS)
        return CurvePoint(cases, float(1 - part.wrong.mean()), most_automated(part, limits))

    validation, curve = CrossValidation(training.design, tick=tick), []
    with one_blas_thread():
        for share in _SHARES:
            model = validation.logits(head.info.penalty or QUICK_PENALTY, share=share)
            words = word_logits(training, tick, share)
            curve.append(point([model, *words], share))
        alone = {"model": point([model]), "words": point(words)}
    return LearningDiagnostics(curve, alone | {"both": curve[-1]})
