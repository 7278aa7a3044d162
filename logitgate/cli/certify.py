"""`logitgate certify`"""

from contextlib import closing
from dataclasses import replace
from pathlib import Path
from typing import Annotated, Any

import typer
from typer import Argument, Option

from logitgate.cli import flags, options
from logitgate.cli.display import note, progress_display
from logitgate.errors import InputError

_ADVISORY = "{} is advisory, so it is not automated until you remove that key from its file."


def certify(
    name: Annotated[str | None, Argument(metavar="DECISION")] = None,
    each_pool: Annotated[
        bool, Option("--each-pool", help="Certify on a temporary endpoint of each instance type.")
    ] = False,
    host: Annotated[
        str | None,
        Option("--in", metavar="ENV", help="The environment in which --each-pool deploys."),
    ] = None,
    environments: Annotated[
        list[str] | None,
        Option(
            "--for",
            metavar="ENV",
            help="Certify this environment's pools. [default: --in, and gated ones downstream]",
        ),
    ] = None,
    everything: Annotated[bool, Option("--all", help="With --each-pool, every decision.")] = False,
    accept: Annotated[
        bool, Option("--accept", help="On a pass, make this run the gate's baseline.")
    ] = False,
    model: options.Model = None,
    gguf: options.Gguf = None,
    prompt: options.Prompt = None,
    url: options.Url = None,
    endpoint: options.Endpoint = None,
    instance_type: flags.InstanceType = None,
    hourly_price: flags.HourlyPrice = None,
    concurrency: flags.Concurrency = 1,
    flip_cases: flags.FlipCases = 0,
    out: flags.Out = None,
    report: flags.Report = None,
    no_text: flags.NoText = False,
    manifests: options.Manifests = options.DEFAULT_MANIFESTS,
    as_json: options.Json = False,
    rescore: Annotated[
        bool, Option("--rescore", help="Score every case again, even if it was scored before.")
    ] = False,
    accept_first: Annotated[
        bool,
        Option(
            "--accept-first", help="Like --accept, if there is no baseline. --each-pool implies it."
        ),
    ] = False,
    state_column: options.StateColumn = None,
    label_column: options.LabelColumn = None,
    id_column: options.IdColumn = None,
    group_column: options.GroupColumn = None,
    time_column: options.TimeColumn = None,
    sheet: options.Sheet = None,
    encoding: options.Encoding = None,
    threads: options.Threads = None,
    show_text: flags.ShowText = False,
    new_cases: Annotated[
        str | None,
        Option("--cases", metavar="FILE", help="First make this export its cases, privately."),
    ] = None,
) -> None:
    """Find the threshold above which DECISION may be automated, and write the evidence.

    A learned decision's head is learned first, if it is missing or stale. After a change to
    max_error or max_miss alone, give no target: the evidence is enough.
    """
    targets = (model, gguf, prompt, url, endpoint, instance_type, threads)
    targeted = any((*targets, flip_cases, out, report))
    if each_pool and (targeted or hourly_price):
        raise InputError(
            "--each-pool chooses its targets and writes only evidence", "drop the rest"
        )
    if each_pool and (not host or bool(name) == everything):
        raise InputError("--each-pool needs --in ENV, and either a DECISION or --all")
    if not each_pool and (not name or host or environments or everything):
        raise InputError(
            "without --each-pool, certify takes one DECISION and no --in, --for or --all",
            "name one DECISION, or add --each-pool",
        )
    columns = {"state": state_column, "label": label_column, "id": id_column, "group": group_column}
    columns["time"] = time_column
    reading = {
        "columns": {key: it for key, it in columns.items() if it},
        "sheet": sheet,
        "encoding": encoding,
    }
    _update_decision(manifests, name, new_cases, {key: it for key, it in reading.items() if it})
    if host:
        from logitgate.reports.pools import run

        asked = {"accept": accept, "as_json": as_json, "rescore": rescore}
        status = run(manifests, name, host, environments or (), concurrency, **asked)
        _note_if_advisory(manifests, name)
        raise typer.Exit(status)
    from logitgate.evidence.store import baseline_path

    assert name
    accept = accept or (accept_first and not baseline_path(manifests, name).exists())
    if not (targeted or rescore):
        from logitgate.reports.pools import run_offline

        if hourly_price:
            note("--hourly-price is ignored, as the evidence is used and nothing is scored")
        status = run_offline(manifests, name, accept=accept, as_json=as_json)
        _note_if_advisory(manifests, name)
        raise typer.Exit(status)

    from logitgate.cases.sets import case_files, decision_cases
    from logitgate.certification.certify import certify
    from logitgate.cli.output import Output
    from logitgate.cli.targets import CommandTarget
    from logitgate.evidence.verdict import Conclusion
    from logitgate.manifest import load_decision
    from logitgate.operations.instances import fleet_of
    from logitgate.reports.findings import of_certification

    decision = load_decision(manifests, name)
    cases = decision_cases(manifests, name, decision)
    output = Output(out=out, report=report, no_text=no_text, show_text=show_text, as_json=as_json)
    output.check(case_files(manifests, decision))
    target = CommandTarget(
        manifests=manifests,
        model=model,
        gguf=gguf,
        prompt=prompt,
        url=url,
        endpoint=endpoint,
        threads=threads,
    )
    with closing(target.connect()) as transport, progress_display(unit="rows") as progress:
        machines = fleet_of(target, instance_type, hourly_price, certain=True)
        result = certify(
            transport,
            manifests,
            name,
            decision,
            machines=machines,
            concurrency=concurrency,
            flip_cases=flip_cases,
            cases=cases,
            progress=progress,
            rescore=rescore,
            with_diagnostics=bool(report),
        )
    saved = {"evidence": result.save(manifests)}
    if result.new_head:
        saved["head"] = result.head_path(manifests)
    if accept and result.verdict is Conclusion.PASS:
        saved["baseline"] = result.accept(manifests)
    findings = of_certification(result)
    if decision.advisory:
        findings = replace(findings, sentence=f"{findings.sentence} {_ADVISORY.format(name)}")
    output.write(findings, saved)
    if accept and "baseline" not in saved:
        note("the baseline stays as it was, as this run does not pass")
    raise typer.Exit(result.verdict.exit_status)


def _note_if_advisory(manifests: Path, name: str | None) -> None:
    from logitgate.manifest import load_decision

    if name and load_decision(manifests, name).advisory:
        note(_ADVISORY.format(name))


def _update_decision(
    manifests: Path, name: str | None, export: str | None, reading: dict[str, Any]
) -> None:
    """Writes what the gate must know into the decision: which cases, and how to read them."""
    from logitgate.cases import private
    from logitgate.cases.private import keep_out_of_git
    from logitgate.cases.sets import change_reading
    from logitgate.manifest import Cases, load_decisions

    if not name and (export or reading):
        raise InputError("cases, columns, sheets and encodings are one decision's", "name it")
    if name and export:
        copy = private.replace_cases(manifests, name, Cases(source=export, **reading))
        note(f"the cases of {name} are now {copy}, which git ignores")
        if not private.is_public(manifests, Path(export)):
            keep_out_of_git(Path(export), manifests.parent, note)
    elif name and reading and (path := change_reading(manifests, name, reading)):
        note(f"{path} now says how its cases are read, so these flags are not needed again")
    for decision in [name] if name else load_decisions(manifests):
        private.pin_private_files(manifests, decision, note)
