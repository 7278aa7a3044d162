"""Compares a decision's earlier rows with a fresh sample, to see whether its traffic has moved.

A quick classifier learns from the earlier rows alone, and scores both kinds out of fold. If nothing
has changed, it does as well on either. Give it only those rows of the sample that will teach.
"""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace

import numpy as np
from numpy.typing import NDArray
from scipy.special import softmax
from scipy.stats import fisher_exact, mannwhitneyu

from logitgate.cases.case import SKIPPED, Case, holds_out
from logitgate.evidence.conclusion import DELTA
from logitgate.learning.dataset import TrainingSet
from logitgate.learning.heads import training_set
from logitgate.learning.validation import QUICK_PENALTY, quick_blend
from logitgate.scoring.features import FeatureReader
from logitgate.statistics.drift import MAX_P_VALUE, mix_shift
from logitgate.statistics.regression import MIN_CASES_PER_OPTION, fit, one_blas_thread
from logitgate_adapter.contract.decisions import NamedDecision

_MORE_ERRORS = 0.1
"""This p-value is lenient, since cases that are wrongly kept would hide the errors of today's."""
_TYPICAL = 0.15
"""The rows of a new topic are less sure than all but this share of a nearby option's own."""
_CLAIMED_SHARE = 0.25
"""A label has changed its meaning if the fresh rows claim this share of its earlier ones."""

Rows = NDArray[np.bool_]


@dataclass(frozen=True)
class Changes:
    reason: str | None = None
    """Why the earlier cases are not like the traffic, or None if they still are."""
    relabelled: Mapping[tuple[str, str], str] = field(default_factory=dict)
    """The label that earlier rows should have now, by their hash and their label."""


def find_changes(
    reader: FeatureReader,
    decision: NamedDecision,
    earlier: Sequence[Case],
    fresh: Sequence[Case],
    *,
    max_error: float,
    learned: bool,
) -> Changes:
    """`earlier` has the cases and examples. Those that are held out are only ever relabelled."""
    earlier = [case for case in earlier if case.label != SKIPPED]
    if not fresh or len({case.label for case in earlier}) < 2:
        return Changes()
    # A skipped row teaches nothing here, so any label will do to have it scored.
    blanks = [replace(it, label=earlier[0].label) for it in fresh if it.label == SKIPPED]
    labelled = [case for case in fresh if case.label != SKIPPED]
    training = training_set(reader, decision, [*earlier, *labelled, *blanks])
    is_fresh, skipped = _among(training, [*labelled, *blanks]), _among(training, blanks)
    teaches = [it.example or not holds_out(it.group_id, learned=learned) for it in training.cases]
    taught = np.array(teaches) & ~is_fresh
    drawn = taught & np.array([case.drawn for case in training.cases])
    if not (drawn.any() and is_fresh.any()):
        return Changes()
    with one_blas_thread():
        shares = softmax(quick_blend(training, taught).logits, axis=1)
        scored = _Comparison(training, shares, drawn, is_fresh, skipped, max_error)
        moved = dict(scored.relabelled())
    if moved:
        return Changes("some labels have changed their meaning", moved)
    return Changes(next(scored.differences(), None))


def _among(training: TrainingSet, cases: Sequence[Case]) -> Rows:
    wanted = set(map(id, cases))
    return np.array([id(case) in wanted for case in training.cases])


class _Comparison:
    """The earlier teaching cases and the fresh ones, as the quick classifier scored them."""

    def __init__(
        self,
        training: TrainingSet,
        shares: NDArray[np.float64],
        old: Rows,
        fresh: Rows,
        skipped: Rows,
        max_error: float,
    ) -> None:
        self._training, self._old, self._fresh, self._skipped = training, old, fresh, skipped
        self._labels, self._choices = training.labels, shares.argmax(axis=1)
        self._confidence = shares.max(axis=1)
        self._wrong = (self._choices != self._labels) | skipped
        self._known = np.isin(self._labels, self._labels[old])
        order = np.argsort(-self._confidence[old])
        errors = self._wrong[old][order].cumsum() / np.arange(1, len(order) + 1)
        last = max([len(order) // 2, *np.flatnonzero(errors <= max_error)])
        self._sure = self._confidence >= self._confidence[old][order[last]]
        """The answers that would be automated, or else the surer half."""

    def differences(self) -> Iterator[str]:
        old, fresh, labelled = self._old, self._fresh, self._fresh & ~self._skipped
        if _excess(~self._known, labelled, old) < MAX_P_VALUE:
            yield "the sample has topics that they lack"
        if _excess(self._wrong, fresh & self._sure, old & self._sure) < _MORE_ERRORS:
            yield "what they teach is more often wrong on the sample"
        doubts = self._confidence[fresh], self._confidence[old]
        if mannwhitneyu(*doubts, alternative="less").pvalue < MAX_P_VALUE:
            yield "the sample is harder than they are"
        labels = self._labels.astype(str)
        if labelled.any() and mix_shift(labels[old].tolist(), labels[labelled].tolist()).drifted:
            yield "the sample has another mix of options"

    def relabelled(self) -> Iterator[tuple[tuple[str, str], str]]:
        """Fresh rows alone decide, among an option and its rivals, where each earlier row goes."""
        training, labelled = self._training, self._fresh & ~self._skipped
        for option in np.unique(self._labels[self._old]).tolist():
            if not (rivals := list(self._rivals(option))):
                continue
            contested = np.array([option, *rivals])
            weights = fit(
                training.design[labelled & np.isin(self._labels, contested)], QUICK_PENALTY
            )
            rows = np.flatnonzero((self._labels == option) & ~self._fresh)
            winners = contested[training.design[rows].logits(weights)[:, contested].argmax(axis=1)]
            if (winners != option)[self._old[rows]].mean() >= _CLAIMED_SHARE:
                for row, winner in zip(rows.tolist(), winners.tolist(), strict=True):
                    if winner != option:
                        case = training.cases[row]
                        yield (case.hash, case.label), training.decision.options[winner].id

    def _rivals(self, option: int) -> Iterator[int]:
        """Yields each label that fresh rows now get, although they are typical of this option."""
        taken = self._sure & (self._choices == option) & ~self._skipped
        # A new topic nearby takes no rows from this option, whereas a change of meaning does.
        is_own = self._labels == option
        fewer = _excess(is_own, self._old, self._fresh & ~self._skipped & self._known)
        if fewer >= DELTA or not (taken & self._old).any():
            return
        typical = np.quantile(self._confidence[taken & self._old], _TYPICAL)
        for label, count in Counter(self._labels[taken & self._fresh].tolist()).items():
            has = self._labels == label
            if (
                label != option
                and count >= MIN_CASES_PER_OPTION
                and _excess(has, taken & self._fresh, taken & self._old) < MAX_P_VALUE
                and np.median(self._confidence[taken & self._fresh & has]) >= typical
            ):
                yield label


def _excess(marked: Rows, now: Rows, before: Rows) -> float:
    """Returns the p-value for the claim that more rows are marked now than before."""
    table = [[(marked & it).sum(), (~marked & it).sum()] for it in (now, before)]
    return float(fisher_exact(table, alternative="greater").pvalue)
