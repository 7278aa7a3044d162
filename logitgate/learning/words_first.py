"""Chooses how many states a head answers from their words alone, without running the model.

The words' two classifiers are blended anew, without the model. The states of which that blend is
surest skip the model, and as many do as can while the teaching cases show no loss.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy.special import softmax

from logitgate.evidence.bounds import Limit
from logitgate.learning.dataset import TrainingSet
from logitgate.learning.validation import Blend
from logitgate.statistics.metrics import Floats, fit_temperature
from logitgate.statistics.regression import Weights
from logitgate.statistics.threshold import NEVER, Split, most_automated
from logitgate_adapter.contract.head_file import WordsFirst

TOLERANCE = 0.0025
"""The most that skipping may cost, in the share that is automated and in accuracy."""
_SHARES = np.arange(19, 0, -1) / 20
_MARGINS = (0.5, 0.75, 1)
"""A certificate leaves room for chance, so its threshold aims at such a part of each bound."""


class OutOfFold(NamedTuple):
    """The scores of the teaching cases, each from a fit that left it out."""

    shares: Floats
    """The calibrated probability of each option."""
    familiarity: Floats


class Shortcut(NamedTuple):
    rule: WordsFirst
    factors: list[float]
    """They are for the same parts as the `words` of `choose_shortcut`."""
    scores: OutOfFold


def choose_shortcut(
    training: TrainingSet,
    words: Sequence[Weights],
    whole: OutOfFold,
    limits: Sequence[Limit],
    *,
    temperature: float,
    min_familiarity: float,
    min_known: float,
) -> Shortcut | None:
    """Returns None if no state should skip. `whole` is the head that reads the model too."""
    rows, known = training.like_traffic, training.words.known
    if training.row_features[0].letters or rows.sum() * TOLERANCE < 1:
        return None
    factors, logits, _ = Blend.of(words, training.labels, rows)
    second, first = np.sort(logits, axis=1)[:, -2:].T
    min_known = max(min_known, min_familiarity)  # The policy holds every state to the latter.
    lead = np.where(known >= min_known, first - second, 0)

    def measured(scores: OutOfFold) -> Floats:
        familiar = scores.familiarity >= min_familiarity
        return _accuracy_and_coverage(training, scores, familiar, whole.shares, limits)

    least = measured(whole) - TOLERANCE
    for cut in np.quantile(lead[rows], 1 - _SHARES):
        if not cut:
            continue
        skips = lead >= cut
        own = fit_temperature(logits[skips & rows], training.labels[skips & rows])
        scores = OutOfFold(
            np.where(skips[:, None], softmax(logits / own, axis=1), whole.shares),
            np.where(skips, known, whole.familiarity),
        )
        if (measured(scores) >= least).all():
            scale = temperature / own  # The policy has one temperature for every state.
            rule = WordsFirst(
                min_lead=round(float(cut * scale), 4),
                min_known=min_known,
                share=round(float(skips[rows].mean()), 4),
                bound=min(limit.bound for limit in limits),
            )
            return Shortcut(rule, [it * scale for it in factors], scores)
    return None


def _accuracy_and_coverage(
    training: TrainingSet,
    scores: OutOfFold,
    familiar: NDArray[np.bool_],
    expected: Floats,
    limits: Sequence[Limit],
) -> Floats:
    """Returns the accuracy and the share automated, by the labels and by `expected` errors.

    A few labels can flatter one share by luck. The errors that the whole head expects cannot.
    """
    ids = np.array([option.id for option in training.decision.options])
    chosen, found = scores.shares.argmax(axis=1), list[float]()
    automatable = familiar & ~np.isin(ids[chosen], training.decision.abstain)
    confidence = np.where(automatable, scores.shares.max(axis=1), NEVER)
    labelled = Split(confidence, chosen != training.labels, ids[training.labels])
    part, doubt = labelled[training.like_traffic], 1 - expected[np.arange(len(chosen)), chosen]
    for errors, own in ((part.wrong, limits), (doubt[training.like_traffic], limits[:1])):
        tighter = ([it._replace(bound=it.bound * margin) for it in own] for margin in _MARGINS)
        automated = [most_automated(part, each, errors) for each in tighter]
        found += [1 - float(errors.mean()), float(np.mean(automated))]
    return np.array(found)
