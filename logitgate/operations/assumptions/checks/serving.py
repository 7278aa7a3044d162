"""What the instances that SageMaker provides turn out to do."""

from collections.abc import Iterator

from logitgate.aws.instances import Hardware, vcpus
from logitgate.aws.live import runs_adapter
from logitgate.aws.quota_codes import type_quota
from logitgate.aws.quotas import service_quotas
from logitgate.aws.stack_events import NO_CAPACITY, NO_QUOTA
from logitgate.operations.assumptions.observations import Observation, held, refuted, unclear
from logitgate.operations.assumptions.records import Records
from logitgate.operations.findings import CheckStatus
from logitgate.operations.smoke import Probed
from logitgate_adapter.settings import Settings

_WITH_AMX = {"c7i", "m7i", "r7i"}
_NO_START = "health check|CannotStartContainer|CUDA|driver"


def traces(records: Records, *, check: str) -> Iterator[Observation]:
    """Takes over the results of one of smoke's own checks."""
    for probed in records.probed:
        if probed.state(check) is CheckStatus.OK:
            yield held(f"smoke's check of the {check} passed")
        elif probed.state(check) is CheckStatus.FAILED:
            yield refuted(f"smoke's check of the {check} failed")


def cuda(records: Records, *, family: str) -> Iterator[Observation]:
    for probed in records.probed:
        if _families(probed) == {family}:
            if probed.state("device") is CheckStatus.OK:
                yield held("a request was answered on the GPU", None, probed.hardware)
            elif probed.state("device") is CheckStatus.FAILED:
                yield refuted("a request was not answered on the GPU", None, probed.hardware)
    for change in records.changes:
        step, families = change.step, {_family(it) for it in change.fleet.types}
        if family not in families or not change.starts_fleet:
            continue
        variables = change.fleet.container.get("Environment", {})
        if step.failed_over(_NO_START):
            if families == {family}:
                yield refuted("a container did not start", step.end, step.reason)
            else:
                yield unclear(
                    "a container did not start in one of the pools", step.end, step.reason
                )
        # Unlike llama-server, the adapter does not fall back on the CPU.
        elif step.complete and families == {family} and runs_adapter(variables):
            yield held("the adapter came into service", step.end)


def amx(records: Records) -> Iterator[Observation]:
    for probed in records.probed:
        live, hardware = probed.selected.live, probed.hardware
        if not (live and hardware and _families(probed) <= _WITH_AMX):
            continue
        if "AMX_GRANTED" in hardware.split():
            yield held("the adapter was granted AMX", None, hardware)
        elif "AMX_INT8" in hardware.split():
            yield unclear("the release has evidence from before adapters asked", None, hardware)
        else:
            yield refuted("the adapter runs without AMX", None, hardware)


def copy_cores(records: Records) -> Iterator[Observation]:
    """A copy reserves half of the vCPUs. Only on Graviton is that fewer than the cores."""
    for probed in records.probed:
        live, threads = probed.selected.live, probed.threads
        if not (live and live.component and live.hardware is Hardware.GRAVITON and threads):
            continue
        if not Settings.from_environment(live.environment).threads and len(live.pools) == 1:
            [cores] = map(vcpus, live.pools)
            verdict = held if threads >= cores else refuted
            yield verdict(f"the adapter runs {threads} threads on {cores} cores")


def later_pool(records: Records) -> Iterator[Observation]:
    for live in records.live:
        if live.pools.keys() & set(live.instances[1:]):
            yield held("an endpoint runs on a later pool")
    for change in records.changes:
        step, types = change.step, change.fleet.types
        if change.fleet.pooled and step.failed_over(NO_CAPACITY):
            if [it for it in types if it in step.reason] == [types[0]]:
                yield refuted("a fleet failed for its first pool alone", step.end, step.reason)
            else:
                yield unclear("a fleet with pools found no capacity", step.end, step.reason)


def pool_quota(records: Records) -> Iterator[Observation]:
    for change in records.changes:
        step = change.step
        if change.fleet.pooled and step.failed_over(NO_QUOTA) and step.failed_over(r"\bis 0\b"):
            yield held("a fleet with pools was refused for a quota of 0", step.end, step.reason)
    pooled = [it for it in records.live if it.in_service and len(it.instances) > 1]
    if wanted := {type_quota(name) for it in pooled for name in it.instances}:
        quotas = service_quotas(records.aws, "sagemaker", wanted)
        if any(quota.value == 0 for name, quota in quotas.items() if name in wanted):
            yield refuted("an endpoint serves although one of its pools has a quota of 0")


def _families(probed: Probed) -> set[str]:
    """Returns the families of the instances that may have answered."""
    live = probed.selected.live
    return {_family(name) for name in live.pools} if live else set()


def _family(instance_type: str) -> str:
    return instance_type.removeprefix("ml.").partition(".")[0]
