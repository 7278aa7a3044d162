"""Text for a terminal: harmless, and in columns."""

from collections.abc import Callable, Sequence

Say = Callable[[str], None]
"""Tells the user one line about work in progress."""


def printable(text: str) -> str:
    """With nothing in it that a terminal would act on."""
    return "".join(character if character.isprintable() else " " for character in text)


def aligned(rows: Sequence[Sequence[str]]) -> list[str]:
    cells = [list(map(printable, row)) for row in rows]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    return ["  ".join(map(str.ljust, row, widths)).rstrip() for row in cells]
