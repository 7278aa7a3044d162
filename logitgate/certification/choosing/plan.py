"""Sets the held-out cases aside before any model is tried. Only their number goes further."""

import random
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from logitgate.cases.case import Case, CaseSet
from logitgate.cases.sets import teaching_cases
from logitgate.cases.split import holds_out
from logitgate.certification.statistics.forecast import Exam
from logitgate.certification.statistics.threshold import CANDIDATES, LEARNED_CANDIDATES
from logitgate.errors import InputError
from logitgate.evidence.bounds import design_effect, limits_of
from logitgate.evidence.looks import Looks, delta_of
from logitgate.evidence.store import terms_of
from logitgate.manifest import Decision

TIMED_CASES = 50


@dataclass(frozen=True, kw_only=True)
class Plan:
    """All that choosing may know of a decision."""

    folder: Path
    name: str
    decision: Decision
    fit: Sequence[Case]
    """The cases that fit the policy or teach the head, with any examples."""
    timed: Sequence[Case]
    """Those of them that every model is timed on."""
    must_pass: Sequence[Case]
    """The must-pass cases, without any whose state is also held out."""
    exam: Exam
    look: int
    """The number that a new look would have."""

    @property
    def drawn(self) -> list[Case]:
        return [case for case in self.fit if case.drawn]


def plan_for(folder: Path, name: str, decision: Decision, cases: CaseSet) -> Plan:
    learned, terms = decision.learn, terms_of(folder, decision, cases.checksums)
    held = [case for case in cases.drawn if holds_out(case.group_id, learned=learned)]
    own = [case for case in cases.cases if case.own_sample]
    fit = teaching_cases(cases, learned=learned)
    if not (drawn := list({case.hash: case for case in fit if case.drawn}.values())):
        raise InputError(f"every case of {name} is held out", "add more labelled cases")
    look = Looks.before(folder, name, held).look("", terms).number
    aside = {case.hash for case in (*held, *own)}
    labels = Counter(case.label for case in cases.drawn)
    return Plan(
        folder=folder,
        name=name,
        decision=decision,
        fit=fit,
        # With the same cases each time, a server would answer a second run from its cache.
        timed=random.sample(drawn, min(len(drawn), TIMED_CASES)),
        must_pass=[case for case in cases.cases if case.must_pass and case.hash not in aside],
        exam=Exam(
            held_out=len(held),
            own_samples=Counter(case.label for case in own),
            design_effect=design_effect(case.group_id for case in cases.drawn),
            limits=limits_of(terms, [it.id for it in decision.options], labels),
            min_coverage=decision.min_coverage,
            delta=delta_of(look),
            candidates=LEARNED_CANDIDATES if learned else CANDIDATES,
        ),
        look=look,
    )
