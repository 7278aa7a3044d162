"""Matches the labels in a file to a decision's options."""

from collections.abc import Mapping, Sequence
from difflib import get_close_matches

from logitgate.files.columns import fold_label
from logitgate.manifest.decision import ANY_LABEL
from logitgate_adapter.errors import quoted


def match_label(text: object, option_ids: Sequence[str], folded: Mapping[str, str] = {}) -> str:
    """Returns the id of the option that a label means, or raises `ValueError` with the nearest.

    `folded` is the decision's `folded_labels`, which gives other labels an option.
    """
    if text is None or not (label := str(text).strip()):
        raise ValueError("this has no label; add one, or remove the row")
    if label in option_ids:
        return label
    if (plain := fold_label(label)) in folded:
        return folded[plain]
    alike = [name for name in option_ids if fold_label(name) == plain]
    if len(alike) == 1:
        return alike[0]
    if ANY_LABEL in folded and not alike:
        return folded[ANY_LABEL]
    names = {fold_label(name): name for name in option_ids}
    nearest = names[get_close_matches(plain[:256], names, n=1, cutoff=0)[0]]
    raise ValueError(
        f"the label {quoted(label)} is not an option; the nearest is {quoted(nearest)}"
    )
