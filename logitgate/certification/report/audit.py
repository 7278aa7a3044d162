"""Formats an audit as text and as JSON."""

from dataclasses import asdict
from typing import Any

from logitgate.certification.audit import Audit, Drift
from logitgate.terminal import aligned, printable


def as_text(audit: Audit) -> str:
    total = sum(item.answers for item in audit.strata.values())
    rows = [
        [action, f"{item.answers:,}", f"{item.answers / total:.1%}", str(item.overturned)]
        for action, item in audit.strata.items()
    ]
    overall = "unknown" if audit.overturn_rate is None else f"{audit.overturn_rate:.1%}, weighted"
    rows.append(["all", f"{total:,}", "100.0%", overall])
    blocks = [
        aligned([["action", "answers", "share", "overturned"], *rows]),
        *map(_drift_lines, audit.drift),
        [f"note: {note}" for note in audit.notes],
        [f"{audit.verdict}: {audit.sentence}"],
    ]
    return "\n\n".join("\n".join(block) for block in blocks if block)


def as_json(audit: Audit) -> dict[str, Any]:
    return {
        "verdict": audit.verdict,
        "sentence": audit.sentence,
        "overturn_rate": audit.overturn_rate,
        "actions": {
            action: {"answers": item.answers, "overturned": item.overturned.as_json()}
            for action, item in audit.strata.items()
        },
        "drift": [
            asdict(item) | {"drifted": [name for name, by in item.shifts.items() if by.drifted]}
            for item in audit.drift
        ],
        "notes": audit.notes,
    }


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
