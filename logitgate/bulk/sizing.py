"""Works out how many instances carry a rate within a p95, from load on the instances at hand."""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import asdict, dataclass, replace
from typing import Any

from logitgate.aws.instances import HOURS_PER_MONTH, PRICE_NOTE
from logitgate.bulk.bench import GROWTH, LoadTest, Measure, Step, highest_rate
from logitgate.client.targets import Target
from logitgate.errors import InputError, LogitgateError
from logitgate.operations.instances import UNKNOWN, InstanceInfo, instances_of
from logitgate.terminal import Say

TRIAL_CALLS = 200
"""The calls that a trial aims for. Ten of them then lie beyond its 95th percentile."""
MAX_SECONDS = 600
"""The longest that a trial is made, to reach that many calls."""
PLANNED_SHARE = 0.8
"""The share of its measured rate that an instance is given, since one trial can be lucky."""
MAX_WANTED_RATE = 1_000_000
_CACHED_SHARE = 0.9
_HALF_STEP = math.sqrt(GROWTH)
_FALLS = (1, _HALF_STEP, _HALF_STEP, GROWTH, GROWTH, 2, 2)
"""What the rate is divided by before each trial."""


@dataclass(frozen=True, kw_only=True)
class FleetSize:
    """The instances that carry a rate, and their dollars a month. Either is None if unknown."""

    instances: int | None
    monthly_cost: float | None = None
    rate_per_instance: float | None = None
    """The calls a second that one instance is planned to take."""
    fewer_may_do: bool = False
    """Whether the count was raised to the number of instances that were measured."""


def run_trials(
    measure: Measure, steps: Sequence[Step], *, p95_ms: float, seconds: float
) -> list[Step]:
    """Follows rising steps with longer ones at falling rates, until one holds the p95.

    A short step has few calls and starts on an empty queue, so it only shows where to look.
    """
    rate = highest_rate(steps, p95_ms) or steps[0].rate / GROWTH
    if not steps[-1].holds(p95_ms):
        rate *= _HALF_STEP
    # No rate can last that is above the most that was answered.
    rate = min(rate, max(step.throughput for step in steps) or rate)
    trials = []
    for fall in _FALLS:
        rate = float(f"{rate / fall:.3g}")
        trials.append(trial := measure(rate, max(seconds, min(TRIAL_CALLS / rate, MAX_SECONDS))))
        if trial.holds(p95_ms) or trial.failures > trial.calls / 20:  # No lower rate cures those.
            break
    return trials


def best_step(steps: Sequence[Step], p95_ms: float) -> Step | None:
    """Returns the step at the highest rate that held the p95, as did every rate below it."""
    held = highest_rate(steps, p95_ms)
    return next((step for step in steps if step.rate == held), None)


def size_fleet(rate: float, held: Step | None, measured: InstanceInfo) -> FleetSize:
    """Returns the fleet for `rate`, given the step in which the measured instances held the p95."""
    if not held:
        return FleetSize(instances=None)
    # A queue that grows can stay within a loose p95 for a while, so only answers count.
    each = PLANNED_SHARE * min(held.rate, held.throughput) / measured.count
    needed = math.ceil(rate / each)
    # Instances absorb each other's bursts, so fewer of them hold less than their share.
    count, price = max(needed, measured.count), measured.price
    return FleetSize(
        instances=count,
        monthly_cost=None if price is None else round(count * price * HOURS_PER_MONTH, 2),
        rate_per_instance=each,
        fewer_may_do=needed < count,
    )


@dataclass(frozen=True, kw_only=True)
class SizingReport:
    """The answer to --size-for, in words and as JSON."""

    rate: float
    p95_ms: float
    single_ms: float
    steps: Sequence[Step]
    trials: Sequence[Step]
    """The longer steps. If there are any, the count rests on them alone."""
    before: InstanceInfo
    after: InstanceInfo
    """The instances once the load had ended, which autoscaling may have changed."""

    def __post_init__(self) -> None:
        if self.before.instance_type != self.after.instance_type:
            raise LogitgateError(
                f"the endpoint went from {self.before.instance_type} to "
                f"{self.after.instance_type} during the run",
                "measure it again",
            )

    @property
    def measured(self) -> InstanceInfo:
        """The larger count, since crediting fewer instances with the load would flatter each."""
        return replace(self.before, count=max(self.before.count, self.after.count))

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
            "measured_instances": self.measured.count,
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
        count = measured.count
        yield (
            f"{'One instance' if count == 1 else f'{count} instances together'} held "
            f"{held.rate:g} a second. Each is planned for {size.rate_per_instance:.3g}, which is "
            f"{PLANNED_SHARE:.0%} of what it answered."
        )
        if self.before != self.after:
            yield (
                f"The endpoint went from {self.before.count} to {self.after.count} "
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


def measured_instances(
    target: Target, stated: InstanceInfo, count: int | None, say: Say
) -> InstanceInfo:
    """Returns an endpoint's instances as SageMaker describes them, or else the stated ones."""
    found = instances_of(target, UNKNOWN, say)
    if found.instance_type:
        if count not in (None, found.count) or stated.instance_type not in (
            None,
            found.instance_type,
        ):
            raise InputError(
                f"{target.endpoint} runs on {found.count} {found.instance_type}",
                "leave --instances and --instance-type out",
            )
        return replace(found, hourly_price=stated.hourly_price)
    if found.count > 1:
        raise InputError(
            f"{target.endpoint} runs on several instance types, which share its load",
            "measure an endpoint that has one type",
        )
    if target.endpoint and not count:
        raise InputError(
            f"cannot tell how many instances serve {target.endpoint}",
            "give --instances and --instance-type",
        )
    return replace(stated, count=count or 1)


def size_for(
    rate: float, test: LoadTest, rates: Sequence[float], instances: Callable[[], InstanceInfo]
) -> SizingReport:
    """Runs a load test, at these `rates` or else until one lasts, and sizes a fleet from it."""
    before, trials = instances(), []
    test.run(rates)
    if not rates and (test.highest_rate or test.single_ms <= test.p95_ms):
        test.tell("Longer trials now look for a rate that lasts. Each may take ten minutes.")
        trials = run_trials(test.measure, test.steps, p95_ms=test.p95_ms, seconds=test.seconds)
    return SizingReport(
        rate=rate,
        p95_ms=test.p95_ms,
        single_ms=test.single_ms,
        steps=test.steps,
        trials=trials,
        before=before,
        after=instances(),
    )
