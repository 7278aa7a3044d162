"""Failures that the command line reports as a message and an exit status.

LogitgateError          any failure, with a `cause`, a `fix` and a `code`
    InputError          the user's input cannot be used; FileError lists a file's faults
    AwsError            AWS refused a call (logitgate.aws.account)
    RefusedError        a server refused a request (logitgate.client)
    UnreachableError    no server answered (logitgate.client)
    BuildError          a model or an image could not be made (logitgate_build.errors)
    StartupError        the server cannot start (logitgate_adapter.contract.errors)
    RequestError        the server will not score a request (the same)
"""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from difflib import get_close_matches

from logitgate_adapter.contract.errors import LogitgateError

__all__ = ["MAX_PROBLEMS", "FileError", "InputError", "LogitgateError", "Problem", "suggest"]

MAX_PROBLEMS = 20
"""Reading a file of rows or cases stops after this many problems."""
_NAMES_SHOWN = 8


class InputError(LogitgateError):
    """An argument, a file or another input from the user cannot be used."""

    exit_status = 2
    code: str | None = "bad_input"


@dataclass(frozen=True, order=True)
class Problem:
    """One fault in a file, with the line on which it was found."""

    file: str
    line: int
    message: str

    def __str__(self) -> str:
        return f"{self.file}:{self.line}: {self.message}"


class FileError(InputError):
    """One or more files have faults. `problems` lists them all, sorted by file and line."""

    code = "bad_file"

    def __init__(self, problems: Iterable[Problem]) -> None:
        self.problems = sorted(set(problems))
        super().__init__("\n".join(map(str, self.problems)))


def nearest_name(given: str, known: Iterable[str]) -> str | None:
    """Returns the known name that `given` is probably a misspelling of, or None."""
    names = {name.lower(): name for name in known}
    matches = get_close_matches(given.lower(), names, n=1, cutoff=0.7)
    return names[matches[0]] if matches else None


def suggest(given: str, known: Iterable[str], *, otherwise: str | None = None) -> str:
    """Returns the fix for an unknown name.

    It offers the nearest known name. If none is near, it is `otherwise`, or a list of them all.
    """
    names = list(dict.fromkeys(known))
    if nearest := nearest_name(given, names):
        return f'did you mean "{nearest}"?'
    return otherwise or (f"choose from {', '.join(names)}" if names else "there are none yet")


def listed(names: Sequence[str]) -> str:
    """Joins names for a message, and counts those that would make it too long."""
    more = len(names) - _NAMES_SHOWN
    return ", ".join(names[:_NAMES_SHOWN]) + (f" and {more} more" if more > 0 else "")
