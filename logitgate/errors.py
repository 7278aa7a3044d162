"""Failures that the command line reports as a message and an exit status."""

from collections.abc import Iterable
from dataclasses import dataclass
from difflib import get_close_matches

__all__ = ["FileError", "InputError", "LogitgateError", "Problem"]

MAX_PROBLEMS = 20
"""The reading of a file of rows or cases stops at so many."""


class LogitgateError(Exception):
    """An operation failed. Its message gives the cause, and then the fix if there is one.

    A program should branch on the class or on `code`, since a later release may reword a message.
    """

    exit_status = 1
    code: str | None = "failed"
    """Names the kind of failure. If a server or AWS refused, it is the code that they gave."""

    def __init__(self, cause: str = "", fix: str | None = None, code: str | None = None) -> None:
        separator = "\n" if "\n" in str(cause) else "; "  # After a list, the fix has its own line.
        super().__init__(f"{cause}{separator}{fix}" if fix else cause)
        self.cause, self.fix, self.code = cause, fix, code or self.code


class InputError(LogitgateError):
    """What the user gave cannot be used."""

    exit_status = 2
    code: str | None = "bad_input"


@dataclass(frozen=True, order=True)
class Problem:
    file: str
    line: int
    message: str

    def __str__(self) -> str:
        return f"{self.file}:{self.line}: {self.message}"


class FileError(InputError):
    """Everything that is wrong with some files, by file and line."""

    code = "bad_file"

    def __init__(self, problems: Iterable[Problem]) -> None:
        self.problems = sorted(set(problems))
        super().__init__("\n".join(map(str, self.problems)))


def nearest_name(given: str, known: Iterable[str]) -> str | None:
    """Returns the known name of which `given` looks like a misspelling, if there is one."""
    names = {name.lower(): name for name in known}
    matches = get_close_matches(given.lower(), names, n=1, cutoff=0.7)
    return names[matches[0]] if matches else None


def suggest(given: str, known: Iterable[str], *, otherwise: str | None = None) -> str:
    """Returns the fix for an unknown name: the nearest one, or else `otherwise` or all of them."""
    names = list(known)
    if nearest := nearest_name(given, names):
        return f'did you mean "{nearest}"?'
    return otherwise or (f"choose from {', '.join(names)}" if names else "there are none yet")
