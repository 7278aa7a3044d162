"""The inference component through which an endpoint scales to zero."""

from collections.abc import Sequence
from typing import Any

from aws_cdk import CustomResource, Stack, Token
from aws_cdk import aws_logs as logs
from aws_cdk import aws_sagemaker as sagemaker
from constructs import Construct

from logitgate.aws import names
from logitgate.aws.instances import INSTANCE_TYPES, Hardware, vcpus
from logitgate.manifest import Scaling
from logitgate_stacks import fleet
from logitgate_stacks.component_scaling import scale_component
from logitgate_stacks.functions import handler_function, handler_role, provider
from logitgate_stacks.policies import allow
from logitgate_stacks.siblings import shared

_RESERVED_MB = 1024
"""This is a reservation from a small pool, and not a cap. Four times as much may find no room."""

_Component = sagemaker.CfnInferenceComponent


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
