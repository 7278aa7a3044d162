"""Chooses how many states a head answers from their words alone, without running the model.

The words' two classifiers are blended anew, without the model. The states of which that blend is
surest skip the model, and as many do as can while the teaching cases show no loss.
"""

from collections.abc import Sequence
from itertools import compress
from typing import NamedTuple

import numpy as np
from scipy.special import softmax

from logitgate.evidence.bounds import Limit, design_effect
from logitgate.learning.dataset import TrainingSet
from logitgate.learning.validation import Blend
from logitgate.statistics.metrics import Floats, fit_temperature
from logitgate.statistics.regression import Weights
from logitgate.statistics.threshold import NEVER, Split, most_automated
from logitgate_adapter.contract.head_file import WordsFirst

TOLERANCE = 0.0025
"""The most that skipping may cost, in the share that is automated and in accuracy."""
MAX_COST_OF_AN_ERROR = 0.005
"""If one held-out error costs the certificate more automation than this, no state skips.

Words alone make a few other errors than the whole head does, which no sample so small can rule out.
"""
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
    if _cost_of_an_error(training, whole, min_familiarity, limits) > MAX_COST_OF_AN_ERROR:
        return None
    factors, logits, _ = Blend.of(words, training.labels, rows)
    second, first = np.sort(logits, axis=1)[:, -2:].T
    min_known = max(min_known, min_familiarity)  # The policy holds every state to the latter.
    lead = np.where(known >= min_known, first - second, 0)

    def measured(scores: OutOfFold) -> Floats:
        return _accuracy_and_coverage(training, scores, min_familiarity, whole.shares, limits)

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
    min_familiarity: float,
    expected: Floats,
    limits: Sequence[Limit],
) -> Floats:
    """Returns the accuracy and the share automated, by the labels and by `expected` errors.

    A few labels can flatter one share by luck. The errors that the whole head expects cannot.
    """
    part, chosen = _split(training, scores, min_familiarity), scores.shares.argmax(axis=1)
    doubt, found = 1 - expected[np.arange(len(chosen)), chosen], list[float]()
    for errors, own in ((part.wrong, limits), (doubt[training.like_traffic], limits[:1])):
        automated = [most_automated(part, _tighter(own, it), errors) for it in _MARGINS]
        found += [1 - float(errors.mean()), float(np.mean(automated))]
    return np.array(found)


def _cost_of_an_error(
    training: TrainingSet, whole: OutOfFold, min_familiarity: float, limits: Sequence[Limit]
) -> float:
    """Spreads the automation that halving the bounds would lose over the errors that it forbids.

    It takes the worse of what the labels show and what the head expects. Related rows err together,
    so the held-out cases count as the certificate counts them.
    """
    part, costs = _split(training, whole, min_familiarity), []
    groups = [it.group_id for it in compress(training.cases, training.like_traffic)]
    held_out = len(part) / 2 / design_effect(groups)
    doubt = 1 - whole.shares.max(axis=1)[training.like_traffic]
    for errors, own in ((part.wrong, limits), (doubt, limits[:1])):
        full, halved = (most_automated(part, _tighter(own, it), errors) for it in (1, 0.5))
        costs.append((full - halved) / (own[0].bound / 2 * full * held_out) if full else 1)
    return max(costs)


def _split(training: TrainingSet, scores: OutOfFold, min_familiarity: float) -> Split:
    ids = np.array([option.id for option in training.decision.options])
    chosen, familiar = scores.shares.argmax(axis=1), scores.familiarity >= min_familiarity
    automatable = familiar & ~np.isin(ids[chosen], training.decision.abstain)
    confidence = np.where(automatable, scores.shares.max(axis=1), NEVER)
    return Split(confidence, chosen != training.labels, ids[training.labels])[training.like_traffic]


def _tighter(limits: Sequence[Limit], margin: float) -> list[Limit]:
    return [it._replace(bound=it.bound * margin) for it in limits]
