"""What `logitgate learn` shows: whether the certificate held, what changed, and the new verdict."""

from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any

from logitgate.cases.case import SKIPPED
from logitgate.certification.certify import Certification, whole_run
from logitgate.errors import listed
from logitgate.evidence.conclusion import Conclusion
from logitgate.evidence.private import keyed
from logitgate.evidence.store import baseline_path
from logitgate.reports.next_steps import another_sample, another_try, to_production
from logitgate.reports.report import Report, of_certification
from logitgate.terminal import screen, shortened, wrapped
from logitgate.traffic.learn import LearnResult
from logitgate.traffic.recheck import Recheck

_PAIRS_SHOWN, _DIFF_LINES = 4, 30
_FINDINGS = {
    Conclusion.PASS: "The certificate held on these rows",
    Conclusion.FAIL: "The certificate did not hold on these rows",
    Conclusion.INCONCLUSIVE: "These rows neither confirm nor refute the certificate",
}


def of_lesson(
    lesson: LearnResult, result: Certification, manifests: Path, path: Path
) -> tuple[Report, str]:
    """Returns the whole report, which is to be written to `path`, and the screen."""
    report, worded = of_certification(result), result.certificate.worded
    name, advice = report.title, report.advice
    assert advice
    remedy = advice.remedy or worded.remedy
    if report.verdict is Conclusion.PASS:
        message = f"Learn {name} from new labels"
        steps = to_production(
            manifests, name, lesson.model, message, accept=_outgrows_baseline(result, manifests)
        )
    elif advice.looser_bound:
        steps = [another_try(manifests, name, lesson.model, path, remedy, advice.looser_bound)]
    else:
        steps = [another_sample(manifests, name, remedy, worded.labels_needed)]
    findings, decision = [lesson.found, *_findings(lesson)], lesson.files["decision"]
    diff = [f"  {line}" for line in lesson.diff[:_DIFF_LINES]]
    if more := lesson.diff[_DIFF_LINES:]:
        diff.append(f"  and {len(more):,} more lines")
    blocks = [
        wrapped(" ".join(findings)),
        wrapped(" ".join([*_changes(lesson), *lesson.notes])),
        [f"{decision} changed:", *diff] if diff else [f"{decision} is unchanged."],
        wrapped(f"{report.verdict}: {worded.finding} {result.certificate.served_worst}"),
        [f"{path} has the rest."],
        *([*wrapped(f"Next: {it.text}"), *(f"  {line}" for line in it.lines)] for it in steps),
    ]
    report = replace(
        report,
        notes=[*findings, *_changes(lesson), *lesson.notes, *report.notes],
        next_steps=steps,
        fields={**report.fields, "model": lesson.model, "learned": _fields(lesson)},
    )
    return report, screen(blocks)


def _outgrows_baseline(result: Certification, manifests: Path) -> bool:
    """Says whether the gate would have too few cases on which to compare with the baseline."""
    if not (baseline := whole_run(baseline_path(manifests, result.run.header.title))):
        return False
    if result.cases and result.cases.key and not baseline.header.hash_key:
        baseline = keyed(baseline, result.cases.key)
    earlier = {case.hash for case in baseline.sample}
    return 2 * len(earlier & {case.hash for case in result.run.sample}) < len(earlier)


def _findings(lesson: LearnResult) -> Iterator[str]:
    if lesson.skipped:
        yield f"Skipped rows, which count as wrong if they are automated: {lesson.skipped:,}."
    if not (check := lesson.recheck):
        return
    (limit, tally), *misses = check.tallies.items()
    counts = [
        f"of {check.rows:,}, its threshold automates {tally.cases:,} and gets {tally.errors:,} "
        f"wrong ({tally.errors / max(tally.cases, 1):.1%}), with {limit}",
        *(
            f"{it.errors:,} of {it.cases:,} {key.cases} are missed, with {key}"
            for key, it in misses
        ),
    ]
    yield f"{_FINDINGS[check.verdict]}: {'; '.join(counts)}."
    if check.verdict is not Conclusion.PASS and (pairs := _commonest(check)):
        taken = (
            f"{shortened(label)} for {shortened(choice)} ({n:,})" for label, choice, n in pairs
        )
        yield f"Among the rows that teach, it most often took {', '.join(taken)}."


def _commonest(check: Recheck) -> list[tuple[str, str, int]]:
    pairs = [(*pair, count) for pair, count in check.errors.most_common() if pair[0] != SKIPPED]
    return pairs[:_PAIRS_SHOWN]


def _changes(lesson: LearnResult) -> Iterator[str]:
    if lesson.options:
        yield f"New options, which your callers must handle: {listed(lesson.options)}."
    if lesson.kept:
        yield f"The {lesson.kept:,} earlier cases are still like the traffic, and stay cases."
    if lesson.retired:
        role = "only teach" if "head" in lesson.files else "are set aside"
        yield f"The {lesson.retired:,} earlier cases {role} from now on, since {lesson.reason}."
    for (old, new), count in lesson.relabelled.most_common():
        yield f"{count:,} earlier rows of {old} are now model-labelled {new}, as the sample has it."
    if lesson.examples:
        yield f"{lesson.examples:,} rows are new examples."
    if not lesson.sampled:
        yield "No row is a new case, so the test is on the cases that it had."


def _fields(lesson: LearnResult) -> dict[str, Any]:
    keys = ("sampled", "skipped", "examples", "options", "kept", "retired", "reason", "diff")
    fields = {key: getattr(lesson, key) for key in keys}
    moved = [{"was": old, "now": new, "rows": n} for (old, new), n in lesson.relabelled.items()]
    earlier = None
    if check := lesson.recheck:
        tally = next(iter(check.tallies.values()))
        earlier = {"verdict": check.verdict, "automated": tally.cases, "wrong": tally.errors}
    return fields | {"relabelled": moved, "earlier_certificate": earlier}
