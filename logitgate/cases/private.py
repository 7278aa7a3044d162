"""Keeps a decision's cases on this machine and out of git, pinned by their checksum."""

import csv
import io
import json
import os
import re
import shutil
import subprocess
from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple

from logitgate.cases.keys import keep_private, key_of, manifest_key, private_folder
from logitgate.cases.labels import cell, label_text
from logitgate.cases.read import cases_in, row_fields
from logitgate.cases.storage import cases_bytes, cases_checksum
from logitgate.errors import InputError
from logitgate.files.columns import fold
from logitgate.files.records import column
from logitgate.files.tables import Cells, is_workbook
from logitgate.manifest import Cases, Decision, load_decision, load_decisions
from logitgate.manifest.decision import DECISIONS_FOLDER, PRIVATE_FOLDER
from logitgate.manifest.discovery import decision_path
from logitgate.manifest.edit import apply_changes, read_or_start
from logitgate.manifest.yaml_file import Location
from logitgate_adapter.decisions import short_hash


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
    table = {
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
    given = source.columns.model_dump(exclude_none=True)
    if decision.cases:
        columns = decision.cases.columns.model_copy(update=given)
        source = source.model_copy(update={"columns": columns})
    kept = extract(name, decision, source, cases_bytes(source))
    try:
        key = key_of(folder, name, decision) or manifest_key(folder)
    except InputError:
        if decision.cases and decision.cases.remote:
            raise
        key = manifest_key(folder)  # The key was lost with the earlier cases.
    keep_private(folder, key.file_name, key.secret)
    copy = keep_private(folder, kept.place(folder / PRIVATE_FOLDER, name).name, kept.data)
    entry = {"source": path_from(path.parent, copy), "columns": given}
    change_files(path, {("cases",): entry | dict.fromkeys(["sheet", "encoding", "cache"])}, key.id)
    pin_private_files(folder, name)
    return copy


def unpinned_files(folder: Path, decision: Decision) -> dict[Location, tuple[Path, str]]:
    """Returns each private file on this machine that differs from its pin, with its checksum."""
    found = {}
    for location, source in decision.files_by_location.items():
        file = Path(os.path.normpath(folder / DECISIONS_FOLDER / source.source))
        if source.private and not source.remote and file.is_file():
            found[location] = file, cases_checksum(source, file.read_bytes())
    return {at: it for at, it in found.items() if it[1] != decision.files_by_location[at].sha256}


def pin_private_files(folder: Path, name: str) -> list[Path]:
    """Writes the checksums of `unpinned_files` into the decision, and returns those files."""
    decision = load_decision(folder, name)
    if changed := unpinned_files(folder, decision):
        private_folder(folder)
        in_s3 = any(it.remote for it in decision.files)  # They keep the key of their content.
        key = None if decision.hash_key or in_s3 else manifest_key(folder).id
        pins = {location: {"sha256": checksum} for location, (_, checksum) in changed.items()}
        change_files(decision_path(folder, name), pins, key)
    return [file for file, _ in changed.values()]


def change_files(
    path: Path, entries: Mapping[Location, Mapping[str, Any]], hash_key: str | None = None
) -> None:
    """Sets keys of the files that a decision names, and gives a bare path the long form."""
    data: Any = read_or_start(path).data
    changes: dict[Any, Any] = {"hash_key": hash_key} if hash_key else {}
    for location, entry in entries.items():
        written, parent = data, changes
        for step in location:
            written = written[step] if isinstance(step, int) else written.get(step)
            parent = parent.setdefault(step, {})
        parent |= {"source": written} if isinstance(written, str) else {}
        parent |= {key: value for key, value in entry.items() if value != {}}
    apply_changes(path, changes)


def is_committed(folder: Path, file: Path) -> bool:
    """Says whether a decision names this file as one that is kept in git."""
    sources = (it for decision in load_decisions(folder).values() for it in decision.files)
    paths = (folder / DECISIONS_FOLDER / it.source for it in sources if not it.private)
    return file.resolve() in map(Path.resolve, paths)


def path_from(parent: Path, file: Path) -> str:
    return Path(os.path.relpath(file, parent)).as_posix()


def ignore_export(folder: Path, export: Path) -> Path | None:
    """Keeps an export that lies in the project from being added to git. Returns any changed file.

    Git is asked first. Before there is a repository, the project is the manifest's parent folder.
    """
    export, project = export.resolve(), folder.resolve().parent
    ignore, line = export.with_name(".gitignore"), re.sub(r"[][*?\\ ]", r"\\\g<0>", export.name)
    command = ["git", "ls-files", "--others", "--exclude-standard", "--", f":(literal){export}"]
    if (project / ".git").exists() or any((it / ".git").exists() for it in project.parents):
        asked = shutil.which("git") and subprocess.run(command, cwd=project, capture_output=True)
        exposed = bool(asked.stdout) if asked else export.is_relative_to(project)
    else:
        exposed = export.is_relative_to(project)
    earlier = ignore.read_bytes() if ignore.exists() else b""
    if (
        not (exposed and export.is_file())
        or is_committed(folder, export)
        or os.fsencode(f"/{line}") in earlier.splitlines()
    ):
        return None
    with ignore.open("ab") as file:
        file.write(b"\n" * (earlier[-1:] not in b"\n") + os.fsencode(f"/{line}\n"))
    return ignore
