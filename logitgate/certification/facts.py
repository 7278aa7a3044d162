"""Adds to a scored run what its files of cases show, so that the gate can do without them."""

from collections import Counter
from collections.abc import Collection, Sequence
from dataclasses import replace

from logitgate.cases.case import Case, CaseSet, window_dates
from logitgate.cases.profile import profile_of
from logitgate.cases.sets import teaching_cases
from logitgate.evidence.runs import Run, SampleFacts


def with_facts(run: Run, scored: Sequence[Case], cases: CaseSet, added: Collection[str]) -> Run:
    """`scored` has the case of each of the run's rows, and `added` the options that are new."""
    teaching = teaching_cases(cases, learned=bool(run.header.head))
    # Examples may be of any form, and only the drawn cases show which forms the test has seen.
    profile = profile_of([case for case in teaching if case.drawn])
    known = {*added, *(case.label for case in cases.examples)}
    known -= {case.label for case in cases.cases if not case.must_pass}
    facts = SampleFacts(
        labels=dict(sorted(Counter(case.label for case in cases.drawn).items())),
        profile=profile,
        newest=window_dates(cases.drawn),
        unsampled=tuple(option for option in run.header.option_ids if option in known),
    )
    rows = [
        replace(row, unlike_cases=True) if profile and not profile.admits(case.text) else row
        for case, row in zip(scored, run.cases, strict=True)
    ]
    return Run(run.header.model_copy(update={"facts": facts}), rows)


def with_scores_of(earlier: Run, cases: Sequence[Case]) -> Run | None:
    """Gives cases their scores from a run that has each state once, if it has them all."""
    scores = {row.hash: row for row in earlier.cases}
    if not all(case.hash in scores for case in cases):
        return None
    return Run(earlier.header, [replace(scores[case.hash], **case.marks) for case in cases])
