"""What people see in a terminal: progress on stderr, probabilities as bars, and findings."""

import json
import re
import sys
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import asdict
from typing import TYPE_CHECKING, Any

from logitgate.terminal import one_line, printable
from logitgate_adapter.contract.decisions import MIN_LETTER_MASS
from logitgate_adapter.contract.fields import readable_text
from logitgate_adapter.contract.telemetry import TOP_OPTIONS
from logitgate_adapter.contract.wire import LETTERS, is_named
from logitgate_build.progress import LineProgress, Progress

if TYPE_CHECKING:
    from logitgate.operations.findings import Finding

BAR_COLUMNS = 30
_WHOLE = 4000


def say(line: str) -> None:
    """Prints a line on standard error, which leaves standard output to the report."""
    print(line, file=sys.stderr, flush=True)


def warn(*texts: str) -> None:
    for text in texts:
        say(f"warning: {printable(text)}")


def note(text: str) -> None:
    say(f"note: {text}")


@contextmanager
def progress_display(*, unit: str | None = None) -> Iterator[Progress]:
    """Shows progress as a bar on a terminal, or else as lines. Without `unit`, it counts bytes."""
    if not sys.stderr.isatty():
        counted = ""
        log = LineProgress(lambda line: say(line + counted))

        def count(step: str, done: int, total: int | None) -> None:
            nonlocal counted
            counted = f": {done / total:.0%} of {total:,} {unit}" if total else ""
            log(step, done, None)

        yield count if unit else log
        return
    from rich import console, progress

    with progress.Progress(
        progress.TextColumn("{task.description}", markup=False),
        progress.BarColumn(),
        progress.TaskProgressColumn(),
        progress.TimeRemainingColumn(),
        console=console.Console(stderr=True),
        transient=True,
    ) as bars:

        def show(step: str, done: int, total: int | None) -> None:
            if [task.description for task in bars.tasks] != [step]:
                for task in bars.task_ids:
                    bars.remove_task(task)
                bars.add_task(step, total=total, completed=done)
            bars.update(bars.task_ids[0], completed=done)

        yield show


def show_result(row: Mapping[str, Any], result: Mapping[str, Any]) -> None:
    print(one_line(f"[{row['id']}] {readable_text(row['state'])}"))
    print(one_line(row["name"] if is_named(row) else row["question"]))
    shares = list(zip(result["option_ids"], result["probabilities"], strict=True))
    if hidden := len(shares) - TOP_OPTIONS if len(shares) > len(LETTERS) else 0:
        shares = sorted(shares, key=lambda pair: -pair[1])[:TOP_OPTIONS]
    names = [one_line(name, 32) for name, _ in shares]
    block = "█" if "utf" in (sys.stdout.encoding or "").lower() else "#"
    for name, (_, probability) in zip(names, shares, strict=True):
        bar = block * round(probability * BAR_COLUMNS)
        print(f"  {name:<{max(map(len, names))}} {probability:>6.1%} {bar}".rstrip())
    if hidden:
        print(f"  and {hidden} less likely options")
    if is_named(row):
        scale = "calibrated" if result.get("calibrated") else "uncalibrated"
        verdict = f"{result['action']}: {result['choice']}, {result['confidence']:.1%} {scale}"
        print(one_line(f"  {verdict} ({result['reason'].replace('_', ' ')})", 200))
    if fallback := result.get("fallback"):
        print(f"  note: the fallback {fallback} answered")
    if unknown := result.get("unknown_tokens"):
        print(f"  note: the model cannot read {unknown} of this prompt's tokens")
    if (mass := result.get("allowed_token_mass", 1)) < MIN_LETTER_MASS and "head" not in result:
        print(f"  note: only {mass:.1%} of the model's probability falls on the option letters")
    print(flush=True)


def report_counts(counts: Mapping[str, int], out: object, *, as_json: bool) -> int:
    """Prints how many rows a file of results answers and refuses, and returns the exit status."""
    if as_json:
        print(json.dumps({"out": str(out), **counts}))
    else:
        print(f"{out}: {counts['answered']:,} rows answered, {counts['refused']:,} with an error")
    return 2 if counts["refused"] else 0


def without_controls(text: str) -> str:
    """Removes every control character but newlines and tabs from a model's text."""
    return re.sub(r"[\x00-\x08\x0b-\x1f\x7f-\x9f]", "", text)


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
