"""Matches the labels in a file to a decision's options."""

import re
from collections.abc import Mapping, Sequence
from decimal import Decimal
from difflib import get_close_matches
from itertools import zip_longest
from operator import ne

from logitgate.files.columns import fold_label
from logitgate.manifest.decision import ANY_LABEL
from logitgate_adapter.contract.errors import quoted

_NUMBER = re.compile(r"-?[0-9]{1,30}(\.[0-9]{1,30})?")
_LISTED = 12
_SHORT_WORD = 4


def cell(value: object) -> str:
    """Returns a table cell as stripped text, which is empty for a missing value."""
    if isinstance(value, float) and value.is_integer():
        value = int(value)
    return "" if value is None else str(value).strip()


def label_text(value: object) -> str:
    """Returns a field's one label, or "" if it has none. Labelling tools save it in a list."""
    if isinstance(value, list):
        if value[1:]:
            raise ValueError(
                f"this has {len(value)} labels; keep one, or name the first by ending the label's "
                "column in .0"
            )
        return label_text(value[0]) if value else ""
    if isinstance(value, dict):
        keys = ", ".join(map(quoted, list(value)[:_LISTED]))
        raise ValueError(f"this label is an object ({keys}); end the label's column in .KEY")
    return cell(value)


def match_label(text: object, option_ids: Sequence[str], folded: Mapping[str, str] = {}) -> str:
    """Returns the id of the option that a label means, or raises `ValueError` with the nearest.

    `folded` is the decision's `folded_labels`, which gives other labels an option.
    """
    if not (label := label_text(text)):
        raise ValueError("this has no label; add one, or remove the row")
    if label in option_ids:
        return label
    if (plain := fold_label(label)) in folded:
        return folded[plain]
    alike = [name for name in option_ids if fold_label(name) == plain]
    if len(alike) == 1:
        return alike[0]
    if number := _NUMBER.fullmatch(label):  # pandas writes 1 as 1.0 if any label is missing.
        meanings = {**folded, **{name: name for name in option_ids}}
        if len(same := {it for key, it in meanings.items() if _is_number(key, label)}) == 1:
            return same.pop()
    if ANY_LABEL in folded and not alike:
        return folded[ANY_LABEL]
    if number:
        listed = ", ".join(option_ids[:_LISTED]) + (", ..." if option_ids[_LISTED:] else "")
        raise ValueError(
            f"the label {label} is none of the options ({listed}); name a column that has their "
            f"ids, or give its option labels: [{label}]"
        )
    names = {fold_label(name): name for name in option_ids}
    nearest = names[get_close_matches(plain[:256], names, n=1, cutoff=0)[0]]
    raise ValueError(
        f"the label {quoted(label)} is not an option; the nearest is {quoted(nearest)}"
    )


def is_slip(label: str, other: str) -> bool:
    """Says whether two labels differ only in punctuation, or by one slip in a long word.

    Real names are often alike too, as "Tier 1" and "Tier 2" or "Sales UK" and "Sales US" are.
    """
    first, second = (re.findall(r"[^\W_]+|[+#]|-(?=\d|$)", it.casefold()) for it in (label, other))
    if "".join(first) == "".join(second):
        return bool(first)
    differing = [pair for pair in zip_longest(first, second, fillvalue="") if len({*pair}) > 1]
    if len(differing) != 1 or not all(it.isalpha() for it in differing[0]):
        return False
    short, long = sorted(differing[0], key=len)
    swaps = (
        short[:at] + short[at + 1] + short[at] + short[at + 2 :] for at in range(len(short) - 1)
    )
    cuts = (long[:at] + long[at + 1 :] for at in range(len(long)))
    changed = len(short) == len(long) > _SHORT_WORD + 2 and sum(map(ne, short, long)) == 1
    return len(long) > _SHORT_WORD and (changed or long in swaps or short in cuts)


def _is_number(text: str, number: str) -> bool:
    return bool(_NUMBER.fullmatch(text)) and Decimal(text) == Decimal(number)
