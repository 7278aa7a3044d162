"""Reads and writes the file of a run.

It is JSON Lines: a header, which is all that a release needs, and then one line for each case.
"""

import hashlib
import json
from pathlib import Path
from typing import Any, Self

from pydantic import (
    ConfigDict,
    TypeAdapter,
    ValidationError,
    model_validator,
)

from logitgate.cases.case import SKIPPED
from logitgate.errors import InputError
from logitgate.evidence.runs import Run, RunHeader, Scored
from logitgate.files.writing import write_whole
from logitgate_adapter.contract.decisions import (
    stored_form,
)

FORMAT_VERSION = 1
LOOKS_FORMAT_VERSION = 2
"""The format that adds looks and heads. A run with neither is still written in format 1."""
GROUPS_FORMAT_VERSION = 3
"""The format that adds groups, repeats and dates. Its evidence has `facts`."""
KEYED_FORMAT_VERSION = 4
"""The format of a run on private cases, whose hashes are keyed."""
_MAX_HEADER_BYTES = 1 << 20


class _FirstLine(RunHeader):
    version: int
    sha256: str
    """The checksum of the lines that follow, which reveals a lost or edited case."""

    @model_validator(mode="after")
    def _one_hardware(self) -> Self:
        if self.policy and self.policy.hardware != self.origin.hardware:
            raise ValueError("its policy is for other hardware than its scores")
        if self.policy and self.policy.head != self.head:
            raise ValueError("its policy is for another head than its scores")
        return self


class UnreadableRunError(InputError):
    """The file at `path` is not a whole run in a format that this release reads."""

    code = "unreadable_run"

    def __init__(self, path: Path, cause: str, fix: str | None = None) -> None:
        super().__init__(f"{path} {cause}", fix)
        self.path = path


def write_run(path: Path, run: Run) -> None:
    """Writes a run's file atomically. The same run always gives the same bytes."""
    shared = run.header.option_ids
    blank = Scored(hash="", label="", option_ids=shared)
    defaults = [(key, getattr(blank, key)) for key in Scored.__slots__]
    body = "".join(
        json.dumps(
            {key: value for key, usual in defaults if (value := getattr(case, key)) != usual}
        )
        + "\n"
        for case in run.cases
    ).encode()
    fields = run.header.model_dump(mode="json") | {"policy": stored_form(run.header.policy)}
    version = LOOKS_FORMAT_VERSION if run.header.head or run.header.look else FORMAT_VERSION
    if not run.header.hash_key:
        del fields["hash_key"]
    if run.header.hash_key:
        version = KEYED_FORMAT_VERSION
    elif run.header.facts or any(case.group or case.frequent or case.recency for case in run.cases):
        version = GROUPS_FORMAT_VERSION
    else:
        del fields["facts"]
        (fields["look"] or {}).pop("opened", None)
        (fields["terms"] or {}).pop("max_rare_miss", None)
    if version == FORMAT_VERSION:
        del fields["head"], fields["look"]
        (fields["terms"] or {}).pop("teaching", None)
    first = {"version": version, **fields, "sha256": hashlib.sha256(body).hexdigest()}
    write_whole(path, json.dumps(first).encode() + b"\n" + body)


def read_header(path: Path) -> RunHeader:
    """Reads only the first line of a run's file, so that it is quick even for a large run."""
    return _read(path, whole=False)[0]


def read_run(path: Path) -> Run:
    """Reads a whole run, and raises `UnreadableRunError` if it was edited or damaged."""
    first, body = _read(path, whole=True)
    body = body.replace(b"\r\n", b"\n").rstrip()  # Git and editors may change line endings.
    if hashlib.sha256(body + b"\n" if body else b"").hexdigest() != first.sha256:
        raise UnreadableRunError(
            path, "has cases that were edited, added or lost", "score them again"
        )
    adapter = TypeAdapter(list[Scored], config=ConfigDict(allow_inf_nan=False))
    try:
        lines = [{"option_ids": first.option_ids, **json.loads(line)} for line in body.splitlines()]
        cases = adapter.validate_python(lines)
    except (ValueError, TypeError) as error:
        raise _faulty(path, error) from None
    for case in cases:
        named = {case.label, case.chosen or case.label} - {SKIPPED}
        if not named.issubset(case.option_ids) or len(case.logits) not in (0, len(case.option_ids)):
            raise _faulty(path, ValueError(f"case {case.name} does not fit its options"))
    return Run(RunHeader(**{key: getattr(first, key) for key in RunHeader.model_fields}), cases)


def _read(path: Path, *, whole: bool) -> tuple[_FirstLine, bytes]:
    try:
        with path.open("rb") as file:
            line, body = file.readline(_MAX_HEADER_BYTES), file.read() if whole else b""
        fields: Any = json.loads(line)
        version = fields["version"]
    except OSError as error:
        raise UnreadableRunError(
            path, f"cannot be read ({error.strerror})", "check the path and its permissions"
        ) from None
    except (ValueError, TypeError, KeyError, RecursionError):
        fix = "make one with logitgate eval --out, or logitgate certify"
        raise UnreadableRunError(path, "is not a saved run", fix) from None
    if version not in range(FORMAT_VERSION, KEYED_FORMAT_VERSION + 1):
        raise UnreadableRunError(
            path, f"has format {version}, which needs a newer logitgate", "upgrade logitgate"
        )
    try:
        return _FirstLine.model_validate(fields), body
    except ValidationError as error:
        raise _faulty(path, error) from None


def _faulty(path: Path, error: Exception) -> UnreadableRunError:
    detail = str(error)
    if isinstance(error, ValidationError):
        fault = error.errors()[0]
        detail = f"{'.'.join(map(str, fault['loc']))} {fault['msg']}".strip()
    return UnreadableRunError(
        path, f"is damaged ({detail})", "restore it, or score the cases again"
    )
