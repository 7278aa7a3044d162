"""Checks the counts of `logitgate bench --size-for` against simulated fleets.

Each run measures a simulated endpoint with the command's own steps and trials. A fleet of the size
that it names is then offered the wanted rate, for long enough to know that fleet's true p95.
"""

import random
import statistics
from collections import deque
from dataclasses import dataclass
from functools import cache, partial
from itertools import product

from logitgate.bulk import bench, sizing
from logitgate.operations.instances import InstanceInfo

LONG_RUN_CALLS = 30_000
RUNS = 20
_ANSWERED = partial(bench.Call, requests=1, rejections=0, result={"id": "1"}, error=None)


@dataclass(frozen=True, kw_only=True)
class Scenario:
    """Each instance answers one call at a time, in a time that is lognormal around `call_ms`."""

    call_ms: float
    spread: float
    p95_in_calls: float
    """The p95 to hold, as a multiple of `call_ms`."""
    busy_instances: float
    """The wanted rate, as the number of instances that it would keep busy all the time."""
    measured: int = 1
    balanced: bool = True
    """Whether a call goes to the instance with the fewest in hand, or to one at random."""

    @property
    def p95_ms(self) -> float:
        return self.p95_in_calls * self.call_ms

    @property
    def rate(self) -> float:
        return self.busy_instances * 1000 / self.call_ms

    def offer(self, instances: int, draw: random.Random, rate: float, seconds: float) -> bench.Step:
        queues: list[deque[float]] = [deque() for _ in range(instances)]
        calls = []
        for due in sorted(draw.uniform(0, seconds) for _ in range(max(1, round(rate * seconds)))):
            for queue in queues:
                while queue and queue[0] <= due:
                    queue.popleft()
            queue = min(queues, key=len) if self.balanced else draw.choice(queues)
            work = self.call_ms / 1000 * draw.lognormvariate(0, self.spread)
            queue.append((queue[-1] if queue else due) + work)
            calls.append(_ANSWERED(due=due, ended=queue[-1]))
        return bench.summarize(calls, rate=rate, seconds=max(seconds, *(it.ended for it in calls)))

    def advised(self, seed: int, seconds: float = 20) -> int | None:
        """Returns the count that one run of the command would name."""
        measure = partial(self.offer, self.measured, random.Random(seed))
        steps = bench.climb(measure, self.call_ms, p95_ms=self.p95_ms, seconds=seconds)
        trials = sizing.run_trials(measure, steps, p95_ms=self.p95_ms, seconds=seconds)
        held, measured = sizing.best_step(trials, self.p95_ms), InstanceInfo(count=self.measured)
        return sizing.size_fleet(self.rate, held, measured).instances


@cache
def fewest(scenario: Scenario, calls: int = LONG_RUN_CALLS) -> int:
    """Returns the smallest fleet that holds the p95 over a long run."""
    count, rate = int(scenario.busy_instances) + 1, scenario.rate
    while not scenario.offer(count, random.Random(0), rate, calls / rate).holds(scenario.p95_ms):
        count += 1
    return count


def main() -> None:
    print("routing   measured  p95/call  runs  no count  too few  count/fewest: median  largest")
    fleets = [(True, 1), (True, 3), (False, 1)]
    for (balanced, measured), multiple in product(fleets, (2, 5, 20)):
        common = partial(Scenario, p95_in_calls=multiple, measured=measured, balanced=balanced)
        scenarios = [
            common(call_ms=call_ms, spread=spread, busy_instances=busy)
            for call_ms, spread, busy in product((50, 2000), (0.05, 0.3), (0.7, 2.5, 8))
        ]
        counts = [(it.advised(seed), fewest(it)) for it in scenarios for seed in range(RUNS)]
        ratios = [count / least for count, least in counts if count]
        print(
            f"{'balanced' if balanced else 'random':8}  {measured:8}  {multiple:8}  "
            f"{len(counts):4}  {len(counts) - len(ratios):8}  {sum(it < 1 for it in ratios):7}  "
            f"{statistics.median(ratios):20.2f}  {max(ratios):7.2f}",
            flush=True,
        )


if __name__ == "__main__":
    main()
