"""Scores the chosen cases on a target, for eval and compare."""

from contextlib import closing
from pathlib import Path
from urllib.parse import urlsplit

from logitgate.cases.selection import SelectedCases
from logitgate.cli.display import note, progress_display
from logitgate.cli.targets import CommandTarget
from logitgate.client.transports import Transport
from logitgate.errors import InputError
from logitgate.evidence.runs import Run
from logitgate.learning.heads import committed_head, score_with_head, untaught
from logitgate.operations.instances import fleet_of
from logitgate.scoring.features import FeatureReader
from logitgate.scoring.score import InstanceInfo, Scoring, identify, score
from logitgate_adapter.contract.prompts import EMBEDDING_PROMPT
from logitgate_build.progress import Progress


def score_target(
    target: CommandTarget,
    chosen: SelectedCases,
    *,
    concurrency: int,
    flip_cases: int = 0,
    instance_type: str | None = None,
    hourly_price: float | None = None,
) -> Scoring:
    with closing(target.connect()) as transport, progress_display(unit="rows") as progress:
        machines = fleet_of(target, instance_type, hourly_price)
        if chosen.learned:
            reader = _reader(transport, machines, concurrency, progress)
            if reader and (run := _learned_run(reader, Path(target.manifests), chosen)):
                return Scoring(run, resumed=0, unsettled=0)
            note(f"{chosen.title} has no head for this model, so its prompt is scored alone")
        header = identify(transport, chosen.title, machines)
        if not header.origin.model:
            origin = header.origin.model_copy(update={"model": urlsplit(target.url or "").hostname})
            header = header.model_copy(update={"origin": origin})
        return score(
            transport,
            header,
            chosen.cases.cases,
            machines,
            concurrency=concurrency,
            flip_cases=flip_cases,
            progress=progress,
        )


def _reader(
    transport: Transport, machines: InstanceInfo, concurrency: int, progress: Progress
) -> FeatureReader | None:
    """Returns a sensor that times every row afresh, or None if the target gives no features."""
    try:
        return FeatureReader(
            transport,
            machines,
            concurrency=concurrency,
            fresh=True,
            one_by_one=True,
            progress=progress,
        )
    except InputError:
        return None


def _learned_run(reader: FeatureReader, folder: Path, chosen: SelectedCases) -> Run | None:
    """Scores the cases that did not teach the head, or returns None if a prompt must do."""
    name, decision, origin = chosen.title, chosen.learned, reader.origin
    assert decision
    if not (head := committed_head(folder, name, decision, origin)):
        if origin.prompt != EMBEDDING_PROMPT:
            return None
        fix = f"run logitgate certify {name} --model {origin.model}"
        raise InputError(f"{name} has no head for {origin.model} and its present wording", fix)
    if not (cases := untaught(head, chosen.cases.cases)):
        raise InputError(f"all of these cases taught the head of {name}", "give other cases")
    return score_with_head(reader, head, decision.named(name), cases)
