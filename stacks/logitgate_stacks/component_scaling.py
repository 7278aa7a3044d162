"""What wakes an inference component, puts it to sleep, and sizes it in between."""

from aws_cdk import NestedStack
from aws_cdk import aws_applicationautoscaling as autoscaling
from aws_cdk import aws_sagemaker as sagemaker
from constructs import Construct

from logitgate.aws import names
from logitgate.manifest import Scaling
from logitgate_stacks import fleet
from logitgate_stacks.chains import Chains
from logitgate_stacks.siblings import shared
from logitgate_stacks.signals import IDLE_PERIODS, idle_signal, wake_signal

_Policy = autoscaling.CfnScalingPolicy


def scale_component(
    scope: Construct, component: sagemaker.CfnInferenceComponent, name: str, scaling: Scaling
) -> None:
    target = fleet.scalable_target(
        scope,
        scaling,
        resource_id=names.scalable_resource(name, component=True),
        dimension="sagemaker:inference-component:DesiredCopyCount",
    )
    target.node.add_dependency(component)
    switch = _switch(scope, target)
    wake_signal(name).notify(scope, names.wake_alarm(name), switch.ref, periods=1)
    nest = shared(scope, "ComponentScaling", _SharedStack)
    own = Construct(nest, scope.node.id)
    nest.chain.add(
        idle_signal(name).notify(own, names.idle_alarm(name), switch.ref, periods=IDLE_PERIODS)
    )
    if scaling.most > 1:
        nest.chain.add(_track_load(own, name, target, scaling))


class _SharedStack(NestedStack):
    """Holds the idle alarms and tracking policies, for which 30 endpoints leave no room."""

    def __init__(self, scope: Construct, id: str) -> None:
        super().__init__(scope, id)
        self.chain = Chains()


def _switch(scope: Construct, target: autoscaling.CfnScalableTarget) -> _Policy:
    """Sets one copy for an alarm that is above its threshold, and none for one that is below.

    The counts are exact, because an alarm sets the policy off again each minute. A busy period's
    minimum overrides them.
    """
    step = _Policy.StepAdjustmentProperty
    return _Policy(
        scope,
        "WakePolicy",
        policy_name="wake",
        policy_type="StepScaling",
        scaling_target_id=target.ref,
        step_scaling_policy_configuration=_Policy.StepScalingPolicyConfigurationProperty(
            adjustment_type="ExactCapacity",
            metric_aggregation_type="Maximum",
            cooldown=60,
            step_adjustments=[
                step(metric_interval_upper_bound=0, scaling_adjustment=0),
                step(metric_interval_lower_bound=0, scaling_adjustment=1),
            ],
        ),
    )


def _track_load(
    scope: Construct, name: str, target: autoscaling.CfnScalableTarget, scaling: Scaling
) -> _Policy:
    """Adds and removes copies with the load, but never removes the last.

    Tracking rounds up, so it reaches no copies only on a value of zero. SageMaker's own metric has
    that value in any pause between two requests.
    """
    dimensions = names.metric_dimensions(name, component=True)
    metric = _Policy.TargetTrackingMetricProperty(
        namespace="AWS/SageMaker",
        metric_name="ConcurrentRequestsPerCopy",
        dimensions=[
            _Policy.TargetTrackingMetricDimensionProperty(name=key, value=value)
            for key, value in dimensions.items()
        ],
    )
    peak = _Policy.TargetTrackingMetricStatProperty(metric=metric, stat="Maximum")
    query = _Policy.TargetTrackingMetricDataQueryProperty
    queries = [
        query(id="peak", metric_stat=peak, return_data=False),
        query(id="load", expression="IF(peak > 0, peak, 0.001)", return_data=True),
    ]
    return _Policy(
        scope,
        "LoadPolicy",
        policy_name="load",
        policy_type="TargetTrackingScaling",
        scaling_target_id=target.ref,
        target_tracking_scaling_policy_configuration=(
            _Policy.TargetTrackingScalingPolicyConfigurationProperty(
                target_value=scaling.concurrency,
                customized_metric_specification=_Policy.CustomizedMetricSpecificationProperty(
                    metrics=queries
                ),
            )
        ),
    )
