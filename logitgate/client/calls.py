"""The logic that the sync and async clients share, which turns rows into answers.

It is written as generators that leave the waiting to each client (see `concurrency`).
"""

import uuid
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import replace
from functools import partial
from itertools import islice
from typing import Any

from logitgate.client.answers import Answer, checked, typed_answer
from logitgate.client.bodies import NumberedRows, check_row, groups
from logitgate.client.concurrency import Steps, T
from logitgate.client.environment import EnvironmentRouter
from logitgate.client.errors import RefusedError, caused_by_input, refusal
from logitgate.client.routing import Router
from logitgate.client.transports import Reply
from logitgate.errors import LogitgateError
from logitgate_adapter.contract.errors import RequestError
from logitgate_adapter.contract.wire import State, as_json_data

WINDOW_ROWS = 1024
"""How many rows a stream reads ahead, to find those that share a state."""

Outcome = Answer | LogitgateError
"""What a call with many rows returns for each one: its answer, or the error that it met."""
Sender = Router | EnvironmentRouter
"""What a client sends through: the router of one server, or of a whole environment."""


def named_row(
    name: str, state: State, id: str | None, known_options: Iterable[str] | None
) -> dict[str, Any]:
    known = {} if known_options is None else {"known_options": list(known_options)}
    return {"id": _or_new(id), "name": name, "state": state, **known}


def question_row(
    state: State, question: str, options: Mapping[str, str], id: str | None, layout: str | None
) -> dict[str, Any]:
    listed = [{"id": key, "description": text} for key, text in options.items()]
    row = {"id": _or_new(id), "state": state, "question": question, "options": listed}
    return row | ({"layout": layout} if layout else {})


def answer_one(router: Sender, row: Mapping[str, Any]) -> Steps[Answer]:
    [answer] = yield from _answer(router, [_validated(row)])
    return answer


def plan(router: Sender, rows: Iterable[Mapping[str, Any]]) -> Iterator[Steps[dict[int, Outcome]]]:
    """Splits rows into independent pieces of work.

    Each piece returns the outcomes of some rows, keyed by their positions in `rows`.
    """
    numbered = enumerate(rows)
    send, divide = partial(_answer, router), partial(_by_endpoint, router)
    while window := list(islice(numbered, WINDOW_ROWS)):
        sound: dict[int, Mapping[str, Any]] = {}
        refused: dict[int, Outcome] = {}
        # Numbers repeat from call to call, so the server and its log get ids that cannot.
        prefix = f"{uuid.uuid4().hex}-"
        for place, row in window:
            try:
                named = {"id": f"{prefix}{place + 1}", **row} if isinstance(row, Mapping) else row
                sound[place] = _validated(named)
            except RefusedError as error:
                refused[place] = error
        yield _known(refused)
        for part in divide(sound):
            for group in groups(part, router.policy.rows_per_request):
                yield _with_numbers(send_group(send, group, divide), prefix)


def _by_endpoint(router: Sender, rows: NumberedRows) -> list[NumberedRows]:
    return router.divide(rows) if isinstance(router, EnvironmentRouter) else [rows]


def _with_numbers(work: Steps[dict[int, Outcome]], prefix: str) -> Steps[dict[int, Outcome]]:
    return {
        place: replace(it, id=it.id.removeprefix(prefix)) if isinstance(it, Answer) else it
        for place, it in (yield from work).items()
    }


def _known(outcomes: dict[int, Outcome]) -> Steps[dict[int, Outcome]]:
    """Wraps outcomes that are already known as a piece of work that never waits."""
    yield from ()
    return outcomes


def send_group(
    send: Callable[[list[Mapping[str, Any]]], Steps[list[T]]],
    group: NumberedRows,
    divide: Callable[[NumberedRows], list[NumberedRows]] = lambda group: [group],
) -> Steps[dict[int, T | LogitgateError]]:
    """Sends rows in one request, and returns each one's answer or error.

    Only the server can count tokens or time, so a refused group is halved until each part fits or
    the row at fault is alone. `divide` splits it by endpoint, as a failure may bring new routes.
    """
    try:
        return dict(zip(group, (yield from send(list(group.values()))), strict=True))
    except LogitgateError as error:
        if len(parts := divide(group)) == 1:
            if len(group) == 1 or not caused_by_input(error):
                return dict.fromkeys(group, error)
            items, middle = list(group.items()), len(group) // 2
            parts = [dict(items[:middle]), dict(items[middle:])]
    outcomes: dict[int, T | LogitgateError] = {}
    for part in parts:
        outcomes |= yield from send_group(send, part, divide)
    return outcomes


def _answer(router: Sender, rows: list[Mapping[str, Any]]) -> Steps[list[Answer]]:
    document = {"decision": rows[0]} if len(rows) == 1 else {"decisions": rows}
    results, route = yield from router.exchange(document, partial(_results, rows))
    return [
        typed_answer(result, row, route.name, used_fallback=route.is_fallback)
        for result, row in zip(results, rows, strict=True)
    ]


def _results(rows: list[Mapping[str, Any]], reply: Reply) -> list[dict[str, Any]]:
    results = [reply.json().get("result")] if len(rows) == 1 else reply.json().get("results")
    if not isinstance(results, list) or len(results) != len(rows):
        results = [None] * len(rows)
    return list(map(checked, results, rows))


def _validated(row: Mapping[str, Any]) -> Mapping[str, Any]:
    """Returns the row as the server will read it, or raises the refusal that the server would."""
    try:
        copy: dict[str, Any] = as_json_data(row)
        check_row(copy)
    except RequestError as error:
        raise refusal(Reply.refusing(error)) from None
    return copy


def _or_new(id: str | None) -> str:
    return uuid.uuid4().hex if id is None else id
