"""What `logitgate new` shows: its verdict, a forecast and one step, on one screen."""

import json
from dataclasses import replace
from pathlib import Path

from logitgate.cases.draft import Draft
from logitgate.certification.new import NewDecision
from logitgate.evidence.conclusion import Conclusion
from logitgate.manifest import Cases
from logitgate.reports.next_steps import another_try, to_production
from logitgate.reports.report import Report, of_certification, skipping_note
from logitgate.reports.text import FORECAST_TITLE, forecast_rows
from logitgate.terminal import aligned, command_line, screen, wrapped


def of_new(made: NewDecision, manifests: Path, path: Path) -> tuple[Report, str]:
    """Returns the whole report, which is to be written to `path`, and the screen."""
    report, worded = of_certification(made.result), made.result.certificate.worded
    advice = report.advice
    assert advice
    if report.verdict is Conclusion.PASS:
        steps = to_production(manifests, report.title, made.model, f"Add {report.title}")
    else:
        remedy = advice.remedy or worded.remedy
        steps = [
            another_try(manifests, report.title, made.model, path, remedy, advice.looser_bound)
        ]
    # A warning about the file may mean that the wrong column was read, so it cannot wait.
    warnings = made.result.cases.warnings if made.result.cases else ()
    more = len(report.warnings) - len(warnings)
    rest = "the rest" + f", with {more:,} warning{'s' * (more > 1)}" * bool(more)
    share = made.result.head.info.skip_share if made.result.head else 0
    notes = [*made.notes, skipping_note(share)] if share else made.notes
    blocks = [
        wrapped(f"{report.verdict}: {worded.finding} {made.result.certificate.served_worst}"),
        [FORECAST_TITLE, *(f"  {line}" for line in aligned(forecast_rows(advice)))],
        [
            *wrapped(" ".join([*notes, *warnings])),
            *wrapped(f"The decision is {made.files['decision']}. {path} has {rest}."),
        ],
        [*wrapped(f"Next: {steps[0].text}"), *(f"  {line}" for line in steps[0].lines)],
    ]
    report = replace(
        report,
        notes=[made.found, *made.notes, *report.notes],
        next_steps=steps,
        fields={**report.fields, "model": made.model},
    )
    return report, screen(blocks)


def of_draft(draft: Draft, rows: int, export: Cases, manifests: Path, *, as_json: bool) -> str:
    """Returns what is shown of a decision that has no labels yet."""
    name, decision = draft.path.stem, draft.decision
    if as_json:
        return json.dumps({"rows": rows, "files": {"decision": str(draft.path)}})
    state = " and ".join(f'"{it}"' for it in decision.fields or [decision.reading.state])
    given = {"--sheet": export.sheet, "--encoding": export.encoding}
    flags = [word for flag, value in given.items() if value for word in (flag, value)]
    step = command_line(manifests, "sample", name, export.source, "--out", f"{name}.xlsx", *flags)
    found = (
        f"Found {rows:,} rows with the state in {state}. The decision is {draft.path}, and has "
        f"{len(decision.options)} options. Describe each of them well there, since both the "
        "person who labels and the first head go by that."
    )
    return screen([wrapped(found), ["Next: Draw the rows to label:", f"  {step}"]])
