"""`logitgate new`"""

import shlex
from contextlib import closing
from dataclasses import replace
from pathlib import Path
from typing import Annotated

import typer
from typer import Argument, Option

from logitgate.cli import flags, options
from logitgate.cli.display import command_line, note, progress_display, say
from logitgate.errors import FileError, InputError

DEFAULT_MODEL = "minilm-l6"
_DEFAULT_SOURCE = "hf://sentence-transformers/all-MiniLM-L6-v2"


def new(
    name: Annotated[str, Argument(help="The name of the new decision, or FOLDER/NAME.")],
    file: Annotated[str, Argument(help="A file of labelled cases, here or in S3.")],
    state_column: options.StateColumn = None,
    label_column: options.LabelColumn = None,
    model: Annotated[
        str, Option(metavar="NAME", help="The model of the manifest to learn on.")
    ] = DEFAULT_MODEL,
    max_error: Annotated[
        str, Option(metavar="SHARE", help="The share of automated answers that may be wrong.")
    ] = "5%",
    question: options.Question = None,
    id_column: options.IdColumn = None,
    group_column: options.GroupColumn = None,
    time_column: options.TimeColumn = None,
    max_miss: Annotated[
        list[str] | None,
        Option(metavar="OPTION=SHARE", help="The share of an option's cases that may be missed."),
    ] = None,
    sheet: options.Sheet = None,
    encoding: options.Encoding = None,
    report: Annotated[
        Path | None, Option(metavar="FILE", help="The HTML report. [default: reports/NAME.html]")
    ] = None,
    no_text: flags.NoText = False,
    manifests: options.Manifests = options.DEFAULT_MANIFESTS,
    as_json: options.Json = False,
    threads: options.Threads = None,
    show_text: flags.ShowText = False,
    commit_cases: Annotated[
        bool, Option("--commit-cases", help="Keep the cases in git. This is for public data.")
    ] = False,
) -> None:
    """Draft a decision from a labelled FILE, learn and certify it here, and say what to do next."""
    from logitgate.cases.draft import drafting
    from logitgate.cases.private import keep_out_of_git
    from logitgate.cases.sets import decision_cases
    from logitgate.certification.certify import certify
    from logitgate.cli.output import Output
    from logitgate.cli.targets import CommandTarget
    from logitgate.manifest import Cases, Columns, load_model
    from logitgate.manifest.load import load_models
    from logitgate.reports.findings import of_certification

    if model == DEFAULT_MODEL and model not in load_models(manifests):
        fix = f"add it with logitgate pin {model} {_DEFAULT_SOURCE}"
        raise InputError(f"the manifest has no model {model}", fix)
    load_model(manifests, model)
    if not file.strip():
        raise InputError("give a file of labelled cases")
    named = {"state": state_column, "label": label_column, "id": id_column, "group": group_column}
    named["time"] = time_column
    source = Cases(
        source=file,
        columns=Columns(**{key: text for key, text in named.items() if text and text.strip()}),
        sheet=sheet or None,
        encoding=encoding or None,
    )
    settings = {"max_error": max_error.strip()} | ({"question": question} if question else {})
    decision = name.rpartition("/")[2]
    report = report or manifests.parent / "reports" / f"{decision}.html"
    output = Output(report=report, no_text=no_text, show_text=show_text, as_json=as_json)
    output.check([Path(file)])
    target = CommandTarget(manifests=manifests, model=model, threads=threads)
    misses = max_miss or ()
    with drafting(manifests, name, source, settings, misses, commit_cases=commit_cases) as draft:
        output.check(filter(None, [draft.path, draft.cases]))
        if draft.decision.private:
            keep_out_of_git(Path(file), manifests.parent, note)
        cases = decision_cases(manifests, decision, draft.decision)
        say(f"Found {len(cases.cases):,} cases of {len(draft.decision.options)} options")
        with closing(target.connect()) as transport, progress_display(unit="rows") as progress:
            result = certify(
                transport,
                manifests,
                decision,
                draft.decision,
                cases=cases,
                progress=progress,
                with_diagnostics=True,
            )
        draft.write()
    saved = {"decision": draft.path, **({"cases": draft.cases} if draft.cases else {})}
    saved |= {"evidence": result.save(manifests), "head": result.head_path(manifests)}
    steps = _next_steps(manifests, decision, model, report, passed=result.verdict.exit_status == 0)
    findings = of_certification(result)
    output.write(replace(findings, fields={**findings.fields, "next": steps}), saved)
    if not as_json:
        print(f"\n{steps}")
    raise typer.Exit(result.verdict.exit_status)


def _next_steps(manifests: Path, name: str, model: str, report: Path, *, passed: bool) -> str:
    from logitgate.manifest import load_manifest
    from logitgate.manifest.pipeline import Pipeline, load_pipeline, promotion_order
    from logitgate.releases.placement import unserved

    if not passed:
        again = command_line(manifests, "certify", name, "--model", model, "--report", report)
        return (
            "Next, edit the decision or its cases, and run this. For a larger export, add "
            f"--cases FILE.\n\n  {again}"
        )
    try:
        manifest = load_manifest(manifests)
        pipeline = load_pipeline(manifest) or Pipeline(version=1)
    except FileError:  # A half-written environment blocks no work on a laptop.
        return f"Next, mend the manifest's faults:\n\n  {command_line(manifests, 'validate')}"
    order = promotion_order(manifest)
    serving = [it for it in order if name not in unserved(manifest, it)]
    host = pipeline.certifying(manifest) if serving else None
    first = host or next(iter(serving or order), "dev")
    local = manifest.decisions[name].private and not manifest.decisions[name].files[0].remote
    steps = [command_line(manifests, "share", name)] if local else []
    steps += [command_line(manifests, "certify", name, "--each-pool", "--in", first)]
    steps += [f"git add -A && git commit -m {shlex.quote(f'Add {name}')}"]
    steps += [command_line(manifests, "promote", it) for it in serving or [first]]
    commands = "".join(f"\n  {it}" for it in steps)
    if serving:
        return (
            "Next, certify it on the endpoints' instance type, where this machine's evidence does "
            f"not count,\nand promote it:\n{commands}"
        )
    return (
        f"Next, add these lines under endpoints in {manifests / f'environments/{first}.yaml'}, "
        "and in each other\nenvironment that is to serve the decision:\n\n"
        "  router:\n"
        f"    model: {model}\n"
        "    runtime: cpu\n"
        "    instances: [ml.c6i.large]\n"
        f"    decisions: ['{name}']\n\n"
        "If you have such an endpoint already, add the name to its decisions instead. In a gated\n"
        f"environment that is not to serve it, write not_served: ['{name}'].\n"
        "Then certify it on that instance type, where this machine's evidence does not count,\n"
        f"and promote it:\n{commands}"
    )
