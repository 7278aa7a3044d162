"""Works out how many instances carry a rate within a p95, from load on the instances at hand."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

from logitgate.aws.instances import HOURS_PER_MONTH, hourly_price
from logitgate.bulk.bench import GROWTH, Measure, Step, highest_rate

TRIAL_CALLS = 200
"""The calls that a trial aims for. Ten of them then lie beyond its 95th percentile."""
MAX_SECONDS = 600
"""The longest that a trial is made, to reach that many calls."""
PLANNED_SHARE = 0.8
"""The share of its measured rate that an instance is given, since one trial can be lucky."""
_HALF_STEP = math.sqrt(GROWTH)
_FALLS = (1, _HALF_STEP, _HALF_STEP, GROWTH, GROWTH, 2, 2)
"""What the rate is divided by before each trial."""


@dataclass(frozen=True)
class Measured:
    """The instances that took the load."""

    instances: int = 1
    instance_type: str | None = None
    hourly_price: float | None = None
    """The dollars for one instance, in place of the price on record."""

    @property
    def price(self) -> float | None:
        if self.hourly_price is None and self.instance_type:
            return hourly_price(self.instance_type)
        return self.hourly_price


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


def size_fleet(rate: float, held: Step | None, measured: Measured) -> FleetSize:
    """Returns the fleet for `rate`, given the step in which the measured instances held the p95."""
    if not held:
        return FleetSize(instances=None)
    # A queue that grows can stay within a loose p95 for a while, so only answers count.
    each = PLANNED_SHARE * min(held.rate, held.throughput) / measured.instances
    needed = math.ceil(rate / each)
    # Instances absorb each other's bursts, so fewer of them hold less than their share.
    count, price = max(needed, measured.instances), measured.price
    return FleetSize(
        instances=count,
        monthly_cost=None if price is None else round(count * price * HOURS_PER_MONTH, 2),
        rate_per_instance=each,
        fewer_may_do=needed < count,
    )
