"""Says what a team can do next. All of it comes from the fitting or teaching cases.

Advice from the held-out cases would spoil them: correcting only the labels there that the model
disputes, for one, would forge a certificate.
"""

import statistics
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cache

from logitgate.cases.case import SKIPPED
from logitgate.cases.labels import is_slip
from logitgate.certification.certificate import Certificate
from logitgate.certification.certify import Certification
from logitgate.certification.verdict import LIKELY
from logitgate.evidence.conclusion import Conclusion, percent
from logitgate.evidence.heads import HASH_DIGITS
from logitgate.evidence.looks import held_out_states
from logitgate.evidence.runs import Run, Scored
from logitgate.learning.diagnostics import LearningDiagnostics
from logitgate.scoring.score import MAX_TEXT_CHARS
from logitgate.statistics.forecast import Forecast, HoldoutPlan, forecast
from logitgate.statistics.regression import MIN_CASES_PER_OPTION
from logitgate_adapter.contract.decisions import MIN_LETTER_MASS
from logitgate_adapter.contract.prompts import DEFAULT_PROMPT, REPAIRED_PROMPT

MAX_CONFUSIONS = 15
MAX_SUSPECTS = 25
_USUAL_BOUNDS = (0.01, 0.02, 0.05, 0.1, 0.2)
_LOOSER_BOUNDS = (0.02, 0.03, 0.05, 0.08, 0.1, 0.15, 0.2, 0.25, 0.3)
_DRAWS = 50
_CLEAR_GAIN = 0.02
_OFTEN_LOW = 0.1
"""From this share of cases on, low letter mass is worth a warning."""
_FEWEST_TO_FORECAST = 80
"""With fewer teaching cases, two lucky answers move the learning curve by `_CLEAR_GAIN`."""


@dataclass(frozen=True)
class Confusion:
    """Two options that are taken for each other, in either direction."""

    options: tuple[str, str]
    errors: int
    cases: int
    """How many cases have either label."""


@dataclass(frozen=True)
class Suspect:
    """A case whose label the model disputes."""

    case: Scored
    confidence: float


@dataclass(frozen=True, kw_only=True)
class LetterMass:
    """How much of the model's probability fell on the option letters in a run."""

    median: float
    low: int
    """How many cases had so little that a named decision would send them to review."""
    cases: int

    @classmethod
    def of(cls, run: Run) -> "LetterMass | None":
        """Returns None if no case was answered, or if a head answers in place of the letters."""
        masses = [case.letter_mass for case in run.sample if case.answered]
        if run.header.head or not masses:
            return None
        low = sum(not mass >= MIN_LETTER_MASS for mass in masses)
        return cls(median=statistics.median(masses), low=low, cases=len(masses))


@dataclass(frozen=True, kw_only=True)
class Advice:
    confusions: Sequence[Confusion]
    suspects: Sequence[Suspect]
    diagnostics: LearningDiagnostics | None
    forecasts: Mapping[float, Forecast] = field(default_factory=dict)
    """What each of some values of max_error would certify. They come with the diagnostics."""
    remedy: str | None = None
    """The one thing to try if max_error is out of reach. It replaces the verdict's own guess."""
    looser_bound: float | None = None
    """The max_error that the remedy names, if it names one."""

    @property
    def outlook(self) -> str | None:
        """Says in a sentence what the last doubling of the cases gained."""
        if not self.diagnostics:
            return None
        *_, half, whole = self.diagnostics.curve
        if whole.cases < _FEWEST_TO_FORECAST:
            return "With so few cases, this curve is mostly chance."
        return (
            f"Going from {half.cases:,} to {whole.cases:,} teaching cases moved the accuracy by "
            f"{(whole.accuracy - half.accuracy) * 100:+.1f} points, and the share that could be "
            f"automated by {(whole.coverage - half.coverage) * 100:+.1f}."
        )

    def without_text(self) -> "Advice":
        bare = [replace(it, case=replace(it.case, text=None)) for it in self.suspects]
        return replace(self, suspects=bare)


def advise(certification: Certification) -> Advice:
    certificate = certification.certificate
    labels = Counter(case.label for case in certificate.fit_cases)
    wrong = [
        Suspect(case, judged.confidence)
        for case in certificate.fit_cases
        if case.label not in (case.choice, SKIPPED)
        and (judged := case.judged(certificate.policy, ()))
    ]
    pairs = Counter(tuple(sorted([it.case.label, it.case.choice or ""])) for it in wrong)
    # A frequent state may be held out too, and relabelling it as the model says would hide errors.
    held = {state[:HASH_DIGITS] for state in held_out_states(certification.run)}
    wrong = list(
        {it.case.hash: it for it in wrong if it.case.hash[:HASH_DIGITS] not in held}.values()
    )
    wrong.sort(key=lambda suspect: -suspect.confidence)
    advice = Advice(
        confusions=[
            Confusion((first, second), errors, labels[first] + labels[second])
            for (first, second), errors in pairs.most_common(MAX_CONFUSIONS)
        ],
        suspects=_with_text(wrong[:MAX_SUSPECTS], certification),
        diagnostics=certification.diagnostics,
    )
    return _with_forecasts(advice, certificate) if certification.diagnostics else advice


def _with_forecasts(advice: Advice, certificate: Certificate) -> Advice:
    """Forecasts the usual bounds, the decision's own, and the least that would pass if it fails."""
    search, plan = certificate.search, HoldoutPlan.of(certificate.search)

    @cache
    def under(max_error: float) -> Forecast:
        return forecast(search.fit, plan.allowing(max_error), _DRAWS)

    own, looser = search.limits[0].bound, None
    if certificate.verdict is not Conclusion.PASS and under(own).chance < LIKELY:
        likely = (it for it in _LOOSER_BOUNDS if it > own and under(it).chance >= LIKELY)
        looser = next(likely, None)
    bounds = sorted({*_USUAL_BOUNDS, own, looser or own})
    advice = replace(advice, forecasts={it: under(it) for it in bounds})
    return _with_remedy(advice, certificate, looser) if certificate.worded.is_too_strict else advice


def _with_remedy(advice: Advice, certificate: Certificate, looser: float | None) -> Advice:
    """Labels come first while they still teach, unless the bound is clearly far off."""
    assert advice.diagnostics
    *_, half, whole = advice.diagnostics.curve
    is_learning = whole.accuracy - half.accuracy >= _CLEAR_GAIN
    if looser and (certificate.verdict is Conclusion.FAIL or not is_learning):
        share = advice.forecasts[looser].share
        remedy = f"A max_error of {percent(looser)} would probably pass, and automate {share:.0%}."
        return replace(advice, remedy=remedy, looser_bound=looser)
    if is_learning or whole.cases < _FEWEST_TO_FORECAST or not advice.confusions:
        more = certificate.labels_needed or len(certificate.search.fit) + certificate.held_out
        return replace(advice, remedy=f"Try {more:,} more labelled cases, to teach the head.")
    first, second = advice.confusions[0].options
    return replace(
        advice, remedy=f'Merge confused options, starting with "{first}" and "{second}".'
    )


def warnings(certification: Certification) -> Iterator[str]:
    """Yields the ways in which a certificate may say less than it seems to, with their remedies."""
    run, fit = certification.run, certification.certificate.fit_cases
    assert run.header.terms
    terms = run.header.terms
    yield from certification.cases.warnings if certification.cases else ()
    yield from letter_warnings(run)
    labelled = [*run.sample, *(fit if run.header.head else ())]
    yield from _stray_labels(Counter(case.label for case in labelled if case.label != SKIPPED))
    if not terms.abstain:
        yield (
            "No option has abstain: true, so a state that fits none can still be automated. Add "
            "such an option, with cases."
        )


def letter_warnings(run: Run) -> Iterator[str]:
    """Warns if the model often means to write something other than an option's letter."""
    if not (mass := LetterMass.of(run)) or mass.low < _OFTEN_LOW * mass.cases:
        return
    remedy = "Try a model that answers at once, or learn: true."
    if run.header.origin.prompt == DEFAULT_PROMPT:
        remedy = (
            f"If the model warns of its chat template at start, use the prompt {REPAIRED_PROMPT}. "
            "Otherwise try a model that answers at once, or learn: true."
        )
    yield (
        f"Letter mass is low: in {mass.low:,} of {mass.cases:,} cases, under "
        f"{MIN_LETTER_MASS:.0%} of the model's probability falls on the option letters, and the "
        f"median is {mass.median:.1%}. The letter may be read where no answer starts, and such "
        f"cases are never automated. {remedy}"
    )


def _with_text(suspects: Sequence[Suspect], certification: Certification) -> list[Suspect]:
    """Finds the ids and text of teaching cases, which a head's file knows only by their hashes."""
    if not (certification.head and (cases := certification.cases)):
        return list(suspects)
    rows = (it for it in (*cases.examples, *cases.cases) if not it.must_pass)
    known = {it.stored_hash[:HASH_DIGITS]: it for it in rows}
    return [
        replace(it, case=replace(it.case, id=case.name, text=case.text[:MAX_TEXT_CHARS]))
        for it in suspects
        if (case := known.get(it.case.hash))
    ]


def _stray_labels(counts: Counter[str]) -> Iterator[str]:
    """Names the options that are too rare to learn, and look like a slip for a commoner one."""
    common = [label for label, count in counts.items() if count >= MIN_CASES_PER_OPTION]
    for label in sorted(counts.keys() - common):
        if like := next((it for it in common if is_slip(label, it)), None):
            yield (
                f'"{label}" has fewer than {MIN_CASES_PER_OPTION} cases. If it is a misspelling of '
                f'"{like}", remove the option and list it under the labels of "{like}".'
            )
