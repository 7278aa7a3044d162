"""Finds the heads that a team commits, and reads which cases taught each and how they fared.

The folder heads/DECISION/ holds one head for each model checksum and prompt version. The runtime is
not part of the name, so a laptop, a CPU and a GPU share a head.

A head's file also says which cases taught it, and how each fared out of fold. From that, the gate
checks that no held-out case taught, and orders the thresholds for any error rate.
"""

import hashlib
import struct
from collections.abc import Mapping, Sequence
from pathlib import Path

from logitgate.cases.case import Case
from logitgate.errors import InputError
from logitgate.evidence.runs import Scored
from logitgate.manifest import Decision
from logitgate_adapter.contract.head_file import SUFFIX, Array, HeadFile, unpack

HEADS_FOLDER = "heads"

HASH_DIGITS = 16
"""How much of a state's or a group's hash is kept."""
_CONFIDENCE_UNIT, _FAMILIARITY_UNIT = 32767, 1e4
_TYPES = {
    "hashes": "<u8",
    "labels": "|u1",
    "choices": "|u1",
    "confidence": "<i2",
    "familiarity": "<i2",
    "drawn": "|u1",
    "groups": "<u8",
    "frequent": "|u1",
    "recency": "|u1",
}
"""A head leaves out each of the last three if it would hold only zeros."""
_OPTIONAL = ("groups", "frequent", "recency")
_KEY = "taught.hash_key"
_CODES = {"<u8": "Q", "|u1": "B", "<i2": "h"}


class UnreadableHeadError(InputError):
    """A head's file is damaged, or is not the head that its name promises."""

    code = "unreadable_head"

    def __init__(self, path: Path, cause: str) -> None:
        super().__init__(
            f"{path} {cause}", "restore it, or run logitgate certify to learn it again"
        )


def head_path(folder: Path, name: str, sha256: str | None, prompt: str | None) -> Path:
    """Returns where a decision's head for this model and prompt is, if it has one."""
    return folder / HEADS_FOLDER / name / f"{(sha256 or '')[:16]}-{prompt}{SUFFIX}"


def head_checksum(path: Path) -> str | None:
    return hashlib.sha256(path.read_bytes()).hexdigest() if path.is_file() else None


def read_head(
    folder: Path, name: str, decision: Decision, sha256: str | None, prompt: str | None
) -> HeadFile | None:
    """Returns the head that fits the decision's wording and this model, or None if none does."""
    path = head_path(folder, name, sha256, prompt)
    if not (decision.learn and path.is_file()):
        return None
    try:
        head = unpack(path.read_bytes())
    except ValueError as error:
        raise UnreadableHeadError(path, str(error)) from None
    if (head.info.model_sha256, head.info.prompt) != (sha256, prompt):
        raise UnreadableHeadError(path, "was learned on another model or prompt")
    return head if head.info.decision_version == decision.named(name).version else None


def taught_arrays(
    cases: Sequence[Case],
    labels: Sequence[int],
    choices: Sequence[int],
    confidence: Sequence[float],
    familiarity: Sequence[float],
) -> dict[str, Array]:
    """Returns the arrays that record these cases. Labels and choices are places of options."""
    columns: Mapping[str, Sequence[int]] = {
        "hashes": [_number(case.stored_hash) for case in cases],
        "labels": labels,
        "choices": choices,
        "confidence": [int(it * _CONFIDENCE_UNIT) for it in confidence],
        "familiarity": [round(it * _FAMILIARITY_UNIT) for it in familiarity],
        "drawn": [case.drawn for case in cases],
        "groups": [_number(case.stored_group) for case in cases],
        "frequent": [case.frequent for case in cases],
        "recency": [case.recency for case in cases],
    }
    arrays, order = {}, list(range(len(cases)))
    if key := cases[0].key:
        arrays[_KEY] = Array("|u1", (len(key.id),), key.id.encode())
        order.sort(key=columns["hashes"].__getitem__)  # Their own order hints at unkeyed hashes.
    return arrays | {
        f"taught.{name}": Array(
            _TYPES[name],
            (len(cases),),
            struct.pack(f"<{len(cases)}{_CODES[_TYPES[name]]}", *(values[at] for at in order)),
        )
        for name, values in columns.items()
        if name not in _OPTIONAL or any(values)
    }


def hash_key_of(head: HeadFile) -> str | None:
    """Returns the id of the key of a head's hashes, or None if its cases were not private."""
    return head.arrays[_KEY].data.decode(errors="replace") if _KEY in head.arrays else None


def taught(head: HeadFile, option_ids: tuple[str, ...]) -> list[Scored]:
    """Returns the teaching cases as the other folds scored them. Their hashes are cut short."""
    rows = zip(*(_column(head, name) for name in _TYPES), strict=True)
    return [
        Scored(
            hash=_digits(row["hashes"]),
            label=option_ids[row["labels"]],
            option_ids=option_ids,
            chosen=option_ids[row["choices"]],
            confidence=row["confidence"] / _CONFIDENCE_UNIT,
            familiarity=row["familiarity"] / _FAMILIARITY_UNIT,
            example=not row["drawn"],
            group=_digits(row["groups"]) if row["groups"] else "",
            frequent=bool(row["frequent"]),
            recency=row["recency"],
        )
        for row in (dict(zip(_TYPES, values, strict=True)) for values in rows)
    ]


def seen_by(head: HeadFile, cases: Sequence[Case | Scored]) -> list[bool]:
    """Says of each case whether the head learned from its group, or its state if that is rare."""
    states = _column(head, "hashes")
    groups = {group or state for group, state in zip(_column(head, "groups"), states, strict=True)}
    known, keyed = set(states), hash_key_of(head)

    def seen(case: Case | Scored) -> bool:
        hash, group = case.hash, case.group
        if keyed and isinstance(case, Case):
            hash, group = case.stored_hash, case.stored_group
        return _number(group or hash) in groups or (not case.frequent and _number(hash) in known)

    return list(map(seen, cases))


def _column(head: HeadFile, name: str) -> Sequence[int]:
    count = head.arrays["taught.hashes"].shape[0]
    if name in _OPTIONAL and f"taught.{name}" not in head.arrays:
        return [0] * count
    return struct.unpack(f"<{count}{_CODES[_TYPES[name]]}", head.arrays[f"taught.{name}"].data)


def _number(digits: str) -> int:
    return int(digits[:HASH_DIGITS] or "0", 16)


def _digits(number: int) -> str:
    return f"{number:0{HASH_DIGITS}x}"
