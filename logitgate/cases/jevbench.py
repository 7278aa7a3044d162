"""Turns JevBench's tasks into rows, in the same way as JevBench's own SemIf adapter."""

from collections.abc import Mapping
from typing import Any


def is_task(record: Mapping[str, Any]) -> bool:
    return isinstance(record.get("question"), dict)


def as_row(task: Mapping[str, Any]) -> dict[str, Any]:
    """Returns a task as a row with a `label`. Raises `ValueError` for a malformed question."""
    question, label = task["question"], task.get("label")
    kind, criteria = question.get("type"), question.get("criteria") or {}
    if kind == "noul" and isinstance(criteria, dict):
        texts = {
            key: criteria.get(key) or f"The proposition is {key}." for key in ("true", "false")
        }
        label = {"yes": "true", "no": "false"}.get(str(label), label)
    elif kind == "choice" and isinstance(criteria, dict):
        texts = {key: text or key for key, text in criteria.items()}
    elif kind == "score" and isinstance(criteria, list):
        texts = {str(level): text for level, text in enumerate(criteria)}
    else:
        raise ValueError("a task's question needs the type noul, choice or score, and its criteria")
    return {
        **task,
        "question": question.get("instructions"),
        "options": [{"id": key, "description": f"{key}: {text}"} for key, text in texts.items()],
        "label": None if label is None else str(label),
    }
