"""Checks that the region has the instance types, and that the account may start enough of them.

Any pool may have to supply a whole fleet, and a stack updates its endpoints side by side, each with
its old fleet still running. So a type's quota must cover the instances that the account runs now,
plus every new fleet that lists the type.
"""

import json
import math
from collections import Counter
from collections.abc import Collection, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import cache, partial

from logitgate.aws.account import Aws, AwsError
from logitgate.aws.instances import INSTANCE_TYPES, Hardware, hourly_price
from logitgate.aws.live import instances_held
from logitgate.aws.quotas import (
    LOOKUP_SECONDS,
    TOTAL_QUOTA,
    Quota,
    Quotas,
    service_quotas,
    type_quota,
)
from logitgate.operations.checks.deploy import Deploy, QuotaDemand
from logitgate.operations.findings import CheckResult, failed, ok, unknown, warning
from logitgate.releases.fleet import too_small

BUILD_QUOTA = "Concurrently running builds for {}/Small environment"
_CONSOLE = "look it up in the Service Quotas console"
_ADVICE_SECONDS = 10
"""How long to look for another instance type that has quota."""


@dataclass(frozen=True)
class _Need:
    """The instances that count against one quota. `held` are those that run already."""

    held: int
    now: int
    """The most that run during this deploy."""
    later: int
    """The most that would run during an update of every fleet at its greatest size."""


def check_instance_quotas(deploy: Deploy, seconds: float = LOOKUP_SECONDS) -> Iterator[CheckResult]:
    return check_room(deploy.aws, list(deploy.demands()), seconds)


def check_room(
    aws: Aws, fleets: Sequence[QuotaDemand], seconds: float = LOOKUP_SECONDS
) -> Iterator[CheckResult]:
    """Checks the quota of each instance type, and the account's total, against these fleets.

    A quota that is not found within `seconds` is unknown, and the others are still judged.

    It assumes that one pool without quota makes SageMaker refuse the whole fleet, which AWS does
    not document.
    """
    types = dict.fromkeys(name for fleet in fleets for name in fleet.instances)
    quotas = service_quotas(
        aws, "sagemaker", [*map(type_quota, types), TOTAL_QUOTA], seconds=seconds
    )
    try:
        held, hidden = _account_instances(aws), None
    except AwsError as error:  # Counting only our own fleets may still show a shortfall.
        held, hidden = sum((Counter(fleet.serving) for fleet in fleets), Counter()), error

    @cache
    def with_others() -> Mapping[str, Quota]:
        return _similar_quotas(aws, types, min(seconds / 3, _ADVICE_SECONDS)) | quotas

    def judge(name: str | None, users: Sequence[QuotaDemand]) -> CheckResult:
        label, need = name or "all types", _need(users, held, name)
        if not (quota := quotas.get(type_quota(name) if name else TOTAL_QUOTA)):
            return _not_found(label, quotas, f"{label}: {aws.region} lists no such quota")
        short = max(need.now, need.later) > quota.value
        other_fix = _alternative_types(name, users, with_others(), held) if name and short else ""
        facts = f"{label}: the quota is {quota.value}, with {need.held} in use"
        fix = f"{other_fix}run {quota.request(max(need.now, need.later))}"
        if need.now > max(quota.value, need.held):
            return failed(f"{facts}, and this deploy needs {need.now}", fix)
        if hidden:
            return unknown(f"{facts} here, but for other endpoints we {hidden.cause}", hidden.fix)
        if need.later > quota.value:
            return warning(f"{facts}, and an update at full size needs {need.later}", fix)
        return ok(f"{facts}, and an update at full size needs {need.later}")

    for name in types:
        yield judge(name, [fleet for fleet in fleets if name in fleet.instances])
    yield judge(None, fleets)


def check_region(deploy: Deploy) -> Iterator[CheckResult]:
    """Checks in AWS's Price List that the region hosts every instance type."""
    region = deploy.aws.region
    own = [name for it in deploy.endpoints.values() for name in it.instances]
    types = list(dict.fromkeys([*own, *(it.instances[0] for it in deploy.shadows.values())]))
    if deploy.aws.partition != "aws":
        yield unknown(f"{region} has no Price List to ask", "look the types up on its pricing page")
        return
    with ThreadPoolExecutor(4) as pool:
        offers = dict(zip(types, pool.map(partial(_regions, deploy.aws), types), strict=True))
    for name, regions in offers.items():
        if not regions:
            fix = "look it up on SageMaker's pricing page"
            yield unknown(f"the Price List has {name} in no region", fix)
        elif region not in regions:
            near = [other for other in regions if other[:2] == region[:2]] or regions
            edit = "take it out of instances" if name in own else "change shadow.instance"
            fix = f"{edit}, or deploy to {' or '.join(near[:3])}"
            yield failed(f"{region} does not host {name}", fix)
    if offered := [name for name in types if region in offers[name]]:
        yield ok(f"{region} hosts {', '.join(offered)}")


def check_build_quotas(deploy: Deploy) -> Iterator[CheckResult]:
    built = deploy.built_here().values()
    return check_builds(deploy.aws, {deploy.manifest.hardware(entry.runtime) for entry in built})


def check_builds(aws: Aws, hardware: Collection[Hardware | None]) -> Iterator[CheckResult]:
    """Checks that CodeBuild may run a build on Linux, and also on ARM if Graviton is needed."""
    platforms = ["Linux", "ARM"] if Hardware.GRAVITON in hardware else ["Linux"]
    quotas = service_quotas(aws, "codebuild", [*map(BUILD_QUOTA.format, platforms)])
    for platform in platforms:
        if not (quota := quotas.get(BUILD_QUOTA.format(platform))):
            label = f"{platform}/Small builds"
            yield _not_found(label, quotas, f"CodeBuild lists no quota for {label}")
        elif quota.value < 1:
            yield failed(f"CodeBuild may run no {platform}/Small build", f"run {quota.request(1)}")
        else:
            yield ok(f"CodeBuild may run {quota.value} {platform}/Small at once, and 1 is needed")


def _not_found(label: str, quotas: Quotas, unlisted: str) -> CheckResult:
    if problem := quotas.problem:
        return unknown(f"{label}: {problem.cause}", problem.fix)
    return unknown(unlisted, _CONSOLE)


def _similar_quotas(aws: Aws, types: Collection[str], seconds: float) -> dict[str, Quota]:
    """Returns what can be found quickly of the quotas of other types that run the same images."""
    hardware = {INSTANCE_TYPES[name].hardware for name in types if name in INSTANCE_TYPES}
    others = [it for it, kind in INSTANCE_TYPES.items() if kind.hardware in hardware]
    try:
        return service_quotas(aws, "sagemaker", [*map(type_quota, others)], seconds=seconds)
    except AwsError:
        return {}


def _account_instances(aws: Aws) -> Counter[str]:
    endpoints = aws.pages("sagemaker", "list_endpoints", "Endpoints", MaxResults=100)
    with ThreadPoolExecutor(4) as pool:
        names = [item["EndpointName"] for item in endpoints]
        return sum(pool.map(partial(instances_held, aws), names), Counter())


def _need(fleets: Sequence[QuotaDemand], held: Counter[str], only: str | None = None) -> _Need:
    """Counts the instances needed of the type `only`, or of all types together."""

    def count(pools: Mapping[str, int]) -> int:
        return pools.get(only, 0) if only else sum(pools.values())

    others = count(held) - sum(count(fleet.serving) for fleet in fleets)
    return _Need(
        held=count(held),
        now=count(held) + sum(fleet.starting for fleet in fleets),
        later=others + 2 * sum(fleet.most for fleet in fleets),
    )


def _alternative_types(
    name: str, fleets: Sequence[QuotaDemand], quotas: Mapping[str, Quota], held: Counter[str]
) -> str:
    """Returns the start of a fix, which says how to do without this type. It may be empty."""
    roomy = {
        other
        for other in INSTANCE_TYPES.keys() - {name}
        if (quota := quotas.get(type_quota(other)))
        and quota.value >= _need(fleets, held, other).later
    }
    listed = {pool for fleet in fleets for pool in fleet.instances}
    fix = "take it out of instances, or " * all(roomy & set(it.instances) for it in fleets)
    if listed - INSTANCE_TYPES.keys():
        return fix
    # A model is known to fit the smallest type that its endpoint lists, so require that memory.
    least_gib = max(min(INSTANCE_TYPES[pool].memory_gib for pool in it.instances) for it in fleets)
    suitable = [
        (hourly_price(other) or math.inf, kind.memory_gib, other)
        for other in roomy - listed
        if (kind := INSTANCE_TYPES[other]).hardware is INSTANCE_TYPES[name].hardware
        and kind.memory_gib >= least_gib
    ]
    return f"{fix}use {min(suitable)[-1]}, which has quota, or " if suitable else fix


def _regions(aws: Aws, instance_type: str) -> list[str]:
    terms = {"instanceName": instance_type, "component": "Hosting"}
    products = aws.pages(
        "pricing",
        "get_products",
        "PriceList",
        region="us-east-1",
        ServiceCode="AmazonSageMaker",
        Filters=[{"Type": "TERM_MATCH", "Field": key, "Value": terms[key]} for key in terms],
    )
    attributes = [json.loads(product)["product"]["attributes"] for product in products]
    return sorted({item["regionCode"] for item in attributes if "regionCode" in item})


def check_disks(deploy: Deploy) -> Iterator[CheckResult]:
    shadows = {f"{name}'s shadow": entry for name, entry in deploy.shadows.items()}
    for name, entry in {**deploy.endpoints, **shadows}.items():
        size = deploy.manifest.models[entry.model].bytes
        if not (small := too_small(entry.instances, size)):
            yield ok(f"{name} has room for {entry.model}")
        else:
            yield failed(
                f"{entry.model} does not fit on the default volume of {', '.join(small)}, which "
                "SageMaker will not enlarge beside a type that has a disk of its own",
                f"give {name} only types with such a disk, or only types without",
            )
