"""Formats an audit as text and as JSON."""

import math
from collections.abc import Iterable
from dataclasses import asdict
from datetime import UTC, timedelta
from typing import Any

from logitgate.evidence.conclusion import Conclusion, percent
from logitgate.releases.served import SHORT
from logitgate.statistics.exact_tests import Tally
from logitgate.statistics.metrics import Rate
from logitgate.statistics.sequential import MOST_NEEDED, cases_to_tell
from logitgate.terminal import aligned, printable, screen
from logitgate.traffic.audit_result import Audit, Drift, Overturned, PolicyAudit
from logitgate.traffic.outcomes import with_counts
from logitgate.traffic.spot_checks import BoundCheck
from logitgate_adapter.contract.decisions import Action
from logitgate_adapter.contract.errors import quoted

_IDS_SHOWN, _OPTIONS_SHOWN = 3, 8
_FINDINGS = {
    Conclusion.PASS: "The certificate holds",
    Conclusion.FAIL: "The certificate no longer holds",
    Conclusion.INCONCLUSIVE: "Too few outcomes to tell",
}


def as_text(audit: Audit) -> str:
    overall = audit.overall
    rows = [
        [action, f"{it.answers:,}", f"{it.answers / max(overall.answers, 1):.1%}", _rate(it)]
        for action, it in audit.actions.items()
    ]
    weighted = f"{_share(overall)}, weighted" if overall.known.total else "unknown"
    rows.append(["all", f"{overall.answers:,}", "100.0%", weighted])
    each = [f"{_name(it)}: {it.verdict}: {_finding(it, audit)}" for it in audit.policies]
    blocks = [
        aligned([["action", "answers", "share", "overturned"], *rows]),
        _table("week of", audit.by_week.items()),
        _table("automated as", sorted(audit.by_option.items(), key=_worst_first)[:_OPTIONS_SHOWN]),
        *map(_drift_lines, audit.drift),
        [f"note: {note}" for note in _notes(audit)],
        each if len(each) > 1 else [],
        [f"{audit.verdict}: {_sentence(audit)}"],
    ]
    return screen(blocks)


def as_json(audit: Audit) -> dict[str, Any]:
    return {
        "verdict": audit.verdict,
        "sentence": _sentence(audit),
        "overturn_rate": audit.overall.share,
        "overturn_range": audit.overall.range,
        "actions": {
            action: {
                "answers": it.answers,
                "overturned": asdict(it.known)
                | {key: getattr(it, key) for key in ("missing", "share", "range", "interval")},
            }
            for action, it in audit.actions.items()
        },
        "by_week": {week: it.as_json() for week, it in audit.by_week.items()},
        "by_option": {option: it.as_json() for option, it in audit.by_option.items()},
        "rows_to_draw": _rows_to_draw(audit),
        "policies": [_policy_fields(it, audit) for it in audit.policies],
        "new_labels": dict(audit.new_labels.most_common()),
        "drift": [
            asdict(item) | {"drifted": [name for name, by in item.shifts.items() if by.drifted]}
            for item in audit.drift
        ],
        "notes": _notes(audit),
    }


def _table(heading: str, rates: Iterable[tuple[str, Rate]]) -> list[str]:
    rows = [[name, str(rate)] for name, rate in rates]
    return aligned([[heading, "overturned"], *rows]) if rows else []


def _worst_first(item: tuple[str, Rate]) -> tuple[float, int]:
    """Goes by the low end of the interval, so that one error in one check does not lead."""
    return -item[1].interval[0], -item[1].total


def _rows_to_draw(audit: Audit) -> int | None:
    """Returns the size of a sheet that would probably settle an inconclusive audit."""
    live = [it for it in audit.policies if not it.replaced_at]
    checks = [it for policy in live for it, by in policy.checks if by is Conclusion.INCONCLUSIVE]
    if audit.verdict is not Conclusion.INCONCLUSIVE or not checks:
        return None
    automated = audit.actions[Action.AUTOMATE].answers / audit.overall.answers

    def rows(it: BoundCheck) -> float:
        seen = it.newest if it.newest.refuted else Tally(it.errors, it.known, it.bound)
        share = max(it.known, 1) / max(it.known, _checked(audit), 1) if it.limit.options else 1
        return cases_to_tell(seen) / (share * automated)

    return min(50 * math.ceil(max(map(rows, checks)) * len(live) / 50), MOST_NEEDED)


def _checked(audit: Audit) -> int:
    return audit.actions[Action.AUTOMATE].known.total


def _policy_fields(policy: PolicyAudit, audit: Audit) -> dict[str, Any]:
    return {
        "hardware": policy.evidence.policy.hardware,
        "policy_version": policy.evidence.policy.version,
        "decision_version": policy.evidence.terms.decision_version,
        "automated": policy.automated,
        "replaced": bool(policy.replaced_at),
        "verdict": policy.verdict,
        "sentence": _finding(policy, audit),
        "bounds": [
            it.limit._asdict()
            | {key: getattr(it, key) for key in ("census", "errors", "known")}
            | {"missing_ids": it.missing, "verdict": verdict}
            for it, verdict in policy.checks
        ],
    }


def _share(it: Overturned) -> str:
    return "{:.1%} to {:.1%}".format(*it.range) if it.share is None else f"{it.share:.1%}"


def _rate(it: Overturned) -> str:
    if not it.known.total:
        return "no cases"
    missing = f", and {it.missing:,} without an outcome" if it.missing else ""
    low, high = it.interval
    counted = f"{it.known.count:,} of {it.known.total:,}{missing}"
    return f"{_share(it)} ({counted}; {low:.1%} to {high:.1%})"


def _notes(audit: Audit) -> list[str]:
    if not audit.new_labels:
        return list(audit.notes)
    labels = (
        f"Labels that are no option, and so count as overturned: {with_counts(audit.new_labels)}."
    )
    return [*audit.notes, f"{labels} Correct any that is misspelt, or give it an option."]


def _sentence(audit: Audit) -> str:
    counted = [it for it in audit.policies if it.counts]
    deciding = [it for it in counted if it.verdict is audit.verdict]
    named = len(audit.policies) > 1
    parts = [_finding(it, audit, named=named or it.earlier_wording) for it in deciding]
    if audit.untested and audit.verdict is not Conclusion.FAIL:
        parts.append(
            f"A policy that is still in use automated {audit.untested:,} answers, and its evidence "
            "is not here. Check out the commit that is deployed."
        )
    if audit.shared_ids and audit.verdict is Conclusion.INCONCLUSIVE and deciding:
        parts.append("An id that several states share has no outcome, so give each row its own.")
    if few := sum(it.automated for it in audit.policies if not it.counts):
        parts.append(f"Policies that were replaced automated {few:,} more, too few to test.")
    draw = f"logitgate sample {audit.name} EXPORT --out SHEET.xlsx"
    if rows := _rows_to_draw(audit):
        many = f"{'At least' if rows >= MOST_NEEDED else 'About'} {rows:,}"
        parts.append(f"{many} fresh labels would tell: draw them with {draw} --rows {rows}")
    elif any(it.verdict is Conclusion.FAIL and not it.replaced_at for it in counted):
        first = "Give this sheet" if audit.from_sheet else f"Draw a sheet with {draw}, and give it"
        parts.append(f"{first} to logitgate learn.")
    return " ".join(parts) or "No answer was automated, so there is no certificate to test."


def _name(policy: PolicyAudit) -> str:
    it = policy.evidence.policy
    wording = ", of an earlier wording" if policy.earlier_wording else ""
    return f"policy {it.version[:SHORT]} on {printable(it.hardware)}{wording}"


def _finding(policy: PolicyAudit, audit: Audit, *, named: bool = False) -> str:
    checks = [it for it, verdict in policy.checks if verdict is policy.verdict]
    which = f" for {_name(policy)}" if named else ""
    parts = [f"{_FINDINGS[policy.verdict]}{which}: {'; '.join(map(_counted, checks))}."]
    if policy.verdict is Conclusion.PASS:
        even = " even if those without an outcome are wrong" if checks[0].missing else ""
        limit = checks[0].worst.upper_limit
        parts.append(f"With 95% confidence, the error is under {limit:.1%}{even}.")
    elif policy.replaced_at:
        after = (policy.replaced_at + timedelta(seconds=1)).astimezone(UTC)
        parts.append(f"It was replaced, and --since {after:%Y-%m-%dT%H:%M:%SZ} leaves it out.")
    elif policy.verdict is Conclusion.INCONCLUSIVE and audit.from_sheet:
        parts += ["Label the rows that were skipped."] if any(it.missing for it in checks) else []
    elif policy.verdict is Conclusion.INCONCLUSIVE:
        parts += dict.fromkeys(step for it in checks for step in _to_supply(it))
    return " ".join(parts)


def _counted(it: BoundCheck) -> str:
    share, bound = f"{it.errors:,} of {it.known:,} checked", percent(it.bound)
    missing = f", and {len(it.missing):,} more lack an outcome" if it.missing else ""
    if (newest := it.newest).refuted and newest.cases < it.known:
        share += f", and {newest.errors:,} of the newest {newest.cases:,},"
    if not it.limit.options:
        return f"{share} automated answers were overturned, with max_error {bound}{missing}"
    return f"{share} {it.limit.cases} were missed, with {it.limit}{missing}"


def _to_supply(it: BoundCheck) -> list[str]:
    steps = []
    if it.missing:
        which = "automated answers" if it.census else "spot checks"
        ids = ", ".join(map(quoted, it.missing[:_IDS_SHOWN]))
        steps.append(f"Add the outcomes of the {which} that lack one, such as {ids}.")
    elif it.limit.options and it.best.passes and not it.worst.passes:
        steps.append("Add the outcomes of the other answers, such as those that went to review.")
    return steps


def _drift_lines(drift: Drift) -> list[str]:
    rows = [
        [name, f"{by.distance:.2f}", f"{by.p_value:.2g}", "drifted" if by.drifted else "steady"]
        for name, by in drift.shifts.items()
    ]
    return [
        f"On {printable(drift.hardware)}, {drift.automated_now:.1%} of {drift.answers:,} answers "
        f"were automated; in the evidence, {drift.automated_before:.1%}.",
        *aligned([["mix of", "distance", "p", ""], *rows]),
    ]
