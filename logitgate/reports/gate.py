"""Formats the gate's report as a table, as Markdown for a pull request, and as JSON."""

import re
from typing import Any

from logitgate.certification.gate import GateReport, GateResult
from logitgate.evidence.conclusion import Conclusion
from logitgate.releases.gaps import PoolRequirement
from logitgate.terminal import aligned, printable

_HEADINGS = ("decision", "endpoint", "pool", "automates", "wrong", "vs baseline", "result")


def as_text(report: GateReport) -> str:
    table = aligned([_HEADINGS, *(_cells(*row) for row in report.rows)]) if report.rows else []
    remarks = [*report.problems, *(f"note: {note}" for note in report.notes)]
    blocks = [table, map(printable, remarks), [_headline(report)]]
    return "\n\n".join(filter(None, map("\n".join, blocks)))


def as_markdown(report: GateReport) -> str:
    rows = [_HEADINGS, ["---"] * len(_HEADINGS)]
    rows += [[_escaped(cell) for cell in _cells(*row)] for row in report.rows]
    table = [f"| {' | '.join(row)} |" for row in rows] if report.rows else []
    remarks = [f"- {_escaped(line)}" for line in (*report.problems, *report.notes)]
    blocks = [[f"### {_headline(report)}"], table, remarks]
    return "\n\n".join(filter(None, map("\n".join, blocks)))


def as_json(report: GateReport) -> dict[str, Any]:
    return {
        "environment": report.environment,
        "verdict": report.verdict.value,
        "problems": report.problems,
        "notes": list(report.notes),
        "rows": [_fields(*row) for row in report.rows],
    }


def _headline(report: GateReport) -> str:
    return {
        Conclusion.PASS: f"{report.environment} passes the gate.",
        Conclusion.FAIL: f"{report.environment} fails the gate.",
        Conclusion.INCONCLUSIVE: (
            f"{report.environment} does not pass: the evidence is inconclusive."
        ),
    }[report.verdict]


def _cells(requirement: PoolRequirement, result: GateResult) -> list[str]:
    automates = wrong = baseline = "-"
    if certificate := result.certificate:
        tally = certificate.step.automated
        automates, wrong = f"{certificate.coverage:.1%}", f"{tally.errors:,} of {tally.cases:,}"
        baseline = f"{result.comparison.change * 100:+.1f} points" if result.comparison else "none"
    place = [requirement.decision, requirement.endpoint, requirement.instance_type]
    return [*place, automates, wrong, baseline, result.status]


def _fields(requirement: PoolRequirement, result: GateResult) -> dict[str, Any]:
    certificate, comparison = result.certificate, result.comparison
    return {
        "decision": requirement.decision,
        "endpoint": requirement.endpoint,
        "instance_type": requirement.instance_type,
        "hardware": result.hardware,
        "verdict": result.verdict.value,
        "status": result.status,
        "causes": list(result.causes),
        "policy_version": certificate and certificate.policy.version,
        "threshold": certificate and certificate.policy.threshold,
        "coverage": certificate and certificate.coverage,
        "baseline": comparison
        and {
            "verdict": comparison.verdict.value,
            "cases": len(comparison.pairs),
            "lost": comparison.lost,
            "gained": comparison.gained,
        },
    }


def _escaped(text: str) -> str:
    """Escapes Markdown and @-mentions, since option ids and paths are the user's own text."""
    return re.sub(r"[\\`*_\[\]<>|~&!#$]", r"\\\g<0>", printable(text)).replace("@", "@&#8203;")
