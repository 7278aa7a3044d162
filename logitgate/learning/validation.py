"""Chooses a head's settings, by cross-validation on the teaching cases alone.

A head is a blend of three linear classifiers: a regression on the model's features, a regression on
the words, and naive Bayes on the words. Fitted apart, they do better than one regression on all.
"""

import math
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np
from scipy.special import log_softmax

from logitgate.learning.dataset import TrainingSet
from logitgate.statistics.metrics import Floats
from logitgate.statistics.regression import (
    FOLDS,
    CrossValidation,
    Labels,
    Rows,
    Weights,
    blend,
    fit,
    naive_bayes,
)

PENALTIES = (10.0, 3.0, 1.0, 0.3, 0.1, 0.03, 0.01, 0.003)
WORD_LEARNERS = ((fit, 0.05), (naive_bayes, 0.02))
"""Each with its penalty or smoothing. Once they are blended, other values do about as well."""
QUICK_PENALTY = 0.1
"""The penalty that does well enough where none is chosen."""
USUAL_FITS = FOLDS * (len(WORD_LEARNERS) + len(PENALTIES))
"""About how many fits `choose` makes."""

Tick = Callable[[], object]


class Blend(NamedTuple):
    factors: list[float]
    logits: Floats
    """Each teaching case's logits, out of fold."""
    losses: Floats
    """The log loss of each case on which the factors were fitted."""

    @classmethod
    def of(cls, parts: Sequence[Weights], labels: Labels, among: Rows = True) -> "Blend":
        rows = np.broadcast_to(among, labels.shape)
        factors = blend([part[rows] for part in parts], labels[rows])
        logits = np.tensordot(factors, parts, 1)
        return cls(factors, logits, -log_softmax(logits, axis=1)[rows, labels[rows]])

    def clearly_beats(self, other: "Blend") -> bool:
        """Says whether its log loss is lower by more than one standard error."""
        gains = other.losses - self.losses
        return bool(gains.mean() > gains.std() / math.sqrt(len(gains)))


class Settings(NamedTuple):
    training: TrainingSet
    """It has pair terms if they were chosen."""
    penalty: float | None
    """None stands for no head at all."""
    blend: Blend
    """Its factors are for the model's features, and then for `parts_without_model`."""


def parts_without_model(training: TrainingSet, tick: Tick) -> list[Weights]:
    """Returns the logits of each of `WORD_LEARNERS` out of fold, and any label shift."""
    parts = word_logits(training, tick)
    if not training.like_traffic.all():
        parts.append(np.broadcast_to(training.label_shift, parts[0].shape))
    return parts


def choose(training: TrainingSet, words: Sequence[Weights], tick: Tick) -> Settings:
    """Takes pair terms over a plain head, and a head over the letters, only for a clear gain."""
    best = _best_penalty(training, PENALTIES, words, tick)
    if paired := training.with_pairs():
        # The terms double a row's squared length, so the same restraint takes twice the penalty.
        penalties = [2 * it for it in PENALTIES if it <= (best.penalty or 0)]
        curved = _best_penalty(paired, penalties, words, tick)
        if curved.blend.clearly_beats(best.blend):
            best = curved
    if training.row_features[0].letters:
        letters = Blend.of([training.design.offsets], training.labels, training.like_traffic)
        if not best.blend.clearly_beats(letters):
            return Settings(training, None, letters)
    return best


def quick_blend(training: TrainingSet, among: Rows = True) -> Blend:
    """Scores every case out of fold, as a head without a choice of settings would, from some."""
    model = CrossValidation(training.design).logits(QUICK_PENALTY, among=among)
    words = word_logits(training, lambda: None, among=among)
    return Blend.of([model, *words], training.labels, among)


def word_logits(
    training: TrainingSet, tick: Tick, share: float = 1, among: Rows = True
) -> list[Weights]:
    return [
        CrossValidation(training.word_design, learn, tick).logits(penalty, share=share, among=among)
        for learn, penalty in WORD_LEARNERS
    ]


def _best_penalty(
    training: TrainingSet, penalties: Sequence[float], words: Sequence[Weights], tick: Tick
) -> Settings:
    """Tries the penalties from the strongest down, and takes the least log loss out of fold."""
    validation = CrossValidation(training.design, tick=tick)
    least = previous = math.inf
    for penalty in penalties:
        blended = Blend.of(
            [validation.logits(penalty), *words], training.labels, training.like_traffic
        )
        if (loss := blended.losses.mean()) < least:
            least, best = loss, Settings(training, penalty, blended)
        if loss > previous and penalty < 1:  # Weaker penalties only overfit more, and are slow.
            break
        previous = loss
    return best
