"""`logitgate compare`"""

from dataclasses import replace
from pathlib import Path
from typing import Annotated

import typer
from typer import Argument, Option

from logitgate.cli import flags, options
from logitgate.errors import InputError


def compare(
    baseline: Annotated[
        str | None,
        Argument(metavar="OLD", help="The old run: a saved run, or evidence. Or the first model."),
    ] = None,
    candidate: Annotated[
        str | None, Argument(metavar="NEW", help="The new run, which is judged.")
    ] = None,
    margin: Annotated[
        str | None,
        Option(
            metavar="SHARE",
            help="The loss of accuracy that is too much. "
            "[default: 5%, or max_regression with --shadow]",
        ),
    ] = None,
    shared: Annotated[
        bool, Option("--shared", help="Compare only the cases that both runs have.")
    ] = False,
    cases: Annotated[
        str | None,
        Option("--cases", metavar="CASES", help="Score these on each side that is a target."),
    ] = None,
    decision: options.Decision = None,
    concurrency: flags.Concurrency = 1,
    report: flags.Report = None,
    no_text: flags.NoText = False,
    manifests: options.Manifests = options.DEFAULT_MANIFESTS,
    as_json: options.Json = False,
    state_column: options.StateColumn = None,
    label_column: options.LabelColumn = None,
    id_column: options.IdColumn = None,
    group_column: options.GroupColumn = None,
    sheet: options.Sheet = None,
    encoding: options.Encoding = None,
    threads: options.Threads = None,
    shadow: Annotated[
        str | None,
        Option(metavar="ENV/NAME", help="Compare this endpoint's live answers with its shadow's."),
    ] = None,
    outcomes: Annotated[
        Path | None,
        Option(metavar="FILE", help="With --shadow, a file of ids and their right options."),
    ] = None,
    log: flags.Log = None,
    since: flags.Since = None,
    sampled: Annotated[
        bool, Option("--sampled", help="With --outcomes, say that they were drawn at random.")
    ] = False,
    more: Annotated[
        list[str] | None, Argument(metavar="[MODEL]...", help="More models to choose from.")
    ] = None,
    instance_type: Annotated[
        str | None,
        Option(metavar="TYPE", help="In choosing, price local models and URLs as this type."),
    ] = None,
    hourly_price: flags.HourlyPrice = None,
    show_text: flags.ShowText = False,
) -> None:
    """Choose a model for a decision, or test whether one run is worse than another.

    With --decision NAME and any number of targets, it names the cheapest that is forecast to meet
    the decision's terms, and uses no held-out case. A target is a model's name, ENV/NAME or a URL.

    With OLD and NEW, it tests whether NEW is worse by a margin, on the same cases. With --cases,
    either may be a target.

    With --shadow, the two are an endpoint and its shadow, on the requests in their log.
    """
    priced = instance_type is not None or hourly_price is not None
    if shadow is not None:
        of_runs = {
            "OLD or NEW": baseline,
            "--shared": shared,
            "--cases": cases,
            "--concurrency": concurrency > 1,
            "--report": report,
            "--state-column": state_column,
            "--group-column": group_column,
            "--threads": threads,
            "--instance-type or --hourly-price": priced,
        }
        if given := [name for name, value in of_runs.items() if value]:
            raise InputError(f"--shadow reads a log, and takes no {given[0]}", "leave that out")
        reading = {
            "id_column": id_column,
            "label_column": label_column,
            "sheet": sheet,
            "encoding": encoding,
        }
        if not outcomes and (margin or sampled or any(reading.values())):
            fix = "give --outcomes too"
            raise InputError("these flags say how to read or judge outcomes", fix)
        from logitgate.cli.shadow import run

        status = run(
            shadow,
            manifests,
            decision=decision,
            start=flags.log_start(since, saved=bool(log)),
            margin=flags.parse_margin(margin),
            log=log or [],
            outcomes=outcomes,
            reading=reading,
            sampled=sampled,
            as_json=as_json,
        )
        raise typer.Exit(status)
    if outcomes or log or since or sampled:
        raise InputError("--outcomes, --sampled, --log and --since go with --shadow", "add it")
    from logitgate.cli import choose
    from logitgate.cli.output import Output

    output = Output(report=report, no_text=no_text, show_text=show_text, as_json=as_json)
    columns = {"state": state_column, "label": label_column, "id": id_column, "group": group_column}
    words = [word for word in (baseline, candidate, *(more or ())) if word is not None]
    if asked := choose.asked_for(words, decision, cases, manifests):
        if margin or shared:
            fix = "leave it out, or give OLD NEW --cases CASES"
            raise InputError("--margin and --shared are for testing NEW against OLD", fix)
        if any((sheet, encoding, *columns.values())):
            fix = "put the columns, sheet or encoding under cases in its file"
            raise InputError("a model is chosen on the cases as the decision reads them", fix)
        raise typer.Exit(
            choose.run(*asked, manifests, output, instance_type, hourly_price, concurrency, threads)
        )
    if baseline is None or candidate is None:
        fix = "give OLD and NEW, or --shadow ENV/NAME, or --decision NAME and some models"
        raise InputError("there is nothing to compare", fix)
    if priced:
        fix = "leave them out, or give --decision NAME and no --cases"
        raise InputError("--instance-type and --hourly-price are for choosing a model", fix)
    from logitgate.cases.keys import local_keys
    from logitgate.cases.selection import choose_cases
    from logitgate.certification.compare import DEFAULT_MARGIN, compare
    from logitgate.certification.evaluate import score_target
    from logitgate.cli.targets import CommandTarget
    from logitgate.evidence.private import under_one_key
    from logitgate.evidence.runs import read_run
    from logitgate.reports.findings import of_comparison

    share = flags.parse_margin(margin) or DEFAULT_MARGIN
    names = dict.fromkeys((baseline, candidate))
    unsaved = [name for name in names if cases and not choose.is_file(name)]
    targets = {name: CommandTarget.parse(name, manifests) for name in unsaved}
    if not targets and any((cases, decision, sheet, encoding, threads, *columns.values())):
        fix = "leave out --cases, and the flags that go with it"
        raise InputError("saved runs have their cases already", fix)
    targets |= {name: replace(it, threads=threads) for name, it in targets.items() if it.model}
    runs = {name: read_run(Path(name)) for name in names if name not in targets}
    output.check(map(Path, [*runs, cases or ""]))
    if cases:
        chosen = choose_cases(
            cases,
            manifests,
            decision=decision,
            columns=columns,
            sheet=sheet,
            encoding=encoding,
            show_text=show_text,
        )
        for name, target in targets.items():
            scoring = score_target(target, chosen, concurrency=concurrency)
            scoring.require_settled()
            runs[name] = scoring.run
    keys = [*local_keys(manifests), *filter(None, [chosen.cases.key] if cases else [])]
    old, new = under_one_key(runs[baseline], runs[candidate], keys)
    comparison = compare(old, new, share, shared_only=shared)
    output.write(of_comparison(comparison, old, new))
    raise typer.Exit(comparison.verdict.exit_status)
