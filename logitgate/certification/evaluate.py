"""Scores selected cases on a target, for `eval` and `compare`. It certifies nothing."""

from contextlib import suppress
from functools import cache
from pathlib import Path
from urllib.parse import urlsplit

from logitgate.cases.keys import local_keys
from logitgate.cases.selection import SelectedCases
from logitgate.client.targets import Target
from logitgate.errors import InputError
from logitgate.evidence.private import under_one_key
from logitgate.evidence.runs import Run
from logitgate.learning.heads import committed_head, score_with_head, untaught
from logitgate.scoring.features import FeatureReader
from logitgate.scoring.score import Connect, Scoring, identify, score
from logitgate.terminal import Say
from logitgate_adapter.contract.prompts import EMBEDDING_PROMPTS


def evaluate(
    target: Target, connect: Connect, selected: SelectedCases, note: Say, *, flip_cases: int = 0
) -> Scoring:
    """Scores a learned decision's cases with its head, if it has one, and others with a prompt."""
    with connect(target) as connection:
        if selected.learned:
            reader = None
            with suppress(InputError):  # The target gives no features.
                reader = FeatureReader(connection, fresh=True, one_by_one=True)
            if reader and (run := _learned_run(reader, Path(target.manifests), selected)):
                return Scoring(run, unsettled=0)
            note(f"{selected.title} has no head for this model, so its prompt is scored alone")
        header = identify(connection, selected.title)
        if not header.origin.model:
            origin = header.origin.model_copy(update={"model": urlsplit(target.url or "").hostname})
            header = header.model_copy(update={"origin": origin})
        return score(connection, header, selected.cases.cases, flip_cases=flip_cases)


def paired_runs(
    old: Run | Target,
    new: Run | Target,
    folder: Path,
    connect: Connect,
    selected: SelectedCases | None,
    note: Say,
) -> tuple[Run, Run]:
    """Scores the selected cases on each side that is a target, and keys the two runs alike."""

    @cache
    def scored(target: Target) -> Run:
        assert selected
        scoring = evaluate(target, connect, selected, note)
        scoring.require_settled()
        return scoring.run

    first, second = (it if isinstance(it, Run) else scored(it) for it in (old, new))
    own = [selected.cases.key] if selected and selected.cases.key else []
    return under_one_key(first, second, [*local_keys(folder), *own])


def _learned_run(reader: FeatureReader, folder: Path, selected: SelectedCases) -> Run | None:
    """Scores the cases that did not teach the head, or returns None if a prompt must do."""
    name, decision, origin = selected.title, selected.learned, reader.origin
    assert decision
    if not (head := committed_head(folder, name, decision, origin)):
        if origin.prompt not in EMBEDDING_PROMPTS:
            return None
        fix = f"run logitgate certify {name} --model {origin.model}"
        raise InputError(f"{name} has no head for {origin.model} and its present wording", fix)
    if not (cases := untaught(head, selected.cases.cases)):
        raise InputError(f"all of these cases taught the head of {name}", "give other cases")
    return score_with_head(reader, head, decision.named(name), cases)
