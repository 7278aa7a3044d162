"""Finds in seconds what would fail a deploy after half an hour."""

from collections.abc import Iterator
from contextlib import suppress
from functools import partial
from pathlib import Path

from logitgate.aws.account import AccountError, Aws, AwsError
from logitgate.aws.instances import monthly_fleet
from logitgate.aws.live import LiveEndpoint, scaling_limits
from logitgate.manifest import Manifest, load_manifest
from logitgate.manifest.load import known_environment
from logitgate.operations.checks import build_network, capacity, inputs, network, references, stacks
from logitgate.operations.checks.deploy import Deploy, QuotaDemand
from logitgate.operations.costs import MonthlyCosts, monthly_costs
from logitgate.operations.findings import Check, CheckResult, CheckStatus, Finding, ok, run_checks
from logitgate.operations.selection import connect, in_manifest, select_by_name

TIME_LIMIT_SECONDS = 60
PATIENT_SECONDS = 300
"""The limit before a promotion. It allows for listing all SageMaker's quotas, which is slow."""
_QUOTA_SHARE = 0.6
"""The share of the limit for finding quotas. The rest is for counting instances and for advice."""

_ALWAYS = {
    "bootstrap": stacks.check_bootstrap,
    "stacks": stacks.check_stacks,
    "leftovers": stacks.check_leftovers,
    "encryption": stacks.check_encryption,
    "endpoints": stacks.check_endpoints,
    "disk": capacity.check_disks,
    "region": capacity.check_region,
    "quota": capacity.check_instance_quotas,
    "builds": capacity.check_build_quotas,
}
_BY_KEY = {
    "vpc": network.check_vpc,
    "kms_key": references.check_kms_key,
    "alarm_topic": references.check_alarm_topic,
    "permissions_boundary": references.check_permissions_boundary,
    "hub_token_secret": references.check_hub_token_secret,
    "tags": references.check_tags,
}


def examine(folder: Path, name: str) -> tuple[list[Finding], MonthlyCosts]:
    """Examines an environment, or an endpoint by its SageMaker name, and says what it costs."""
    if in_manifest(folder, name):
        manifest = load_manifest(folder)
        costs = monthly_costs(manifest, known_environment(manifest, name))
        return doctor(manifest, name), costs
    aws, live = select_by_name(folder, name)
    shadows = {name: monthly_fleet(live.shadow.instances, 1, 1)} if live.shadow else {}
    costs = MonthlyCosts()
    with suppress(AwsError):  # The quota check reports the same error.
        costs = MonthlyCosts(
            {name: monthly_fleet(live.instances, *fleet_limits(aws, live))}, shadows
        )
    return doctor_endpoint(aws, live), costs


def doctor(
    manifest: Manifest, name: str, *, seconds: float = TIME_LIMIT_SECONDS, waits: bool = False
) -> list[Finding]:
    """Examines the environment's next deploy. Without the right credentials, nothing else runs.

    With `waits`, the deploy is one that waits for an endpoint that is changing.
    """
    try:
        aws = connect(name, manifest.environments[name])
    except AwsError as error:
        state = CheckStatus.FAILED if isinstance(error, AccountError) else CheckStatus.UNKNOWN
        return [Finding("credentials", state, error.cause, error.fix)]
    deploy = Deploy(manifest, name, aws, waits=waits)
    chosen = {key: check for key, check in _BY_KEY.items() if getattr(deploy.environment, key)}
    checks: dict[str, Check] = {
        key: partial(check, deploy) for key, check in (_ALWAYS | chosen).items()
    }
    checks["quota"] = partial(capacity.check_instance_quotas, deploy, _QUOTA_SHARE * seconds)
    checks["build host"] = partial(build_network.list_hosts, deploy)
    if deploy.environment.builds.vpc:
        checks["builds.vpc"] = partial(build_network.check_build_vpc, deploy)
    for mirror, secret in deploy.environment.builds.secrets.items():
        checks[f"{mirror}_secret"] = partial(references.check_secret, deploy, secret)
    built = deploy.built_here().values()
    for entry in built:
        checks[f"runtime {entry.runtime}"] = partial(inputs.check_runtime, deploy, entry.runtime)
    for entry in [*built, *deploy.shadows.values()]:  # A shadow's model is never copied.
        checks[f"model {entry.model}"] = partial(inputs.check_model, deploy, entry.model)
    return [_caller(aws), *run_checks(checks, seconds=seconds)]


def doctor_endpoint(
    aws: Aws, live: LiveEndpoint, *, seconds: float = TIME_LIMIT_SECONDS
) -> list[Finding]:
    """Examines the next update of an endpoint that no manifest describes."""

    def state() -> Iterator[CheckResult]:
        yield ok("it takes an update") if live.in_service else stacks.out_of_service("it", live)

    def quota() -> Iterator[CheckResult]:
        least, most = fleet_limits(aws, live)
        size = max(least, live.count)
        fleets = [
            QuotaDemand(instances=live.instances, serving=live.pools, starting=size, most=most)
        ]
        if it := live.shadow:
            fleets += [QuotaDemand(instances=it.instances, serving=it.pools, starting=1, most=1)]
        return capacity.check_room(aws, fleets, _QUOTA_SHARE * seconds)

    builds = partial(capacity.check_builds, aws, [live.hardware])
    checks: dict[str, Check] = {"endpoint": state, "quota": quota, "builds": builds}
    return [_caller(aws), *run_checks(checks, seconds=seconds)]


def fleet_limits(aws: Aws, live: LiveEndpoint) -> tuple[int, int]:
    """Returns a fleet's least and greatest size. Without scaling, both are its present size."""
    count = max(1, live.count)
    return scaling_limits(aws, live.name) or (count, count)


def _caller(aws: Aws) -> Finding:
    return Finding("credentials", CheckStatus.OK, f"{aws.caller} in {aws.region}")
