"""Decides what answers a row: its words alone, the model's features, or the model's letters."""

import hashlib
from dataclasses import replace
from typing import NamedTuple

from logitgate_adapter.contract.errors import Code, RequestError
from logitgate_adapter.contract.prompts import EMBEDDING_PROMPTS, state_text
from logitgate_adapter.contract.wire import NamedRow, Row
from logitgate_adapter.engine.engine import Task
from logitgate_adapter.engine.head import Head, HeadOutput
from logitgate_adapter.engine.scorer import Scorer
from logitgate_adapter.engine.words import WordVector
from logitgate_adapter.prompts.readout import NO_LETTERS
from logitgate_adapter.prompts.tokens import Prompt

_NAMES_SHOWN = 12


class Work(NamedTuple):
    """One row on its way to a result."""

    row: Row | NamedRow
    task: Task
    head: Head | None = None
    words: WordVector | None = None
    from_words: HeadOutput | None = None
    """The head's answer, if the words were sure. The task then has no tokens, and is done."""


def work_for(scorer: Scorer, row: Row | NamedRow, whole: Row, *, features: bool) -> Work:
    """`whole` is the row with its decision's question and options filled in."""
    embeds = scorer.release.prompt in EMBEDDING_PROMPTS
    if not (isinstance(row, NamedRow) and (head := scorer.heads.get(row.name))):
        if isinstance(row, NamedRow) and embeds:
            raise RequestError(
                Code.NOT_LEARNED,
                f"this is an embedding model, and {row.name} has learned no head for it",
                f"check that it has learn: true, and run logitgate certify {row.name} "
                f"--model {scorer.release.model}",
            )
        if embeds and scorer.heads and not features:
            raise RequestError(
                Code.NOT_LEARNED,
                "this is an embedding model, which answers learned decisions only",
                f"name one of them: {', '.join(sorted(scorer.heads)[:_NAMES_SHOWN])}",
            )
        return Work(row, Task(scorer.prompts.build(whole, features=features)))
    shown, words = head.prepare(whole.state)
    if row.skip_model and (answer := head.read_words(words)):
        done = Task(Prompt(row=whole, sha256=_state_hash(whole)), scores=NO_LETTERS)
        return Work(row, done, head, from_words=answer)
    prompt = scorer.prompts.build(replace(whole, state=shown), features=True)
    if embeds:
        prompt = replace(prompt, row=whole, sha256=_state_hash(whole))
    return Work(row, Task(prompt), head, words)


def _state_hash(row: Row) -> str:
    """The log and the audit tell states apart by all of their text, however much a model reads."""
    return hashlib.sha256(state_text(row.state).encode()).hexdigest()
