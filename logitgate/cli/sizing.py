"""The part of `logitgate bench` that finds the measured instances, and reports a fleet's size."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import asdict, dataclass, replace
from typing import Any

from logitgate.aws.instances import PRICE_NOTE
from logitgate.bulk.bench import Step
from logitgate.bulk.sizing import (
    PLANNED_SHARE,
    TRIAL_CALLS,
    FleetSize,
    Measured,
    best_step,
    size_fleet,
)
from logitgate.cli.targets import CommandTarget
from logitgate.errors import InputError, LogitgateError
from logitgate.operations.instances import fleet_of

_MAX_WANTED_RATE = 1_000_000
_CACHED_SHARE = 0.9


@dataclass(frozen=True, kw_only=True)
class SizingFlags:
    """The rate to carry, and what the flags say of the instances behind the target."""

    rate: float
    instances: int | None
    instance_type: str | None
    hourly_price: float | None

    def __post_init__(self) -> None:
        if not 0 < self.rate <= _MAX_WANTED_RATE:
            raise InputError(
                f"--size-for takes the calls a second, above 0 and up to {_MAX_WANTED_RATE:,}"
            )
        fleet_of(CommandTarget(), self.instance_type, self.hourly_price)  # It checks both.

    def measured(self, target: CommandTarget) -> Measured:
        """Returns an endpoint's instances as SageMaker describes them, or else the stated ones."""
        found = fleet_of(target, None, None)
        if found.instance_type:
            stated = (self.instances or found.instances, self.instance_type or found.instance_type)
            if stated != (found.instances, found.instance_type):
                raise InputError(
                    f"{target.endpoint} runs on {found.instances} {found.instance_type}",
                    "leave --instances and --instance-type out",
                )
            return Measured(found.instances, found.instance_type, self.hourly_price)
        if found.instances > 1:
            raise InputError(
                f"{target.endpoint} runs on several instance types, which share its load",
                "measure an endpoint that has one type",
            )
        if target.endpoint and not self.instances:
            raise InputError(
                f"cannot tell how many instances serve {target.endpoint}",
                "give --instances and --instance-type",
            )
        return Measured(self.instances or 1, self.instance_type, self.hourly_price)


@dataclass(frozen=True, kw_only=True)
class SizingReport:
    """The answer to --size-for, in words and as JSON."""

    rate: float
    p95_ms: float
    single_ms: float
    steps: Sequence[Step]
    trials: Sequence[Step]
    """The longer steps. If there are any, the count rests on them alone."""
    before: Measured
    after: Measured
    """The instances once the load had ended, which autoscaling may have changed."""

    def __post_init__(self) -> None:
        if self.before.instance_type != self.after.instance_type:
            raise LogitgateError(
                f"the endpoint went from {self.before.instance_type} to "
                f"{self.after.instance_type} during the run",
                "measure it again",
            )

    @property
    def measured(self) -> Measured:
        """The larger count, since crediting fewer instances with the load would flatter each."""
        return replace(self.before, instances=max(self.before.instances, self.after.instances))

    @property
    def held(self) -> Step | None:
        return best_step(self.trials or self.steps, self.p95_ms)

    @property
    def size(self) -> FleetSize:
        return size_fleet(self.rate, self.held, self.measured)

    def as_json(self) -> dict[str, Any]:
        return {
            "rate": self.rate,
            **asdict(self.size),
            "instance_type": self.measured.instance_type,
            "hourly_price": self.measured.price,
            "measured_instances": self.measured.instances,
            "trials": [asdict(trial) for trial in self.trials],
            "summary": self.summary(),
            "notes": list(self.notes()),
        }

    def summary(self) -> str:
        size, measured = self.size, self.measured
        if not size.instances:
            return self._without_count()
        kind = measured.instance_type or "of the measured machines"
        answer = (
            f"For {self.rate:g} calls a second at a p95 of {self.p95_ms:g} ms, "
            f"run {size.instances:,} {kind}"
        )
        if size.monthly_cost is None:
            return f"{answer}."
        source = PRICE_NOTE if measured.hourly_price is None else "the price that you gave"
        return f"{answer}: about ${size.monthly_cost:,.0f} a month ({source})."

    def notes(self) -> Iterator[str]:
        """Yields what the count rests on, and each reason to doubt it."""
        size, measured = self.size, self.measured
        if not (size.instances and (held := self.held)):
            return
        count = measured.instances
        yield (
            f"{'One instance' if count == 1 else f'{count} instances together'} held "
            f"{held.rate:g} a second. Each is planned for {size.rate_per_instance:.3g}, which is "
            f"{PLANNED_SHARE:.0%} of what it answered."
        )
        if self.before != self.after:
            yield (
                f"The endpoint went from {self.before.instances} to {self.after.instances} "
                "instances during the run. For a closer count, measure one without autoscaling."
            )
        if size.fewer_may_do:
            yield f"Fewer than the {count} that were measured may do. Measure fewer to find out."
        elif size.instances > count and all(it.holds(self.p95_ms) for it in self.steps):
            yield "No rate missed the p95, so higher --rates may show that fewer will do."
        elif count == 1 and size.instances > 2:
            yield "Instances absorb each other's bursts, so measuring several may lower the count."
        if held.calls < TRIAL_CALLS:
            enough = f"--rates {held.rate:g} --seconds {math.ceil(TRIAL_CALLS / held.rate)}"
            yield f"This rests on only {held.calls} calls. To confirm it, run with {enough}."
        if held.reused_share > _CACHED_SHARE:
            yield (
                f"The server took {held.reused_share:.0%} of the tokens from its cache. Unless "
                "real calls repeat as much, give a longer file."
            )
        if measured.price is None and measured.instance_type:
            yield f"No price of {measured.instance_type} is on record. Give --hourly-price."
        elif measured.price is None:
            yield "The instance type is unknown, so there is no cost. Give --instance-type."

    def _without_count(self) -> str:
        lowest = min(self.trials or self.steps, key=lambda step: step.rate)
        limit = f"{self.p95_ms:g} ms"
        if self.single_ms > self.p95_ms:
            return (
                f"No number of these instances can hold a p95 of {limit}, because a lone call "
                f"takes {self.single_ms:.0f} ms. Use a faster type or a smaller model."
            )
        if lowest.p95_ms is None:
            return (
                f"There is no count, because even at {lowest.rate:g} a second, "
                f"{lowest.calls - lowest.answered} of {lowest.calls} calls got no answer."
            )
        return (
            f"No count is known to hold a p95 of {limit}, because even at {lowest.rate:g} a second "
            f"it was {lowest.p95_ms:.0f} ms. Try lower --rates, a faster type or a higher --p95-ms."
        )
