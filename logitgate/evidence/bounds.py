"""The bounds that a certificate promises, and the checks of them that need no numerical library."""

import math
from collections import Counter
from collections.abc import Hashable, Iterable, Iterator, Mapping, Sequence
from typing import NamedTuple

from logitgate.cases.case import WINDOWS
from logitgate.errors import listed
from logitgate.evidence.conclusion import DELTA, percent
from logitgate.evidence.runs import CertificationTerms, RunHeader, Scored
from logitgate_adapter.contract.decisions import DecisionPolicy, Reason

LOPSIDED_SHARE = 0.85
"""If one option has this share of the cases, always choosing it nearly meets `max_error`."""
DEFAULT_MAX_RARE_MISS = 0.1


class Limit(NamedTuple):
    """One bound, with the key of the decision that sets it."""

    key: str
    bound: float
    options: tuple[str, ...] = ()
    """The options whose misses it bounds together. `max_error` has none."""

    def __str__(self) -> str:
        return f"{self.key} {percent(self.bound)}"

    @property
    def cases(self) -> str:
        """What a message calls the cases of its options."""
        return (
            f"cases of {listed(self.options)}" if self.options[1:] else f"{self.options[0]} cases"
        )


class LateChange(NamedTuple):
    """A window of the newest rows that refutes a limit."""

    limit: Limit
    window: int
    """Its place among the windows, from the widest."""
    wrong: list[Scored]
    cases: int
    wrong_before: float
    """The share of errors in the older rows."""


def limits_of(
    terms: CertificationTerms, option_ids: Sequence[str], labels: Mapping[str, int]
) -> list[Limit]:
    """Returns every bound, with `max_error` first. `labels` counts each option's drawn rows."""
    misses = (Limit("max_miss", bound, (option,)) for option, bound in terms.max_miss.items())
    rare = rare_limit(terms, option_ids, labels)
    return [Limit("max_error", terms.max_error), *misses, *([rare] if rare else [])]


def promised(header: RunHeader, terms: CertificationTerms) -> list[Limit]:
    """Returns the bounds of a run. Evidence in formats 1 and 2 has none on rare options."""
    return limits_of(terms, header.option_ids, header.facts.labels if header.facts else {})


def rare_limit(
    terms: CertificationTerms, option_ids: Sequence[str], labels: Mapping[str, int]
) -> Limit | None:
    """Returns the bound that the rarer options share, if these labels or the terms call for one."""
    counts = Counter({label: n for label, n in labels.items() if label not in terms.abstain})
    if not counts or terms.max_rare_miss == 1:
        return None
    commonest = max(option_ids, key=counts.__getitem__)
    exempt = {commonest, *terms.abstain, *terms.max_miss}
    rare = tuple(option for option in option_ids if option not in exempt)
    if rare and (terms.max_rare_miss or counts[commonest] >= LOPSIDED_SHARE * counts.total()):
        return Limit("max_rare_miss", terms.max_rare_miss or DEFAULT_MAX_RARE_MISS, rare)
    return None


def design_effect(groups: Iterable[Hashable]) -> float:
    """Returns how many rows count as one if those of a group are all right or all wrong (Kish)."""
    sizes = Counter(groups)
    return sum(size * size for size in sizes.values()) / sizes.total() if sizes else 1.0


def automated(case: Scored, policy: DecisionPolicy, abstain: Sequence[str]) -> bool:
    return bool((judged := case.judged(policy, abstain)) and judged.reason is Reason.CERTIFIED)


def late_change(
    cases: Sequence[Scored], policy: DecisionPolicy, abstain: Sequence[str], limits: Sequence[Limit]
) -> LateChange | None:
    """Returns the window of newest rows that most clearly refutes a limit, if any does.

    `cases` should hold the teaching cases too, as they were scored out of fold.
    """
    if not (windows := max((case.recency for case in cases), default=0)):
        return None
    rows = [(case, automated(case, policy, abstain)) for case in cases]
    found, least = None, DELTA / len(WINDOWS)
    for limit in limits:
        counted = [
            (case, is_automated and not case.right)
            for case, is_automated in rows
            if (case.label in limit.options if limit.options else is_automated)
        ]
        for window in range(windows):
            older = [is_wrong for case, is_wrong in counted if case.recency <= window]
            for newest in _views([row for row in counted if row[0].recency > window]):
                wrong = [case for case, is_wrong in newest if is_wrong]
                effect = design_effect(case.group_id for case, _ in newest)
                chance = _at_least(
                    round(len(wrong) / effect), round(len(newest) / effect), limit.bound
                )
                if chance < least:
                    before = sum(older) / max(len(older), 1)
                    found, least = LateChange(limit, window, wrong, len(newest), before), chance
    return found


def _views(rows: list[tuple[Scored, bool]]) -> Iterator[list[tuple[Scored, bool]]]:
    """One long ticket or one frequent state that is answered rightly must not hide the others."""
    yield rows
    yield (one_each := list({row[0].group_id: row for row in rows}.values()))
    yield [row for row in one_each if not row[0].frequent]


def _at_least(errors: int, cases: int, share: float) -> float:
    """Returns the upper tail of the binomial distribution."""
    return sum(
        math.exp(
            math.lgamma(cases + 1)
            - math.lgamma(count + 1)
            - math.lgamma(cases - count + 1)
            + count * math.log(share)
            + (cases - count) * math.log1p(-share)
        )
        for count in range(errors, cases + 1)
    )
