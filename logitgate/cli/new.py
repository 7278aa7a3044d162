"""`logitgate new`"""

from pathlib import Path
from typing import Annotated

import typer
from typer import Argument, Option

from logitgate.cli import options
from logitgate.cli.display import note, say
from logitgate.cli.output import Output
from logitgate.errors import InputError
from logitgate.terminal import DEFAULT_MANIFESTS


def new(
    name: Annotated[str, Argument(help="The name of the new decision, or FOLDER/NAME.")],
    file: Annotated[str, Argument(help="A file of labelled cases, here or in S3.")],
    *,
    model: Annotated[
        str | None,
        Option(metavar="NAME", help="The model to learn on. [default: by the cases' language]"),
    ] = None,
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
    option: Annotated[
        list[str] | None,
        Option(metavar="ID=TEXT", help="An option, if FILE has no labels yet; give two or more."),
    ] = None,
    question: options.Question = None,
    reading: options.DatedCaseFileFlags,
    threads: options.Threads = None,
    output: Output,
    manifests: options.Manifests = DEFAULT_MANIFESTS,
) -> None:
    """Draft a decision from a labelled FILE, learn and certify it here, and say what to do next.

    Without --report, the report goes to reports/NAME.html. With --option, it only drafts the
    decision, whose labels then come from sample and learn.
    """
    from logitgate.cases.draft import unlabelled_draft
    from logitgate.cases.read import file_of_cases
    from logitgate.certification.new import new_decision
    from logitgate.cli.targets import CommandTarget, connector
    from logitgate.files.git import keep_out_of_git
    from logitgate.manifest import load_model
    from logitgate.reports.new import of_draft, of_new

    if model is not None:
        load_model(manifests, model)
    source = file_of_cases(file, reading.options().keys)
    settings = {"max_error": max_error.strip()} | ({"question": question} if question else {})
    if option:
        if model or commit_cases or output.report:
            fix = "leave them out, and give logitgate learn any --model or --report"
            raise InputError("--model, --commit-cases and --report are for labelled cases", fix)
        draft, rows = unlabelled_draft(manifests, name, source, settings, option, max_miss or ())
        draft.write()
        keep_out_of_git(Path(file), manifests.parent, note)
        print(of_draft(draft, rows, source, manifests, as_json=output.as_json))
        return
    output, report = output.with_report(manifests, name.rpartition("/")[2])
    output.check([Path(file)])
    made = new_decision(
        name,
        source,
        settings,
        max_miss or (),
        target=CommandTarget(manifests=manifests, model=model, threads=threads),
        connect=connector(),
        commit_cases=commit_cases,
        check_unused=output.check,
        say=say,
    )
    findings, screen = of_new(made, manifests, report)
    output.write(findings, made.files, screen)
    raise typer.Exit(made.result.verdict.exit_status)
