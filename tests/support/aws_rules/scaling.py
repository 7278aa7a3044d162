"""Application Auto Scaling's rules for SageMaker's variants and inference components."""

import math
import re
from itertools import pairwise
from zoneinfo import available_timezones

from tests.support.aws_rules.cloudwatch import malformed_metric_math
from tests.support.aws_rules.table import rule

_TARGET = {"ServiceNamespace": "sagemaker", "ResourceId": "endpoint/e/variant/v"}
_REGISTER = "application-autoscaling:RegisterScalableTarget"
_SCHEDULE = "application-autoscaling:PutScheduledAction"
_POLICY = "application-autoscaling:PutScalingPolicy"
_STEPS, _TRACKING = "StepScalingPolicyConfiguration", "TargetTrackingScalingPolicyConfiguration"
_COMPONENT = "inference-component/"


def _targets(given, look):
    asked = {"ServiceNamespace": given["ServiceNamespace"], "ResourceIds": [given["ResourceId"]]}
    return look("application-autoscaling:DescribeScalableTargets", **asked)["ScalableTargets"]


@rule(
    _REGISTER,
    source="botocore: RegisterScalableTargetRequest.MinCapacity, read strictly",
    example={"MinCapacity": 3, "MaxCapacity": 2},
)
def minimum_above_the_maximum(target, _):
    """Maximum capacity cannot be less than minimum capacity."""
    return target["MinCapacity"] > target["MaxCapacity"]


@rule(
    _REGISTER,
    source="docs.aws.amazon.com/sagemaker/latest/dg/endpoint-auto-scaling-prerequisites.html",
    example=_TARGET,
    seeing={"sagemaker:DescribeEndpoint": {"EndpointStatus": "Creating"}},
)
def target_that_is_not_deployed(target, look):
    """The variant does not exist, or its endpoint has not been in service."""
    if target["ResourceId"].startswith(_COMPONENT):
        return False
    _, name, _, variant = target["ResourceId"].split("/")
    endpoint = look("sagemaker:DescribeEndpoint", EndpointName=name) or {}
    return variant not in [it["VariantName"] for it in endpoint.get("ProductionVariants", [])]


@rule(
    _REGISTER,
    source="aws/amazon-sagemaker-operator-for-k8s, autoscaling_client.go; read as true of a change",
    example=_TARGET,
    seeing={"sagemaker:DescribeEndpoint": {"EndpointStatus": "Updating"}},
)
def target_that_is_not_in_service(target, look):
    """The status should be in 'InService' to register it as a scalable target."""
    name = target["ResourceId"].split("/")[1]
    if target["ResourceId"].startswith(_COMPONENT):
        found = look("sagemaker:DescribeInferenceComponent", InferenceComponentName=name) or {}
        return found.get("InferenceComponentStatus") != "InService"
    return look("sagemaker:DescribeEndpoint", EndpointName=name)["EndpointStatus"] != "InService"


@rule(
    _REGISTER,
    source="botocore: RegisterScalableTargetRequest.ScalableDimension",
    example=_TARGET | {"ScalableDimension": "sagemaker:inference-component:DesiredCopyCount"},
)
def dimension_of_another_resource(target, _):
    """A variant scales its instances, and an inference component its copies."""
    return target["ResourceId"].startswith(_COMPONENT) != ("Copy" in target["ScalableDimension"])


@rule(
    _REGISTER,
    source="docs.aws.amazon.com/sagemaker/latest/dg/endpoint-auto-scaling-zero-instances.html",
    example=_TARGET | {"MinCapacity": 0},
)
def variant_down_to_zero(target, _):
    """Of a real-time endpoint, only an inference component has a minimum of 0."""
    return not (target["MinCapacity"] or target["ResourceId"].startswith(_COMPONENT))


@rule(
    _SCHEDULE,
    source="botocore: PutScheduledActionRequest.Schedule; the user guide for the question mark",
    example={"Schedule": "cron(0 8 * * MON *)"},
)
def malformed_cron(action, _):
    """A cron expression has six fields, and ? for either the day of the month or of the week."""
    hour, day = "(1?[0-9]|2[0-3])", "(MON|TUE|WED|THU|FRI|SAT|SUN)"
    pattern = rf"cron\([1-5]?[0-9] {hour}(,{hour})* \? \* {day}(,{day})* \*\)"
    return not re.fullmatch(pattern, action["Schedule"])


@rule(
    _SCHEDULE, source="botocore: PutScheduledActionRequest.Timezone", example={"Timezone": "Berlin"}
)
def unknown_time_zone(action, _):
    """The time zone is not the name of an IANA time zone."""
    return action.get("Timezone", "UTC") not in available_timezones()


@rule(
    _SCHEDULE,
    source="botocore: PutScheduledActionRequest.ScalableTargetAction, read strictly",
    example=_TARGET | {"ScalableTargetAction": {"MinCapacity": 3}},
    seeing={
        "application-autoscaling:DescribeScalableTargets": {"ScalableTargets": [{"MaxCapacity": 2}]}
    },
)
def scheduled_minimum_above_the_maximum(action, look):
    """A scheduled minimum needs a registered target whose maximum is no lower."""
    most = [it["MaxCapacity"] for it in _targets(action, look)]
    return action["ScalableTargetAction"]["MinCapacity"] > max(most, default=-1)


@rule(
    _POLICY,
    source="botocore: PutScalingPolicy",
    example=_TARGET,
    seeing={"application-autoscaling:DescribeScalableTargets": {"ScalableTargets": []}},
    code="ObjectNotFoundException",
)
def policy_without_a_target(policy, look):
    """No scalable target is registered for this resource."""
    return not _targets(policy, look)


@rule(
    _POLICY,
    source="botocore: StepAdjustment",
    example={_STEPS: {"StepAdjustments": [{"MetricIntervalLowerBound": -1}]}},
)
def steps_that_do_not_join(policy, _):
    """Steps have no overlap and no gap, each has a bound, and an outer one is open or ends at 0."""
    bound = "MetricInterval{}Bound".format
    ranges = sorted(
        (it.get(bound("Lower"), -math.inf), it.get(bound("Upper"), math.inf))
        for it in policy.get(_STEPS, {}).get("StepAdjustments", [])
    )
    return ranges and (
        any(lower[1] != upper[0] for lower, upper in pairwise(ranges))
        or (-math.inf, math.inf) in ranges
        or -math.inf < ranges[0][0] < 0
        or 0 < ranges[-1][1] < math.inf
    )


@rule(
    _POLICY,
    source="botocore: StepAdjustment.ScalingAdjustment",
    example={
        _STEPS: {"AdjustmentType": "ExactCapacity", "StepAdjustments": [{"ScalingAdjustment": -1}]}
    },
)
def exact_capacity_below_zero(policy, _):
    """For exact capacity, an adjustment is not negative."""
    steps = policy.get(_STEPS, {})
    exact = steps.get("AdjustmentType") == "ExactCapacity"
    return exact and any(it["ScalingAdjustment"] < 0 for it in steps["StepAdjustments"])


@rule(
    _POLICY,
    source="botocore: TargetTrackingMetricDataQuery",
    example={_TRACKING: {"CustomizedMetricSpecification": {"Metrics": [{"Id": "a"}, {"Id": "b"}]}}},
)
def malformed_tracked_math(policy, look):
    """A tracked metric's math returns one series, and uses only ids that it defines."""
    custom = policy.get(_TRACKING, {}).get("CustomizedMetricSpecification", {})
    return malformed_metric_math(custom, look)


@rule(
    "application-autoscaling:DescribeScalableTargets "
    "application-autoscaling:DescribeScalingActivities",
    source="botocore: DescribeScalableTargetsRequest.ScalableDimension",
    example={"ScalableDimension": "sagemaker:variant:DesiredInstanceCount"},
)
def dimension_without_a_resource(request, _):
    """A scalable dimension needs a resource's id."""
    return "ScalableDimension" in request and not {"ResourceId", "ResourceIds"} & request.keys()
