"""`logitgate certify` for several pools: with --each-pool, or from their evidence alone."""

import json
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from logitgate.certification.advice import warnings
from logitgate.certification.certify import scored_evidence
from logitgate.cli.display import progress_display, say
from logitgate.errors import InputError, suggest
from logitgate.evidence.store import baseline_path
from logitgate.evidence.verdict import Conclusion
from logitgate.manifest import load_decision, load_manifest
from logitgate.manifest.load import load_models
from logitgate.promotion.each_pool import (
    PoolResult,
    certify_each_pool,
    from_evidence,
    plan_candidates,
)
from logitgate.terminal import aligned, printable

_HEADINGS = ("decision", "model", "type", "verdict", "automated", "$/1,000", "changed", "hardware")


def run(
    folder: Path,
    name: str | None,
    host: str,
    environments: Sequence[str],
    concurrency: int,
    *,
    accept: bool,
    as_json: bool,
    rescore: bool = False,
) -> int:
    """Certifies the named decision, or else every one, on each pool. Returns the exit status.

    A first pass becomes the baseline, since without one the gate could not notice a worse model.
    """
    manifest = load_manifest(folder)
    decisions = [name] if name else list(manifest.decisions)
    if not decisions:
        raise InputError("there are no decisions yet", "make one with logitgate new")
    if decisions[0] not in manifest.decisions:
        raise InputError("there is no such decision", suggest(name or "", manifest.decisions))
    pools = [it for it in plan_candidates(manifest, host, environments) if it.serving(decisions)]
    if not pools:
        raise InputError(
            f"no endpoint of those environments serves {name or 'a decision'}",
            "list it under an endpoint's decisions",
        )
    say(f"Certifying on {', '.join(pool.instance_type for pool in pools)}, in {host}")
    with progress_display(unit="rows") as progress:
        results = list(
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
    first = [it for it in decisions if not baseline_path(folder, it).exists()]
    return _show(folder, results, accept=decisions if accept else first, as_json=as_json)


def run_offline(folder: Path, name: str, *, accept: bool, as_json: bool) -> int:
    """Certifies a decision again from its evidence alone. Returns the exit status."""
    decision = load_decision(folder, name)
    scored = scored_evidence(folder, name, decision)
    pins = {(model.sha256, model.prompt) for model in load_models(folder).values()}
    pinned = [it for it in scored if (it.origin.sha256, it.origin.prompt) in pins]
    if not scored:
        raise InputError(
            f"{name} has no evidence for its present wording and cases",
            "give one target: --model, --gguf, --url or --endpoint",
        )
    results = [from_evidence(folder, name, decision, evidence) for evidence in pinned or scored]
    return _show(folder, results, accept=[name] if accept else [], as_json=as_json)


def _show(
    folder: Path, results: Sequence[PoolResult], *, accept: Sequence[str], as_json: bool
) -> int:
    decisions = dict.fromkeys(result.decision for result in results)
    notes = [note for result in results if (note := _note(result))]
    notes += dict.fromkeys(
        f"warning: {result.decision}: {warning}"
        for result in results
        if result.certification
        for warning in warnings(result.certification)
    )
    for decision in (it for it in decisions if it in accept):
        tested = [
            it.certification for it in results if it.decision == decision and it.certification
        ]
        if tested and all(it.verdict is Conclusion.PASS for it in tested):
            notes.append(f"{tested[0].accept(folder)} is the new baseline")
        else:
            notes.append(f"the baseline of {decision} stays as it was, as this run does not pass")
    rows = list(map(_fields, results))
    if as_json:
        print(json.dumps({"pools": rows, "notes": notes}))
    else:
        print("\n".join([*aligned([_HEADINGS, *map(_cells, rows)]), *map(printable, notes)]))
    return Conclusion.worst(result.verdict for result in results).exit_status


def _fields(result: PoolResult) -> dict[str, Any]:
    found, comparison = result.certification, result.comparison
    return {
        "decision": result.decision,
        "model": result.model,
        "instance_type": result.instance_type,
        "verdict": result.verdict.value if found else "untested",
        "coverage": found and found.certificate.coverage,
        "usd_per_thousand": found and found.run.cost_per_thousand,
        "changed": comparison and len(comparison.changed),
        "hardware": found and found.run.header.origin.hardware,
        "evidence": result.path and str(result.path),
    }


def _cells(fields: dict[str, Any]) -> list[str]:
    styles = {"coverage": ".1%", "usd_per_thousand": ".4f"}
    shown = list(fields.items())[: len(_HEADINGS)]
    return ["-" if value is None else format(value, styles.get(key, "")) for key, value in shown]


def _note(result: PoolResult) -> str | None:
    place = f"{result.decision} on {result.instance_type}"
    if not result.certification:
        return f"{place} is untested ({result.untested}); try later, or list it under review_only"
    if result.verdict is not Conclusion.PASS:
        return f"{place}: {result.certification.sentence}"
    if result.comparison and result.comparison.verdict is not Conclusion.PASS:
        return f"{place}, against the first type: {result.comparison.sentence_against('the first')}"
    return None
