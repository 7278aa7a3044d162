"""Keeps a decision's cases on this machine and out of git, pinned by their checksum."""

import csv
import hashlib
import io
import json
import os
import posixpath
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

from logitgate.cases.keys import keep_private, lasting_key, manifest_key, private_folder
from logitgate.cases.labels import cell, label_text
from logitgate.cases.read import cases_in, discreetly, row_fields
from logitgate.cases.storage import cases_bytes
from logitgate.errors import InputError, LogitgateError
from logitgate.files.columns import fold
from logitgate.files.git import in_history, keep_out_of_git
from logitgate.files.records import column
from logitgate.files.tables import Cells, is_workbook
from logitgate.manifest import Cases, Decision, load_decision, load_decisions
from logitgate.manifest.decision import DECISIONS_FOLDER, PRIVATE_FOLDER
from logitgate.manifest.discovery import decision_path
from logitgate.manifest.edit import apply_changes, read_or_start
from logitgate.manifest.yaml_file import Location
from logitgate.terminal import Say, in_ci
from logitgate_adapter.contract.decisions import short_hash


class Extract(NamedTuple):
    """The columns of an export that a decision uses, as a file of their own."""

    suffix: str
    data: bytes

    def place(self, parent: Path, name: str) -> Path:
        """Returns a path that holds nothing else, since an earlier copy may have corrections."""
        path = parent / f"{name}{self.suffix}"
        if path.exists() and path.read_bytes() != self.data:
            return self.place(parent, f"{name}-{short_hash(self.data.decode())[:6]}")
        return path


@discreetly()
def extract(name: str, decision: Decision, source: Cases, data: bytes) -> Extract:
    """Checks an export, and keeps its states, labels, ids, tickets and dates under their headings.

    A CSV stays one. Anything else becomes JSON Lines, in which no text can turn into a formula.
    """
    fields, folded = row_fields(decision.named(name)), decision.folded_labels
    records, found = cases_in(
        data,
        source.source,
        source,
        fields,
        folded=folded,
        dated=True,
        encoding_setting="--encoding",
    )
    rows = [record for _, record in records]
    named = {"state": "state", "label": "label", "id": "id"} | source.columns.named
    spelling: dict[str, Any] = {"state": lambda state: state, "label": label_text}
    parts = named.pop("state") if isinstance(named["state"], tuple) else ()
    table = {it: [row["state"][it] if "state" in row else "" for row in rows] for it in parts}
    table |= {
        heading: [spelling.get(key, cell)(row.get(key)) for row in rows]
        for key, heading in named.items()
        if any(key in row for row in rows)
    }
    for heading in filter(None, [*found.ticket_columns, found.time_column]):
        if fold(heading) not in map(fold, table):
            table[heading] = list(map(cell, column(records, heading)))
    lines = zip(*table.values(), strict=True)
    if isinstance(rows[0], Cells) and not is_workbook(data):
        csv.writer(text := io.StringIO(), lineterminator="\n").writerows([list(table), *lines])
        return Extract(".csv", text.getvalue().encode("utf-8-sig"))
    objects = (json.dumps(dict(zip(table, it, strict=True)), ensure_ascii=False) for it in lines)
    return Extract(".jsonl", "".join(f"{it}\n" for it in objects).encode(errors="backslashreplace"))


def replace_cases(folder: Path, name: str, source: Cases) -> Path:
    """Makes a private copy of an export the decision's cases, and returns the copy."""
    decision, path = load_decision(folder, name), decision_path(folder, name)
    given, earlier = source.columns.model_dump(exclude_none=True), decision.cases
    source = source.model_copy(update={"columns": decision.reading.model_copy(update=given)})
    given = given if earlier else source.columns.model_dump(exclude_none=True)
    changed = decision.model_copy(update={"cases": source})
    if changed.fields and any(set(it.state) != set(changed.fields) for it in decision.must_pass):
        fix = f"remove must_pass from {path}, and write it again with these fields afterwards"
        raise InputError(f"the must-pass cases of {name} have other fields than these columns", fix)
    kept = extract(name, changed, source, cases_bytes(source))
    try:
        key = lasting_key(folder, name, decision)
    except InputError:
        if earlier and earlier.remote:
            raise
        key = manifest_key(folder)  # The key was lost with the earlier cases.
    keep_private(folder, key.file_name, key.secret)
    copy = keep_private(folder, kept.place(folder / PRIVATE_FOLDER, name).name, kept.data)
    entry: dict[str, Any] = {"source": path_from(path.parent, copy), "columns": given}
    entry |= dict.fromkeys(["sheet", "encoding", "cache"])
    entry |= {"sha256": hashlib.sha256(kept.data).hexdigest()}
    remembered = (
        {"share_to": posixpath.dirname(earlier.source)} if earlier and earlier.remote else {}
    )
    change_files(path, {("cases",): entry}, hash_key=key.id, columns=None, **remembered)
    return copy


def unpinned_files(folder: Path, decision: Decision) -> dict[Location, tuple[Path, str]]:
    """Returns each private file on this machine that differs from its pin, with its checksum.

    Any file of a decision that has a key is private, unless it has been committed on purpose.
    """
    found: dict[Location, tuple[Path, str]] = {}
    for location, source in decision.files_by_location.items():
        file = Path(os.path.normpath(folder / DECISIONS_FOLDER / source.source))
        if source.remote or not file.is_file():
            continue
        if source.private or (decision.hash_key and not _is_meant_for_git(folder, file)):
            checksum = hashlib.sha256(file.read_bytes()).hexdigest()
            found |= {location: (file, checksum)} if checksum != source.sha256 else {}
    return found


def _is_meant_for_git(folder: Path, file: Path) -> bool:
    # A build may get a commit's files without its history.
    return in_ci() or in_history(file, folder) or is_public(folder, file)


def pin_private_files(folder: Path, name: str, say: Say) -> None:
    """Writes into a decision the checksums of `unpinned_files`, and the id of a key that lasts."""
    decision, path = load_decision(folder, name), decision_path(folder, name)
    if decision.private and not decision.hash_key and not in_ci():
        with suppress(LogitgateError):  # The evidence may be all that is needed.
            key = lasting_key(folder, name, decision)
            keep_private(folder, key.file_name, key.secret)
            change_files(path, {}, hash_key=key.id)
            decision = load_decision(folder, name)
            say(f"{path} now names the key of its hashes, so commit it")
    for location, (file, checksum) in unpinned_files(folder, decision).items():
        private_folder(folder)
        keep_out_of_git(file, folder.parent, say)
        change_files(path, {location: {"sha256": checksum}})
        say(f"{path} now pins {file} as it is today, so commit the decision")


def change_files(
    path: Path, entries: Mapping[Location, Mapping[str, Any]], **keys: str | None
) -> None:
    """Sets `keys` of a decision, and those of its files. A bare path gets the long form."""
    data: Any = read_or_start(path).data
    changes: dict[Any, Any] = dict(keys)
    for location, entry in entries.items():
        written, parent = data, changes
        for step in location:
            written = written[step] if isinstance(step, int) else written.get(step)
            parent = parent.setdefault(step, {})
        parent |= {"source": written} if isinstance(written, str) else {}
        parent |= {key: value for key, value in entry.items() if value != {}}
    apply_changes(path, changes)


def is_public(folder: Path, file: Path) -> bool:
    """Says whether a decision whose cases are in git names this file."""
    sources = (
        it for each in load_decisions(folder).values() if not each.private for it in each.files
    )
    return file.resolve() in ((folder / DECISIONS_FOLDER / it.source).resolve() for it in sources)


def path_from(parent: Path, file: Path) -> str:
    return Path(os.path.relpath(file, parent)).as_posix()
