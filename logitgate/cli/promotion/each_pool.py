"""`logitgate certify --each-pool`"""

import json
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from logitgate.cli.display import progress_display, say
from logitgate.errors import InputError, suggest
from logitgate.evidence.verdict import Conclusion
from logitgate.manifest import load_manifest
from logitgate.promotion.each_pool import PoolResult, candidates, certify_each_pool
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
) -> int:
    """Certifies the named decision, or else every one, on each pool. Returns the exit status."""
    manifest = load_manifest(folder)
    decisions = [name] if name else list(manifest.decisions)
    if not decisions or decisions[0] not in manifest.decisions:
        raise InputError("there is no such decision", suggest(name or "", manifest.decisions))
    pools = candidates(manifest, host, environments)
    say(f"Certifying on {', '.join(pool.instance_type for pool in pools)}, in {host}")
    with progress_display(unit="rows") as progress:
        results = list(
            certify_each_pool(
                manifest, decisions, pools, say, concurrency=concurrency, progress=progress
            )
        )
    notes = [note for result in results if (note := _note(result))]
    for decision in decisions if accept else ():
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
