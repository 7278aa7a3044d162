"""Checks a server's answers and gives them types, so that malformed ones never reach a caller."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from logitgate.errors import LogitgateError
from logitgate_adapter.contract.decisions import Action
from logitgate_adapter.contract.wire import is_named


@dataclass(frozen=True, kw_only=True)
class Answer:
    """A server's answer to one row."""

    id: str
    choice: str
    """The id of the likeliest option."""
    probabilities: Mapping[str, float]
    """The probability of each option, by id. These are not calibrated."""
    endpoint: str
    """The server that answered: a SageMaker name, a URL, or "local"."""
    used_fallback: bool
    result: Mapping[str, Any] = field(repr=False)
    """The whole result, as the server sent it."""


@dataclass(frozen=True, kw_only=True)
class Verdict(Answer):
    """The answer to a named decision, which also says what to do with the choice."""

    action: Action
    """Whether to automate the choice, send it for review, or abstain."""
    reason: str
    """Why the server chose that action, such as "below_threshold"."""
    confidence: float
    """The probability of the choice, calibrated if there is evidence for the server's hardware."""
    spot_check: bool
    """Whether a person should check this automated answer too."""


def typed_answer(
    result: Mapping[str, Any], row: Mapping[str, Any], endpoint: str, *, used_fallback: bool
) -> Answer:
    """Turns a checked result into a `Verdict` for a named decision, or else into an `Answer`."""
    probabilities = dict(zip(result["option_ids"], result["probabilities"], strict=True))
    common = {
        "id": result["id"],
        "probabilities": probabilities,
        "endpoint": endpoint,
        "used_fallback": used_fallback,
        "result": result,
    }
    if not is_named(row):
        return Answer(**common, choice=max(probabilities, key=probabilities.__getitem__))
    return Verdict(
        **common,
        choice=result["choice"],
        action=Action(result["action"]),
        reason=result["reason"],
        confidence=result["confidence"],
        spot_check=result.get("spot_check") is True,
    )


def checked(result: object, row: Mapping[str, Any]) -> dict[str, Any]:
    """Returns the result if it is a well-formed answer to this row, and raises otherwise."""
    if not isinstance(result, dict):
        fault = "holds no result"
    elif result.get("id") != row["id"] or not _has_options_of(result, row):
        fault = "is for another row or other options"
    elif not _is_distribution(result.get("probabilities"), len(result["option_ids"])):
        fault = "holds no probabilities that sum to 1"
    elif is_named(row) and not _has_verdict(result):
        fault = "holds no valid choice, confidence and action"
    else:
        return result
    raise LogitgateError(f"the answer to row {row['id']} {fault}", "is this a decision server?")


def _has_options_of(result: Mapping[str, Any], row: Mapping[str, Any]) -> bool:
    ids = result.get("option_ids")
    if not is_named(row):
        return ids == [option["id"] for option in row["options"]]
    return (
        result.get("name") == row["name"]
        and isinstance(ids, list)
        and all(isinstance(name, str) for name in ids)
        and len(set(ids)) == len(ids)
    )


def _has_verdict(result: Mapping[str, Any]) -> bool:
    shares = zip(result["option_ids"], result["probabilities"], strict=True)
    return (
        (result.get("choice"), max(result["probabilities"])) in shares
        and _is_share(result.get("confidence"))
        and result.get("action") in list(Action)
        and isinstance(result.get("reason"), str)
    )


def _is_distribution(values: object, count: int) -> bool:
    return (
        isinstance(values, list)
        and len(values) == count
        and all(map(_is_share, values))
        and math.isclose(sum(values), 1, abs_tol=1e-3)
    )


def _is_share(value: Any) -> bool:
    return type(value) in (int, float) and 0 <= value <= 1
