"""The teaching cases as the matrices that a head is fitted on."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from logitgate.cases.case import Case
from logitgate.learning.words import TeachingWords
from logitgate.scoring.features import RowFeatures
from logitgate.statistics.metrics import fit_temperature
from logitgate.statistics.regression import MIN_CASES_PER_OPTION, DesignMatrix, Labels, learnable
from logitgate_adapter.contract.decisions import NamedDecision
from logitgate_adapter.contract.fields import Fields
from logitgate_adapter.engine.head import Pairs
from logitgate_adapter.prompts.readout import UNIT

FEW_CASES_PER_OPTION = 12
"""With fewer, a head on an embedding model starts from the options' descriptions.

On Banking77, that gains 14 points of accuracy at 4 cases for each option, and none at 13.
"""
_COSINE_LOGITS = 10
_FEWEST_DRAWN = 200
MIN_CASES_FOR_PAIRS = 500
DIRECTIONS = 64
"""The most directions that the pair terms use. There is a term for each two of them."""


def group_numbers(cases: Sequence[Case]) -> NDArray[np.intp]:
    numbers: dict[str, int] = {}
    return np.array([numbers.setdefault(case.group_id, len(numbers)) for case in cases], np.intp)


@dataclass(frozen=True)
class TrainingSet:
    """The teaching cases that the model could read, with their features and their words."""

    decision: NamedDecision
    cases: Sequence[Case]
    row_features: Sequence[RowFeatures]
    words: TeachingWords
    descriptions: NDArray[np.float32] | None = None
    """An embedding model's features of each option's description, if the cases are few."""
    pairs: Pairs | None = None

    @cached_property
    def labels(self) -> Labels:
        places = {option.id: place for place, option in enumerate(self.decision.options)}
        return np.array([places[case.label] for case in self.cases], np.intp)

    @cached_property
    def groups(self) -> NDArray[np.intp]:
        return group_numbers(self.cases)

    @cached_property
    def like_traffic(self) -> NDArray[np.bool_]:
        """Marks the cases that calibrate a head: the drawn ones, or all if those are too few."""
        drawn = np.array([case.drawn for case in self.cases])
        return drawn if drawn.sum() >= _FEWEST_DRAWN else np.ones_like(drawn)

    @cached_property
    def label_shift(self) -> NDArray[np.float32]:
        """The log of how much commoner each option is in the traffic than among all of the cases.

        Without it, many older examples would make a new option seem rare.
        """
        options, rows = len(self.decision.options), self.like_traffic
        drawn, every = (
            np.bincount(it, minlength=options) for it in (self.labels[rows], self.labels)
        )
        return np.asarray(np.log((drawn + 1) / (every * rows.mean() + 1)), np.float32)

    @cached_property
    def on_topic(self) -> NDArray[np.bool_]:
        """Marks the cases that set what is familiar. An abstain option's cases share no topic."""
        return np.array([case.label not in self.decision.abstain for case in self.cases])

    @cached_property
    def features(self) -> NDArray[np.float32]:
        return np.array([item.features for item in self.row_features], np.float32)

    @cached_property
    def prior(self) -> NDArray[np.float64]:
        """What is known of each case without labels: its letters, or its nearness to options."""
        if self.descriptions is None:
            return np.array([item.letters for item in self.row_features])
        return np.asarray((self.features - self.features.mean(axis=0)) @ self.nearness)

    @cached_property
    def nearness(self) -> NDArray[np.float64]:
        """The weights that give the prior from centred features."""
        assert self.descriptions is not None
        return self.descriptions.T.astype(np.float64) * _COSINE_LOGITS / UNIT**2

    @cached_property
    def prior_weight(self) -> float:
        """The inverse of the temperature that suits the prior alone, or 0 if there is none."""
        return 1 / fit_temperature(self.prior, self.labels) if self.prior.size else 0.0

    @cached_property
    def scaling(self) -> tuple[NDArray[np.float32], NDArray[np.float32]]:
        """The mean and the divisor of each feature, and then of each pair term.

        They give the features of a row about length 1, and likewise its pair terms.
        """
        spread = self.features.std(axis=0)
        floor = 0.1 * np.median(spread) + 1  # A feature that barely varies is mostly rounding.
        means, divisors = [self.features.mean(axis=0)], [(spread + floor) * math.sqrt(len(spread))]
        if self.pairs:
            means.append(self._terms.mean(axis=0, dtype=np.float32))
            length = math.sqrt(self._terms.var(axis=0, dtype=np.float32).sum()) + 1
            divisors.append(np.full(self.pairs.count, length, np.float32))
        return np.concatenate(means), np.concatenate(divisors)

    @cached_property
    def design(self) -> DesignMatrix:
        offsets = np.zeros((len(self.cases), len(self.decision.options)), np.float32)
        if self.prior_weight:
            offsets += self.prior_weight * self.prior
        inputs, (mean, divisor) = np.hstack([self.features, self._terms]), self.scaling
        inputs -= mean
        inputs /= divisor
        return DesignMatrix(inputs, offsets, self.labels, self.groups)

    @property
    def word_design(self) -> DesignMatrix:
        offsets = np.zeros((len(self.cases), len(self.decision.options)), np.float32)
        return DesignMatrix(self.words.matrix, offsets, self.labels, self.groups)

    @property
    def fields(self) -> Fields:
        """The shape of the states, if they all have one."""
        states = [case.row.state for case in self.cases]
        if all(isinstance(state, str) for state in states):
            return ()
        keys = {frozenset(state) if isinstance(state, dict) else None for state in states}
        return list(states[0]) if None not in keys and len(keys) == 1 else None

    def with_pairs(self) -> "TrainingSet | None":
        """Adds pair terms along the directions in which the cases vary most, if there are enough.

        The head's file holds the centre and the directions, so neither may give away one state.
        """
        common = learnable(self.labels, self.groups, len(self.decision.options))[self.labels]
        if len(set(self.groups[common])) < MIN_CASES_FOR_PAIRS:
            return None
        features, (_, divisor) = self.features[common], self.scaling
        centre = features.mean(axis=0)
        inputs = (features - centre) / divisor
        axes = np.linalg.eigh(inputs.T @ inputs).eigenvectors[:, -DIRECTIONS:]
        squares = np.zeros((self.groups.max() + 1, axes.shape[1]), np.float32)
        np.add.at(squares, self.groups[common], np.square(inputs @ axes))
        variances = squares.sum(axis=0)
        # A direction is dropped if one group supplies a third of its variance.
        shared = squares.max(axis=0) * MIN_CASES_PER_OPTION < variances
        shared &= variances > 1e-4 * variances.max()  # The others are rounding.
        if not shared.any():
            return None
        # The fourth root lets the lesser directions count, without lifting their noise as far.
        directions = (axes[:, shared] / variances[shared] ** 0.25).T / divisor
        directions *= UNIT / np.linalg.norm(directions, axis=1).max()
        pairs = Pairs(np.rint(directions).astype("<i2"), np.rint(centre).astype("<i2"))
        return replace(self, pairs=pairs)

    @cached_property
    def _terms(self) -> NDArray[np.int16]:
        terms = np.zeros((len(self.row_features), self.pairs.count if self.pairs else 0), np.int16)
        if self.pairs:
            for row, item in zip(terms, self.row_features, strict=True):
                row[:] = self.pairs.of(item.features)
        return terms
