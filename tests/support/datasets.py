"""Public labelled data as decision rows. The files are not part of this repository."""

import csv
import json
import os
from collections.abc import Iterator
from pathlib import Path
from typing import Any

DATA = Path(os.getenv("LOGITGATE_DATA") or Path(__file__).parents[3] / "shared" / "data")

Case = tuple[dict[str, Any], str]
"""A row, and the id of the right option."""
Labelled = tuple[str, str]
"""A text and its label."""

TWELVE_INTENTS = (
    "balance_not_updated_after_bank_transfer",
    "card_arrival",
    "card_delivery_estimate",
    "declined_card_payment",
    "declined_transfer",
    "failed_transfer",
    "pending_card_payment",
    "pending_top_up",
    "pending_transfer",
    "top_up_failed",
    "top_up_reverted",
    "transfer_not_received_by_recipient",
)
"""Intents of Banking77 that are easily taken for one another."""
_INTENTS = {
    "card_arrival": "A card that was ordered has not arrived",
    "exchange_rate": "Asks about currency exchange rates",
    "lost_or_stolen_phone": "Their phone is lost or stolen",
    "change_pin": "Wants to change their PIN",
    "terminate_account": "Wants to close their account",
    "transaction_charged_twice": "Was charged twice for one payment",
}


def jevbench(path: Path) -> Iterator[Case]:
    """Maps tasks to rows as JevBench's own SemIf adapter does."""
    for task in map(json.loads, path.read_text(encoding="utf-8").splitlines()):
        question, right = task["question"], str(task["expected"])
        criteria = question.get("criteria") or {}
        if question["type"] == "noul":
            texts = {k: criteria.get(k) or f"The proposition is {k}." for k in ("true", "false")}
            right = {"yes": "true", "no": "false"}[right]
        elif question["type"] == "score":
            texts = {str(level): text for level, text in enumerate(criteria)}
        else:
            texts = {key: text or key for key, text in criteria.items()}
        options = {key: f"{key}: {text}" for key, text in texts.items()}
        yield _row(task["id"], task["state"], question["instructions"], options), right


def banking77(path: Path) -> Iterator[Case]:
    with path.open(encoding="utf-8", newline="") as file:
        for number, case in enumerate(csv.DictReader(file)):
            row = _row(str(number), case["state"], "What does the customer need?", _INTENTS)
            yield row, case["label"]


def all_of_banking77() -> list[Labelled]:
    with (DATA / "banking77/train.csv").open(encoding="utf-8", newline="") as file:
        return [(row["text"], row["category"]) for row in csv.DictReader(file)]


def _row(id: str, state: Any, question: str, options: dict[str, str]) -> dict[str, Any]:
    listed = [{"id": key, "description": text} for key, text in options.items()]
    return {"id": id, "state": state, "question": question, "options": listed}
