"""Formats a `Choice` as text for people, and as JSON for programs."""

from dataclasses import asdict
from typing import Any

import numpy as np

from logitgate.certification.choose import Choice, Contender
from logitgate.evidence.conclusion import Conclusion
from logitgate.terminal import aligned, printable, shortened

_HEADINGS = ("model", "certified", "chance", "meets terms", "accuracy", "p50", "p95", "per 1,000")
_MEETS = {Conclusion.PASS: "yes", Conclusion.INCONCLUSIVE: "perhaps", Conclusion.FAIL: "no"}


def table(choice: Choice) -> list[list[str]]:
    """Returns the headings, and then a row for each model."""
    return [list(_HEADINGS), *map(_row, choice.contenders)]


def as_text(choice: Choice) -> str:
    remarks = [f"note: {note}" for note in choice.notes]
    remarks += [f"warning: {warning}" for warning in choice.warnings]
    ending = [f"{choice.verdict}: {choice.sentence}"]
    ending += [f"  next: {choice.next_command}"] if choice.next_command else []
    blocks = [aligned([[shortened(name), *cells] for name, *cells in table(choice)])]
    return "\n\n".join("\n".join(map(printable, block)) for block in (*blocks, remarks, ending))


def as_json(choice: Choice) -> dict[str, Any]:
    return {
        "decision": choice.plan.name,
        "verdict": choice.verdict,
        "sentence": choice.sentence,
        "chosen": choice.chosen and choice.chosen.name,
        "next": choice.next_command,
        "cases": len(choice.plan.drawn),
        "held_out": choice.plan.holdout.held_out,
        "models": list(map(_fields, choice.contenders)),
        "notes": choice.notes,
        "warnings": choice.warnings,
    }


def _row(contender: Contender) -> list[str]:
    if not (evaluation := contender.evaluation):
        return [contender.name, "-", "-", "not measured", "-", "-", "-", "-"]
    forecast, cost = evaluation.forecast, evaluation.cost_per_thousand
    return [
        contender.name,
        f"{forecast.share:.0%} ({forecast.low:.0%} to {forecast.high:.0%})",
        f"{forecast.chance:.0%}",
        _MEETS[contender.verdict],
        f"{evaluation.accuracy.share:.1%}",
        *(f"{evaluation.latency_ms[rank]:,.0f} ms" for rank in ("p50", "p95")),
        f"${np.format_float_positional(cost, 2, fractional=False, trim='-')}" if cost else "-",
    ]


def _fields(contender: Contender) -> dict[str, Any]:
    fields = {"name": contender.name, "verdict": contender.verdict, "error": contender.error}
    if not (evaluation := contender.evaluation):
        return fields
    return {
        **fields,
        **vars(evaluation),
        "origin": evaluation.origin.model_dump(),
        "accuracy": evaluation.accuracy.as_json(),
        "forecast": asdict(evaluation.forecast),
    }
