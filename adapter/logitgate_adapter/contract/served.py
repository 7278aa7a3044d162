"""Tells which named decision a framework's question means, and refuses one that nearly does."""

import re
from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass
from difflib import SequenceMatcher

from logitgate_adapter.contract.decisions import NamedDecision
from logitgate_adapter.contract.errors import Code, RequestError, quoted
from logitgate_adapter.contract.fields import Fields

NONE_OPTIONS = ("none", "none_")
"""What Pydantic AI adds to an optional field's options. It takes the first that is free."""
NONE_DESCRIPTION = "None of these."

_TRUTHS = {"true": "true", "yes": "true", "false": "false", "no": "false"}
_SEPARATORS = re.compile(r"[\s._-]")
_LIKENESS = 0.8
_SHOWN = 8


@dataclass(frozen=True, kw_only=True)
class Match:
    """A decision, with the way in which one question spells its options."""

    decision: str
    fields: Fields
    keys: Mapping[str, str]
    """The question's key for each option that it lists. It may leave out those that abstain."""
    none: str | None = None
    """The question's key for no answer, if it has one."""


class ServedDecisions:
    """A release's decisions, by every spelling of their names that a question may use."""

    def __init__(
        self, decisions: Iterable[NamedDecision] = (), taught: Mapping[str, Fields] | None = None
    ) -> None:
        """`taught` has the shape of the states from which each head learned."""
        self._taught = taught or {}
        self._by_spelling: dict[str, list[NamedDecision]] = {}
        for decision in decisions:
            self._by_spelling.setdefault(_folded(decision.name), []).append(decision)

    def match(self, name: str, keys: Mapping[str, object], *, boolean: bool) -> Match | None:
        """Returns None for a caller's own question. `keys` has each option's description."""
        if not (decision := self._named(name)):
            self._refuse_near_miss(name, keys, boolean)
            return None
        listed = _spellings(decision, keys, boolean)
        ids = [option.id for option in decision.options]
        none = _none(decision, keys)
        missing = [it for it in ids if it not in listed and it not in decision.abstain]
        extra = [it for it in keys if it not in listed.values() and it != none]
        if missing or extra or not listed:
            faults = {"lacks": missing, "adds": extra}
            fault = " and ".join(f"{verb} {_some(its)}" for verb, its in faults.items() if its)
            raise RequestError(
                Code.INVALID_QUESTION,
                f"this names the decision {decision.name}, but "
                + (fault if keys and fault and not boolean else "is of another type"),
                f"ask for a choice of {_some(ids)}, or give the question another name",
            )
        fields = decision.fields or self._taught.get(decision.name)
        return Match(decision=decision.name, fields=fields, keys=listed, none=none)

    def _named(self, name: str) -> NamedDecision | None:
        """Pydantic AI puts the names of a field's route and parents before its own, with dots."""
        for spelling in _endings(name):
            found = self._by_spelling.get(_folded(spelling), [])
            found = [it for it in found if it.name == spelling] or found
            if found[1:]:
                cause = f"this could be any of the decisions {_some([it.name for it in found])}"
                raise RequestError(Code.INVALID_QUESTION, cause, "spell one of them exactly")
            if found:
                return found[0]
        return None

    def _refuse_near_miss(self, name: str, keys: Collection[str], boolean: bool) -> None:
        """Such a question would get an answer that looks like the decision's, and is not."""
        own, parents = _folded(name.rpartition(".")[2]), _endings(name.rpartition(".")[0])
        folded_keys, folded_parents = set(map(_folded, keys)), set(map(_folded, parents))
        for spelling, decisions in self._by_spelling.items():
            for decision in decisions:
                options = {_folded(option.id) for option in decision.options}
                if boolean:
                    shares_options = bool(_spellings(decision, keys, boolean))
                else:
                    shares_options = bool(options & folded_keys - set(NONE_OPTIONS))
                # Pydantic AI asks about each option of a list apart, as `field.option`.
                is_inside = any(_alike(it, spelling) for it in folded_parents if it)
                asks_a_part = is_inside and (own in options or (shares_options and not boolean))
                if asks_a_part or (shares_options and _alike(own, spelling)):
                    raise RequestError(
                        Code.INVALID_QUESTION,
                        f"this resembles the decision {decision.name}, and would not be certified",
                        "ask for one choice under that name, or give the question a distinct name",
                    )


def is_name_of(question: str, decision: str) -> bool:
    return _folded(decision) in map(_folded, _endings(question))


def _spellings(decision: NamedDecision, keys: Collection[str], boolean: bool) -> dict[str, str]:
    ids = [option.id for option in decision.options]
    if not boolean:
        return {it: it for it in ids if it in keys}
    truths = {it: _TRUTHS[it.lower()] for it in ids if it.lower() in _TRUTHS}
    return truths if sorted(truths.values()) == ["false", "true"] else {}


def _none(decision: NamedDecision, keys: Mapping[str, object]) -> str | None:
    """The decision's own `none` counts only if it abstains, and Pydantic AI reads it as `None`."""
    ids = {option.id for option in decision.options}
    for key in reversed(NONE_OPTIONS):
        stands_for_none = key in decision.abstain and keys.get(key) == NONE_DESCRIPTION
        if key in keys and (key not in ids or stands_for_none):
            return key
    return None


def _folded(name: str) -> str:
    return _SEPARATORS.sub("", name).casefold()


def _endings(name: str) -> list[str]:
    parts = name.split(".")
    return [".".join(parts[start:]) for start in range(len(parts))]


def _alike(one: str, other: str) -> bool:
    shorter, longer = sorted((one, other), key=len)
    contained = len(shorter) > 3 and shorter in longer
    return contained or SequenceMatcher(None, one, other).ratio() >= _LIKENESS


def _some(names: list[str]) -> str:
    more = f" and {len(names) - _SHOWN} more" if names[_SHOWN:] else ""
    return ", ".join(map(quoted, names[:_SHOWN])) + more
