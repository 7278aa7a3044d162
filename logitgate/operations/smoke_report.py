"""Runs `smoke --all`, and writes what it finds as Markdown that is safe to attach to a public bug.

The report names no account, environment, endpoint or model, and it copies no message of smoke's.
All text from the account passes through `redact`.
"""

import platform
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from datetime import UTC, datetime
from importlib.metadata import version
from pathlib import Path

from logitgate.aws import names
from logitgate.aws.account import Aws, AwsError, Json
from logitgate.aws.live import runs_adapter
from logitgate.manifest import load_manifest
from logitgate.operations.findings import CheckStatus, Finding
from logitgate.operations.redaction import HIDDEN, redact
from logitgate.operations.selection import Selected, in_manifest, select, select_environment
from logitgate.operations.smoke import Probed, probe
from logitgate.terminal import Say

MAX_STACKS, MAX_EVENTS, MAX_FAILURES = 20, 1000, 30
"""How many of an environment's newest stacks are read, events of each, and failures reported."""
_REGION = re.compile(r"[a-z]{2}(-gov)?-(central|(north|south)?(east|west)?)-\d")


@dataclass
class SmokeReport:
    regions: set[str] = field(default_factory=set)
    probed: list[Probed] = field(default_factory=list)
    failed_events: list[Json] = field(default_factory=list)
    unread: list[Finding] = field(default_factory=list)
    """A finding for each environment, or its stacks, that the credentials do not reach."""

    @property
    def findings(self) -> list[Finding]:
        return [*self.unread, *(it for probed in self.probed for it in probed.findings)]

    def markdown(self) -> str:
        # The local part of a version is left out, since a private build may name its maker there.
        versions = [f"{it} {version(it).partition('+')[0]}" for it in ("logitgate", "botocore")]
        regions = [it if _REGION.fullmatch(it) else HIDDEN for it in sorted(self.regions)]
        endpoints = [_endpoint(*it) for it in enumerate(self.probed, start=1)]
        newest = sorted(self.failed_events, key=lambda it: it["Timestamp"], reverse=True)
        failures = list(map(_failure, newest[:MAX_FAILURES]))
        blocks = [
            "# logitgate smoke --all",
            f"- Date: {_time(datetime.now(UTC))}\n"
            f"- Versions: {', '.join(versions)}, Python {platform.python_version()}\n"
            f"- Regions: {', '.join(regions)}\n"
            f"- Environments that could not be read in full: {len(self.unread)}",
            f"In quoted text, `{HIDDEN}` stands for words that are not known to be safe.",
            "## Endpoints",
            "\n".join(endpoints) or "There are none.",
            "## Failed events",
            "\n".join(failures) or "There are none.",
        ]
        return "\n\n".join(blocks) + "\n"


def smoke_all(folder: Path, reference: str | None, *, wait_seconds: float, say: Say) -> SmokeReport:
    """Smokes what `reference` names, or else every environment that the credentials reach."""
    report = SmokeReport()
    for environment, aws, endpoints in _reachable(folder, reference, report.unread):
        report.regions.add(aws.region)
        report.probed += probe(aws, endpoints, wait_seconds=wait_seconds, say=say)
        try:
            report.failed_events += _failed_events(aws, environment) if environment else []
        except AwsError as error:
            report.unread.append(_unknown(f"{environment} stacks", error))
    return report


def _reachable(
    folder: Path, reference: str | None, unread: list[Finding]
) -> Iterator[tuple[str | None, Aws, Sequence[Selected]]]:
    """An environment that has no endpoint is not probed, but its stacks may say why."""
    if reference is not None:
        environment = reference.partition("/")[0] if in_manifest(folder, reference) else None
        yield environment, *select(folder, reference)
        return
    manifest, errors = load_manifest(folder), []
    for name in manifest.environments:
        try:
            aws, endpoints = select_environment(manifest, name)
        except AwsError as error:
            errors.append(error)
            unread.append(_unknown(name, error))
        else:
            yield name, aws, endpoints if any(it.live for it in endpoints) else []
    if errors and len(errors) == len(manifest.environments):
        raise errors[0]


def _failed_events(aws: Aws, environment: str) -> Iterator[Json]:
    """Reads deleted stacks too, since a candidate's is gone as soon as it has failed."""
    parts = f"(storage|endpoints|{names.candidate('[0-9a-f]{8}')})"
    ours = re.compile(names.stack_name(re.escape(environment), parts))
    listed = aws.pages("cloudformation", "list_stacks", "StackSummaries")
    stacks = [it for it in listed if ours.fullmatch(it["StackName"])]
    stacks.sort(key=lambda it: (it["StackStatus"] != "DELETE_COMPLETE", it["CreationTime"]))
    for stack in stacks[-MAX_STACKS:]:
        events = aws.pages(
            "cloudformation",
            "describe_stack_events",
            "StackEvents",
            StackName=stack.get("StackId", stack["StackName"]),
            PaginationConfig={"MaxItems": MAX_EVENTS},
        )
        yield from (it for it in events if it["ResourceStatus"].endswith("_FAILED"))


def _unknown(check: str, error: AwsError) -> Finding:
    return Finding(check, CheckStatus.UNKNOWN, error.cause, error.fix)


def _endpoint(number: int, probed: Probed) -> str:
    about = "not deployed"
    if live := probed.selected.live:
        kind = "decision" if runs_adapter(live.environment) else "chat"
        pools = ", ".join(f"{live.pools.get(it, 0)} {redact(it)}" for it in live.instances)
        about = f"{kind}, {pools}" + (f", `{redact(probed.hardware)}`" if probed.hardware else "")
    checks = dict.fromkeys(it.check.rpartition(" ")[2] for it in probed.findings)
    return f"{number}. {about}: {', '.join(f'{it} {probed.state(it)}' for it in checks)}"


def _failure(event: Json) -> str:
    what = f"`{redact(event['ResourceType'])}` {event['ResourceStatus']}"
    reason = redact(event.get("ResourceStatusReason") or "") or HIDDEN
    return f"- {_time(event['Timestamp'])}, {what}: `{reason}`"


def _time(moment: datetime) -> str:
    return f"{moment.astimezone(UTC):%Y-%m-%d %H:%M} UTC"
