"""Pieces of Markdown in which a user's text stays text: code, folds, names, edits and money."""

import html
import json
import re
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass
from difflib import SequenceMatcher
from typing import Any

from logitgate.aws.instances import Range
from logitgate.terminal import printable, shortened

_CONTEXT_WORDS = 3
_VALUE_CHARS = 120
_WORD = re.compile(r"(?:[^\s\u2e80-\U0010ffff]+|\S)\s*")
"""A word with the space after it. In Chinese and Japanese, each character counts as one."""


def code(text: str) -> str:
    """Returns a code span, in which GitHub finds no markup, link or @-mention."""
    text = printable(text).strip() or " "
    ticks, space = _ticks(text, least=1), " " if "`" in text else ""
    return f"{ticks}{space}{text}{space}{ticks}"


def fenced(text: str) -> str:
    fence = _ticks(text, least=3)
    return f"{fence}text\n{text}\n{fence}"


def folded(title: str, markdown: str) -> str:
    return f"<details><summary>{html.escape(title)}</summary>\n\n{markdown}\n\n</details>"


def clipped(text: str, most_bytes: int) -> str:
    """Leaves out the last lines of a long text. It cuts no line, which could open a code span."""
    if len(data := text.encode()) <= most_bytes:
        return text
    kept = data[: data.rfind(b"\n", 0, most_bytes) + 1].decode()
    return f"{kept}\n... and {len(text) - len(kept):,} more characters"


def _ticks(text: str, *, least: int) -> str:
    return "`" * max([least, *(len(run) + 1 for run in re.findall("`+", text))])


@dataclass(frozen=True)
class Names:
    """Lists names as in a sentence. Beyond `most`, it counts them."""

    most: int | None = None

    def __call__(self, names: Collection[str]) -> str:
        words = [code(name) for name in sorted(names)[: self.most]]
        if rest := len(names) - len(words):
            words.append(f"{rest:,} more")
        return " and ".join(filter(None, [", ".join(words[:-1]), *words[-1:]]))

    def or_count(self, names: Collection[str], noun: str) -> str:
        """Gives all of the names or none, for a list that another line is likely to have begun."""
        return counted(len(names), noun) if self.most and len(names) > self.most else self(names)


def counted(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def changed(before: Any, after: Any) -> str:
    """Shows two values. Of two texts, it shows the words that differ and a few around them."""
    if isinstance(before, str) and isinstance(after, str):
        before, after = _differing(_WORD.findall(before), _WORD.findall(after))
    return f"{_value(before)} → {_value(after)}"


def dollars(cost: Range, *, signed: bool = False) -> str:
    def one(usd: float) -> str:
        sign = "-" if usd < 0 else "+" if signed and usd else ""
        return f"{sign}${abs(usd):,.{2 if 0 < abs(usd) < 10 else 0}f}"

    return " to ".join(dict.fromkeys(map(one, cost)))


def spread(values: Iterable[float | None], form: str, missing: str) -> str:
    """Shows the least and the greatest of some values, or just one if they look the same."""
    found = list(values)
    known = sorted(it for it in found if it is not None)
    ends = " to ".join(dict.fromkeys(format(it, form) for it in (*known[:1], *known[-1:])))
    return " or ".join(filter(None, [ends, missing if None in found else ""]))


def _value(value: Any) -> str:
    if value is None:
        return "none"
    text = value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)
    return code(shortened(text, _VALUE_CHARS))


def _differing(old: Sequence[str], new: Sequence[str]) -> tuple[str, str]:
    hunks = list(
        SequenceMatcher(None, old, new, autojunk=False).get_grouped_opcodes(_CONTEXT_WORDS)
    )
    if not hunks:
        return "".join(old), "".join(new)
    return (
        _pieces(old, [(hunk[0][1], hunk[-1][2]) for hunk in hunks]),
        _pieces(new, [(hunk[0][3], hunk[-1][4]) for hunk in hunks]),
    )


def _pieces(words: Sequence[str], spans: Sequence[tuple[int, int]]) -> str:
    text = " ... ".join("".join(words[start:end]).strip() for start, end in spans)
    return f"{'... ' if spans[0][0] else ''}{text}{' ...' if spans[-1][1] < len(words) else ''}"
