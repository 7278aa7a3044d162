"""Finds or fits a learned decision's head, and scores the cases that did not teach it."""

from collections import Counter
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from itertools import compress, count
from pathlib import Path
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from logitgate.cases.case import Case
from logitgate.cases.read import row_fields
from logitgate.errors import InputError
from logitgate.evidence.bounds import limits_of
from logitgate.evidence.heads import UnreadableHeadError, hash_key_of, head_path, read_head, seen_by
from logitgate.evidence.probes import PROBES
from logitgate.evidence.runs import Run, RunHeader, ScorerIdentity
from logitgate.evidence.store import read_evidence, terms_of
from logitgate.learning.dataset import FEW_CASES_PER_OPTION, TrainingSet, group_numbers
from logitgate.learning.disguise import disguised
from logitgate.learning.train import teaching_hash, train_head
from logitgate.learning.validation import USUAL_FITS, Tick
from logitgate.learning.words import teaching_passages, teaching_words
from logitgate.manifest import Decision
from logitgate.scoring.cache import RowScore
from logitgate.scoring.features import FeatureReader
from logitgate.scoring.score import collect
from logitgate.statistics.regression import one_blas_thread
from logitgate_adapter.contract.decisions import NamedDecision
from logitgate_adapter.contract.errors import RequestError
from logitgate_adapter.contract.fields import shaped
from logitgate_adapter.contract.head_file import unpack
from logitgate_adapter.contract.wire import State, parse_row
from logitgate_adapter.engine.head import Head
from logitgate_build.progress import Progress


class CurrentHead(NamedTuple):
    head: Head
    file: bytes | None = None
    """With `training`, this is there only if the head was learned just now."""
    training: TrainingSet | None = None


def committed_head(
    folder: Path, name: str, decision: Decision, origin: ScorerIdentity
) -> Head | None:
    """Loads the head in the manifest's folder that fits this wording and model, if there is one."""
    file = read_head(folder, name, decision, origin.sha256, origin.prompt)
    try:
        return Head(file) if file else None
    except ValueError as error:
        path = head_path(folder, name, origin.sha256, origin.prompt)
        raise UnreadableHeadError(path, str(error)) from None


def current_head(
    reader: FeatureReader,
    folder: Path,
    name: str,
    decision: Decision,
    teaching: Sequence[Case],
) -> CurrentHead:
    """Returns the committed head if these cases taught it, and otherwise a new one.

    A head that lets states skip the model is also learned again if a bound has become stricter.
    """
    named = decision.named(name)
    wanted = teaching_hash(teaching, named.abstain)
    labels = Counter(case.label for case in teaching if case.drawn)
    limits = limits_of(terms_of(folder, decision), [it.id for it in named.options], labels)
    with suppress(UnreadableHeadError):
        head = committed_head(folder, name, decision, reader.origin)
        if head and head.info.teaching == wanted and not _is_altered(folder, name, head):
            rule = head.info.words_first
            if not rule or rule.bound <= min(it.bound for it in limits):
                return CurrentHead(head)
    training = training_set(reader, named, teaching)
    tick = ticker(reader.connection.progress, "Learning", len(training.cases), USUAL_FITS)
    with one_blas_thread():
        file = train_head(training, reader.origin, wanted, limits, tick)
    return CurrentHead(Head(unpack(file)), file, replace(training))  # The copy holds no matrices.


def ticker(progress: Progress, step: str, rows: int, fits: int) -> Tick:
    """Starts a step, and returns what moves it on by one of about so many fits."""
    done = count(1)
    progress(step, 0, rows)
    return lambda: progress(step, rows * min(next(done), fits - 1) // fits, rows)


def _is_altered(folder: Path, name: str, head: Head) -> bool:
    """Says whether all the evidence for its model names another head, as after damage to it."""
    certified = {
        it.header.head
        for it in read_evidence(folder, name)[0]
        if (it.origin.sha256, it.origin.prompt) == (head.info.model_sha256, head.info.prompt)
    }
    return bool(certified) and head.sha256 not in certified


def training_set(
    reader: FeatureReader, decision: NamedDecision, teaching: Sequence[Case]
) -> TrainingSet:
    shown = disguised(teaching)
    passages, boilerplate = teaching_passages(shown)
    if reader.embeds:
        shown = [_with_state(case, it.excerpt) for case, it in zip(shown, passages, strict=True)]
    features = reader.read(shown)
    cases, passages = list(compress(teaching, features)), list(compress(passages, features))
    if teaching and not cases:
        code = reader.asked[reader.key(shown[0].row)].error
        raise InputError(
            f"{reader.origin.model} refuses every teaching case ({code})",
            "use an embedding model such as minilm-l6, which has no need to read the options",
        )
    if len({case.label for case in cases}) < 2:
        raise InputError(
            f"the {len(cases):,} cases that teach {decision.name} have fewer than two labels",
            "add labelled cases of each option",
        )
    words = teaching_words(passages, boilerplate, group_numbers(cases), len(decision.options))
    are_few = reader.embeds and len(cases) < FEW_CASES_PER_OPTION * len(decision.options)
    described = _descriptions(reader, decision, cases[0]) if are_few else None
    return TrainingSet(decision, cases, [it for it in features if it], words, described)


def _descriptions(
    reader: FeatureReader, decision: NamedDecision, like: Case
) -> NDArray[np.float32] | None:
    rows = [replace(_with_state(like, it.description), label="") for it in decision.options]
    found = [it.features for it in reader.read(rows) if it]
    return np.array(found, np.float32) if len(found) == len(rows) else None


def _with_state(case: Case, state: State) -> Case:
    return replace(case, row=replace(case.row, state=state))


def untaught(head: Head, cases: Sequence[Case]) -> list[Case]:
    if hash_key_of(head.file) not in (None, cases[0].key and cases[0].key.id):
        raise InputError(
            "the head's hash key is not at hand, so the cases that taught it cannot be left out",
            "run logitgate share on the machine that learned it, or certify it again here",
        )
    seen = zip(cases, seen_by(head.file, cases), strict=True)
    return [case for case, taught in seen if case.must_pass or not taught]


def score_with_head(
    reader: FeatureReader, head: Head, decision: NamedDecision, cases: Sequence[Case]
) -> Run:
    """Scores cases as a server with this head would. The probes' states go through the head too."""
    fields = decision.fields or head.info.fields
    asked = ({**it, **row_fields(decision), "state": shaped(it["state"], fields)} for it in PROBES)
    rows = list(map(parse_row, asked))
    probes = [Case(row=it, hash="", label="") for it in rows]
    answers = _answers(reader, head, [*probes, *cases], through_model=len(probes))
    header = RunHeader(
        title=decision.name,
        origin=reader.origin,
        option_ids=tuple(option.id for option in decision.options),
        probes={row.id: it.logits for row, it in zip(rows, answers, strict=False) if it.logits},
        head=head.sha256,
    )
    timed = list(reader.asked.values())
    return collect(reader.connection, header, cases, answers[len(rows) :], timed)


def _answers(
    reader: FeatureReader, head: Head, cases: Sequence[Case], *, through_model: int
) -> list[RowScore]:
    """The first `through_model` cases never skip the model.

    It reads those that skip it too, since the next head may learn from their features.
    """
    answers, shown, words = {}, {}, {}
    for at, case in enumerate(cases):
        try:
            state, words[at] = head.prepare(case.row.state)
            shown[at] = _with_state(case, state)
        except RequestError as error:
            answers[at] = RowScore(error=error.code)
    for (at, case), found in zip(shown.items(), reader.read([*shown.values()]), strict=True):
        answers[at] = reader.asked.get(reader.key(case.row), RowScore())
        if at >= through_model and (sure := head.read_words(words[at])):
            answers[at] = RowScore(logits=tuple(sure.logits), familiarity=sure.familiarity)
        elif found:
            logits, familiarity = head.read(found.features, found.letters, words[at])
            answers[at] = replace(
                answers[at],
                logits=tuple(logits),
                familiarity=familiarity,
                unknown_share=found.unknown_share,
            )
    return [answers[at] for at in range(len(cases))]
