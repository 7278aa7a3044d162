"""Scores the chosen cases on a target, for eval and compare."""

from contextlib import closing
from urllib.parse import urlsplit

from logitgate.certification.scoring import Scoring, identify, score
from logitgate.cli.display import progress_display
from logitgate.cli.evidence.chosen import Chosen
from logitgate.cli.evidence.fleets import fleet_of
from logitgate.cli.targets import CommandTarget


def score_target(
    target: CommandTarget,
    chosen: Chosen,
    *,
    concurrency: int,
    flip_cases: int = 0,
    instance_type: str | None = None,
    hourly_price: float | None = None,
) -> Scoring:
    with closing(target.connect()) as transport, progress_display(unit="rows") as progress:
        machines = fleet_of(target, instance_type, hourly_price)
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
