"""Decision rows for tests, and a way to score them without a server."""

from typing import Any

from logitgate_adapter.contract.wire import parse_row


def row(**fields: Any) -> dict[str, Any]:
    options = {"billing": "Charges and refunds", "access": "Signing in", "other": "Anything else"}
    return {
        "id": "r1",
        "state": "I was charged twice this month.",
        "question": "Which team should handle this ticket?",
        "options": [{"id": key, "description": text} for key, text in options.items()],
        **fields,
    }


def task_for(scorer, **fields):
    from logitgate_adapter.engine.engine import (
        Task,  # logitgate-client's tests use `row` without it.
    )

    return Task(scorer.prompts.build(parse_row(row(**fields))))


def score(scorer, **fields):
    return finish(scorer, task_for(scorer, **fields))


def finish(scorer, task):
    while task.scores is None:
        scorer.engine.step(task)
    return task
