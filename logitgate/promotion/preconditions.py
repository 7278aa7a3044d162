"""The checks that must pass before a promotion changes anything. Each raises if it fails."""

from collections.abc import Sequence
from dataclasses import dataclass

from logitgate.aws import names
from logitgate.aws.account import Aws, AwsError
from logitgate.aws.s3 import Bucket
from logitgate.certification.gate import gate
from logitgate.errors import InputError, LogitgateError
from logitgate.manifest import Manifest
from logitgate.manifest.lineage import counterpart
from logitgate.operations.doctor import PATIENT_SECONDS, doctor
from logitgate.operations.findings import CheckStatus
from logitgate.promotion.history import History, HistoryEntry, Hold, StackRecord
from logitgate.releases.placement import decision_routes
from logitgate.releases.served import DeployedRelease, Endpoints, deployment_id, planned
from logitgate.terminal import Say


@dataclass(frozen=True)
class Override:
    """Permission for one set of releases, named by its deployment id, to pass a shut gate."""

    releases: str
    reason: str


def check_doctor(manifest: Manifest, name: str, say: Say) -> None:
    """Raises if `doctor` finds a failure. Warnings and checks that could not run are only shown."""
    findings = doctor(manifest, name, seconds=PATIENT_SECONDS, waits=True)
    for finding in findings:
        if finding.state in (CheckStatus.WARNING, CheckStatus.UNKNOWN):
            say(f"doctor: {finding.state}: {finding}")
    if faults := [str(finding) for finding in findings if finding.state is CheckStatus.FAILED]:
        raise LogitgateError(_listed(f"doctor finds that a deploy of {name} would fail", faults))
    if blind := dict.fromkeys(it.check for it in findings if it.state is CheckStatus.UNKNOWN):
        say(f"doctor: could not check {', '.join(blind)}, so the deploy may yet fail on that")
    else:
        say("doctor: nothing found that would fail the deploy")


def check_gate(
    manifest: Manifest,
    name: str,
    wanted: Endpoints,
    live: StackRecord,
    override: Override | None,
    say: Say,
) -> Override | None:
    """Raises if the gate is shut and not overridden. Returns the override if the deploy needs one.

    Releases that are in service already get an override automatically.
    """
    releases = deployment_id(wanted)
    if override and override.releases != releases:
        raise InputError(
            f"the override names {override.releases}, but {name} would get {releases}",
            "check what has changed, and pass the new id to --override",
        )
    if not manifest.environments[name].gate:
        say(f"gate: {name} has none")
        return None
    report = gate(manifest, name)
    if not (status := report.verdict.exit_status):
        say("gate: passed")
        return None
    if not override and deployment_id(live.endpoints) == releases:
        override = Override(releases, live.override or "these releases were in service already")
    if override:
        say(f"gate: not passed, and overridden: {override.reason}")
        return override
    fix = f'To deploy regardless: --override {releases} --reason "WHY"'
    error = LogitgateError(_listed(f"the gate stops {name}", report.problems), fix, "gate_shut")
    error.exit_status = status
    raise error


def check_drops(manifest: Manifest, name: str, history: History) -> None:
    """Raises if a gated environment would stop serving a decision that `not_served` does not name.

    The gate cannot see a decision whose files are all gone, so this reads the live releases.
    """
    environment = manifest.environments[name]
    if not environment.gate:
        return
    lost = (
        history.live_decisions()
        - decision_routes(manifest, name).keys()
        - set(environment.not_served)
    )
    if listed := ", ".join(sorted(lost)):
        raise LogitgateError(
            f"{name} would stop serving {listed}",
            f"if that is meant, write not_served: [{listed}] in {name}'s file",
            "gate_shut",
        )


def check_holds(holds: Sequence[tuple[HistoryEntry, Hold]], wanted: Endpoints) -> None:
    """Raises if the deploy would bring back something that a rollback has placed a hold on."""
    held = [
        f"{hold.endpoint}: {wanted[hold.endpoint]}, by {entry.by} at {entry.time}"
        + (f" ({entry.reason})" if entry.reason else "")
        for entry, hold in holds
        if hold.covers(wanted)
    ]
    if held:
        fix = "Revert the edit that brought it, or pass --again to release it once more."
        cause = _listed("this would bring back what was rolled back", held)
        raise LogitgateError(cause, fix, "held")


def check_upstream(
    aws: Aws,
    manifest: Manifest,
    name: str,
    wanted: Endpoints,
    live: StackRecord,
    profile: str | None,
    say: Say,
) -> None:
    """Raises unless upstream already serves each new release.

    A release that is in service here already is not checked, since upstream may have moved on.
    """
    faults = []
    for endpoint, ours in wanted.items():
        current = live.endpoints.get(endpoint)
        if not (found := counterpart(manifest, name, endpoint)):
            say(f"upstream: none runs {endpoint}, so it is built here")
        elif current and current.release == ours.release:
            say(f"upstream: {endpoint} keeps {ours}")
        elif isinstance(theirs := _served_upstream(aws, manifest, *found, ours, profile), str):
            faults.append(f"{endpoint}: {theirs}")
        else:
            say(f"upstream: {'/'.join(found)} serves {ours}")
            if (
                current
                and current.image_tag == theirs.image_tag
                and current.digest != theirs.digest
            ):
                say(f"upstream: it has rebuilt the same sources; {endpoint} keeps {current.digest}")
    if faults:
        raise LogitgateError(_listed(f"upstream does not serve what {name} would get", faults))


def _served_upstream(
    aws: Aws,
    manifest: Manifest,
    name: str,
    endpoint: str,
    ours: DeployedRelease,
    profile: str | None,
) -> DeployedRelease | str:
    """Returns upstream's release if it matches `ours`, or else a message that says why not."""
    entry = manifest.environments[name]
    region = entry.region or aws.region
    bucket = names.bucket_name(name, entry.account or aws.account, region)
    history = History(Bucket(Aws(region, profile=profile), bucket))
    try:
        pending, theirs = history.pending(), history.live().endpoints.get(endpoint)
    except AwsError as error:
        fix = f"deploy {name}, which then trusts the pipeline's role, or pass --upstream-profile"
        return f"the history of {name} is out of reach: {error.cause}; {fix}"
    if pending:
        return f"a {pending.action} of {name} by {pending.by} has not finished; finish it first"
    # Upstream's release id may differ from ours: marking other types review_only changes policies.
    due = planned(manifest, name)[endpoint]
    if _build(due) != _build(ours):
        return f"{name}/{endpoint} has another model or runtime in the manifest; give both the same"
    if not theirs or theirs.release not in (due.release, ours.release):
        return f"{name}/{endpoint} serves {theirs or 'nothing'}, not {due}; promote {name} first"
    return theirs


def _build(served: DeployedRelease) -> tuple[str, ...]:
    return served.sha256, served.prompt, served.image_tag


def _listed(heading: str, lines: Sequence[str]) -> str:
    return "\n  ".join([f"{heading}:", *lines])
