"""Checks that CloudFormation and SageMaker are in a state to accept the deploy."""

import json
from collections.abc import Iterator
from pathlib import Path

from logitgate.aws import names
from logitgate.aws.cloudformation import EMPTY_STATES, MENDABLE_STATES, Stack
from logitgate.aws.instances import Hardware
from logitgate.aws.live import MISSING, LiveEndpoint, live_component, scaling_limits
from logitgate.operations.checks.deploy import Deploy
from logitgate.operations.findings import CheckResult, failed, ok, warning
from logitgate.releases.changes import REMAKE, Effect

BOOTSTRAP_VERSION = 6
"""The oldest version of the bootstrap stack that the CDK's templates accept."""
DEFAULT_QUALIFIER = "hnb659fds"
_PARTS = ("storage", "endpoints")
_REFUSED_ZERO = ("eu-west-3",)


def check_bootstrap(deploy: Deploy) -> Iterator[CheckResult]:
    aws = deploy.aws
    place = f"aws://{aws.account}/{aws.region}"
    found = aws.find("ssm", "get_parameter", Name=f"/cdk-bootstrap/{_qualifier()}/version")
    if not found:
        yield failed(f"{place} is not bootstrapped", f"run npx cdk bootstrap {place}")
    elif (version := int(found["Parameter"]["Value"])) < BOOTSTRAP_VERSION:
        cause = f"the bootstrap stack has version {version}, and {BOOTSTRAP_VERSION} is needed"
        yield failed(cause, f"run npx cdk bootstrap {place}")
    else:
        yield ok(f"version {version}")


def check_stacks(deploy: Deploy) -> Iterator[CheckResult]:
    for part in _PARTS:
        name, state = names.stack_name(deploy.name, part), _state(deploy, part)
        cause = f"{name} is {state}"
        if state in (None, "REVIEW_IN_PROGRESS"):
            yield ok(f"{name} will be created")
        elif state == "ROLLBACK_COMPLETE":
            yield warning(cause, "read why in its events, since the deploy deletes it first")
        elif state.endswith("_IN_PROGRESS"):
            yield failed(cause, "wait until that operation ends")
        elif state in MENDABLE_STATES and part == "endpoints":
            yield failed(cause, f"run logitgate promote {deploy.name}, which mends it first")
        elif state in ("DELETE_FAILED", "ROLLBACK_FAILED"):
            yield failed(cause, "read why in its events, put that right, and delete the stack")
        elif state.endswith("_FAILED"):
            yield failed(cause, f"run npx cdk rollback {deploy.name}/{part.title()}")
        elif part == "storage" and _ends_retention_unasked(deploy):
            yield failed(
                f"{deploy.name} is retained now, and this would let cdk destroy delete its history",
                "write retain: true in its file to keep that, or retain: false",
            )
        else:
            yield ok(cause)


def check_leftovers(deploy: Deploy) -> Iterator[CheckResult]:
    """Looks for resources that no stack owns, and that bill or have a name which a stack needs."""
    results = []
    if _state(deploy, "storage") in EMPTY_STATES and (kept := _storage(deploy)):
        retain = "" if deploy.environment.retains(deploy.name) else " and retain: true"
        fix = (
            f"write the account and region{retain} in the environment's file and run npx cdk "
            f"deploy {deploy.name}/Storage --import-existing-resources, or delete what is left"
        )
        results.append(failed(f"an earlier {deploy.name} left {', '.join(kept)}", fix))
    if _state(deploy, "endpoints") in EMPTY_STATES:
        results += [
            failed(f"the endpoint {live.name} belongs to no stack", "delete it, or rename yours")
            for live in filter(None, map(deploy.live, deploy.endpoints))
        ]
    stack = Stack(deploy.aws, names.stack_name(deploy.name, "endpoints"))
    for name in stack.abandoned_endpoints():
        needed = name in [names.endpoint_name(deploy.name, it) for it in deploy.endpoints]
        cause = f"the last deploy could not delete the endpoint {name}, which still bills"
        fix = f"delete it, or run logitgate promote {deploy.name}, which does"
        results.append((failed if needed else warning)(cause, fix))
    yield from results or [ok("no name is taken")]


def check_encryption(deploy: Deploy) -> Iterator[CheckResult]:
    """Checks that `kms_key` is the key with which the image repositories were made.

    Another key would replace them, which CloudFormation refuses for a repository that has a name.
    """
    name, wanted = names.repository_name(deploy.name, Hardware.CPU), deploy.environment.kms_key
    if not (found := deploy.aws.find("ecr", "describe_repositories", repositoryNames=[name])):
        yield ok("the repositories will be created")
        return
    key = found["repositories"][0].get("encryptionConfiguration", {}).get("kmsKey")
    if key == wanted:
        yield ok("the repositories keep their key")
    else:
        yield failed(
            f"the repositories were made with {key or 'no kms_key'}, which ECR cannot change",
            "put kms_key back as it was, or make a new environment that promotes from this one",
        )


def check_endpoints(deploy: Deploy) -> Iterator[CheckResult]:
    for name, entry in deploy.endpoints.items():
        if not (live := deploy.live(name)):
            yield _creation(deploy, name)
        elif not (live.in_service or (live.changing and deploy.waits)):
            yield out_of_service(name, live)
        elif (change := deploy.change(name)).effect is Effect.REFUSED:
            yield failed(change.sentence, REMAKE.format(environment=deploy.name))
        elif live.instances != entry.instances and scaling_limits(deploy.aws, live.name):
            schedule = " or scaling.schedule" if entry.scaling.schedule else ""
            yield failed(
                f"SageMaker refuses to change {name}'s instance types while it scales",
                f"deploy twice: first without scaling.max{schedule} and with instances still "
                f"[{', '.join(live.instances)}], then with the new types and scaling.max",
            )
        elif entry.update.strategy == "canary" and entry.scaling.automatic and live.count < 2:
            yield failed(
                f"{name}'s new fleet would start with its present single instance, and SageMaker "
                "refuses a canary of more than half a fleet",
                "deploy twice: first without update.strategy, and with it once the fleet has grown",
            )
        else:
            yield ok(change.sentence)


def _creation(deploy: Deploy, name: str) -> CheckResult:
    aws, endpoint = deploy.aws, names.endpoint_name(deploy.name, name)
    if deploy.endpoints[name].scaling.to_zero:
        if live_component(aws, endpoint).status != MISSING:
            command = "aws sagemaker delete-inference-component --inference-component-name"
            fix = f"run {command} {endpoint} --region {aws.region}"
            return failed(f"an earlier {name} left its inference component", fix)
        if aws.region in _REFUSED_ZERO:
            cause = f"{aws.region} has been reported to refuse an endpoint that scales to zero"
            return warning(cause, f"if the deploy fails, raise the scaling.min of {name}")
    return ok(deploy.change(name).sentence)


def out_of_service(name: str, live: LiveEndpoint) -> CheckResult:
    """Returns the failure for an endpoint that is not in service, and so cannot be updated."""
    if live.status.endswith("ing") or live.changing:
        return failed(f"{name} is {live.status}", "wait until SageMaker has finished")
    cause = f"{name} is {live.status} ({live.failure or 'no reason is given'})"
    return failed(cause, "deploy once without this endpoint, then put it back")


def _qualifier() -> str:
    """Returns the bootstrap qualifier that the CDK reads from cdk.json, or else the default."""
    try:
        context = json.loads(Path("cdk.json").read_bytes())["context"]
        return str(context["@aws-cdk/core:bootstrapQualifier"])
    except (OSError, ValueError, KeyError, TypeError):
        return DEFAULT_QUALIFIER


def _state(deploy: Deploy, part: str) -> str | None:
    return Stack(deploy.aws, names.stack_name(deploy.name, part)).status()


def _ends_retention_unasked(deploy: Deploy) -> bool:
    """Says whether the deployed bucket is retained, and the manifest no longer speaks of that."""
    if deploy.environment.retains(deploy.name) is not None:
        return False
    deployed = Stack(deploy.aws, names.stack_name(deploy.name, "storage")).snapshot()
    return any(
        it["Type"] == "AWS::S3::Bucket" and it.get("DeletionPolicy", "").startswith("Retain")
        for it in (deployed.template["Resources"].values() if deployed else ())
    )


def _storage(deploy: Deploy) -> list[str]:
    """Lists the environment's bucket and repositories that exist."""
    kept = [
        f"the repository {name}"
        for name in (names.repository_name(deploy.name, hardware) for hardware in Hardware)
        if deploy.aws.find("ecr", "describe_repositories", repositoryNames=[name])
    ]
    if deploy.aws.find("s3", "head_bucket", Bucket=deploy.bucket):
        kept.insert(0, f"the bucket {deploy.bucket}")
    return kept
