"""The APIs in which frameworks ask questions, by their routes and by the shape of their bodies."""

from collections.abc import Callable

from logitgate_adapter.contract import openai_decisions, system_one
from logitgate_adapter.contract.questions import Asked, Json
from logitgate_adapter.contract.served import ServedDecisions

Parser = Callable[[Json, ServedDecisions], Asked]

PARSERS: dict[str, Parser] = {
    system_one.ROUTE: system_one.parse_system_one,
    openai_decisions.ROUTE: openai_decisions.parse_openai,
}


def parser_for(document: Json) -> Parser | None:
    """Tells the API of a body that came to /invocations. A body of rows has none."""
    if "questions" not in document:
        return None
    is_openai = "input" in document or isinstance(document["questions"], list)
    return PARSERS[
        openai_decisions.ROUTE if is_openai and "state" not in document else system_one.ROUTE
    ]
