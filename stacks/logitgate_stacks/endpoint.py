"""A SageMaker endpoint that serves one release."""

from collections.abc import Sequence

from aws_cdk import CfnTag, Stack
from aws_cdk import aws_applicationautoscaling as autoscaling
from aws_cdk import aws_iam as iam
from aws_cdk import aws_sagemaker as sagemaker
from constructs import Construct

from logitgate import names
from logitgate.instances import Hardware
from logitgate.manifest import Scaling, Server
from logitgate.manifest.rules import check_pools
from logitgate_adapter.settings import Settings
from logitgate_stacks.release import StagedRelease
from logitgate_stacks.storage import log_group_arn

VARIANT = "AllTraffic"
GPU_AMI = "al2023-ami-sagemaker-inference-gpu-4-1"
"""Driver 580, which CUDA 13 needs. The default on g4dn, g5, g6 and g6e is older."""
PHASE_TIMEOUT_SECONDS = 1200
"""For each of finding capacity, downloading the model, and turning healthy."""
TARGET_CONCURRENCY = 2
"""Per instance: one request in the engine and one waiting."""

_Config = sagemaker.CfnEndpointConfig


class DecisionEndpoint(Construct):
    def __init__(
        self,
        scope: Construct,
        id: str,
        *,
        endpoint_name: str,
        release: StagedRelease,
        instances: Sequence[str],
        scaling: Scaling | None = None,
        server: Server | None = None,
    ) -> None:
        """`instances` are in order of preference. Without `scaling`, there is one instance."""
        super().__init__(scope, id)
        if faults := [fault for _, fault in check_pools(instances, release.image.hardware)]:
            raise ValueError(f"{endpoint_name}: {faults[0]}")
        scaling = scaling or Scaling()
        most = scaling.max or scaling.min
        self.endpoint_name = endpoint_name
        self.role = self._role(release)
        # Any change replaces a model or a config, so CloudFormation must be free to name them.
        model = self._model(release, server or Server())
        config = _Config(
            self,
            "Config",
            production_variants=[_variant(model, instances, release.image.hardware, scaling.min)],
        )
        self.endpoint = sagemaker.CfnEndpoint(
            self,
            "Endpoint",
            endpoint_name=endpoint_name,
            endpoint_config_name=config.attr_endpoint_config_name,
            # Otherwise each update would shrink the fleet to its initial count.
            retain_all_variant_properties=most > scaling.min or None,
        )
        if most > scaling.min:
            self._autoscale(scaling.min, most)

    def grant_invoke(self, grantee: iam.IGrantable) -> iam.Grant:
        arn = Stack.of(self).format_arn(
            service="sagemaker", resource="endpoint", resource_name=self.endpoint_name
        )
        return iam.Grant.add_to_principal(
            grantee=grantee, actions=["sagemaker:InvokeEndpoint"], resource_arns=[arn]
        )

    def _role(self, release: StagedRelease) -> iam.Role:
        role = iam.Role(self, "Role", assumed_by=iam.ServicePrincipal("sagemaker.amazonaws.com"))
        release.grant_read(role)
        release.image.grant_pull(role)
        log_group = log_group_arn(self, names.endpoint_log_group(self.endpoint_name))
        logging = ("CreateLogGroup", "CreateLogStream", "DescribeLogStreams", "PutLogEvents")
        role.add_to_policy(
            iam.PolicyStatement(
                actions=[f"logs:{action}" for action in logging],
                resources=[log_group, f"{log_group}:*"],
            )
        )
        # Metrics have no ARNs.
        role.add_to_policy(
            iam.PolicyStatement(actions=["cloudwatch:PutMetricData"], resources=["*"])
        )
        # CreateModel uses the grants at once, and IAM takes a while to spread them. Staging gives
        # it that while.
        release.build.node.add_dependency(role)
        return role

    def _model(self, release: StagedRelease, server: Server) -> sagemaker.CfnModel:
        folder = sagemaker.CfnModel.S3DataSourceProperty(
            s3_uri=release.uri, s3_data_type="S3Prefix", compression_type="None"
        )
        settings = Settings(**server.model_dump())
        model = sagemaker.CfnModel(
            self,
            "Model",
            execution_role_arn=self.role.role_arn,
            enable_network_isolation=True,
            primary_container=sagemaker.CfnModel.ContainerDefinitionProperty(
                image=release.image.uri,
                model_data_source=sagemaker.CfnModel.ModelDataSourceProperty(s3_data_source=folder),
                environment={"LOGITGATE_IMAGE": release.image.uri, **settings.to_environment()},
            ),
            tags=[CfnTag(key="logitgate:release", value=release.release_id)],
        )
        model.node.add_dependency(self.role, release.build)
        return model

    def _autoscale(self, least: int, most: int) -> None:
        target = autoscaling.CfnScalableTarget(
            self,
            "ScalableTarget",
            service_namespace="sagemaker",
            scalable_dimension="sagemaker:variant:DesiredInstanceCount",
            resource_id=f"endpoint/{self.endpoint.attr_endpoint_name}/variant/{VARIANT}",
            min_capacity=least,
            max_capacity=most,
        )
        policy = autoscaling.CfnScalingPolicy
        policy(
            self,
            "ScalingPolicy",
            policy_name="concurrency",
            policy_type="TargetTrackingScaling",
            scaling_target_id=target.ref,
            target_tracking_scaling_policy_configuration=(
                policy.TargetTrackingScalingPolicyConfigurationProperty(
                    target_value=TARGET_CONCURRENCY,
                    predefined_metric_specification=policy.PredefinedMetricSpecificationProperty(
                        predefined_metric_type=(
                            "SageMakerVariantConcurrentRequestsPerModelHighResolution"
                        )
                    ),
                )
            ),
        )


def _variant(
    model: sagemaker.CfnModel, instances: Sequence[str], hardware: Hardware, count: int
) -> _Config.ProductionVariantProperty:
    pools = [
        _Config.InstancePoolProperty(instance_type=name, priority=priority)
        for priority, name in enumerate(instances, start=1)
    ]
    pooled = len(pools) > 1  # SageMaker refuses a variant that has both pools and a type.
    return _Config.ProductionVariantProperty(
        variant_name=VARIANT,
        model_name=model.attr_model_name,
        initial_instance_count=count,
        initial_variant_weight=1,
        instance_type=None if pooled else instances[0],
        instance_pools=pools if pooled else None,
        variant_instance_provision_timeout_in_seconds=PHASE_TIMEOUT_SECONDS if pooled else None,
        model_data_download_timeout_in_seconds=PHASE_TIMEOUT_SECONDS,
        container_startup_health_check_timeout_in_seconds=PHASE_TIMEOUT_SECONDS,
        inference_ami_version=GPU_AMI if hardware is Hardware.CUDA else None,
        routing_config=_Config.RoutingConfigProperty(routing_strategy="LEAST_OUTSTANDING_REQUESTS"),
    )
