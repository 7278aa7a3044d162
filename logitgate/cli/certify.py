"""`logitgate certify`"""

import json
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer
from typer import Argument, Option

from logitgate.cli import options
from logitgate.cli.display import note, progress_display, say
from logitgate.cli.output import Output, RunOutput
from logitgate.errors import InputError
from logitgate.terminal import DEFAULT_MANIFESTS

if TYPE_CHECKING:
    from logitgate.certification.pools import PoolResult
    from logitgate.client.targets import Target
    from logitgate.scoring.score import Connect

_ADVISORY = "{} is advisory, so it is not automated until you remove that key from its file."


def certify(
    name: Annotated[str | None, Argument(metavar="DECISION")] = None,
    *,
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
    accept_first: Annotated[
        bool,
        Option(
            "--accept-first", help="Like --accept, if there is no baseline. --each-pool implies it."
        ),
    ] = False,
    rescore: Annotated[
        bool, Option("--rescore", help="Score every case again, even if it was scored before.")
    ] = False,
    new_cases: Annotated[
        str | None,
        Option("--cases", metavar="FILE", help="First make this export its cases, privately."),
    ] = None,
    flip_cases: options.FlipCases = 0,
    target: options.TargetFlags,
    reading: options.DatedCaseFileFlags,
    pricing: options.PricingFlags,
    concurrency: options.Concurrency = 1,
    output: RunOutput,
    manifests: options.Manifests = DEFAULT_MANIFESTS,
) -> None:
    """Find the threshold above which DECISION may be automated, and write the evidence.

    A learned decision's head is learned first, if it is missing or stale. After a change to
    max_error or max_miss alone, give no target: the evidence is enough.
    """
    targeted = options.given(target) or any(
        (pricing.instance_type, flip_cases, output.out, output.report)
    )
    if each_pool and (targeted or pricing.hourly_price):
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
    from logitgate.cases.draft import update_decision
    from logitgate.evidence.store import baseline_path
    from logitgate.manifest import load_model

    if new_cases:  # The decision is edited next, so first find what would stop the run.
        output.check([Path(new_cases)])
        if target.model:
            load_model(manifests, target.model)
    update_decision(manifests, name, new_cases, reading.options(), note)

    def accepts(decision: str) -> bool:
        """Without a first baseline, the gate could not notice a worse model."""
        first = (accept_first or each_pool) and not baseline_path(manifests, decision).exists()
        return accept or first

    if host:
        results = _on_each_pool(manifests, name, host, environments or (), concurrency, rescore)
    elif name and (targeted or rescore):
        from logitgate.cli.targets import connector

        connect = connector(concurrency, pricing.stated(), certain=True)
        how = {"rescore": rescore, "accept": accepts(name)}
        raise typer.Exit(
            _on_target(name, target.within(manifests), connect, flip_cases, output, **how)
        )
    else:
        from logitgate.certification.pools import recertify_pools

        if pricing.hourly_price:
            note("--hourly-price is ignored, as the evidence is used and nothing is scored")
        results = recertify_pools(manifests, name or "")
    accepted = [it.decision for it in results if accepts(it.decision)]
    raise typer.Exit(_show_pools(results, accepted, manifests, name, as_json=output.as_json))


def _on_each_pool(
    folder: Path,
    name: str | None,
    host: str,
    environments: Sequence[str],
    concurrency: int,
    rescore: bool,
) -> list["PoolResult"]:
    from logitgate.manifest import load_manifest
    from logitgate.promotion.each_pool import certify_each_pool, pools_serving

    manifest = load_manifest(folder)
    decisions, pools = pools_serving(manifest, name, host, environments)
    say(f"Certifying on {', '.join(pool.instance_type for pool in pools)}, in {host}")
    with progress_display(unit="rows") as progress:
        return list(
            certify_each_pool(
                manifest,
                decisions,
                pools,
                say,
                concurrency=concurrency,
                progress=progress,
                rescore=rescore,
            )
        )


def _on_target(
    name: str,
    target: "Target",
    connect: "Connect",
    flip_cases: int,
    output: Output,
    *,
    rescore: bool,
    accept: bool,
) -> int:
    from logitgate.cases.sets import case_files, decision_cases
    from logitgate.certification.certify import certify
    from logitgate.evidence.conclusion import Conclusion
    from logitgate.manifest import load_decision
    from logitgate.reports.report import of_certification

    decision = load_decision(folder := Path(target.manifests), name)
    cases = decision_cases(folder, name, decision)
    output.check(case_files(folder, decision))
    with connect(target) as connection:
        result = certify(
            connection,
            folder,
            name,
            decision,
            cases=cases,
            flip_cases=flip_cases,
            rescore=rescore,
            with_diagnostics=bool(output.report),
        )
    saved = {"evidence": result.save(folder)}
    if result.new_head:
        saved["head"] = result.head_path(folder)
    if accept and result.verdict is Conclusion.PASS:
        saved["baseline"] = result.accept(folder)
    report = of_certification(result)
    if decision.advisory:
        report = replace(report, sentence=f"{report.sentence} {_ADVISORY.format(name)}")
    output.write(report, saved)
    if accept and "baseline" not in saved:
        note("the baseline stays as it was, as this run does not pass")
    return result.verdict.exit_status


def _show_pools(
    results: Sequence["PoolResult"],
    accepted: Sequence[str],
    folder: Path,
    name: str | None,
    *,
    as_json: bool,
) -> int:
    from logitgate.certification.pools import accept_baselines
    from logitgate.evidence.conclusion import Conclusion
    from logitgate.manifest import load_decision
    from logitgate.reports import pools

    baselines = accept_baselines(folder, results, accepted)
    print(
        json.dumps(pools.as_json(results, baselines))
        if as_json
        else pools.as_text(results, baselines)
    )
    if name and load_decision(folder, name).advisory:
        note(_ADVISORY.format(name))
    return Conclusion.worst(result.verdict for result in results).exit_status
