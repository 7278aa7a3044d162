"""Replaces the identifiers in private teaching cases with made-up ones of the same form."""

import random
import re
import string
from collections import Counter, defaultdict
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

from logitgate.cases.case import Case
from logitgate.cases.profile import MIN_GROUPS

_IDENTIFIER = re.compile(r"(?<![\w.+-])[\w.+-]++(?=@\w)|\d{4,}")
"""The name in an e-mail address, or a long number."""


def disguised(cases: Sequence[Case]) -> list[Case]:
    """Returns the cases as a head may see them. Held-out cases are always scored as they are.

    A head is a sum over its cases' features. Where those differ only in a number, as in "my PIN is
    1234", the numbers could be solved for. What so few tickets have teaches nothing anyway.
    """
    groups = defaultdict(set)
    for case in cases:
        for found in _identifiers(case.row.state) if case.key else ():
            groups[found].add(case.group_id)
    rare = {found for found, having in groups.items() if len(having) < MIN_GROUPS}
    forms = Counter[str]()

    def disguise(case: Case) -> Case:
        if rare.isdisjoint(_identifiers(case.row.state)):
            return case
        # The seed owes nothing to the identifiers, and stays the same as other cases come.
        forms[form := _IDENTIFIER.sub("", case.text)] += 1
        draw = random.Random(f"{forms[form]} {form}".encode(errors="replace"))

        def made_up(match: re.Match[str]) -> str:
            letters = string.digits[1:] if match[0].isdigit() else string.ascii_lowercase
            return "".join(draw.choices(letters, k=len(match[0]))) if match[0] in rare else match[0]

        state = _mapped(case.row.state, lambda text: _IDENTIFIER.sub(made_up, text))
        return replace(case, row=replace(case.row, state=state))

    return list(map(disguise, cases)) if rare else list(cases)


def _identifiers(value: Any) -> list[str]:
    if isinstance(value, dict | list):
        items = value.values() if isinstance(value, dict) else value
        return [found for item in items for found in _identifiers(item)]
    return _IDENTIFIER.findall(str(value)) if type(value) in (str, int) else []


def _mapped(value: Any, change: Callable[[str], str]) -> Any:
    if isinstance(value, dict):
        return {key: _mapped(item, change) for key, item in value.items()}
    if isinstance(value, list):
        return [_mapped(item, change) for item in value]
    return type(value)(change(str(value))) if type(value) in (str, int) else value
