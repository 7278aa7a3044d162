"""An endpoint's instances: which types, how many, and how a new fleet replaces the old."""

from collections import defaultdict
from collections.abc import Sequence

from aws_cdk import aws_applicationautoscaling as autoscaling
from aws_cdk import aws_sagemaker as sagemaker
from aws_cdk.aws_applicationautoscaling import CfnScalableTarget
from constructs import Construct

from logitgate.aws.instances import Hardware
from logitgate.aws.names import VARIANT, scalable_resource
from logitgate.manifest import Scaling, Update
from logitgate.manifest.scaling import DAY_MINUTES, DAYS
from logitgate.releases.fleet import managed_instances

GPU_AMI = "al2023-ami-sagemaker-inference-gpu-4-1"
"""The host image with driver 580, which CUDA 13 needs. g4dn, g5, g6 and g6e default to older."""
PHASE_TIMEOUT_SECONDS = 1200
"""The time allowed for each phase: finding capacity, downloading the model, turning healthy."""

_Config = sagemaker.CfnEndpointConfig
_Endpoint = sagemaker.CfnEndpoint
_Policy = autoscaling.CfnScalingPolicy


def variant(
    model: sagemaker.CfnModel | None,
    instances: Sequence[str],
    hardware: Hardware,
    count: int,
    volume_gb: int | None = None,
    *,
    name: str = VARIANT,
    weight: float = 1,
    managed: _Config.ManagedInstanceScalingProperty | None = None,
) -> _Config.ProductionVariantProperty:
    """Describes a fleet. One for an inference component has no model, and is `managed`."""
    pools = [
        _Config.InstancePoolProperty(instance_type=name, priority=priority)
        for priority, name in enumerate(instances, start=1)
    ]
    pooled = len(pools) > 1  # SageMaker refuses a variant that has both pools and a type.
    return _Config.ProductionVariantProperty(
        variant_name=name,
        model_name=model.attr_model_name if model else None,
        initial_instance_count=count,
        initial_variant_weight=weight if model else None,
        managed_instance_scaling=managed,
        volume_size_in_gb=volume_gb,
        instance_type=None if pooled else instances[0],
        instance_pools=pools if pooled else None,
        variant_instance_provision_timeout_in_seconds=PHASE_TIMEOUT_SECONDS if pooled else None,
        model_data_download_timeout_in_seconds=PHASE_TIMEOUT_SECONDS,
        container_startup_health_check_timeout_in_seconds=PHASE_TIMEOUT_SECONDS,
        inference_ami_version=GPU_AMI if hardware is Hardware.CUDA else None,
        # The counts of `bench --size-for` rely on this. With random routing they can be too low.
        routing_config=_Config.RoutingConfigProperty(routing_strategy="LEAST_OUTSTANDING_REQUESTS"),
    )


def down_to_zero(scaling: Scaling) -> _Config.ManagedInstanceScalingProperty:
    """Has SageMaker start and stop instances as a component's copies need them."""
    return _Config.ManagedInstanceScalingProperty(
        status="ENABLED", min_instance_count=0, max_instance_count=managed_instances(scaling)
    )


def deployment(update: Update, alarm_names: Sequence[str]) -> _Endpoint.DeploymentConfigProperty:
    share = _Endpoint.CapacitySizeProperty(type="CAPACITY_PERCENT", value=update.canary_percent)
    canary = update.strategy == "canary"
    return _Endpoint.DeploymentConfigProperty(
        blue_green_update_policy=_Endpoint.BlueGreenUpdatePolicyProperty(
            traffic_routing_configuration=_Endpoint.TrafficRoutingConfigProperty(
                type="CANARY" if canary else "ALL_AT_ONCE",
                canary_size=share if canary else None,
                wait_interval_in_seconds=update.bake_minutes * 60,
            ),
            termination_wait_in_seconds=update.bake_minutes * 60,
        ),
        auto_rollback_configuration=_Endpoint.AutoRollbackConfigProperty(
            alarms=[_Endpoint.AlarmProperty(alarm_name=name) for name in alarm_names]
        ),
    )


def autoscale(scope: Construct, endpoint: sagemaker.CfnEndpoint, scaling: Scaling) -> None:
    target = scalable_target(
        scope,
        scaling,
        resource_id=scalable_resource(endpoint.attr_endpoint_name, component=False),
        dimension="sagemaker:variant:DesiredInstanceCount",
    )
    tracked = _Policy.PredefinedMetricSpecificationProperty(
        predefined_metric_type="SageMakerVariantConcurrentRequestsPerModelHighResolution"
    )
    _Policy(
        scope,
        "ScalingPolicy",
        policy_name="concurrency",
        policy_type="TargetTrackingScaling",
        scaling_target_id=target.ref,
        target_tracking_scaling_policy_configuration=(
            _Policy.TargetTrackingScalingPolicyConfigurationProperty(
                target_value=scaling.concurrency, predefined_metric_specification=tracked
            )
        ),
    )


def scalable_target(
    scope: Construct, scaling: Scaling, *, resource_id: str, dimension: str
) -> autoscaling.CfnScalableTarget:
    """Sets the limits and the schedule of a variant's instances, or of a component's copies."""
    return autoscaling.CfnScalableTarget(
        scope,
        "ScalableTarget",
        service_namespace="sagemaker",
        scalable_dimension=dimension,
        resource_id=resource_id,
        min_capacity=scaling.min,
        max_capacity=scaling.most,
        scheduled_actions=scheduled_actions(scaling),
    )


def scheduled_actions(scaling: Scaling) -> list[CfnScalableTarget.ScheduledActionProperty] | None:
    """Returns an action for each change of the minimum.

    A raised minimum is also set again on each hour. An action takes effect only at its own moment,
    so a deploy that falls inside a period would otherwise lose the rest of that period.
    """
    if not (schedule := scaling.schedule):
        return None
    week = schedule.minimums(scaling.min)
    hours: dict[tuple[int, int, str], list[str]] = defaultdict(list)
    for moment, least in enumerate(week):
        day, time = divmod(moment, DAY_MINUTES)
        hour, minute = divmod(time, 60)
        if least != week[moment - 1] or (least > scaling.min and minute == 0):
            hours[least, minute, DAYS[day].upper()].append(str(hour))
    days: dict[tuple[int, str], list[str]] = defaultdict(list)
    for (least, minute, name), listed in hours.items():
        days[least, f"{minute} {','.join(listed)}"].append(name)
    return [
        CfnScalableTarget.ScheduledActionProperty(
            scheduled_action_name=f"minimum-{number}",
            schedule=f"cron({times} ? * {','.join(names)} *)",
            timezone=schedule.time_zone,
            scalable_target_action=CfnScalableTarget.ScalableTargetActionProperty(
                min_capacity=least
            ),
        )
        for number, ((least, times), names) in enumerate(days.items(), start=1)
    ]
