"""Finds or fits a learned decision's head, and scores the cases that did not teach it."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from logitgate.cases.case import Case
from logitgate.cases.read import row_fields
from logitgate.errors import InputError
from logitgate.evidence.heads import UnreadableHeadError, hash_key_of, head_path, read_head, seen_by
from logitgate.evidence.probes import PROBES
from logitgate.evidence.runs import Run, RunHeader, ScorerIdentity
from logitgate.evidence.store import read_evidence
from logitgate.learning.dataset import TrainingSet
from logitgate.learning.disguise import disguised
from logitgate.learning.train import teaching_hash, train_head
from logitgate.manifest import Decision
from logitgate.scoring.cache import RowScore
from logitgate.scoring.features import FeatureReader
from logitgate.scoring.score import collect
from logitgate.statistics.regression import one_blas_thread
from logitgate_adapter.contract.decisions import NamedDecision
from logitgate_adapter.contract.head_file import unpack
from logitgate_adapter.contract.wire import parse_row
from logitgate_adapter.engine.head import Head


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
) -> tuple[Head, bytes | None]:
    """Returns the committed head if these cases taught it, and otherwise a new one and its file."""
    named = decision.named(name)
    wanted = teaching_hash(teaching, named.abstain)
    with suppress(UnreadableHeadError):
        head = committed_head(folder, name, decision, reader.origin)
        if head and head.info.teaching == wanted and not _is_altered(folder, name, head):
            return head, None
    training = training_set(reader, named, teaching)
    reader.connection.progress("Learning", 0, len(training.cases))
    with one_blas_thread():
        file = train_head(training, reader.origin, wanted)
    return Head(unpack(file)), file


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
    read = [pair for pair in zip(teaching, reader.read(shown), strict=True) if pair[1]]
    if teaching and not read:
        code = reader.asked[reader.key(shown[0].row)].error
        raise InputError(
            f"{reader.origin.model} refuses every teaching case ({code})",
            "use an embedding model such as minilm-l6, which has no need to read the options",
        )
    if len({case.label for case, _ in read}) < 2:
        raise InputError(
            f"the {len(read):,} cases that teach {decision.name} have fewer than two labels",
            "add labelled cases of each option",
        )
    return TrainingSet(decision, [case for case, _ in read], [item for _, item in read if item])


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
    rows = [parse_row({**probe, **row_fields(decision)}) for probe in PROBES]
    probes = [Case(row=row, hash="", label="") for row in rows]
    answers = []
    for case, row_features in zip([*probes, *cases], reader.read([*probes, *cases]), strict=True):
        answer = reader.asked.get(reader.key(case.row), RowScore())
        if row_features:
            logits, familiarity = head.read(row_features.features, row_features.letters)
            answer = replace(
                answer,
                logits=tuple(logits),
                familiarity=familiarity,
                unknown_share=row_features.unknown_share,
            )
        answers.append(answer)
    header = RunHeader(
        title=decision.name,
        origin=reader.origin,
        option_ids=tuple(option.id for option in decision.options),
        probes={row.id: it.logits for row, it in zip(rows, answers, strict=False) if it.logits},
        head=head.sha256,
    )
    timed = list(reader.asked.values())
    return collect(reader.connection, header, cases, answers[len(rows) :], timed)
