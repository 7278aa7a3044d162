"""Fits a head. Every setting is chosen by cross-validation on the teaching cases alone."""

import json
import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy.special import log_softmax, softmax

from logitgate.cases.case import Case
from logitgate.evidence.heads import taught_arrays
from logitgate.evidence.runs import ScorerIdentity
from logitgate.learning.dataset import TrainingSet
from logitgate.statistics.metrics import fit_temperature
from logitgate.statistics.regression import FOLDS, CrossValidation, Labels, fit, learnable
from logitgate_adapter.contract.decisions import short_hash
from logitgate_adapter.contract.head_file import Array, HeadInfo, pack
from logitgate_adapter.prompts.readout import UNIT

PENALTIES = (10.0, 3.0, 1.0, 0.3, 0.1, 0.03, 0.01, 0.003)
UNFAMILIAR_SHARE = 0.02
"""The share of the teaching cases that count as unfamiliar, which sets the guard's cut-off."""

Floats = NDArray[np.float64]


def teaching_hash(cases: Sequence[Case], abstain: Sequence[str]) -> str:
    """Hashes all that a head learns from, other than the model and the decision's wording."""
    marks = [[case.group, case.frequent, case.recency] for case in cases]
    rows = [
        [case.row.state, case.label, case.drawn, *(own if any(own) else ())]
        for case, own in zip(cases, marks, strict=True)
    ]
    keys = {case.key.id for case in cases if case.key}
    return short_hash(json.dumps([rows, abstain, *keys]))


def train_head(training: TrainingSet, origin: ScorerIdentity, teaching: str) -> bytes:
    """Returns the file of the best head. `teaching` is the hash of the cases that were offered."""
    training, penalty, logits, folds = _choose(training)
    weights = np.zeros((training.features.shape[1] + 1, len(training.decision.options)), np.float32)
    if penalty is not None:
        weights = fit(training.design, penalty)
    temperature = fit_temperature(logits, training.labels)
    familiarity = _familiarity(training, folds)
    drawn = np.array([case.drawn for case in training.cases])
    typical = next(
        familiarity[rows]
        for rows in (training.on_topic & drawn, training.on_topic, slice(None))
        if familiarity[rows].size
    )
    info = HeadInfo(
        model_sha256=origin.sha256 or "",
        prompt=origin.prompt or "",
        decision_version=training.decision.version,
        teaching=teaching,
        penalty=penalty,
        letter_weight=training.letter_weight,
        temperature=temperature,
        min_familiarity=round(float(np.quantile(typical, UNFAMILIAR_SHARE)), 4),
    )
    arrays = {
        **_in_integers(weights, *training.scaling),
        "centroids": np.rint(_centroids(training, training.on_topic)).astype("<i2"),
    }
    if training.pairs:
        arrays |= {
            "pairs.directions": training.pairs.directions,
            "pairs.centre": training.pairs.centre,
        }
    stored = {name: Array(it.dtype.str, it.shape, it.tobytes()) for name, it in arrays.items()}
    confidence = softmax(logits / temperature, axis=1).max(axis=1)
    fared = (training.labels, logits.argmax(axis=1), confidence, familiarity)
    return pack(info, stored | taught_arrays(training.cases, *(it.tolist() for it in fared)))


class _Choice(NamedTuple):
    training: TrainingSet
    penalty: float | None
    """None stands for no head at all."""
    logits: Floats
    """Each teaching case's logits, out of fold."""
    folds: NDArray[np.intp]


def _choose(training: TrainingSet) -> _Choice:
    """Takes pair terms over a plain head, and a head over the letters, only for a clear gain."""
    best = _best_penalty(training, PENALTIES)
    if paired := training.with_pairs():
        # The terms double a row's squared length, so the same restraint takes twice the penalty.
        curved = _best_penalty(paired, [2 * it for it in PENALTIES if it <= (best.penalty or 0)])
        if _clearly_beats(curved.logits, best.logits, training.labels):
            best = curved
    letters = training.design.offsets.astype(np.float64)
    if training.letter_weight and not _clearly_beats(best.logits, letters, training.labels):
        return _Choice(training, None, letters, best.folds)
    return best


def _best_penalty(training: TrainingSet, penalties: Sequence[float]) -> _Choice:
    """Tries the penalties from the strongest down, and takes the least log loss out of fold."""
    validation = CrossValidation(training.design)
    least = previous = math.inf
    for penalty in penalties:
        loss = _losses(logits := validation.logits(penalty), training.labels).mean()
        if loss < least:
            least, best = loss, _Choice(training, penalty, logits, validation.folds)
        if loss > previous and penalty < 1:  # Weaker penalties only overfit more, and are slow.
            break
        previous = loss
    return best


def _clearly_beats(logits: Floats, simpler: Floats, labels: Labels) -> bool:
    """Says whether the log loss is lower by more than one standard error."""
    gains = _losses(simpler, labels) - _losses(logits, labels)
    return bool(gains.mean() > gains.std() / math.sqrt(len(gains)))


def _losses(logits: Floats, labels: Labels) -> Floats:
    log_shares = log_softmax(logits / fit_temperature(logits, labels), axis=1)
    return np.asarray(-log_shares[np.arange(len(logits)), labels])


def _in_integers(
    weights: NDArray[np.float32], mean: NDArray[np.float32], divisor: NDArray[np.float32]
) -> dict[str, NDArray[Any]]:
    """Rewrites weights to apply to unscaled features, as integers with a scale for each option."""
    direct = (weights[:-1] / divisor[:, None]).T.astype(np.float64)
    scale = np.abs(direct).max(axis=1) / UNIT
    whole = np.rint(direct / np.where(scale, scale, 1)[:, None])
    bias = weights[-1] - whole @ mean * scale
    return {
        "weights": whole.astype("<i2"),
        "scale": scale.astype("<f8"),
        "bias": bias.astype("<f8"),
    }


def _centroids(training: TrainingSet, rows: NDArray[np.bool_]) -> Floats:
    """Returns each option's mean features. They are zeros if they would reveal too few states."""
    features, labels = training.features[rows], training.labels[rows]
    options = len(training.decision.options)
    centroids = np.zeros((options, features.shape[1]))
    for option in np.flatnonzero(learnable(labels, training.groups[rows], options)):
        centroids[option] = features[labels == option].mean(axis=0)
    return centroids


def _familiarity(training: TrainingSet, folds: NDArray[np.intp]) -> Floats:
    """Returns each case's cosine to the nearest centroid of the other folds."""
    familiarity = np.zeros(len(folds))
    for fold in range(FOLDS):
        own = folds == fold
        centroids = _centroids(training, training.on_topic & ~own)
        centroids /= np.maximum(np.linalg.norm(centroids, axis=1, keepdims=True), 1)
        familiarity[own] = (training.features[own] @ centroids.T).max(axis=1) / UNIT
    return familiarity
