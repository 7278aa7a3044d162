"""What `logitgate new` shows: its verdict, a forecast and one step, on one screen."""

import textwrap
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from logitgate.certification.new import NewDecision
from logitgate.evidence.conclusion import Conclusion
from logitgate.reports.next_steps import another_try, to_production
from logitgate.reports.report import Report, of_certification
from logitgate.reports.text import FORECAST_TITLE, forecast_rows
from logitgate.terminal import aligned, printable

_COLUMNS = 100


def of_new(made: NewDecision, manifests: Path, path: Path) -> tuple[Report, str]:
    """Returns the whole report, which is to be written to `path`, and the screen."""
    report, worded = of_certification(made.result), made.result.certificate.worded
    advice = report.advice
    assert advice
    if report.verdict is Conclusion.PASS:
        steps = to_production(manifests, report.title, made.model)
    else:
        remedy = advice.remedy or worded.remedy
        steps = [
            another_try(manifests, report.title, made.model, path, remedy, advice.looser_bound)
        ]
    # A warning about the file may mean that the wrong column was read, so it cannot wait.
    warnings = made.result.cases.warnings if made.result.cases else ()
    more = len(report.warnings) - len(warnings)
    rest = "the rest" + f", with {more:,} warning{'s' * (more > 1)}" * bool(more)
    blocks = [
        _wrapped(f"{report.verdict}: {worded.finding} {made.result.certificate.served_worst}"),
        [FORECAST_TITLE, *(f"  {line}" for line in aligned(forecast_rows(advice)))],
        [
            *_wrapped(" ".join([*made.notes, *warnings])),
            *_wrapped(f"The decision is {made.files['decision']}. {path} has {rest}."),
        ],
        [*_wrapped(f"Next: {steps[0].text}"), *(f"  {line}" for line in steps[0].lines)],
    ]
    report = replace(
        report,
        notes=[made.found, *made.notes, *report.notes],
        next_steps=steps,
        fields={**report.fields, "model": made.model},
    )
    return report, "\n\n".join("\n".join(map(printable, block)) for block in blocks)


def _wrapped(text: str) -> Sequence[str]:
    return textwrap.wrap(text, _COLUMNS, break_long_words=False, break_on_hyphens=False)
