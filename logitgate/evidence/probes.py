"""A few fixed rows whose scores show whether an endpoint matches its evidence.

They hold no user's text.
"""

from pathlib import Path
from typing import Any

from logitgate.evidence.store import read_evidence
from logitgate_adapter.contract.release import Release


def _probe(name: str, state: Any, question: str, *descriptions: str) -> dict[str, Any]:
    options = [{"id": text.lower(), "description": text} for text in descriptions]
    return {"id": name, "state": state, "question": question, "options": options}


PROBES = (
    _probe("probe-1", "The train left at nine and came in at noon.", "Did it arrive?", "Yes", "No"),
    _probe(
        "probe-2",
        "Clouds gathered all morning, and by two the streets were under water.",
        "What was the weather?",
        *("Sun", "Rain", "Snow", "Fog"),
    ),
    _probe(
        "probe-3",
        {"shelf": "B4", "counted": 7, "expected": 12},
        "How does the count compare with what was expected?",
        *("Higher", "Equal", "Lower"),
    ),
)
"""Evidence stores these rows' logits by id, so never change a row. Add another instead."""
THROUGH_MODEL = {"synthetic": True, "skip_model": False}
"""The keys of a test's row that the model must read, however sure its words are."""


def expected_probes(
    folder: Path, release: Release, hardware: str
) -> list[tuple[dict[str, Any], tuple[float, ...]]]:
    """Returns each probe row with the logits that the release should give on this hardware.

    They come from the evidence behind the release's policies for that hardware, so the list is
    empty if it has none. A learned decision's rows name it, and so pass through its head.
    """
    expected = {}
    for decision in release.decisions:
        for evidence in read_evidence(folder, decision.name)[0]:
            origin, logits = evidence.origin, evidence.header.probes
            shipped = evidence.policy in decision.policies and origin.hardware == hardware
            if shipped and origin.fingerprint == release.fingerprint(""):
                for row in probe_rows(decision.name if decision.head else None):
                    if row["id"] in logits:
                        expected[row.get("name"), row["id"]] = (row, logits[row["id"]])
    return list(expected.values())


def probe_rows(learned: str | None = None) -> list[dict[str, Any]]:
    """Returns the probes, or their states as rows of the learned decision with this name."""
    if not learned:
        return list(PROBES)
    return [{"id": row["id"], "name": learned, "state": row["state"]} for row in PROBES]
