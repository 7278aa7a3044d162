"""`logitgate new`"""

from dataclasses import replace
from pathlib import Path
from typing import Annotated

import typer
from typer import Argument, Option

from logitgate.cli import options
from logitgate.cli.display import say
from logitgate.cli.output import Output
from logitgate.errors import InputError
from logitgate.terminal import DEFAULT_MANIFESTS

DEFAULT_MODEL = "minilm-l6"
_DEFAULT_SOURCE = "hf://sentence-transformers/all-MiniLM-L6-v2"


def new(
    name: Annotated[str, Argument(help="The name of the new decision, or FOLDER/NAME.")],
    file: Annotated[str, Argument(help="A file of labelled cases, here or in S3.")],
    *,
    model: Annotated[
        str, Option(metavar="NAME", help="The model of the manifest to learn on.")
    ] = DEFAULT_MODEL,
    max_error: Annotated[
        str, Option(metavar="SHARE", help="The share of automated answers that may be wrong.")
    ] = "5%",
    max_miss: Annotated[
        list[str] | None,
        Option(metavar="OPTION=SHARE", help="The share of an option's cases that may be missed."),
    ] = None,
    commit_cases: Annotated[
        bool, Option("--commit-cases", help="Keep the cases in git. This is for public data.")
    ] = False,
    question: options.Question = None,
    reading: options.DatedCaseFileFlags,
    threads: options.Threads = None,
    output: Output,
    manifests: options.Manifests = DEFAULT_MANIFESTS,
) -> None:
    """Draft a decision from a labelled FILE, learn and certify it here, and say what to do next.

    Without --report, the report goes to reports/NAME.html.
    """
    from logitgate.certification.new import new_decision
    from logitgate.cli.targets import CommandTarget, connector
    from logitgate.manifest import Cases, load_model
    from logitgate.manifest.load import load_models
    from logitgate.reports.next_steps import next_steps
    from logitgate.reports.report import of_certification

    if model == DEFAULT_MODEL and model not in load_models(manifests):
        fix = f"add it with logitgate pin {model} {_DEFAULT_SOURCE}"
        raise InputError(f"the manifest has no model {model}", fix)
    load_model(manifests, model)
    if not file.strip():
        raise InputError("give a file of labelled cases")
    decision = name.rpartition("/")[2]
    report = output.report or manifests.parent / "reports" / f"{decision}.html"
    output = replace(output, report=report)
    output.check([Path(file)])
    result, saved = new_decision(
        name,
        Cases(source=file, **vars(reading.options())),
        {"max_error": max_error.strip()} | ({"question": question} if question else {}),
        max_miss or (),
        target=CommandTarget(manifests=manifests, model=model, threads=threads),
        connect=connector(),
        commit_cases=commit_cases,
        check_unused=output.check,
        say=say,
    )
    steps = next_steps(manifests, decision, model, report, passed=result.verdict.exit_status == 0)
    findings = of_certification(result)
    output.write(replace(findings, fields={**findings.fields, "next": steps}), saved)
    if not output.as_json:
        print(f"\n{steps}")
    raise typer.Exit(result.verdict.exit_status)
