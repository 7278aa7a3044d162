"""What an audit finds, and how its verdict and its estimates follow from that."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from datetime import datetime

from logitgate.evidence.conclusion import Conclusion
from logitgate.evidence.store import Evidence
from logitgate.statistics.drift import Shift
from logitgate.statistics.exact_tests import fewest_cases
from logitgate.statistics.metrics import Rate
from logitgate.traffic.spot_checks import BoundCheck
from logitgate_adapter.contract.decisions import Action


@dataclass(frozen=True)
class Stratum:
    """Some answers, and the outcomes of those among them that stand for all."""

    answers: int
    overturned: Rate
    missing: int


@dataclass(frozen=True)
class Overturned:
    """The share of answers that is overturned, with each stratum weighted by its answers."""

    strata: Sequence[Stratum]

    @property
    def answers(self) -> int:
        return sum(it.answers for it in self.strata)

    @property
    def known(self) -> Rate:
        rates = [it.overturned for it in self.strata]
        return Rate(sum(it.count for it in rates), sum(it.total for it in rates))

    @property
    def missing(self) -> int:
        return sum(it.missing for it in self.strata)

    @property
    def share(self) -> float | None:
        """The estimate, or None if it depends on outcomes that are missing."""
        least, most = self.range
        return least if least == most else None

    @property
    def range(self) -> tuple[float, float]:
        """The estimates if no missing outcome overturns its answer, and if every one does."""
        return self._mean(
            [(a.share or 0, b.share or 0) if a.total else (0, 1) for a, b in self._ends]
        )

    @property
    def interval(self) -> tuple[float, float]:
        """The confidence interval that holds whatever the missing outcomes are."""
        return self._mean([(least.interval[0], most.interval[1]) for least, most in self._ends])

    @property
    def _ends(self) -> list[tuple[Rate, Rate]]:
        counts = [(it.overturned.count, it.overturned.total, it.missing) for it in self.strata]
        return [(Rate(k, n + gap), Rate(k + gap, n + gap)) for k, n, gap in counts]

    def _mean(self, pairs: Sequence[tuple[float, float]]) -> tuple[float, float]:
        if not self.answers:
            return 0.0, 1.0
        weighted = list(zip((it.answers / self.answers for it in self.strata), pairs, strict=True))
        return sum(w * it[0] for w, it in weighted), sum(w * it[1] for w, it in weighted)


@dataclass(frozen=True, kw_only=True)
class Drift:
    """How the answers that were logged under one policy differ from the cases in its evidence."""

    hardware: str
    policy_version: str
    answers: int
    automated_before: float
    automated_now: float
    shifts: Mapping[str, Shift]


@dataclass(frozen=True, kw_only=True)
class PolicyAudit:
    """The test of one policy's automated answers against the bounds in its own evidence."""

    evidence: Evidence
    earlier_wording: bool
    automated: int
    replaced_at: datetime | None
    """The time of its last answer, if another policy has since taken over its hardware."""
    checks: Sequence[tuple[BoundCheck, Conclusion]]

    @property
    def verdict(self) -> Conclusion:
        return Conclusion.worst(verdict for _, verdict in self.checks)

    @property
    def counts(self) -> bool:
        """False if it neither fails nor can ever pass, as it was replaced after a few answers."""
        too_few = self.automated < fewest_cases(self.evidence.terms.max_error)
        return self.verdict is Conclusion.FAIL or not (self.replaced_at and too_few)


@dataclass(frozen=True, kw_only=True)
class Audit:
    """Whether the certificates still hold on live traffic, and the figures behind that verdict."""

    name: str
    from_sheet: bool
    """Whether the rows of a sheet were tested, in place of the spot checks."""
    policies: Sequence[PolicyAudit]
    by_week: Mapping[str, Rate]
    """The tested answers that were overturned, by the Monday of their week."""
    by_option: Mapping[str, Rate]
    """The same, by the option that was automated."""
    untested: int
    """The automated answers of policies that are still in use, and have no evidence here."""
    actions: Mapping[Action, Overturned]
    drift: Sequence[Drift]
    new_labels: Counter[str]
    """The outcomes' labels that are no option, with how many answers each one overturns."""
    shared_ids: int
    """How many outcomes were left out, as they cannot be joined to one answer."""
    notes: Sequence[str]

    @property
    def verdict(self) -> Conclusion:
        verdicts = [it.verdict for it in self.policies if it.counts]
        if self.untested or not verdicts:
            verdicts.append(Conclusion.INCONCLUSIVE)
        return Conclusion.worst(verdicts)

    @property
    def overall(self) -> Overturned:
        return Overturned([part for it in self.actions.values() for part in it.strata])
