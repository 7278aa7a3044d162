"""`logitgate compare --shadow ENV/NAME`"""

import json
from collections.abc import Mapping, Sequence
from datetime import datetime
from itertools import chain
from pathlib import Path

from logitgate.client.sagemaker import locate
from logitgate.manifest import load_manifest
from logitgate.reports import shadow as display
from logitgate.traffic import log as decision_log
from logitgate.traffic.outcomes import read_outcomes_by_decision
from logitgate.traffic.shadow import Shadowed, compare_shadow


def run(
    reference: str,
    manifests: Path,
    *,
    decision: str | None,
    start: datetime,
    margin: float | None,
    log: Sequence[Path],
    outcomes: Path | None,
    reading: Mapping[str, str | None],
    sampled: bool,
    as_json: bool,
) -> int:
    """Compares an endpoint with its shadow, prints the report, and returns the exit status.

    `reading` says how to read the file of `outcomes`. Without a saved `log`, it reads CloudWatch.
    """
    target = Shadowed.find(manifest := load_manifest(manifests), reference, decision)
    settled = None
    if outcomes:
        others = manifest.decisions.keys() - target.decisions.keys()
        settled = read_outcomes_by_decision(outcomes, target.decisions, others, **reading)
    sources = list(map(decision_log.file_lines, log))
    if not log:
        from logitgate.aws.account import Aws  # Imported late, as it loads boto3.

        address = locate(reference, manifests)
        sources = [decision_log.request_lines(Aws(address.region), address.name, start)]
    found = compare_shadow(target, chain(*sources), start, settled, margin, sampled=sampled)
    print(json.dumps(display.as_json(found)) if as_json else display.as_text(found))
    return found.verdict.exit_status
