"""Writes one result for each row, as JSON Lines or CSV, in a file that a later run can resume.

Each line has a hash of its row and of the target. A later run compares the hashes with its own
input, and continues after the last line. If they do not match, or if the target now answers with
another model, wording or policy, it leaves the file alone.
"""

import codecs
import csv
import hashlib
import io
import json
import re
from collections import Counter
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any, BinaryIO, NoReturn

from filelock import Timeout

from logitgate.bulk.rows import AnyRow, BadRow
from logitgate.errors import InputError
from logitgate.files.spreadsheets import csv_line, inert
from logitgate.files.writing import locked, naming
from logitgate_adapter.contract.wire import is_named

FORMAT_VERSION = 1
COLUMNS = (
    *("id", "state", "choice", "probability", "action", "confidence", "reason", "spot_check"),
    *("probabilities", "release", "fallback", "error", "code", "row_hash"),
)

_START_AGAIN = "remove the file to start again, or choose another --out"

ResultLine = Mapping[str, Any]
"""One line of a results file: the server's result, or else `id`, `error` and `code`."""

_NOISE = 0.05
"""How far a probability may move between two runs of one model, as on another kind of hardware."""


class ChangedError(InputError):
    """The target no longer answers as it did when the file was begun."""


class ResultFile:
    """An open results file, which counts the rows that were answered and refused."""

    def __init__(self, file: BinaryIO, name: str, target: str) -> None:
        self.counts = Counter({"answered": 0, "refused": 0})
        self._file, self._name, self._target = file, name, target
        self._is_csv = name.lower().endswith(".csv")
        self._latest: dict[object, tuple[dict[str, Any], ResultLine]] = {}
        """For each decision, the last row that the target itself answered, and its line."""

    def resume(self, rows: Iterator[AnyRow]) -> int:
        """Consumes the rows whose results are already in the file, and returns their number.

        A last line that an interrupted run left incomplete is removed.
        """
        header = codecs.BOM_UTF8 + csv_line(COLUMNS) if self._is_csv else b""
        self._file.seek(0)
        if not header.startswith(found := self._file.read(len(header))):
            raise self._foreign(1)
        self._file.write(header[len(found) :])
        for number, line in enumerate(self._file, 2 if header else 1):
            # Truncate JSON only if it starts as our lines do, so that an unrelated file is safe.
            if not line.endswith(b"\n") and (
                self._is_csv or b'{"row_hash": "'.startswith(line[:14])
            ):
                self._file.truncate(self._file.seek(-len(line), io.SEEK_CUR))
                break
            record, row = self._read(line), next(rows, None)
            if row is None or not self._is_result_of(record, row):
                raise self._foreign(number)
            self._count(record)
            if isinstance(row, dict) and _is_answer(record):
                self._latest[_decision_of(row)] = (row, record)
        return self.counts.total()

    def rows_to_recheck(self) -> list[dict[str, Any]]:
        """Returns a row of each decision in the file, to send again and pass to `confirm`."""
        return [row for row, _ in self._latest.values()]

    def confirm(self, row: AnyRow, record: ResultLine) -> None:
        """Raises unless a new result was made by what made the file's others of its decision."""
        if not (isinstance(row, dict) and _is_answer(record)):
            return
        earlier_row, earlier = self._latest.setdefault(_decision_of(row), (row, record))
        changed = what_changed(earlier, record)
        if row is earlier_row and answer_moved(_probabilities(earlier), record):
            changed = changed or "the model behind that address"
        if changed:
            self.refuse_mixing(changed)

    def refuse_mixing(self, changed: str) -> NoReturn:
        earlier = f"{self._name} has {self.counts.total():,} earlier results"
        raise ChangedError(f"{earlier}, and {changed} has changed since", _START_AGAIN)

    def write(self, row: AnyRow, record: ResultLine) -> None:
        record = {"row_hash": self._hash(row), **record}
        if self._is_csv:
            self._file.write(csv_line(_cells(row, record)))
        else:
            self._file.write(f"{json.dumps(record)}\n".encode())
        self._file.flush()
        self._count(record)

    def _is_result_of(self, record: ResultLine, row: AnyRow) -> bool:
        if not isinstance(row, BadRow):
            return record.get("row_hash") == self._hash(row)
        # The hash of a bad row covers its message, which another release may word differently.
        id = inert(row.id).encode(errors="backslashreplace").decode() if self._is_csv else row.id
        return "row_hash" in record and (record.get("id"), record.get("code")) == (id, row.code)

    def _count(self, record: ResultLine) -> None:
        self.counts["refused" if record.get("error") else "answered"] += 1

    def _read(self, line: bytes) -> ResultLine:
        try:
            if self._is_csv:
                return dict(zip(COLUMNS, next(csv.reader([line.decode()])), strict=True))
            return dict(json.loads(line))
        except (ValueError, TypeError, csv.Error):
            return {}

    def _hash(self, row: AnyRow) -> str:
        content = [row.id, row.problem.message] if isinstance(row, BadRow) else row
        digest = hashlib.sha256(json.dumps([self._target, content]).encode()).hexdigest()
        return f"v{FORMAT_VERSION}-{digest[:16]}"

    def _foreign(self, line: int) -> InputError:
        return InputError(
            f"{self._name}:{line}: this is not the result of the same row from the same target",
            _START_AGAIN,
        )


def check_suffix(path: Path) -> None:
    if path.suffix.lower() in (".gz", ".parquet", ".tsv", ".xls", ".xlsx"):
        raise InputError(f"cannot write {path.suffix} files", "end --out in .csv or .jsonl")


@contextmanager
def result_file(path: Path, target: str) -> Iterator[ResultFile]:
    """Locks and opens a results file, as CSV if its name ends in .csv and else as JSON Lines.

    Call `resume` on it before `write`.
    """
    check_suffix(path)
    try:
        lock = locked(path, timeout=0).acquire()
    except Timeout:
        raise InputError(f"another run is writing {path}", "wait for it to end") from None
    with lock:
        try:
            file = path.open("a+b")
        except OSError as error:
            raise InputError(f"cannot write {path}: {error.strerror}", "check the path") from None
        with naming(path), file:
            yield ResultFile(file, str(path), target)


def _is_answer(record: ResultLine) -> bool:
    """The fallback has a release of its own, and its lines say so."""
    return not (record.get("error") or record.get("fallback"))


def _decision_of(row: dict[str, Any]) -> object:
    return row["name"] if is_named(row) else None


def _probabilities(record: ResultLine) -> list[float]:
    shares = record.get("probabilities", [])
    if isinstance(shares, str):  # In a cell of a CSV file, each follows its option's id.
        return [float(it) for it in re.findall(r'": ([\d.e-]+)[,}]', shares)]
    return list(shares)


def _cells(row: AnyRow, record: ResultLine) -> list[object]:
    cells = {**record, "state": None if isinstance(row, BadRow) else row["state"]}
    if "option_ids" in record:
        shares = dict(zip(record["option_ids"], record["probabilities"], strict=True))
        choice = record.get("choice") or max(shares, key=shares.__getitem__)
        cells |= {"choice": choice, "probability": shares[choice], "probabilities": shares}
        cells["release"] = record.get("model", {}).get("release")
    return [cells.get(column) for column in COLUMNS]


def what_changed(old: Mapping[str, Any], new: Mapping[str, Any]) -> str | None:
    """Compares two results of one decision. A line of a CSV file has only the release's id."""
    before, now = _release(old), _release(new)
    if before == now:
        return None
    if not isinstance(old.get("model"), Mapping) or not now:
        return f"the model, a decision or its evidence (release {before}, now {now})"
    same_hardware = old["model"].get("hardware") == new["model"].get("hardware")
    if old["model"].get("fingerprint") != new["model"].get("fingerprint"):
        return "the model or its runtime"
    parts = {"decision_version": "question or options", "head": "head"}
    parts |= {"policy_version": "policy"} if same_hardware else {}
    changed = next((words for key, words in parts.items() if old.get(key) != new.get(key)), None)
    return changed and f"the {changed} of {new.get('name')}"


def answer_moved(old: list[float], new: Mapping[str, Any]) -> bool:
    """Compares two answers to one row, which is all there is to go by if no release is named."""
    pairs = zip(old, new["probabilities"], strict=False)
    return not _release(new) and any(abs(first - second) > _NOISE for first, second in pairs)


def _release(result: Mapping[str, Any]) -> str | None:
    model = result.get("model")
    return (model.get("release") if isinstance(model, Mapping) else result.get("release")) or None
