"""Fits a head with the settings that cross-validation chose, and writes its file."""

import json
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy.special import softmax

from logitgate.cases.case import Case
from logitgate.evidence.bounds import Limit
from logitgate.evidence.heads import taught_arrays
from logitgate.evidence.runs import ScorerIdentity
from logitgate.learning.dataset import TrainingSet
from logitgate.learning.validation import WORD_LEARNERS, Tick, choose, parts_without_model
from logitgate.learning.words_first import OutOfFold, Shortcut, choose_shortcut
from logitgate.statistics.metrics import Floats, fit_temperature
from logitgate.statistics.regression import FOLDS, fit, folds_of, learnable
from logitgate_adapter.contract.decisions import short_hash
from logitgate_adapter.contract.head_file import Array, HeadInfo, pack
from logitgate_adapter.prompts.readout import UNIT

UNFAMILIAR_SHARE = 0.02
"""The share of the teaching cases that count as unfamiliar, which sets the guard's cut-off."""

Arrays = dict[str, NDArray[Any]]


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
    training: TrainingSet,
    origin: ScorerIdentity,
    teaching: str,
    limits: Sequence[Limit],
    tick: Tick = lambda: None,
) -> bytes:
    """Returns the file of the best head. `teaching` is the hash of the cases that were offered."""
    words = parts_without_model(training, tick)
    training, penalty, ((factor, *word_factors), logits, _) = choose(training, words, tick)
    rows = training.like_traffic
    temperature = fit_temperature(logits[rows], training.labels[rows])
    scores = OutOfFold(softmax(logits / temperature, axis=1), familiarity_of(training))
    min_familiarity = _least_familiar(training, scores.familiarity)
    shortcut = choose_shortcut(
        training,
        words,
        scores,
        limits,
        temperature=temperature,
        min_familiarity=min_familiarity,
        min_known=_least_familiar(training, training.words.known),
    )
    info = HeadInfo(
        model_sha256=origin.sha256 or "",
        prompt=origin.prompt or "",
        decision_version=training.decision.version,
        teaching=teaching,
        penalty=penalty,
        letter_weight=factor * training.prior_weight * (training.descriptions is None),
        temperature=temperature,
        min_familiarity=min_familiarity,
        fields=training.fields,
        words_first=shortcut.rule if shortcut else None,
    )
    arrays = _model_arrays(training, factor, penalty)
    arrays |= _word_arrays(training, arrays["bias"], word_factors, shortcut)
    stored = {name: Array(it.dtype.str, it.shape, it.tobytes()) for name, it in arrays.items()}
    shares, familiarity = shortcut.scores if shortcut else scores
    columns = (training.labels, shares.argmax(axis=1), shares.max(axis=1), familiarity)
    return pack(info, stored | taught_arrays(training.cases, *(it.tolist() for it in columns)))


def _least_familiar(training: TrainingSet, familiarity: Floats) -> float:
    drawn = np.array([case.drawn for case in training.cases])
    typical = next(
        familiarity[rows]
        for rows in (training.on_topic & drawn, training.on_topic, slice(None))
        if familiarity[rows].size
    )
    return round(float(np.quantile(typical, UNFAMILIAR_SHARE)), 4)


def _model_arrays(training: TrainingSet, factor: float, penalty: float | None) -> Arrays:
    width = training.features.shape[1]
    weights = np.zeros((width + 1, len(training.decision.options)), np.float32)
    if penalty is not None:
        weights = factor * fit(training.design, penalty)
    if training.descriptions is not None:
        prior = factor * training.prior_weight * training.nearness
        weights[:width] += prior * training.scaling[1][:width, None]
    arrays = {
        **_in_integers(weights, *training.scaling),
        "centroids": np.rint(_centroids(training, training.on_topic)).astype("<i2"),
        "boilerplate": np.array(sorted(training.words.boilerplate), "<u4"),
    }
    if training.pairs:
        arrays["pairs.directions"] = training.pairs.directions
        arrays["pairs.centre"] = training.pairs.centre
    return arrays


def _word_arrays(
    training: TrainingSet, bias: Floats, factors: Sequence[float], shortcut: Shortcut | None
) -> Arrays:
    """Returns the words' part of a head, and the model's `bias` with theirs added."""
    count, lexicon = len(WORD_LEARNERS), training.words.lexicon
    if not (any(factors[:count]) or shortcut):
        return {"bias": bias + sum(factors[count:]) * training.label_shift}
    learned = [learn(training.word_design, it) for learn, it in WORD_LEARNERS]

    def blended(part: str, factors: Sequence[float]) -> Arrays:
        """Each weight takes a byte."""
        weights = np.sum([it * each for it, each in zip(factors, learned, strict=False)], 0)
        scale = np.abs(weights[:-1]).max(axis=0, initial=0).astype("<f8") / 127
        return {
            f"{part}.weights": np.rint(weights[:-1] / np.where(scale, scale, 1)).astype(np.int8),
            f"{part}.scale": scale / UNIT,
            f"{part}.bias": (weights[-1] + sum(factors[count:]) * training.label_shift).astype(
                "<f8"
            ),
        }

    arrays = blended("words", factors) | (blended("first", shortcut.factors) if shortcut else {})
    arrays["bias"] = bias + arrays.pop("words.bias")
    return arrays | {"words.hashes": lexicon.hashes, "words.rarity": lexicon.rarity}


def _in_integers(
    weights: NDArray[np.float32], mean: NDArray[np.float32], divisor: NDArray[np.float32]
) -> Arrays:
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
