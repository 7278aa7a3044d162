"""Shows what changes between two synthesized CDK apps. It needs no credentials."""

import os
import re
import subprocess
from pathlib import Path

from logitgate.aws.cdk import stack_templates
from logitgate.errors import LogitgateError

MAX_CHARS = 50_000
"""The most text shown for one stack. GitHub drops a step's whole summary if it is over 1 MiB."""


def diff_markdown(base: Path, head: Path) -> str:
    """Returns, as Markdown, how the stacks differ between two folders that `cdk synth` wrote."""
    old, new = stack_templates(base), stack_templates(head)
    parts = []
    for stack in sorted(old | new):
        if stack not in new:
            parts.append(f"**{stack}** leaves the app. It runs and bills until you destroy it.")
        elif stack not in old:
            parts.append(f"**{stack}** is new.")
        elif old[stack].read_bytes() != new[stack].read_bytes():
            parts.append(_folded(f"{stack} changes", _cdk_diff(head, stack, old[stack])))
    # Markdown that follows </details> without a blank line is taken for HTML.
    return "".join(f"{it}\n\n" for it in ["## Templates", *(parts or ["No template changes."])])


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


def _folded(title: str, text: str) -> str:
    if len(text) > MAX_CHARS:
        text = f"{text[:MAX_CHARS]}\n... and {len(text) - MAX_CHARS:,} more characters"
    fence = "`" * max([3, *(len(run) + 1 for run in re.findall("`+", text))])
    return f"<details><summary>{title}</summary>\n\n{fence}text\n{text}\n{fence}\n\n</details>"
