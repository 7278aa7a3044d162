"""Prints the findings of doctor and smoke."""

import json
from collections import Counter
from collections.abc import Sequence
from dataclasses import asdict
from typing import TYPE_CHECKING

from logitgate.cli.display import one_line

if TYPE_CHECKING:
    from logitgate.operations.findings import Finding

_WHOLE = 4000


def show_findings(findings: Sequence["Finding"]) -> None:
    """Prints each finding and its fix. No line is wrapped, so a command in a fix can be copied."""
    width = max(len(finding.check) for finding in findings)
    for finding in findings:
        print(f"{finding.state:<8} {finding.check:<{width}}  {one_line(finding.message, _WHOLE)}")
        if finding.fix:
            print(f"{'':<8} {'':<{width}}  fix: {one_line(finding.fix, _WHOLE)}")
    counts = Counter(finding.state for finding in findings)
    print("\n" + ", ".join(f"{count} {state}" for state, count in sorted(counts.items())))


def findings_json(findings: Sequence["Finding"], **more: object) -> str:
    return json.dumps({"findings": [asdict(finding) for finding in findings], **more})
