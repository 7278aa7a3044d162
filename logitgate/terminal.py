"""Prepares text for a terminal, by removing control characters and aligning columns."""

from collections.abc import Callable, Sequence

Say = Callable[[str], None]
"""A callback that shows the user one line about work in progress."""


def printable(text: str) -> str:
    """Replaces each unprintable character with a space, so that text cannot control a terminal."""
    return "".join(character if character.isprintable() else " " for character in text)


def aligned(rows: Sequence[Sequence[str]]) -> list[str]:
    """Returns one line for each row, with the cells padded so that the columns line up."""
    cells = [list(map(printable, row)) for row in rows]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    return ["  ".join(map(str.ljust, row, widths)).rstrip() for row in cells]


def shortened(name: str, width: int = 40) -> str:
    """Leaves out the middle of a long name, since similar names often differ only at one end."""
    return name if len(name) <= width else f"{name[: width // 2 - 3]}...{name[-width // 2 :]}"
