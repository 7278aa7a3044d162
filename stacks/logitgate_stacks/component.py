"""The inference component through which an endpoint scales to zero, and what wakes and sizes it."""

from collections.abc import Sequence
from typing import Any

from aws_cdk import CustomResource, NestedStack, Stack, Token
from aws_cdk import aws_applicationautoscaling as autoscaling
from aws_cdk import aws_logs as logs
from aws_cdk import aws_sagemaker as sagemaker
from constructs import Construct

from logitgate.aws import names
from logitgate.aws.instances import INSTANCE_TYPES, Hardware, vcpus
from logitgate.manifest import Scaling
from logitgate_stacks import fleet
from logitgate_stacks.chains import Chains, shared
from logitgate_stacks.functions import handler_function, handler_role, provider
from logitgate_stacks.policies import allow
from logitgate_stacks.signals import IDLE_PERIODS, idle_signal, wake_signal

_RESERVED_MB = 1024
"""This is a reservation from a small pool, and not a cap. Four times as much may find no room."""

_Component = sagemaker.CfnInferenceComponent

_Policy = autoscaling.CfnScalingPolicy


def add_component(
    scope: Construct,
    endpoint: sagemaker.CfnEndpoint,
    model: sagemaker.CfnModel,
    *,
    name: str,
    instances: Sequence[str],
    scaling: Scaling,
    log_group: logs.ILogGroup,
) -> _Component:
    """Serves the model through a component that has the endpoint's `name`."""
    if len(instances) > 1:
        each = _Component.InferenceComponentSpecificationForInstanceTypeProperty
        specified: dict[str, Any] = {
            "specifications": [each(instance_type=it, **_needs(model, it)) for it in instances]
        }
    else:
        only = _Component.InferenceComponentSpecificationProperty(**_needs(model, instances[0]))
        specified = {"specification": only}
    copies = _present_copies(scope, name, model, scaling.most, log_group)
    copies.node.add_dependency(endpoint)
    component = _Component(
        scope,
        "Component",
        inference_component_name=name,
        endpoint_name=endpoint.attr_endpoint_name,
        variant_name=names.VARIANT,
        runtime_config=_Component.InferenceComponentRuntimeConfigProperty(
            copy_count=Token.as_number(copies.get_att("Copies"))
        ),
        **specified,
    )
    scale_component(scope, component, name, scaling)
    return component


def _needs(model: sagemaker.CfnModel, instance_type: str) -> dict[str, Any]:
    """A copy takes one GPU, or else over half of the cores, so that no two copies share them."""
    on_gpu = INSTANCE_TYPES[instance_type].hardware is Hardware.CUDA
    return {
        "model_name": model.attr_model_name,
        "compute_resource_requirements": (
            _Component.InferenceComponentComputeResourceRequirementsProperty(
                min_memory_required_in_mb=_RESERVED_MB,
                number_of_accelerator_devices_required=1 if on_gpu else None,
                number_of_cpu_cores_required=None if on_gpu else vcpus(instance_type) / 2 + 0.25,
            )
        ),
        "startup_parameters": _Component.InferenceComponentStartupParametersProperty(
            model_data_download_timeout_in_seconds=fleet.PHASE_TIMEOUT_SECONDS,
            container_startup_health_check_timeout_in_seconds=fleet.PHASE_TIMEOUT_SECONDS,
        ),
    }


def _present_copies(
    scope: Construct, name: str, model: sagemaker.CfnModel, most: int, log_group: logs.ILogGroup
) -> CustomResource:
    """Reads the count of copies for each new model. A fixed count would shrink a busy endpoint."""
    reader = shared(scope, "CopyReader", _CopyReader, log_group)
    arn = Stack.of(scope).format_arn(
        service="sagemaker", resource="inference-component", resource_name=name
    )
    allow(reader.role, "sagemaker:DescribeInferenceComponent", arn)
    model.node.add_dependency(reader.role)  # IAM takes a while to spread a grant.
    return CustomResource(
        scope,
        "Copies",
        resource_type="Custom::LogitgateCopies",
        service_token=reader.token,
        properties={"Name": name, "Model": model.attr_model_name, "Most": most},
    )


class _CopyReader(Construct):
    def __init__(self, scope: Construct, id: str, log_group: logs.ILogGroup) -> None:
        super().__init__(scope, id)
        self.role = handler_role(self, "Role", log_group)
        handler = handler_function(
            self, "Handler", "copy_count.on_event", role=self.role, log_group=log_group
        )
        self.token = provider(self, "Provider", handler, log_group=log_group).service_token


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
