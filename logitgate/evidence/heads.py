"""Finds the heads that a team commits.

The folder heads/DECISION/ holds one head for each model checksum and prompt version. The runtime is
not part of the name, so a laptop, a CPU and a GPU share a head.
"""

import hashlib
from pathlib import Path

from logitgate.errors import InputError
from logitgate.manifest import Decision
from logitgate_adapter.head_file import SUFFIX, HeadFile, unpack

HEADS_FOLDER = "heads"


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
