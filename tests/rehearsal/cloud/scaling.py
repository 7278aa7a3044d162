"""Application Auto Scaling. A test scales a variant itself, with `Endpoint.scale`.

An inference component follows the alarms, policies and schedule that its stack has made.
"""

import math
from zoneinfo import ZoneInfo

from tests.rehearsal.cloud.alarms import breach

_OUT_MINUTES, _IN_MINUTES, _IN_SHARE = 3, 15, 0.9
"""The two alarms that target tracking makes. The second is a little below the target."""
_PER_COPY = "SageMakerInferenceComponentConcurrentRequestsPerCopyHighResolution"


class Scaling:
    def __init__(self, cloud):
        self._cloud, self.targets, self._scheduled = cloud, {}, {}
        self.policies = {}
        """By ARN."""

    def register_scalable_target(self, caller, request):
        """It then brings the fleet within the new limits. A stack puts the schedule anew."""
        self._scheduled[caller.place, request["ResourceId"]] = []
        self.targets[caller.place, request["ResourceId"]] = request
        if request["ResourceId"].startswith("endpoint/"):
            self._cloud.clock.start(self._fit, caller.place, request["ResourceId"])
        return {}

    def deregister_scalable_target(self, caller, request):
        del self.targets[caller.place, request["ResourceId"]]
        return {}

    def put_scaling_policy(self, *_):
        return {}

    def put_scheduled_action(self, caller, request):
        self._scheduled[caller.place, request["ResourceId"]].append(request)
        return {}

    def follow(self, component):
        """Does one minute's scaling. Of the counts that policies ask for, the largest wins."""
        key = (component.place, resource := f"inference-component/{component.name}")
        if not (target := self.targets.get(key)):
            return
        for action in self._scheduled[key]:
            if _is_due(action, self._cloud.clock.now):
                target |= action["ScalableTargetAction"]
        if component.status != "InService":
            return
        count, cause = max(self._wishes(component, resource), default=(component.desired, "limits"))
        count = min(max(count, target["MinCapacity"]), target["MaxCapacity"])
        if count != component.desired:
            began = self._cloud.now().timestamp()
            component.activities.append(
                {"StartTime": began, "StatusCode": "Successful", "Cause": cause}
            )
            component.scale(count)

    def describe_scalable_targets(self, caller, request):
        found = [self.targets.get((caller.place, name)) for name in request["ResourceIds"]]
        return {"ScalableTargets": list(filter(None, found))}

    def describe_scaling_activities(self, caller, request):
        key = (caller.place, request["ResourceId"].split("/")[1])
        endpoint = self._cloud.sagemaker.endpoints.get(key)
        scaled = endpoint and (endpoint.component or endpoint)
        return {"ScalingActivities": scaled.activities if scaled else []}

    def _wishes(self, component, resource):
        """Yields the count that each policy asks for, with its cause.

        An alarm sets off its policy again in each minute for which it stays in ALARM.
        """
        for arn, policy in list(self.policies.items()):
            if (policy["Place"], policy["ResourceId"]) != (component.place, resource):
                continue
            if tracking := policy.get("TargetTrackingScalingPolicyConfiguration"):
                if (count := _tracked(tracking, component)) is not None:
                    yield count, "monitor alarm TargetTracking in state ALARM"
                continue
            for (_, name), alarm in list(self._cloud.alarms.defined.items()):
                # A step is chosen by the metric's value, so missing data alone takes none.
                if arn in alarm.get("AlarmActions", []) and (
                    values := breach(alarm, component.metrics)
                ):
                    steps = policy["StepScalingPolicyConfiguration"]
                    count = _stepped(steps, values[-1] - alarm["Threshold"])
                    yield count, f"monitor alarm {name} in state ALARM"

    def _fit(self, place, resource):
        endpoints, key = self._cloud.sagemaker.endpoints, (place, resource.split("/")[1])
        while (endpoint := endpoints.get(key)) and (target := self.targets.get((place, resource))):
            if endpoint.status == "InService":
                count = min(max(endpoint.fleet.count, target["MinCapacity"]), target["MaxCapacity"])
                if count != endpoint.fleet.count:
                    endpoint.scale(count)
                return
            self._cloud.clock.sleep(60)


def _is_due(action, now):
    minute, hours, _, _, days, _ = action["Schedule"].removeprefix("cron(").split()
    local = now.astimezone(ZoneInfo(action["Timezone"]))
    today = f"{local:%a}".upper() in days
    return today and str(local.hour) in hours.split(",") and local.minute == int(minute)


def _stepped(settings, excess):
    assert settings["AdjustmentType"] == "ExactCapacity"
    [count] = [
        it["ScalingAdjustment"]
        for it in settings["StepAdjustments"]
        if it.get("MetricIntervalLowerBound", -math.inf) <= excess
        and excess < it.get("MetricIntervalUpperBound", math.inf)
    ]
    return count


def _tracked(settings, component):
    """Returns another count that would meet the target, if one of tracking's alarms is in ALARM.

    It rounds up, and does nothing while data is missing. The latest value decides.
    """
    if custom := settings.get("CustomizedMetricSpecification"):
        queries = custom["Metrics"]
    else:
        assert settings["PredefinedMetricSpecification"]["PredefinedMetricType"] == _PER_COPY
        metric = {"Namespace": "AWS/SageMaker", "MetricName": "ConcurrentRequestsPerCopy"}
        metric["Dimensions"] = [{"Name": "InferenceComponentName", "Value": component.name}]
        queries = [{"Id": "own", "MetricStat": {"Metric": metric, "Stat": "Maximum"}}]

    def past(comparison, threshold, minutes):
        alarm = {"Metrics": queries, "EvaluationPeriods": minutes, "Threshold": threshold}
        return breach(alarm | {"ComparisonOperator": comparison}, component.metrics)

    target = settings["TargetValue"]
    values = past("GreaterThanThreshold", target, _OUT_MINUTES)
    if not (values or settings.get("DisableScaleIn")):
        values = past("LessThanThreshold", _IN_SHARE * target, _IN_MINUTES)
    count = math.ceil(component.copies * values[-1] / target) if values else None
    return None if count == component.copies else count
