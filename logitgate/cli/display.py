"""What people see in a terminal: progress on stderr, and probabilities as bars."""

import sys
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any

from logitgate_build.progress import LineProgress, Progress

BAR_COLUMNS = 30
LOW_LETTER_MASS = 0.5


@contextmanager
def progress_display() -> Iterator[Progress]:
    if not sys.stderr.isatty():
        yield LineProgress(lambda line: print(line, file=sys.stderr, flush=True))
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
    print(one_line(f"[{row['id']}] {row['state']}"))
    print(one_line(row["question"]))
    names = [one_line(name, 32) for name in result["option_ids"]]
    block = "█" if "utf" in (sys.stdout.encoding or "").lower() else "#"
    for name, probability in zip(names, result["probabilities"], strict=True):
        bar = block * round(probability * BAR_COLUMNS)
        print(f"  {name:<{max(map(len, names))}} {probability:>6.1%} {bar}".rstrip())
    if unknown := result.get("unknown_tokens"):
        print(f"  note: the model cannot read {unknown} of this prompt's tokens")
    if (mass := result.get("allowed_token_mass", 1)) < LOW_LETTER_MASS:
        print(f"  note: only {mass:.1%} of the model's probability falls on the option letters")
    print(flush=True)


def one_line(text: str, width: int = 100) -> str:
    """A user's text with nothing in it that a terminal would act on."""
    clean = "".join(char if char.isprintable() else " " for char in text[: width + 1])
    return clean if len(text) <= width else clean[: width - 3] + "..."
