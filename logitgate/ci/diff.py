"""Shows what changes between two synthesized CDK apps. It needs no credentials."""

import os
import subprocess
from collections.abc import Callable, Sequence
from dataclasses import asdict, fields
from functools import partial
from pathlib import Path
from textwrap import indent

from logitgate.aws.account import Json
from logitgate.aws.cdk import stack_templates
from logitgate.ci.markdown import Names, clipped, fenced, folded
from logitgate.ci.sections import Section, alerts, fleet_section, sections
from logitgate.ci.sides import DiffSide, NoSnapshotError
from logitgate.ci.stacks import Templates, fleet_changes, nested_changes, shut_gates, stack_changes
from logitgate.ci.summary import Break, Summary, summarize
from logitgate.errors import LogitgateError

MAX_CHARS = 50_000
"""The most text shown for one stack. GitHub drops a step's whole summary if it is over 1 MiB."""
MAX_TEMPLATE_BYTES = 600_000
"""The most text shown for all stacks together."""

MAX_LINES = 14
"""The most lines in the list. With the heading and the fold's title, the summary is under 20."""
MAX_DETAILS = 4
MAX_NAMES = 3
MAX_ALERT_BYTES, MAX_FOLD_BYTES = 100_000, 300_000


def diff_markdown(base: Path, head: Path) -> str:
    """Returns, as Markdown, what changes between two folders that `cdk synth` wrote.

    A short summary comes first, and the templates' diff is folded beneath it.
    """
    blocks = [summary_markdown(base, head), "## Templates", *_template_blocks(base, head)]
    # Markdown that follows </details> without a blank line is taken for HTML.
    return "".join(f"{it}\n\n" for it in blocks)


def summary_markdown(base: Path, head: Path) -> str:
    """Without both snapshots, it says why, and gives only what the templates show."""
    old, new = _templates(base), _templates(head)
    fleets, breaks = fleet_changes(old.bodies, new.bodies), list[Break]()
    try:
        summary = _summary(base, head)
        breaks += summary.breaks
        blocks = summary_blocks(partial(sections, summary, fleets))
    except NoSnapshotError as error:
        blocks = [f"There is no summary, because {error}."]
        if any(asdict(fleets).values()):
            blocks += summary_blocks(lambda names: [fleet_section(fleets, names)])
    first = alert_blocks(alerts(breaks, fleets.removed, shut_gates(old, new)))
    return "\n\n".join(["## What changes", *first, *blocks])


def diff_json(base: Path, head: Path) -> Json:
    """Returns the facts of the summary in full, and the names of the stacks that change."""
    old, new = _templates(base), _templates(head)
    try:
        facts = {"no_summary": None, **asdict(_summary(base, head))}
    except NoSnapshotError as error:
        facts = {"no_summary": str(error), **dict.fromkeys(it.name for it in fields(Summary))}
    fleets = fleet_changes(old.bodies, new.bodies)
    shown = {"fleets": asdict(fleets), "stacks": stack_changes(old, new)}
    return {"shut_gates": shut_gates(old, new), **facts, **shown}


def _summary(base: Path, head: Path) -> Summary:
    return summarize(DiffSide.read(base, "the base"), DiffSide.read(head, "the head"))


def _templates(assembly: Path) -> Templates:
    return Templates(stack_templates(assembly))


def _template_blocks(base: Path, head: Path) -> list[str]:
    old, new = _templates(base), _templates(head)
    changes, blocks = stack_changes(old, new), []
    for stack, change in changes.items():
        if change == "removed":
            blocks.append(f"**{stack}** leaves the app. It runs and bills until you destroy it.")
        elif change == "new":
            blocks.append(f"**{stack}** is new.")
        else:
            text = _cdk_diff(head, stack, old.paths[stack])
            if nested := list(nested_changes(old, new, stack)):
                text += "\n".join(["\n\nNested stacks", *nested])
            room = min(MAX_CHARS, MAX_TEMPLATE_BYTES // len(changes))
            blocks.append(folded(f"{stack} changes", fenced(clipped(text, room))))
    return blocks or ["No template changes."]


def _cdk_diff(assembly: Path, stack: str, template: Path) -> str:
    command = ["npx", "--no", "cdk", "diff", stack, "--exclusively", "--app", str(assembly)]
    command += ["--template", str(template), "--no-fail", "--no-color", "--no-notices", "--ci"]
    offline = os.environ | {"AWS_EC2_METADATA_DISABLED": "true"}
    done = subprocess.run(command, capture_output=True, encoding="utf-8", env=offline)
    if done.returncode:
        said = (done.stderr or done.stdout).strip()[-500:]
        raise LogitgateError(
            f"cdk diff failed on {stack} ({said})", "run npm ci here, if you have not"
        )
    return done.stdout.strip()


def alert_blocks(alerts: Sequence[Section]) -> list[str]:
    """Returns a quoted list with all of each section, however many lines that takes."""
    text = clipped(_bullets(alerts, [len(it.details) for it in alerts]), MAX_ALERT_BYTES)
    return [indent(text, "> ")] if alerts else []


def summary_blocks(sections: Callable[[Names], Sequence[Section]]) -> list[str]:
    """Returns the short list and, if that leaves anything out, a fold with the whole list."""
    short, whole = sections(Names(MAX_NAMES)), sections(Names())
    shown = _bullets(short, _shares(short))
    everything = _bullets(whole, [len(it.details) for it in whole])
    if shown == everything:
        return [shown]
    return [shown, folded("The full lists", clipped(everything, MAX_FOLD_BYTES))]


def _shares(sections: Sequence[Section]) -> list[int]:
    """Deals the spare lines to the sections in turn, and returns how many details each shows."""
    shares = [0] * len(sections)
    spare = MAX_LINES - len(_bullets(sections, shares).splitlines())
    turns = [
        place
        for turn in range(MAX_DETAILS)
        for place, section in enumerate(sections)
        if turn < len(section.details)
    ]
    return [turns[:spare].count(place) for place in range(len(sections))]


def _bullets(sections: Sequence[Section], shares: Sequence[int]) -> str:
    lines = []
    for section, share in zip(sections, shares, strict=True):
        if section.line:
            lines.append(f"- **{section.title}:** {section.line}")
            lines += [f"  - {detail}" for detail in section.details[:share]]
    if same := [it.title.lower() for it in sections if not it.line]:
        lines.append(f"- **No change:** {', '.join(same)}.")
    return "\n".join(lines)
