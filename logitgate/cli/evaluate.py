"""`logitgate eval`"""

from typing import Annotated

import typer
from typer import Argument

from logitgate.cli import flags, options


def eval(
    cases: Annotated[
        str, Argument(help="A file of labelled cases, here or in S3, or a decision's name.")
    ],
    decision: options.Decision = None,
    question: options.Question = None,
    option: options.Options = None,
    layout: options.PromptLayout = None,
    state_column: options.StateColumn = None,
    label_column: options.LabelColumn = None,
    id_column: options.IdColumn = None,
    group_column: options.GroupColumn = None,
    sheet: options.Sheet = None,
    encoding: options.Encoding = None,
    model: options.Model = None,
    gguf: options.Gguf = None,
    prompt: options.Prompt = None,
    url: options.Url = None,
    endpoint: options.Endpoint = None,
    instance_type: flags.InstanceType = None,
    hourly_price: flags.HourlyPrice = None,
    concurrency: flags.Concurrency = 1,
    flip_cases: flags.FlipCases = 50,
    out: flags.Out = None,
    report: flags.Report = None,
    no_text: flags.NoText = False,
    manifests: options.Manifests = options.DEFAULT_MANIFESTS,
    as_json: options.Json = False,
    threads: options.Threads = None,
    show_text: flags.ShowText = False,
) -> None:
    """Score labelled CASES on any target: accuracy, calibration, latency and cost.

    The question, options and layout are those of the flags, or else of --decision, or else each
    row's own. After an interruption, the same command resumes the run.
    """
    from logitgate.cases.selection import choose_cases
    from logitgate.certification.evaluate import score_target
    from logitgate.cli.output import Output
    from logitgate.cli.targets import CommandTarget
    from logitgate.reports.findings import of_run

    target = CommandTarget(
        manifests=manifests,
        model=model,
        gguf=gguf,
        prompt=prompt,
        url=url,
        endpoint=endpoint,
        threads=threads,
    )
    chosen = choose_cases(
        cases,
        manifests,
        decision=decision,
        fields=options.row_defaults(None, question, option, layout),
        columns={
            "state": state_column,
            "label": label_column,
            "id": id_column,
            "group": group_column,
        },
        sheet=sheet,
        encoding=encoding,
        show_text=show_text,
    )
    output = Output(out=out, report=report, no_text=no_text, show_text=show_text, as_json=as_json)
    output.check(chosen.files)
    scoring = score_target(
        target,
        chosen,
        concurrency=concurrency,
        flip_cases=flip_cases,
        instance_type=instance_type,
        hourly_price=hourly_price,
    )
    output.write(of_run(scoring.run, chosen.cases))
    scoring.require_settled()
    raise typer.Exit(0 if any(case.answered for case in scoring.run.cases) else 1)
