"""Fits a head with the settings that cross-validation chose, and writes its file."""

import json
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy.special import softmax

from logitgate.cases.case import Case
from logitgate.evidence.heads import taught_arrays
from logitgate.evidence.runs import ScorerIdentity
from logitgate.learning.dataset import TrainingSet
from logitgate.learning.validation import WORD_LEARNERS, Floats, Tick, choose
from logitgate.statistics.metrics import fit_temperature
from logitgate.statistics.regression import FOLDS, Weights, fit, folds_of, learnable
from logitgate_adapter.contract.decisions import short_hash
from logitgate_adapter.contract.head_file import Array, HeadInfo, pack
from logitgate_adapter.prompts.readout import UNIT

UNFAMILIAR_SHARE = 0.02
"""The share of the teaching cases that count as unfamiliar, which sets the guard's cut-off."""


def teaching_hash(cases: Sequence[Case], abstain: Sequence[str]) -> str:
    """Hashes all that a head learns from, other than the model and the decision's wording."""
    marks = [[case.group, case.frequent, case.recency] for case in cases]
    rows = [
        [case.row.state, case.label, case.drawn, *(own if any(own) else ())]
        for case, own in zip(cases, marks, strict=True)
    ]
    keys = {case.key.id for case in cases if case.key}
    return short_hash(json.dumps([rows, abstain, *keys]))


def train_head(
    training: TrainingSet, origin: ScorerIdentity, teaching: str, tick: Tick = lambda: None
) -> bytes:
    """Returns the file of the best head. `teaching` is the hash of the cases that were offered."""
    training, penalty, ((factor, *others), logits, _) = choose(training, tick)
    weights = np.zeros((training.features.shape[1] + 1, len(training.decision.options)), np.float32)
    if penalty is not None:
        weights = factor * fit(training.design, penalty)
    prior_weight = factor * training.prior_weight
    if training.descriptions is not None:
        width = training.features.shape[1]
        weights[:width] += prior_weight * training.nearness * training.scaling[1][:width, None]
    words, word_bias = _word_arrays(training, others[: len(WORD_LEARNERS)])
    weights[-1] += word_bias + sum(others[len(WORD_LEARNERS) :]) * training.label_shift
    temperature = fit_temperature(
        logits[training.like_traffic], training.labels[training.like_traffic]
    )
    familiarity = familiarity_of(training)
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
        letter_weight=prior_weight * (training.descriptions is None),
        temperature=temperature,
        min_familiarity=round(float(np.quantile(typical, UNFAMILIAR_SHARE)), 4),
        fields=training.fields,
    )
    arrays = {
        **_in_integers(weights, *training.scaling),
        "centroids": np.rint(_centroids(training, training.on_topic)).astype("<i2"),
        "boilerplate": np.array(sorted(training.words.boilerplate), "<u4"),
        **words,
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


def _word_arrays(
    training: TrainingSet, factors: Sequence[float]
) -> tuple[dict[str, NDArray[Any]], Weights | float]:
    """Returns the words' part of a head, with a byte for each weight, and their biases."""
    lexicon = training.words.lexicon
    if not any(factors):
        return {}, 0
    learners = zip(factors, WORD_LEARNERS, strict=True)
    weights = np.sum(
        [factor * learn(training.word_design, it) for factor, (learn, it) in learners if factor], 0
    )
    scale = np.abs(weights[:-1]).max(axis=0, initial=0).astype("<f8") / 127
    return {
        "words.hashes": lexicon.hashes,
        "words.rarity": lexicon.rarity,
        "words.weights": np.rint(weights[:-1] / np.where(scale, scale, 1)).astype(np.int8),
        "words.scale": scale / UNIT,
    }, weights[-1]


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


def familiarity_of(training: TrainingSet) -> Floats:
    """Returns each case's cosine to the nearest centroid of the other folds."""
    folds = folds_of(training.labels, training.groups)
    familiarity = np.zeros(len(folds))
    for fold in range(FOLDS):
        own = folds == fold
        centroids = _centroids(training, training.on_topic & ~own)
        centroids /= np.maximum(np.linalg.norm(centroids, axis=1, keepdims=True), 1)
        familiarity[own] = (training.features[own] @ centroids.T).max(axis=1) / UNIT
    return familiarity
