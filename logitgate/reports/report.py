"""Gathers the results of eval, certify and compare in a `Report`, for text, JSON or HTML."""

from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import asdict, dataclass, field, replace
from functools import cached_property
from typing import Any

from logitgate.aws.instances import PRICE_DATE, PRICE_REGION
from logitgate.cases.case import SKIPPED, CaseSet
from logitgate.cases.sets import teaching_cases
from logitgate.certification.advice import Advice, LetterMass, advise, letter_warnings, warnings
from logitgate.certification.certificate import Certificate, assess
from logitgate.certification.certify import Certification
from logitgate.certification.compare import Comparison, Pair
from logitgate.errors import listed
from logitgate.evidence.conclusion import Conclusion, percent
from logitgate.evidence.looks import visible
from logitgate.evidence.runs import Run, Scored
from logitgate.reports.next_steps import NextStep
from logitgate.statistics.metrics import (
    MAX_TEMPERATURE,
    Curve,
    Metrics,
    Rate,
    flips,
    measure,
    risk_curve,
)
from logitgate_adapter.contract.prompts import NATIVE_PROMPT

_UNTAUGHT = (
    "Only cases that did not teach the head are counted. Do not correct their labels from this "
    "report, since the certificate rests on them."
)
_RAW_LOGITS = (
    "Confidence and calibration are those of the raw logits, without the temperature in the "
    "model's file. certify fits a temperature to your cases."
)


@dataclass(frozen=True, kw_only=True)
class Side:
    """One run in a report, with the cases on which it is measured. A comparison has two sides."""

    name: str
    run: Run
    cases: Sequence[Scored]
    certificate: Certificate | None = None

    @cached_property
    def metrics(self) -> Metrics:
        return measure(self.cases, self.certificate.policy.temperature if self.certificate else 1)

    @cached_property
    def curve(self) -> Curve:
        """Returns risk against coverage, as the server would automate if there is a certificate.

        With a certificate, only the cases that it shows are used.
        """
        source = self.certificate.shown_part if self.certificate else self.metrics
        return risk_curve(source.confidence, source.wrong)

    @property
    def unfamiliar(self) -> Rate:
        """Returns how many cases would be reviewed as unlike those that taught or fitted."""
        if not self.certificate:
            return Rate(0, 0)
        least = self.certificate.policy.min_familiarity or -1
        known = [case for case in self.cases if case.answered]
        return Rate(
            sum(it.unlike_cases or (it.familiarity or 0) < least for it in known), len(known)
        )

    @property
    def automated_flips(self) -> Rate:
        """Returns how often rotating the options changed the choice of an automated case."""
        if not self.certificate or (threshold := self.certificate.policy.threshold) is None:
            return Rate(0, 0)
        held = zip(self.certificate.shown, self.certificate.shown_part.confidence, strict=True)
        return flips([case for case, confidence in held if confidence >= threshold])


@dataclass(frozen=True, kw_only=True)
class Report:
    """The results of one command, ready to be formatted."""

    title: str
    verdict: Conclusion | None
    """None if the command tests nothing, as with eval."""
    sentence: str
    sides: Sequence[Side]
    notes: Sequence[str]
    changed: Sequence[Pair] = ()
    fields: Mapping[str, Any] = field(default_factory=dict)
    """Further keys for the JSON output."""
    warnings: Sequence[str] = ()
    advice: Advice | None = None
    next_steps: Sequence[NextStep] = ()

    @property
    def private(self) -> bool:
        return any(side.run.header.hash_key for side in self.sides)

    def without_text(self) -> "Report":
        """Returns a copy without the cases' text, for `--no-text`."""

        def bare(cases: Iterable[Scored]) -> list[Scored]:
            unkeyed: dict[str, Any] = {"key": None} if self.private else {}
            return [replace(case, text=None, **unkeyed) for case in cases]

        sides = [
            replace(side, run=Run(side.run.header, bare(side.run.cases)), cases=bare(side.cases))
            for side in self.sides
        ]
        changed = [(old, new) for old, new in map(bare, self.changed)]
        advice = self.advice and self.advice.without_text()
        return replace(self, sides=sides, changed=changed, advice=advice)


def of_run(run: Run, cases: CaseSet | None = None) -> Report:
    side = Side(name=str(run.header.origin), run=run, cases=run.sample)
    accuracy = side.metrics.accuracy
    low, high = accuracy.interval
    mass, notes = LetterMass.of(run), [*case_notes(cases), *_notes(run)]
    if run.header.head:
        notes.append(_UNTAUGHT)
    elif run.header.origin.prompt == NATIVE_PROMPT:
        notes.append(_RAW_LOGITS)
    return Report(
        title=run.header.title,
        verdict=None,
        sentence=f"{accuracy.count:,} of {accuracy.total:,} cases are right. The accuracy is "
        f"{accuracy.share:.1%}, and with 95% confidence between {low:.1%} and {high:.1%}.",
        sides=[side],
        notes=notes,
        fields={"repeats": cases.repeats if cases else 0, "letter_mass": mass and asdict(mass)},
        warnings=list(letter_warnings(run)),
    )


def of_certification(certification: Certification) -> Report:
    run, certificate = certification.run, certification.certificate
    cases, fit, held = certification.cases, len(certificate.fit_cases), certificate.held_out
    role = (
        "taught the head" if run.header.head else "fitted the temperature and the thresholds to try"
    )
    scores = f"Accuracy and every other score are of the {held:,} that were held out."
    if not certificate.opened:
        scores = (
            f"Every score here is theirs, since the {held:,} held-out cases stay unopened. This "
            "try spends no look."
        )
    notes = [
        f"{fit:,} cases {role}. {scores}",
        *case_notes(cases),
        *_learning_notes(certification),
        *_notes(run),
    ]
    if certification.reused:
        notes.append(
            f"Scored earlier, and so read from evidence or a cache: {certification.reused:,} cases."
        )
    if (look := run.header.look) and look.number > 1:
        notes.append(
            f"This is look {look.number} at the held-out cases since the last pass, under any "
            f"decision's name, so it may take only "
            f"{percent(certificate.step.automated.delta)} of the 5% risk."
        )
    if certificate.separable:
        notes.append("No fitted case is wrong, so the temperature was fitted on soft targets.")
    if certificate.policy.temperature > 0.99 * MAX_TEMPERATURE:
        notes.append("The temperature is at its limit: the scores carry next to no signal.")
    assert run.header.terms
    known = {*certificate.policy.tested, *run.header.terms.abstain}
    if untested := [option for option in run.header.option_ids if option not in known]:
        notes.append(f"Never automated, as no fitted case has the label: {listed(untested)}.")
    advice = advise(certification)
    if advice.remedy:
        worded = certificate.worded._replace(remedy=advice.remedy)
        certification = replace(certification, certificate=replace(certificate, worded=worded))
    return Report(
        title=run.header.title,
        verdict=certification.verdict,
        sentence=certification.sentence,
        sides=[
            Side(
                name=str(run.header.origin),
                run=visible(run),
                cases=certificate.shown,
                certificate=certificate,
            )
        ],
        notes=notes,
        fields={
            "repeats": cases.repeats if cases else 0,
            "opened": certificate.opened,
            "labels_needed": certificate.labels_needed,
            "look": look and look.number,
            "head": run.header.head,
            "skips_model": certification.head and certification.head.info.skip_share,
        },
        warnings=list(warnings(certification)),
        advice=advice,
    )


def skipping_note(share: float) -> str:
    return f"About {share:.0%} of states are answered from their words, and skip the model."


def _learning_notes(certification: Certification) -> Iterator[str]:
    if not (head := certification.head):
        return
    if head.info.penalty is None:
        yield "In cross-validation no head beat the model's own letters, so those are used."
    if head.info.version == 1:
        yield "This head reads no words. Delete its file and certify again, to learn one that does."
    if share := head.info.skip_share:
        yield skipping_note(share)
    if not (cases := certification.cases):
        return
    if (unread := len(teaching_cases(cases)) - len(certification.certificate.fit_cases)) > 0:
        yield f"Teaching cases left out, as the model refuses their rows: {unread:,}."


def _own_certificate(run: Run) -> Certificate | None:
    """Returns the certificate of evidence. Without its head, only a pass can be repeated."""
    header = run.header
    if not header.terms or (header.head and (not header.policy or header.policy.threshold is None)):
        return None
    opened = not header.look or header.look.opened
    return assess(run, header.terms, opened=True) if opened else None


def of_comparison(comparison: Comparison, old: Run, new: Run) -> Report:
    sides = [
        Side(
            name=name,
            run=run,
            cases=[pair[index] for pair in comparison.pairs],
            certificate=_own_certificate(run),
        )
        for index, (name, run) in enumerate([("baseline", old), ("candidate", new)])
    ]
    runs = {"old run": old, "new run": new}
    notes = [f"In the {name}: {note}" for name, run in runs.items() for note in _notes(run)]
    if alone := len(old.sample) + len(new.sample) - 2 * len(comparison.pairs):
        taught = "they taught a head, or " if old.header.head or new.header.head else ""
        notes.append(
            f"Left out, as {taught}the runs do not share them or their labels: {alone:,} cases."
        )
    if (own := sides[1].certificate) and own.verdict is not Conclusion.PASS:
        notes.append(f"The new run has no certificate of its own. {own.sentence}")
    if sides[0].metrics.failed:
        notes.append("A row that failed only in the old run is taken to have been right there.")
    figures = ("margin", "lost", "gained", "change", "p_pass", "p_fail")
    return Report(
        title=" and ".join(dict.fromkeys(run.header.title for run in (old, new))),
        verdict=comparison.verdict,
        sentence=comparison.sentence_against("the old run"),
        sides=sides,
        notes=notes,
        changed=comparison.changed,
        fields={name: getattr(comparison, name) for name in figures},
    )


def case_notes(cases: CaseSet | None) -> list[str]:
    """Says in a line each what was found in the files of cases."""
    if not cases:
        return []
    sizes = Counter(case.group_id for case in cases.drawn)
    counts = {
        "Rows left out, as their state or label is blank": cases.blanks,
        "Rows that were skipped, and count as wrong": sum(
            it.label == SKIPPED for it in cases.drawn
        ),
        "Rows that repeat a state, and count each time": cases.repeats,
        "States with more than one label, whose disagreement counts as error": cases.conflicts,
        "Rows of frequent states, which are dealt to both sides": sum(
            it.frequent for it in cases.drawn
        ),
        "Rows that stay on one side with a related row": sum(n for n in sizes.values() if n > 1),
        "Rows of further files left out, as they match a case": cases.dropped,
    }
    tickets = " and ".join(f'"{heading}"' for heading in cases.ticket_columns)
    group = f"the column {tickets} and by their text" if tickets else "their text alone"
    time = f'the column "{cases.time_column}"' if cases.time_column else "no column"
    return [
        f"Rows are grouped by {group}, and dated by {time}.",
        *(f"{what}: {count:,}." for what, count in counts.items() if count),
    ]


def _notes(run: Run) -> list[str]:
    notes, pace = [], run.header.pace
    if failed := [case for case in run.sample if not case.answered]:
        first = f"such as {failed[0].name} with {failed[0].error}"
        notes.append(f"Failed rows count as wrong. There are {len(failed):,}, {first}.")
    if pace and not pace.hourly_price and run.cost_per_thousand:
        notes.append(f"The cost is at {PRICE_REGION}'s on-demand price of {PRICE_DATE}.")
    return notes
