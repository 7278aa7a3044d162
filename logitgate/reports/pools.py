"""Formats the results of certifying on several pools, as a table and as JSON."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from logitgate.certification.advice import warnings
from logitgate.certification.pools import PoolResult
from logitgate.evidence.conclusion import Conclusion
from logitgate.terminal import aligned, printable

_HEADINGS = ("decision", "model", "type", "verdict", "automated", "$/1,000", "changed", "hardware")


def as_text(results: Sequence[PoolResult], baselines: Mapping[str, Path | None]) -> str:
    table = aligned([_HEADINGS, *(_cells(_fields(it)) for it in results)])
    return "\n".join([*table, *map(printable, _notes(results, baselines))])


def as_json(results: Sequence[PoolResult], baselines: Mapping[str, Path | None]) -> dict[str, Any]:
    return {"pools": list(map(_fields, results)), "notes": _notes(results, baselines)}


def _notes(results: Sequence[PoolResult], baselines: Mapping[str, Path | None]) -> list[str]:
    notes = [note for result in results if (note := _note(result))]
    notes += dict.fromkeys(
        f"warning: {result.decision}: {warning}"
        for result in results
        if result.certification
        for warning in warnings(result.certification)
    )
    return notes + [
        f"{path} is the new baseline"
        if path
        else f"the baseline of {decision} stays as it was, as this run does not pass"
        for decision, path in baselines.items()
    ]


def _fields(result: PoolResult) -> dict[str, Any]:
    found, comparison = result.certification, result.comparison
    return {
        "decision": result.decision,
        "model": result.model,
        "instance_type": result.instance_type,
        "verdict": result.verdict.value if found else "untested",
        "coverage": found and found.certificate.coverage,
        "usd_per_thousand": found and found.run.cost_per_thousand,
        "changed": comparison and len(comparison.changed),
        "hardware": found and found.run.header.origin.hardware,
        "evidence": result.path and str(result.path),
    }


def _cells(fields: dict[str, Any]) -> list[str]:
    styles = {"coverage": ".1%", "usd_per_thousand": ".4f"}
    shown = list(fields.items())[: len(_HEADINGS)]
    return ["-" if value is None else format(value, styles.get(key, "")) for key, value in shown]


def _note(result: PoolResult) -> str | None:
    place = f"{result.decision} on {result.instance_type}"
    if not result.certification:
        return f"{place} is untested ({result.untested}); try later, or list it under review_only"
    if result.verdict is not Conclusion.PASS:
        return f"{place}: {result.certification.sentence}"
    if result.comparison and result.comparison.verdict is not Conclusion.PASS:
        return f"{place}, against the first type: {result.comparison.sentence_against('the first')}"
    return None
