"""Measures how often a model is right and how well its confidence shows that, and calibrates it."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray
from scipy.optimize import minimize_scalar
from scipy.special import betaincinv, log_softmax

from logitgate.cases.case import SKIPPED
from logitgate.evidence.conclusion import DELTA
from logitgate.evidence.runs import Scored
from logitgate.statistics.threshold import NEVER

BINS = 10
Floats = NDArray[np.float64]

MAX_TEMPERATURE = 20


@dataclass(frozen=True)
class Rate:
    count: int
    total: int

    @property
    def share(self) -> float | None:
        return self.count / self.total if self.total else None

    @property
    def interval(self) -> tuple[float, float]:
        """Returns the two-sided Clopper-Pearson confidence interval of the share."""
        count, rest = self.count, self.total - self.count
        low = float(betaincinv(count, rest + 1, DELTA / 2)) if count else 0.0
        return low, float(betaincinv(count + 1, rest, 1 - DELTA / 2)) if rest else 1.0

    def __str__(self) -> str:
        if not self.total:
            return "no cases"
        low, high = self.interval
        return f"{self.share:.1%} ({self.count:,} of {self.total:,}; {low:.1%} to {high:.1%})"

    def as_json(self) -> dict[str, object]:
        return {**vars(self), "share": self.share, "interval": self.interval}


@dataclass(frozen=True)
class Bin:
    """The cases in one band of confidence, with their mean confidence and their accuracy."""

    cases: int
    confidence: float
    accuracy: float


@dataclass(frozen=True)
class Curve:
    """The error rate (risk) against the share of cases that a threshold automates (coverage).

    It has one point for each distinct confidence, from the highest down, so ties move together.
    """

    coverage: Floats
    risk: Floats

    @property
    def area(self) -> float:
        return float(self.risk @ np.diff(self.coverage, prepend=0))


@dataclass(frozen=True, kw_only=True)
class Metrics:
    """The accuracy and calibration of a set of cases.

    A row that failed counts as wrong. It has no probabilities, so NLL, Brier and ECE leave it out.
    A learned decision's evidence has no logits, and so no NLL or Brier score.
    """

    accuracy: Rate
    failed: Mapping[str, int]
    """The number of failed rows for each error code."""
    confusion: Counter[tuple[str, str | None]]
    """The number of cases for each pair of label and choice."""
    precision: Mapping[str, Rate]
    recall: Mapping[str, Rate]
    nll: float | None
    brier: float | None
    ece: float | None
    bins: Sequence[Bin]
    """The bands of confidence that hold at least one case."""
    confidence: Floats
    """Each case's confidence, which is `NEVER` if its row failed."""
    wrong: NDArray[np.bool_]


def measure(cases: Sequence[Scored], temperature: float = 1) -> Metrics:
    pairs = [(case.label, case.choice) for case in cases]
    wrong = np.array([label != choice for label, choice in pairs], dtype=bool)
    answered = np.array([choice is not None for _, choice in pairs], dtype=bool)
    scored = [case for case in cases if case.logits]
    log_shares = _log_shares(scored, temperature)
    labelled = [at for at, case in enumerate(scored) if case.label != SKIPPED]
    labels = [scored[at].option_ids.index(scored[at].label) for at in labelled]
    on_label = log_shares[labelled, labels]
    confidence = np.full(len(cases), NEVER)
    confidence[answered] = [case.confidence or 0 for case in cases if case.answered]
    confidence[[bool(case.logits) for case in cases]] = np.exp(log_shares.max(axis=1))
    bins = reliability(confidence[answered], wrong[answered])
    squares = np.exp(2 * log_shares[labelled]).sum(axis=1) - 2 * np.exp(on_label) + 1
    gap = sum(item.cases * abs(item.accuracy - item.confidence) for item in bins)
    confusion = Counter(pairs)
    given, chosen = Counter(label for label, _ in pairs), Counter(choice for _, choice in pairs)
    shapes = dict.fromkeys(case.option_ids for case in cases)
    options = dict.fromkeys(option for shape in shapes for option in shape)
    return Metrics(
        accuracy=Rate(int((~wrong).sum()), len(cases)),
        failed=Counter(case.error or "failed" for case in cases if not case.answered),
        confusion=confusion,
        precision={name: Rate(confusion[name, name], chosen[name]) for name in options},
        recall={name: Rate(confusion[name, name], given[name]) for name in options},
        nll=float(-on_label.mean()) if labelled else None,
        brier=float(squares.mean()) if labelled else None,
        ece=gap / int(answered.sum()) if answered.any() else None,
        bins=bins,
        confidence=confidence,
        wrong=wrong,
    )


def reliability(confidence: Floats, wrong: NDArray[np.bool_]) -> list[Bin]:
    places = np.searchsorted(np.arange(1, BINS) / BINS, confidence)
    return [
        Bin(int(own.sum()), float(confidence[own].mean()), float(1 - wrong[own].mean()))
        for place in range(BINS)
        if (own := places == place).any()
    ]


def risk_curve(confidence: Floats, wrong: NDArray[np.bool_]) -> Curve:
    """Returns risk against coverage. A case at `NEVER` counts in the total but is not covered."""
    order = np.argsort(-confidence, kind="stable")[: int((confidence > NEVER).sum())]
    ends = np.flatnonzero(np.diff(confidence[order], append=NEVER))
    return Curve((ends + 1) / max(len(confidence), 1), np.cumsum(wrong[order])[ends] / (ends + 1))


def flips(cases: Sequence[Scored]) -> Rate:
    """Returns how often rotating the options changed the choice, among the cases that tried it."""
    tried = [case.flipped for case in cases if case.flipped is not None]
    return Rate(sum(tried), len(tried))


def latency_ms(cases: Sequence[Scored]) -> dict[str, float]:
    """Returns the p50, p95 and p99 latency of the answered rows, as the caller measured it."""
    seconds = [case.seconds for case in cases if case.seconds is not None]
    return {
        f"p{rank}": 1000 * float(np.quantile(seconds, rank / 100, method="inverted_cdf"))
        for rank in (50, 95, 99)
        if seconds
    }


def _log_shares(cases: Sequence[Scored], temperature: float) -> Floats:
    """Returns each case's log probabilities, padded with minus infinity if it has fewer options."""
    width = max((len(case.logits) for case in cases), default=1)
    padded = [case.logits + (-np.inf,) * (width - len(case.logits)) for case in cases]
    logits = np.array(padded, dtype=np.float64).reshape(-1, width)
    return np.asarray(log_softmax(logits / temperature, axis=1)) if cases else logits


def is_separable(logits: NDArray[np.float64], labels: NDArray[np.intp]) -> bool:
    """Says whether there are cases, and every one of them has its highest logit on its label."""
    return bool(len(labels)) and bool((logits.argmax(axis=1) == labels).all())


def fit_temperature(logits: NDArray[np.float64], labels: NDArray[np.intp]) -> float:
    """Returns the temperature that minimises the negative log likelihood of the labels.

    The search is over the temperature's inverse, in which that loss is convex.

    The method is that of Guo et al. (2017).
    """
    count, options = logits.shape
    if not count:
        return 1.0
    # With no mistake to learn from, the loss would fall for ever; Platt's soft targets stop it.
    on_label = (count + 1) / (count + 2) if is_separable(logits, labels) else 1
    targets = np.full(logits.shape, (1 - on_label) / (options - 1))
    targets[np.arange(count), labels] = on_label
    best = minimize_scalar(
        lambda inverse: -(targets * log_softmax(inverse * logits, axis=1)).sum() / count,
        bounds=(1 / MAX_TEMPERATURE, MAX_TEMPERATURE),
        method="bounded",
        options={"xatol": 1e-9},
    )
    return float(f"{1 / best.x:.5g}")  # Later digits depend on the machine's arithmetic.
