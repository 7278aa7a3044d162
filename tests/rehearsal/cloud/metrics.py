"""The metrics that SageMaker publishes for an inference component, and CloudWatch's math on them.

- A component that has never been called publishes no invocation metric, not even a zero
  (cloud-custodian, tests/terraform/sagemaker_endpoint_metrics).
- Once a copy has been called, its concurrency is 0 between calls. Tracking is reported to reach
  zero copies, which it could not do otherwise (huggingface/skills, on SageMaker's defaults).
- The use of memory is published while a container runs, whether it serves or still loads.
"""

import ast
import math
import operator
from collections import defaultdict
from statistics import fmean

_CALLS, _USAGE = "AWS/SageMaker", "/aws/sagemaker/InferenceComponents"
_DELAY_MINUTES = 1
"""How long after its minute has ended a value can be read."""
_STATISTICS = {"Sum": sum, "Maximum": max, "Average": fmean}
_OPERATORS = {ast.Add: operator.add, ast.Gt: operator.gt}


class ComponentMetrics:
    def __init__(self, clock, name):
        self._clock, self._values = clock, defaultdict(list)
        self._dimensions = [{"Name": "InferenceComponentName", "Value": name}]
        self._called = False
        self.load = 0
        """The number of requests that a test's callers keep in flight, without sending any."""

    def count_call(self, copies, in_flight=1):
        if not copies:
            self._put(_CALLS, "NoCapacityInvocationFailures", 1)
            return
        self._called = True
        self._put(_CALLS, "Invocations", in_flight)
        self._put(_CALLS, "ConcurrentRequestsPerCopy", math.ceil(in_flight / copies))

    def publish(self, copies, *, loading):
        """Adds what each minute brings."""
        if self.load:
            self.count_call(copies, self.load)
        if copies or loading:
            self._put(_USAGE, "MemoryUtilizationNormalized", 20)
        self._called &= bool(copies)
        if self._called:
            self._put(_CALLS, "ConcurrentRequestsPerCopy", 0)

    def series(self, queries, periods):
        """Returns the latest values of the query that returns data. A missing one is None."""
        [wanted] = [it for it in queries if it.get("ReturnData", True)]
        stats = {it["Id"]: it["MetricStat"] for it in queries if "MetricStat" in it}
        tree = ast.parse(wanted.get("Expression", wanted["Id"]), mode="eval").body
        return [
            _calculate(tree, {key: self._read(it, ago) for key, it in stats.items()})
            for ago in reversed(range(periods))
        ]

    @property
    def _minute(self):
        return int(self._clock.seconds // 60)

    def _put(self, namespace, name, value):
        self._values[namespace, name, self._minute].append(value)

    def _read(self, stat, periods_ago):
        metric, length = stat["Metric"], stat.get("Period", 60) // 60
        if metric["Dimensions"] != self._dimensions:
            return None
        end = self._minute - periods_ago * length
        values = [
            value
            for minute in range(end - length, min(end, self._minute - _DELAY_MINUTES))
            for value in self._values.get((metric["Namespace"], metric["MetricName"], minute), ())
        ]
        return _STATISTICS[stat["Stat"]](values) if values else None


def _calculate(node, values):
    """Follows the user guide's "Using math expressions with CloudWatch metrics" for one period."""

    def of(part):
        return _calculate(part, values)

    match node:
        case ast.Constant(value):
            return value
        case ast.Name(name):
            return values[name]
        case ast.BinOp(left, sign, right) | ast.Compare(left, [sign], [right]):
            if all(of(it) is None for it in (left, right) if not isinstance(it, ast.Constant)):
                return None
            return _OPERATORS[type(sign)](of(left) or 0, of(right) or 0)
        case ast.Call(ast.Name("FILL"), [series, filler]):
            return of(filler) if of(series) is None else of(series)
        case ast.Call(ast.Name("IF"), [condition, *branches]):
            if of(condition) is None:
                return None
            chosen = branches[0 if of(condition) else 1 :]
            return (of(chosen[0]) or 0) if chosen else None
    raise NotImplementedError(ast.unparse(node))
