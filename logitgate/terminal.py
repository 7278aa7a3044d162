"""Prepares text for a terminal, by removing control characters and aligning columns."""

import os
import sys
from collections.abc import Callable, Sequence

CI_VARIABLES = ("CI", "CODEBUILD_BUILD_ID", "JENKINS_URL", "TF_BUILD")
Say = Callable[[str], None]
"""A callback that shows the user one line about work in progress."""


def in_ci() -> bool:
    """Says whether output goes to a CI log, by the variables that CI systems set."""
    return any(map(os.getenv, CI_VARIABLES))


def is_attended() -> bool:
    """Says whether output goes to a person's terminal, and so to no file or log."""
    return sys.stdout.isatty() and not in_ci()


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
