"""SageMaker endpoints, each serving one release."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from aws_cdk import CfnTag, Stack
from aws_cdk import aws_cloudwatch as cloudwatch
from aws_cdk import aws_iam as iam
from aws_cdk import aws_sagemaker as sagemaker
from constructs import Construct

from logitgate.aws.instances import has_local_disk
from logitgate.aws.names import FLEET_TAG, RELEASE_TAG, SHADOW_VARIANT, rollback_alarm
from logitgate.manifest import Alarms, Chat, Hosting, Scaling, Server, Update
from logitgate.manifest.environment_rules import canary_fault
from logitgate.manifest.rules import check_pools, size_fault
from logitgate.releases.fleet import fleet_id, volume_gb
from logitgate_adapter.contract.settings import Settings
from logitgate_adapter.contract.telemetry import VARIANT_VARIABLE, Variant
from logitgate_stacks import fleet
from logitgate_stacks.component import add_component
from logitgate_stacks.execution_role import cleanup_delays, execution_role
from logitgate_stacks.policies import allow
from logitgate_stacks.release import StagedRelease
from logitgate_stacks.signals import (
    DECISION_LATENCY_MS,
    log_metric,
    rollback_signals,
    service_metric,
)

_Model = sagemaker.CfnModel
_Config = sagemaker.CfnEndpointConfig
_Variant = sagemaker.CfnEndpointConfig.ProductionVariantProperty
_WEIGHT = sagemaker.CfnEndpoint.VariantPropertyProperty(variant_property_type="DesiredWeight")


@dataclass(frozen=True, kw_only=True)
class ShadowRelease:
    """A release that runs on one instance, and gets a copy of `percent` of the requests.

    It must have the endpoint's own image.
    """

    release: StagedRelease
    instance: str
    percent: int


class HostedEndpoint(Construct):
    """The base of decision and chat endpoints, with a role, fleet, alarms and metrics."""

    KIND: str

    def __init__(
        self,
        scope: Construct,
        id: str,
        *,
        endpoint_name: str,
        release: StagedRelease,
        instances: Sequence[str],
        variables: Mapping[str, str],
        scaling: Scaling | None = None,
        update: Update | None = None,
        alarms: Alarms | None = None,
        hosting: Hosting | None = None,
        shadow: ShadowRelease | None = None,
    ) -> None:
        """Creates the endpoint, with one instance unless `scaling` says otherwise.

        `instances` lists the instance types in order of preference.
        """
        super().__init__(scope, id)
        scaling, update, hosting = scaling or Scaling(), update or Update(), hosting or Hosting()
        hardware = release.image.hardware
        fleets = [instances, [shadow.instance]] if shadow else [instances]
        faults = [fault for types in fleets for _, fault in check_pools(types, hardware)]
        releases = [release, shadow.release] if shadow else [release]
        faults += filter(None, (size_fault(it.content.bytes) for it in releases))
        if scaling.to_zero and (shadow or update != Update()):
            faults.append("an endpoint that scales to zero takes neither shadow nor update")
        if fault := faults[0] if faults else canary_fault(update, scaling):
            raise ValueError(f"{endpoint_name}: {fault}")
        self.endpoint_name, self.release, self.instances = endpoint_name, release, tuple(instances)
        self.endpoint_arn = Stack.of(self).format_arn(
            service="sagemaker", resource="endpoint", resource_name=endpoint_name
        )
        self.component_arn = Stack.of(self).format_arn(
            service="sagemaker", resource="inference-component", resource_name=endpoint_name
        )
        self.component: sagemaker.CfnInferenceComponent | None = None
        """The inference component, which only an endpoint that scales to zero has."""
        self.alarms = alarms or Alarms()
        batch = self.KIND == "decision"
        self.role = execution_role(
            self, endpoint_name, release, hosting, batch=batch, component=scaling.to_zero
        )
        settings = fleet_id(instances, scaling, update, hosting, bool(self.alarms.latency_ms))
        # Any change replaces a model or a config, so CloudFormation must be free to name them.
        self.model = self._model("Model", release, variables, hosting, settings)
        models, shadows = [self.model], None
        if shadow:
            marked = {**variables, VARIANT_VARIABLE: Variant.SHADOW.value}
            models.append(self._model("ShadowModel", shadow.release, marked, hosting, settings))
            share = {"name": SHADOW_VARIANT, "weight": shadow.percent / 100}
            shadows = [self._variant(models[1], shadow.release, [shadow.instance], 1, **share)]
        delays = cleanup_delays(self, self.role, hosting, release.storage.build_logs)
        for model in models:
            model.node.add_dependency(self.role, *delays)
        local_disk = any(has_local_disk(name) for types in fleets for name in types)
        key = None if local_disk else hosting.kms_key
        if scaling.to_zero:
            self.endpoint = self._empty_endpoint(scaling, hosting, key, [self.role, *delays])
            self.component = add_component(
                self,
                self.endpoint,
                self.model,
                name=endpoint_name,
                instances=instances,
                scaling=scaling,
                log_group=release.storage.build_logs,
            )
        else:
            self.endpoint = self._guarded_endpoint(scaling, update, key, shadows)

    def grant_invoke(self, grantee: iam.IGrantable) -> iam.Grant:
        component = [self.component_arn] if self.component else []
        return allow(grantee, "sagemaker:InvokeEndpoint", self.endpoint_arn, *component)

    def metric(
        self, name: str, dimensions: dict[str, str] | None = None, **options: Any
    ) -> cloudwatch.Metric:
        """Returns a SageMaker metric, such as GPUUtilization. `options` are passed to `Metric`."""
        return service_metric(
            self.endpoint_name, name, dimensions, component=bool(self.component), **options
        )

    def metric_invocations(self, **options: Any) -> cloudwatch.Metric:
        return self.metric("Invocations", **options)

    def metric_errors(self, **options: Any) -> cloudwatch.Metric:
        """Returns the metric that counts the requests not answered with a 2xx status."""
        return self.metric("InvocationModelErrors", **options)

    def metric_latency(self, **options: Any) -> cloudwatch.Metric:
        """Returns the latency metric, in microseconds. The default statistic is p95."""
        return self.metric("ModelLatency", None, **{"statistic": "p95", **options})

    def _guarded_endpoint(
        self, scaling: Scaling, update: Update, key: str | None, shadows: list[_Variant] | None
    ) -> sagemaker.CfnEndpoint:
        """Creates an endpoint whose fleet runs the model, and whose alarms undo a bad update."""
        name = self.endpoint_name
        config = _Config(
            self,
            "Config",
            production_variants=[
                self._variant(self.model, self.release, self.instances, scaling.min)
            ],
            shadow_production_variants=shadows,
            kms_key_id=key,
        ).attr_endpoint_config_name
        # The alarms are named after the config, so that none carries over the old fleet's state.
        watchers = [
            signal.alarm(self, rollback_alarm(name, config, signal.name)).alarm_name
            for signal in rollback_signals(name, config, self.alarms)
        ]
        endpoint = sagemaker.CfnEndpoint(
            self,
            "Endpoint",
            endpoint_name=name,
            endpoint_config_name=config,
            deployment_config=fleet.deployment(update, watchers),
            # Otherwise each update would shrink the fleet to its initial count.
            retain_all_variant_properties=scaling.automatic or None,
            # A shadow's weight is its percentage, which has to follow the manifest.
            exclude_retained_variant_properties=[_WEIGHT]
            if scaling.automatic and shadows
            else None,
        )
        if scaling.automatic:
            fleet.autoscale(self, endpoint, scaling)
        return endpoint

    def _empty_endpoint(
        self, scaling: Scaling, hosting: Hosting, key: str | None, grants: Sequence[Construct]
    ) -> sagemaker.CfnEndpoint:
        """Creates an endpoint for a component. Its config has the role and the network."""
        network = None
        if vpc := hosting.vpc:
            network = _Config.VpcConfigProperty(
                subnets=list(vpc.subnets), security_group_ids=list(vpc.security_groups)
            )
        managed = fleet.down_to_zero(scaling)
        config = _Config(
            self,
            "Config",
            production_variants=[
                self._variant(None, self.release, self.instances, 1, managed=managed)
            ],
            execution_role_arn=self.role.role_arn,
            enable_network_isolation=hosting.network_isolation,
            vpc_config=network,
            kms_key_id=key,
        )
        # An instance bills from the start, so it waits for the builds.
        config.node.add_dependency(*grants, self.release.build)
        return sagemaker.CfnEndpoint(
            self,
            "Endpoint",
            endpoint_name=self.endpoint_name,
            endpoint_config_name=config.attr_endpoint_config_name,
        )

    def _variant(
        self,
        model: _Model | None,
        release: StagedRelease,
        types: Sequence[str],
        count: int,
        **more: Any,
    ) -> _Variant:
        volume = volume_gb(types, release.content.bytes)
        return fleet.variant(model, types, release.image.hardware, count, volume, **more)

    def _model(
        self,
        id: str,
        release: StagedRelease,
        variables: Mapping[str, str],
        hosting: Hosting,
        settings: str,
    ) -> _Model:
        folder = _Model.S3DataSourceProperty(
            s3_uri=release.uri, s3_data_type="S3Prefix", compression_type="None"
        )
        network = None
        if vpc := hosting.vpc:
            network = _Model.VpcConfigProperty(
                subnets=list(vpc.subnets), security_group_ids=list(vpc.security_groups)
            )
        model = _Model(
            self,
            id,
            execution_role_arn=self.role.role_arn,
            enable_network_isolation=hosting.network_isolation,
            vpc_config=network,
            primary_container=_Model.ContainerDefinitionProperty(
                # SageMaker refuses any update that names the config in use, and some settings are
                # only in the endpoint. It ignores this name, but a new one replaces the config.
                container_hostname=f"fleet-{settings}",
                image=release.image.uri,
                model_data_source=_Model.ModelDataSourceProperty(s3_data_source=folder),
                environment=dict(variables),
            ),
            tags=[
                CfnTag(key=RELEASE_TAG, value=release.release_id),
                CfnTag(key=FLEET_TAG, value=settings),
            ],
        )
        model.node.add_dependency(release.build)
        return model


class DecisionEndpoint(HostedEndpoint):
    """An endpoint that runs the adapter and answers decisions."""

    KIND = "decision"

    def __init__(
        self,
        scope: Construct,
        id: str,
        *,
        endpoint_name: str,
        release: StagedRelease,
        instances: Sequence[str],
        server: Server | None = None,
        scaling: Scaling | None = None,
        update: Update | None = None,
        alarms: Alarms | None = None,
        hosting: Hosting | None = None,
        shadow: ShadowRelease | None = None,
    ) -> None:
        """Takes the adapter's settings in `server`. See `HostedEndpoint` for the rest."""
        settings = Settings(**(server or Server()).model_dump())
        variables = {"LOGITGATE_IMAGE": release.image.uri, **settings.to_environment()}
        alarms = alarms or Alarms()
        alarms = alarms.model_copy(update={"latency_ms": alarms.latency_ms or DECISION_LATENCY_MS})
        super().__init__(
            scope,
            id,
            endpoint_name=endpoint_name,
            release=release,
            instances=instances,
            variables=variables,
            scaling=scaling,
            update=update,
            alarms=alarms,
            hosting=hosting,
            shadow=shadow,
        )

    def metric_decisions(self, action: str | None = None, **options: Any) -> cloudwatch.Metric:
        """Returns the metric that counts the rows answered.

        With an `action`, such as "review", it counts only the named decisions with that action.
        """
        if action is None:
            return log_metric(self.endpoint_name, "Decisions", **options)
        return log_metric(self.endpoint_name, "Actions", {"action": action}, **options)

    def metric_failures(self, code: str, **options: Any) -> cloudwatch.Metric:
        """Returns the metric that counts requests refused with one code, such as "overloaded"."""
        return log_metric(self.endpoint_name, "Failures", {"code": code}, **options)


class ChatEndpoint(HostedEndpoint):
    """An endpoint that runs the runtime's own llama-server, for chat."""

    KIND = "chat"

    def __init__(
        self,
        scope: Construct,
        id: str,
        *,
        endpoint_name: str,
        release: StagedRelease,
        instances: Sequence[str],
        chat: Chat | None = None,
        scaling: Scaling | None = None,
        update: Update | None = None,
        alarms: Alarms | None = None,
        hosting: Hosting | None = None,
    ) -> None:
        """Takes llama-server's settings in `chat`. See `HostedEndpoint` for the rest."""
        # The container's telemetry asks for instance metadata, which network isolation blocks.
        variables = {**(chat or Chat()).to_environment(), "OPT_OUT_TRACKING": "true"}
        super().__init__(
            scope,
            id,
            endpoint_name=endpoint_name,
            release=release,
            instances=instances,
            variables=variables,
            scaling=scaling,
            update=update,
            alarms=alarms,
            hosting=hosting,
        )

    def grant_invoke(self, grantee: iam.IGrantable) -> iam.Grant:
        why = "It takes no resource, and a token opens only what its maker may invoke."
        tokens = allow(grantee, "sagemaker:CallWithBearerToken", "*", why=why)
        return super().grant_invoke(grantee).combine(tokens)
