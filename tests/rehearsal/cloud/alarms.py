"""The state of CloudWatch's alarms, as far as updates and scaling heed them."""

import operator

_EVALUATION_SECONDS = 60
_SPARE_PERIODS = 3
"""An alarm reads some periods more than it needs, and takes older values for missing ones."""
_COMPARISONS = {"GreaterThanThreshold": operator.gt, "LessThanThreshold": operator.lt}


def breach(alarm, metrics):
    """Returns the values that hold an alarm in ALARM, or None if it is in another state.

    See "How alarm state is evaluated when data is missing" in CloudWatch's user guide.
    """
    periods, beyond = alarm["EvaluationPeriods"], _COMPARISONS[alarm["ComparisonOperator"]]
    stat = {"Metric": alarm, "Period": alarm.get("Period"), "Stat": alarm.get("Statistic")}
    queries = alarm.get("Metrics") or [{"Id": "own", "MetricStat": stat}]
    read = metrics.series(queries, periods + _SPARE_PERIODS)
    values = [it for it in read if it is not None][-periods:]
    breaching = sum(beyond(it, alarm["Threshold"]) for it in values)
    if alarm.get("TreatMissingData") == "breaching":
        breaching += periods - len(values)
    return values if breaching >= alarm.get("DatapointsToAlarm", periods) else None


class Alarms:
    def __init__(self, cloud):
        self._cloud, self._forced_until = cloud, {}
        self.defined = {}
        """The stacks' alarms, by place and name."""
        self.ringing = lambda name: False
        """Says whether the metrics would put the alarm of this name in ALARM."""

    def force(self, place, request):
        """Notes a call of SetAlarmState, which lasts until the alarm's next evaluation."""
        if request["StateValue"] == "ALARM":
            key = (place, request["AlarmName"])
            self._forced_until[key] = self._cloud.clock.seconds + _EVALUATION_SECONDS

    def trips(self, place, name):
        if self.ringing(name):
            return True
        forced = self._cloud.clock.seconds < self._forced_until.get((place, name), 0)
        return forced and self._cloud.cloudformation.reading.heeds_forced_alarms
