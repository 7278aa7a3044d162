"""CloudWatch's rules for metrics and alarms."""

import re
from datetime import datetime
from functools import partial

from tests.support.aws_rules import table

rule = partial(table.rule, code="ValidationError")

_ALARM = "cloudwatch:PutMetricAlarm AWS::CloudWatch::Alarm"
_STATISTICS = "cloudwatch:GetMetricStatistics"
_GUIDE = "docs.aws.amazon.com/AmazonCloudWatch/latest/monitoring"


def _periods(alarm):
    stats = [it.get("MetricStat", it) for it in alarm.get("Metrics", [alarm])]
    return [it["Period"] for it in stats if "Period" in it]


@rule(
    _STATISTICS,
    source="botocore: GetMetricStatistics",
    example={"StartTime": datetime(2026, 1, 1), "EndTime": datetime(2026, 1, 3), "Period": 60},
    code="InvalidParameterCombination",
)
def too_many_data_points(request, _):
    """A request gives at most 1,440 data points, and ends after it starts."""
    seconds = (request["EndTime"] - request["StartTime"]).total_seconds()
    return not 0 < seconds <= 1440 * request["Period"]


@rule(
    _STATISTICS,
    source="botocore: GetMetricStatisticsInput.Statistics",
    example={},
    code="InvalidParameterCombination",
)
def not_one_kind_of_statistic(request, _):
    """Give one of Statistics and ExtendedStatistics."""
    return ("Statistics" in request) == ("ExtendedStatistics" in request)


@rule(
    f"{_STATISTICS} {_ALARM}",
    source="botocore: GetMetricStatisticsInput.Period",
    example={"Period": 90},
)
def period_of_no_whole_minutes(request, _):
    """For metrics of regular resolution, a period is a multiple of 60 seconds."""
    return any(period % 60 for period in _periods(request))


@rule(
    "cloudwatch:GetMetricData",
    source="botocore: GetMetricDataInput.MetricDataQueries",
    example={"MetricDataQueries": [{"Id": "route-ticket"}]},
)
def malformed_queries(request, _):
    """A call has up to 500 queries, of whole minutes, each with its own id in lower case."""
    ids = [it["Id"] for it in request["MetricDataQueries"]]
    return (
        not len(set(ids)) == len(ids) <= 500
        or not all(re.fullmatch(r"[a-z]\w*", it) for it in ids)
        or any(it % 60 for it in _periods({"Metrics": request["MetricDataQueries"]}))
    )


@rule(
    _ALARM,
    source="botocore: PutMetricAlarmInput.Period",
    example={"Period": 300, "EvaluationPeriods": 289},
)
def alarm_that_looks_too_far_back(alarm, _):
    """An alarm looks back at most a day, or seven days if its period is an hour or more."""
    periods, count = _periods(alarm), alarm["EvaluationPeriods"]
    return any(it * count > (86_400 if it < 3600 else 604_800) for it in periods)


@rule(
    _ALARM,
    source="botocore: PutMetricAlarmInput.DatapointsToAlarm",
    example={"DatapointsToAlarm": 3, "EvaluationPeriods": 2},
)
def more_data_points_than_periods(alarm, _):
    """DatapointsToAlarm is at most EvaluationPeriods."""
    return alarm.get("DatapointsToAlarm", 1) > alarm["EvaluationPeriods"]


@rule(
    _ALARM,
    source="botocore: PutMetricAlarmInput.Metrics",
    example={"Metrics": [{}], "Namespace": "n"},
)
def alarm_on_both_math_and_a_metric(alarm, _):
    """An alarm has either Metrics, or a metric's own fields with one statistic."""
    own = {"Namespace", "MetricName", "Dimensions", "Period", "Unit"} & alarm.keys()
    statistics = {"Statistic", "ExtendedStatistic"} & alarm.keys()
    return own or statistics if "Metrics" in alarm else len(statistics) != 1


@rule(
    _ALARM,
    source=f"botocore: MetricDataQuery; {_GUIDE}/Create-alarm-on-metric-math-expression.html",
    example={"Metrics": [{"Id": "a", "Expression": "FILL(b, 0)"}]},
)
def malformed_metric_math(alarm, _):
    """An alarm's math returns one series, from up to ten metrics with one period and known ids."""
    if not (queries := alarm.get("Metrics")):
        return False
    ids = [it["Id"] for it in queries]
    used = {name for it in queries for name in re.findall(r"\b[a-z]\w*", it.get("Expression", ""))}
    return (
        sum(it.get("ReturnData", True) for it in queries) != 1
        or sum("MetricStat" in it for it in queries) > 10
        or len(set(_periods(alarm))) > 1
        or len(set(ids)) < len(ids)
        or not all(re.fullmatch(r"[a-z]\w*", it) for it in ids)
        or not used <= set(ids)
    )
