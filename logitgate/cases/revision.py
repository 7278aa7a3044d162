"""Gives a decision new options, cases and examples, in private files and one edit of its own.

No file of labels is ever changed or deleted. Each new one is named by its content, and the
decision's file is edited last, so a run that is cut short leaves the decision as it was.
"""

import hashlib
import json
import posixpath
from collections.abc import Sequence
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

from pydantic import ValidationError

from logitgate.cases.case import Case
from logitgate.cases.draft import option_entry
from logitgate.cases.keys import keep_private, lasting_key
from logitgate.cases.private import path_from
from logitgate.errors import InputError
from logitgate.files.columns import fold
from logitgate.manifest import Cases, Columns, Decision
from logitgate.manifest.decision import DECISIONS_FOLDER
from logitgate.manifest.discovery import decision_path
from logitgate.manifest.edit import Changes, apply_changes, merged
from logitgate.manifest.explain import fault_message

_OF_ONE_FILE = dict.fromkeys(["sheet", "encoding", "cache"])


class Revision:
    """The changes so far to one decision. Its file is left alone until `write`."""

    def __init__(self, folder: Path, name: str, decision: Decision) -> None:
        self._folder, self._name, self._before = folder, name, decision
        self.path = decision_path(folder, name)
        self.key = lasting_key(folder, name, decision)
        self._keys: dict[str, Any] = {}
        self._options: list[dict[str, Any]] = []
        self._cases: dict[str, Any] = {}
        self._examples: dict[int, dict[str, Any]] = {}
        columns = decision.reading
        changes: dict[str, str | None] = {"id": None} if columns.id == columns.group else {}
        headings = decision.fields or [str(columns.state)]
        if fold(columns.label or "label") in map(fold, headings):
            changes["label"] = "case label"  # The answer must not overwrite a part of the state.
        self._columns = columns.model_copy(update=changes)

    @property
    def decision(self) -> Decision:
        fields = self._before.model_dump(exclude_defaults=True)
        try:
            return Decision.model_validate(merged(fields, self._changes(self._root)))
        except ValidationError as error:
            fault = error.errors()[0]
            cause = f"{self._name} cannot take these {fault['loc'][0]}: {fault_message(fault)}"
            raise InputError(cause, "merge some of the new labels") from None

    def add_options(self, labels: Sequence[str]) -> None:
        self._options += map(option_entry, labels)

    def set_cases(self, cases: Sequence[Case]) -> None:
        self._cases = self._stored(cases, "cases") | _OF_ONE_FILE
        columns = self._columns.model_dump()
        if not (earlier := self._before.cases):
            columns = {key: it for key, it in columns.items() if it}
            self._keys["columns"] = None
        elif earlier.remote:
            self._keys["share_to"] = posixpath.dirname(earlier.source)
        if self._columns != (earlier.columns if earlier else Columns()):
            self._cases["columns"] = columns

    def add_examples(self, rows: Sequence[Case] | Cases, *, older: bool, related: bool) -> None:
        """Adds rows, or a file that the decision has already. See `Cases.older`.

        Rows that are not `related` are from other tickets than any case.
        """
        if isinstance(rows, Cases):
            entry = rows.model_dump(exclude_defaults=True)
        else:
            entry = self._stored(rows, "examples")
        entry |= {} if related else {"columns": {"group": "none"}}
        place = max([len(self._before.examples) - 1, *self._examples]) + 1
        self._examples[place] = entry | ({"older": True} if older else {})

    def outdate_examples(self, place: int, relabelled: Sequence[Case] | None) -> None:
        """Marks one of the files of examples as older than the cases, and may replace its rows."""
        source = self._before.examples[place]
        if relabelled:
            entry = self._stored(relabelled, "examples") | _OF_ONE_FILE | {"columns": None}
            self._examples[place] = entry | {"older": True}
        elif not source.older:
            self._examples[place] = {"source": source.source, "older": True}

    def write(self, *, only_check: bool = False) -> None:
        apply_changes(self.path, self._changes(self.path.parent), only_check=only_check)

    @property
    def _root(self) -> Path:
        return self._folder / DECISIONS_FOLDER

    def _changes(self, parent: Path) -> Changes:
        """A loaded decision's paths start from the folder of all, and a file's from its own."""

        def placed(entry: dict[str, Any]) -> dict[str, Any]:
            source = entry["source"]
            return entry | {
                "source": source if "://" in source else path_from(parent, self._root / source)
            }

        changes = dict(self._keys)
        if self._options:
            changes["options"] = dict(enumerate(self._options, len(self._before.options)))
        if self._cases:
            changes["cases"] = placed(self._cases)
        if examples := {place: placed(it) for place, it in sorted(self._examples.items())}:
            changes["examples"] = examples if self._before.examples else list(examples.values())
        return changes

    def _stored(self, cases: Sequence[Case], kind: str) -> dict[str, Any]:
        keep_private(self._folder, self.key.file_name, self.key.secret)
        self._keys["hash_key"] = self.key.id
        data = _as_file(cases, self._columns)
        checksum = hashlib.sha256(data).hexdigest()
        file = keep_private(self._folder, f"{self._name}-{kind}-{checksum[:12]}.jsonl", data)
        return {"source": path_from(self._root, file), "sha256": checksum}


def _as_file(cases: Sequence[Case], columns: Columns) -> bytes:
    """Uses the decision's own headings, so that it goes on reading exports that have them."""
    named = columns.named

    def record(case: Case) -> dict[str, Any]:
        fields: dict[str, Any] = dict.fromkeys(named[it] for it in ("group", "time") if it in named)
        for place, _, id in (ticket.partition(" ") for ticket in case.tickets):
            if place == "0" or id != case.row.id:
                fields[named.get("group", f"ticket id ({int(place) + 1})")] = id
        if case.time is not None:
            moment = datetime.fromtimestamp(case.time, UTC)
            fields[named.get("time", "timestamp")] = moment.isoformat()
        state, heading = case.row.state, named.get("state", "state")
        fields |= (
            state if isinstance(heading, tuple) and isinstance(state, dict) else {heading: state}
        )
        return fields | {
            named.get("id", "id"): case.row.id,
            named.get("label", "label"): case.label,
        }

    return "".join(json.dumps(record(it), ensure_ascii=False) + "\n" for it in cases).encode()
