"""The stack's own entry in its environment's history."""

from aws_cdk import CfnResource, CustomResource
from constructs import Construct

from logitgate.releases.served import DeployedRelease
from logitgate_build import layout
from logitgate_stacks.chains import Chains
from logitgate_stacks.endpoint import HostedEndpoint
from logitgate_stacks.functions import handler_function, handler_role, provider
from logitgate_stacks.policies import allow
from logitgate_stacks.storage import Storage


class DeployRecord(Construct):
    """Records in the history what the endpoints serve after each deploy.

    A downstream environment copies an image only if its digest is recorded here.
    """

    def __init__(self, scope: Construct, id: str, *, storage: Storage) -> None:
        super().__init__(scope, id)
        logs = storage.build_logs
        self._role = role = handler_role(self, "Role", logs)
        storage.grant_write(role, layout.HISTORY)
        handler = handler_function(
            self, "Handler", "record_deploy.on_event", role=role, log_group=logs
        )
        resource = CustomResource(
            self,
            "Entry",
            resource_type="Custom::LogitgateRecord",
            service_token=provider(self, "Provider", handler, log_group=logs).service_token,
            properties={"Bucket": storage.bucket.bucket_name},
        ).node.default_child
        assert isinstance(resource, CfnResource)
        self._resource, self._policies = resource, Chains()

    def add(self, name: str, endpoint: HostedEndpoint) -> None:
        release = endpoint.release
        served = DeployedRelease.of(
            release.content,
            endpoint.KIND,
            endpoint.instances,
            scales_to_zero=bool(endpoint.component),
        )
        fields = served.model_dump(mode="json") | {"digest": release.image.digest}
        self._resource.add_property_override(f"Endpoints.{name}", fields)
        config = endpoint.endpoint.endpoint_config_name
        self._resource.add_property_override(f"Configs.{endpoint.endpoint_name}", config)
        self._resource.node.add_dependency(endpoint.endpoint, self._role)
        allow(self._role, "sagemaker:DescribeEndpoint", endpoint.endpoint_arn)
        endpoint.endpoint.node.add_dependency(self._role)  # IAM takes a while to spread a grant.
        if component := endpoint.component:
            model = endpoint.model.attr_model_name
            self._resource.add_property_override(f"Models.{endpoint.endpoint_name}", model)
            self._resource.node.add_dependency(component)
            allow(self._role, "sagemaker:DescribeInferenceComponent", endpoint.component_arn)
        # Scaling starts last. It would get in the way of undoing a deploy that fails elsewhere.
        if target := endpoint.node.try_find_child("ScalableTarget"):
            target.node.add_dependency(self._resource)
        if isinstance(policy := endpoint.node.try_find_child("ScalingPolicy"), CfnResource):
            self._policies.add(policy)  # Each makes alarms of its own.

    def add_override(self, reason: str) -> None:
        self._resource.add_property_override("Override", reason)
