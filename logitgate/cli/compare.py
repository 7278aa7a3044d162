"""`logitgate compare`, which is three commands: for models, for two runs, and for a shadow."""

import json
import shlex
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer
from typer import Argument, Option

from logitgate.cli import options
from logitgate.cli.display import note, say, warn
from logitgate.cli.output import Output
from logitgate.errors import InputError
from logitgate.terminal import DEFAULT_MANIFESTS

if TYPE_CHECKING:
    from logitgate.cli.targets import CommandTarget

_FORM = "logitgate compare --decision NAME MODEL MODEL..."


@dataclass(frozen=True, kw_only=True)
class Flags:
    margin: Annotated[
        str | None,
        Option(
            metavar="SHARE",
            help="The loss of accuracy that is too much. "
            "[default: 5%, or max_regression with --shadow]",
        ),
    ] = None
    shared: Annotated[
        bool, Option("--shared", help="Compare only the cases that both runs have.")
    ] = False
    cases: Annotated[
        str | None,
        Option("--cases", metavar="CASES", help="Score these on each side that is a target."),
    ] = None
    shadow: Annotated[
        str | None,
        Option(metavar="ENV/NAME", help="Compare this endpoint's live answers with its shadow's."),
    ] = None
    outcomes: Annotated[
        Path | None,
        Option(metavar="FILE", help="With --shadow, a file of ids and their right options."),
    ] = None
    sampled: Annotated[
        bool, Option("--sampled", help="With --outcomes, say that they were drawn at random.")
    ] = False
    log: options.Log = None
    since: options.Since = None
    decision: options.Decision = None
    threads: options.Threads = None
    concurrency: options.Concurrency = 1
    manifests: options.Manifests = DEFAULT_MANIFESTS


def compare(
    old: Annotated[
        str | None,
        Argument(metavar="OLD", help="The old run: a saved run, or evidence. Or the first model."),
    ] = None,
    new: Annotated[
        str | None, Argument(metavar="NEW", help="The new run, which is judged.")
    ] = None,
    more: Annotated[
        list[str] | None, Argument(metavar="MODEL", help="More models to choose from.")
    ] = None,
    *,
    flags: Flags,
    reading: options.CaseFileFlags,
    pricing: options.PricingFlags,
    output: Output,
) -> None:
    """Choose a model for a decision, or test whether one run is worse than another.

    With --decision NAME and any number of targets, it names the cheapest that is forecast to meet
    the decision's terms, and uses no held-out case. A target is a model's name, ENV/NAME or a URL.
    --instance-type and --hourly-price price the targets that are no endpoint.

    With OLD and NEW, it tests whether NEW is worse by a margin, on the same cases. With --cases,
    either may be a target.

    With --shadow, the two are an endpoint and its shadow, on the requests in their log.
    """
    words = [word for word in (old, new, *(more or ())) if word is not None]
    if flags.shadow is not None:
        raise typer.Exit(_shadow(flags.shadow, words, flags, reading, pricing, output))
    if flags.outcomes or flags.log or flags.since or flags.sampled:
        raise InputError("--outcomes, --sampled, --log and --since go with --shadow", "add it")
    if asked := _choice_asked(words, flags.decision, flags.cases, flags.manifests):
        raise typer.Exit(_models(*asked, flags, reading, pricing, output))
    if old is None or new is None:
        fix = "give OLD and NEW, or --shadow ENV/NAME, or --decision NAME and some models"
        raise InputError("there is nothing to compare", fix)
    if options.given(pricing):
        fix = "leave them out, or give --decision NAME and no --cases"
        raise InputError("--instance-type and --hourly-price are for choosing a model", fix)
    raise typer.Exit(_runs(old, new, flags, reading, output))


def _models(
    name: str,
    words: Sequence[str],
    flags: Flags,
    reading: options.CaseFileFlags,
    pricing: options.PricingFlags,
    output: Output,
) -> int:
    if flags.margin or flags.shared:
        fix = "leave it out, or give OLD NEW --cases CASES"
        raise InputError("--margin and --shared are for testing NEW against OLD", fix)
    if options.given(reading):
        fix = "put the columns, sheet or encoding under cases in its file"
        raise InputError("a model is chosen on the cases as the decision reads them", fix)
    from logitgate.cases.sets import case_files, decision_cases
    from logitgate.certification.choose import choose_model
    from logitgate.certification.evaluate_model import plan_for
    from logitgate.cli.targets import connector
    from logitgate.manifest import load_decision

    decision = load_decision(folder := flags.manifests, name)
    targets, stated = {word: _target(word, flags) for word in words}, pricing.stated()
    output.check(case_files(folder, decision))
    cases = decision_cases(folder, name, decision)
    warn(*cases.warnings)
    plan = plan_for(folder, name, decision, cases)
    choice = choose_model(plan, targets, connector(flags.concurrency), stated, say)
    output.write_choice(choice)
    return choice.verdict.exit_status


def _runs(old: str, new: str, flags: Flags, reading: options.CaseFileFlags, output: Output) -> int:
    from logitgate.cases.selection import select_cases
    from logitgate.certification.compare import DEFAULT_MARGIN, compare
    from logitgate.certification.evaluate import paired_runs
    from logitgate.cli.targets import connector
    from logitgate.evidence.run_file import read_run
    from logitgate.reports.report import of_comparison

    margin, selected = _parse_margin(flags.margin) or DEFAULT_MARGIN, None
    saved = {it: Path(it) for it in (old, new) if _is_file(it) or not flags.cases}
    if saved.keys() == {old, new} and (
        flags.cases or flags.decision or flags.threads or options.given(reading)
    ):
        fix = "leave out --cases, and the flags that go with it"
        raise InputError("saved runs have their cases already", fix)
    sides = [read_run(saved[it]) if it in saved else _target(it, flags) for it in (old, new)]
    output.check([*saved.values(), Path(flags.cases or "")])
    if flags.cases:
        selected = select_cases(
            flags.cases,
            flags.manifests,
            decision=flags.decision,
            reading=reading.options(),
            show_text=output.show_text,
            note=note,
        )
        output.check(selected.files)
        warn(*selected.cases.warnings)
    connect = connector(flags.concurrency)
    runs = paired_runs(sides[0], sides[1], flags.manifests, connect, selected, note)
    comparison = compare(*runs, margin, shared_only=flags.shared)
    output.write(of_comparison(comparison, *runs))
    return comparison.verdict.exit_status


def _shadow(
    reference: str,
    words: Sequence[str],
    flags: Flags,
    reading: options.CaseFileFlags,
    pricing: options.PricingFlags,
    output: Output,
) -> int:
    of_runs = {
        "OLD or NEW": words,
        "--shared": flags.shared,
        "--cases": flags.cases,
        "--concurrency": flags.concurrency > 1,
        "--report": output.report,
        "--state-column": reading.state_column,
        "--group-column": reading.group_column,
        "--threads": flags.threads,
        "--instance-type or --hourly-price": options.given(pricing),
    }
    if given := [name for name, value in of_runs.items() if value]:
        raise InputError(f"--shadow reads a log, and takes no {given[0]}", "leave that out")
    if not flags.outcomes and (flags.margin or flags.sampled or options.given(reading)):
        raise InputError("these flags say how to read or judge outcomes", "give --outcomes too")
    from logitgate.manifest import load_manifest
    from logitgate.reports import shadow as report
    from logitgate.traffic.log import LogSource
    from logitgate.traffic.shadow import Shadowed, compare_shadow

    start = options.log_start(flags.since, saved=bool(flags.log))
    margin = _parse_margin(flags.margin)
    log = LogSource(
        files=flags.log or (), endpoint=reference, manifests=flags.manifests, since=start
    )
    target = Shadowed.find(load_manifest(flags.manifests), reference, flags.decision)
    outcomes = target.outcomes(flags.outcomes, reading.options()) if flags.outcomes else None
    found = compare_shadow(target, log.lines(), start, outcomes, margin, sampled=flags.sampled)
    print(json.dumps(report.as_json(found)) if output.as_json else report.as_text(found))
    return found.verdict.exit_status


def _choice_asked(
    words: Sequence[str], decision: str | None, cases: str | None, manifests: Path
) -> tuple[str, Sequence[str]] | None:
    """Returns the decision and the targets if the arguments ask for a choice, or else None.

    Targets without --cases are what marks a choice. The decision may also be the first word.
    """
    from logitgate.manifest import load_manifest

    for word in filter(_is_file, words):
        if word.lower().endswith(".gguf"):
            fix = f"give it a name with {shlex.join(['logitgate', 'pin', 'NAME', word])}"
            raise InputError("compare takes a model by its name in the manifest", fix)
    if cases or any(map(_is_file, words)):
        if words[2:]:
            fix = f"give OLD and NEW, or to choose among models, run {_FORM}"
            raise InputError("saved runs and --cases are compared two at a time", fix)
        return None
    if not (decision or (words and manifests.is_dir()) or words[2:]):
        return None
    if not decision:
        manifest = load_manifest(manifests)
        targets = {*manifest.models, *manifest.endpoints, *(it for it in words if "://" in it)}
        if words[0] in manifest.decisions and words[0] not in targets:
            decision, *words = words
        elif words[2:] or targets.issuperset(words):
            fix = f"run {_FORM} to choose one, or add --cases to test NEW against OLD"
            raise InputError("these models have no cases to be compared on", fix)
        else:
            return None
    if not words:
        raise InputError("there is nothing to compare", f"name some models, as in {_FORM}")
    return str(decision), words


def _target(word: str, flags: Flags) -> "CommandTarget":
    from logitgate.cli.targets import CommandTarget

    target = CommandTarget.parse(word, flags.manifests)
    return replace(target, threads=flags.threads) if target.model else target


def _is_file(name: str) -> bool:
    return "://" not in name and Path(name).is_file()


def _parse_margin(text: str | None) -> float | None:
    """Parses --margin, if it was given, as a share above 0 and below 1."""
    if text is None:
        return None
    from pydantic import TypeAdapter, ValidationError

    from logitgate.manifest.decision import Bound

    try:
        return TypeAdapter[float](Bound).validate_python(text.strip())
    except ValidationError:
        raise InputError(f'"{text}" is not a margin', "write one like 0.02 or 2%") from None
