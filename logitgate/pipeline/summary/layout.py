"""Fits the sections of a summary into a few lines, and folds the whole of them beneath."""

from collections.abc import Callable, Sequence
from textwrap import indent

from logitgate.pipeline.markdown import clipped, folded
from logitgate.pipeline.summary.phrases import Names
from logitgate.pipeline.summary.sections import Section

MAX_LINES = 14
"""The most lines in the list. With the heading and the fold's title, the summary is under 20."""
MAX_DETAILS = 4
MAX_NAMES = 3
MAX_ALERT_BYTES, MAX_FOLD_BYTES = 100_000, 300_000


def alert_blocks(alerts: Sequence[Section]) -> list[str]:
    """Returns a quoted list with all of each section, however many lines that takes."""
    text = clipped(_bullets(alerts, [len(it.details) for it in alerts]), MAX_ALERT_BYTES)
    return [indent(text, "> ")] if alerts else []


def summary_blocks(sections: Callable[[Names], Sequence[Section]]) -> list[str]:
    """Returns the short list and, if that leaves anything out, a fold with the whole list."""
    short, whole = sections(Names(MAX_NAMES)), sections(Names())
    shown = _bullets(short, _shares(short))
    everything = _bullets(whole, [len(it.details) for it in whole])
    if shown == everything:
        return [shown]
    return [shown, folded("The full lists", clipped(everything, MAX_FOLD_BYTES))]


def _shares(sections: Sequence[Section]) -> list[int]:
    """Deals the spare lines to the sections in turn, and returns how many details each shows."""
    shares = [0] * len(sections)
    spare = MAX_LINES - len(_bullets(sections, shares).splitlines())
    turns = [
        place
        for turn in range(MAX_DETAILS)
        for place, section in enumerate(sections)
        if turn < len(section.details)
    ]
    return [turns[:spare].count(place) for place in range(len(sections))]


def _bullets(sections: Sequence[Section], shares: Sequence[int]) -> str:
    lines = []
    for section, share in zip(sections, shares, strict=True):
        if section.line:
            lines.append(f"- **{section.title}:** {section.line}")
            lines += [f"  - {detail}" for detail in section.details[:share]]
    if same := [it.title.lower() for it in sections if not it.line]:
        lines.append(f"- **No change:** {', '.join(same)}.")
    return "\n".join(lines)
