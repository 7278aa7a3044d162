"""`logitgate eval`"""

from typing import Annotated

import typer
from typer import Argument

from logitgate.cli import options
from logitgate.cli.display import note, warn
from logitgate.cli.output import RunOutput
from logitgate.terminal import DEFAULT_MANIFESTS


def eval(
    cases: Annotated[
        str, Argument(help="A file of labelled cases, here or in S3, or a decision's name.")
    ],
    *,
    flip_cases: options.FlipCases = 50,
    wording: options.WordingFlags,
    reading: options.CaseFileFlags,
    target: options.TargetFlags,
    pricing: options.PricingFlags,
    concurrency: options.Concurrency = 1,
    output: RunOutput,
    manifests: options.Manifests = DEFAULT_MANIFESTS,
) -> None:
    """Score labelled CASES on any target: accuracy, calibration, latency and cost.

    The question, options and layout are those of the flags, or else of --decision, or else each
    row's own. After an interruption, the same command resumes the run.
    """
    from logitgate.cases.selection import select_cases
    from logitgate.certification.evaluate import evaluate
    from logitgate.cli.targets import connector
    from logitgate.reports.report import of_run

    scorer, connect = target.within(manifests), connector(concurrency, pricing.stated())
    selected = select_cases(
        cases,
        manifests,
        decision=wording.decision,
        fields=wording.own_fields(),
        reading=reading.options(),
        show_text=output.show_text,
        note=note,
    )
    warn(*selected.cases.warnings)
    output.check(selected.files)
    scoring = evaluate(scorer, connect, selected, note, flip_cases=flip_cases)
    output.write(of_run(scoring.run, selected.cases))
    scoring.require_settled()
    raise typer.Exit(0 if any(case.answered for case in scoring.run.cases) else 1)
