"""Prepares text for a terminal: without control characters, in columns, or as a command."""

import os
import shlex
import sys
import textwrap
from collections.abc import Callable, Sequence
from pathlib import Path

DEFAULT_MANIFESTS = Path("manifests")
CI_VARIABLES = ("CI", "CODEBUILD_BUILD_ID", "JENKINS_URL", "TF_BUILD")
_COLUMNS = 100
Say = Callable[[str], None]
"""A callback that shows the user one line about work in progress."""


def in_ci() -> bool:
    """Says whether output goes to a CI log, by the variables that CI systems set."""
    return any(os.getenv(it, "").lower() not in ("", "0", "false") for it in CI_VARIABLES)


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


def command_line(manifests: Path | str, *words: object) -> str:
    """Returns a logitgate command that the user can paste, and that reads these manifests."""
    folder = () if Path(manifests) == DEFAULT_MANIFESTS else ("--manifests", manifests)
    return shlex.join(map(str, ("logitgate", *words, *folder)))


def one_line(text: str, width: int = 100) -> str:
    """Makes a user's text printable, and cuts it to `width` characters."""
    clean = printable(text[: width + 1])
    return clean if len(text) <= width else clean[: width - 3] + "..."


def screen(blocks: Sequence[Sequence[str]]) -> str:
    return "\n\n".join("\n".join(map(printable, block)) for block in blocks if block)


def wrapped(text: str) -> Sequence[str]:
    return textwrap.wrap(text, _COLUMNS, break_long_words=False, break_on_hyphens=False)
