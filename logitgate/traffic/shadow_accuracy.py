"""Tests whether a shadow is less accurate than production, when only some outcomes are known.

Where the two agree, neither can gain on the other, so only disagreements need an outcome. The test
counts each one that lacks it against the verdict, which holds however the outcomes were chosen.
Only the user can know that they were drawn at random, and then their requests are tested alone.
"""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import NamedTuple

from scipy.special import bdtr

from logitgate.certification.compare import conclude, finding_of
from logitgate.evidence.conclusion import Conclusion
from logitgate.statistics.exact_tests import p_value

_UNLIKELY = 0.01
"""A difference with a smaller p-value is not put down to chance."""


class RequestKind(NamedTuple):
    """All that the test needs to know of a request that production answered."""

    known: bool
    """Whether it has an outcome."""
    paired: bool = False
    """Whether the shadow answered it too."""
    agreed: bool = False
    lost: bool = False
    gained: bool = False
    listed: bool = False
    """Whether the file of outcomes has its id, even with a label that is blank or no option."""


def count(kinds: Mapping[RequestKind, int], **wanted: bool) -> int:
    return sum(n for it, n in kinds.items() if wanted.items() <= it._asdict().items())


@dataclass(frozen=True)
class ShadowSampling:
    """How many of production's requests the shadow should have answered."""

    share: float
    failures_per_answer: float = 0
    """The shadow's failures beyond those that production had too, for each of its answers."""
    rows_together: float = 1
    """How many rows a row's request holds on average. They are copied or fail all at once."""

    def unanswered(self, kinds: Mapping[RequestKind, int]) -> int:
        """Counts the copies without an answer. No log says what was copied, so it may estimate."""
        offered, answered = count(kinds), count(kinds, paired=True)
        if self.share == 1 or not offered:
            return offered - answered
        draws = [math.ceil(it / self.rows_together) for it in (answered, offered)]
        too_few = bdtr(*draws, self.share) < _UNLIKELY
        short = round(offered * self.share) - answered if too_few else 0
        failed = round(answered * self.failures_per_answer * self.rows_together)
        return min(max(short, failed), offered - answered)


@dataclass(frozen=True, kw_only=True)
class ShadowAccuracy:
    """The result of the test. `lost` counts what only production got right, `gained` the shadow."""

    verdict: Conclusion
    margin: float
    sampled: bool
    """Whether only the requests in the file of outcomes were tested, as a random sample of all."""
    requests: int
    lost: int
    gained: int
    unsettled: int
    """The disagreements that lack an outcome."""
    ambiguous: int
    """The shadow's answers that may be disagreements, but whose ids are repeated."""
    unanswered: int
    p_pass: float
    p_fail: float

    @property
    def sentence(self) -> str:
        finding = finding_of(self.verdict, self.margin, "the shadow", "production", "requests")
        which = "sampled requests" if self.sampled else "requests"
        counted = f"of {self.requests:,} {which} it loses {self.lost:,} and gains {self.gained:,}"
        return " ".join(filter(None, [f"{finding}: {counted}.", self._caveat()]))

    def _caveat(self) -> str:
        if self.verdict is not Conclusion.INCONCLUSIVE:
            if self.sampled:
                return "That holds only if the outcomes were drawn at random."
            unsettled = f"No outcome of the {self.unsettled:,} other disagreements can change that."
            return unsettled if self.unsettled else ""
        if self.unsettled and self.sampled:
            return (
                f"Settle the {self.unsettled:,} disagreements in the sample whose label is blank "
                "or no option. The file must list only the requests that were drawn."
            )
        if self.unsettled:
            return (
                f"Settle the {self.unsettled:,} disagreements that have no outcome, or pass "
                "--sampled if the outcomes were drawn at random."
            )
        if self.ambiguous:
            return (
                f"The {self.ambiguous:,} answers to repeated ids count against it, so give each "
                "row an id of its own."
            )
        if self.unanswered:
            return f"The {self.unanswered:,} that it left unanswered count against it."
        return "It takes more requests or outcomes."


def judge_accuracy(
    kinds: Mapping[RequestKind, int],
    sampling: ShadowSampling,
    margin: float,
    *,
    ambiguous: int = 0,
    sampled: bool = False,
) -> ShadowAccuracy:
    if not sampled:
        return _test(kinds, sampling.unanswered(kinds), ambiguous, margin, sampled=False)
    sample = {it: n for it, n in kinds.items() if it.known or it.listed}
    # Outcomes may have been sought only where the shadow answered, which would hide its gaps.
    drawn = count(sample, paired=True) / max(count(kinds, paired=True), 1)
    unanswered = max(sampling.unanswered(sample), math.ceil(sampling.unanswered(kinds) * drawn))
    return _test(sample, unanswered, math.ceil(ambiguous * drawn), margin, sampled=True)


def _test(
    kinds: Mapping[RequestKind, int],
    unanswered: int,
    ambiguous: int,
    margin: float,
    *,
    sampled: bool,
) -> ShadowAccuracy:
    """An unanswered request may prevent a pass. It never causes a fail, as it may be load."""
    requests, lost, gained = (count(kinds, **{key: True}) for key in ("paired", "lost", "gained"))
    unsettled = _unsettled(kinds)
    cases, doubtful = requests + ambiguous, unsettled + ambiguous
    p_pass = p_value(cases + unanswered, lost + doubtful + unanswered, gained, -margin)
    p_fail = p_value(cases, gained + doubtful, lost, margin)
    return ShadowAccuracy(
        verdict=conclude(p_pass, p_fail),
        margin=margin,
        sampled=sampled,
        requests=requests,
        lost=lost,
        gained=gained,
        unsettled=unsettled,
        ambiguous=ambiguous,
        unanswered=unanswered,
        p_pass=p_pass,
        p_fail=p_fail,
    )


def _unsettled(kinds: Mapping[RequestKind, int]) -> int:
    return count(kinds, paired=True, agreed=False, known=False)
