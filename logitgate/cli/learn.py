"""`logitgate learn`"""

from pathlib import Path
from typing import Annotated

import typer
from typer import Argument, Option

from logitgate.cli import options
from logitgate.cli.display import say
from logitgate.cli.output import Output
from logitgate.terminal import DEFAULT_MANIFESTS


def learn(
    name: Annotated[str, Argument(metavar="DECISION")],
    file: Annotated[
        str, Argument(metavar="SHEET", help="A filled sheet from sample. Any other file teaches.")
    ],
    *,
    examples: Annotated[
        str | None, Option(metavar="FILE", help="More labelled rows, such as reviews, to teach.")
    ] = None,
    model: Annotated[
        str | None,
        Option(metavar="NAME", help="The model to learn on. [default: that of its evidence]"),
    ] = None,
    logs: options.LogFlags,
    reading: options.DatedCaseFileFlags,
    threads: options.Threads = None,
    output: Output,
    manifests: options.Manifests = DEFAULT_MANIFESTS,
) -> None:
    """Take a filled SHEET back: say whether DECISION's certificate held, learn, and certify.

    With a log, SHEET may instead hold the spot checks and reviews, by their requests' ids. Without
    --report, the report goes to reports/DECISION.html.
    """
    from logitgate.cli.targets import CommandTarget, connector
    from logitgate.manifest import load_model
    from logitgate.reports.learn import of_lesson
    from logitgate.traffic.learn import learn

    if model is not None:
        load_model(manifests, model)
    output, report = output.with_report(manifests, name)
    output.check(Path(it) for it in (file, examples) if it)
    lesson, result = learn(
        name,
        file,
        examples,
        reading.options(),
        logs.source(manifests) if options.given(logs) else None,
        target=CommandTarget(manifests=manifests, model=model, threads=threads),
        connect=connector(),
        say=say,
    )
    findings, screen = of_lesson(lesson, result, manifests, report)
    output.write(findings, lesson.files, screen)
    raise typer.Exit(result.verdict.exit_status)
