"""A construct that adds endpoints, and everything that they need, to any stack."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, Self

from aws_cdk import Stack
from constructs import Construct
from pydantic import TypeAdapter

from logitgate.aws import names
from logitgate.aws.instances import INSTANCE_TYPES, Hardware
from logitgate.manifest import (
    Alarms,
    Chat,
    Decision,
    Endpoint,
    Hosting,
    Manifest,
    Model,
    Runtime,
    Scaling,
    Server,
    Shadow,
    Update,
    values,
)
from logitgate.manifest.lineage import image_upstream_of, upstream_of
from logitgate.manifest.rules import hardware_of_image
from logitgate.releases.limits import check_limits, nests_monitoring
from logitgate.releases.monitoring import watched
from logitgate.releases.placement import served_by
from logitgate_stacks.builds import Builds
from logitgate_stacks.endpoint import ChatEndpoint, DecisionEndpoint, HostedEndpoint, ShadowRelease
from logitgate_stacks.gate import enforce_gate
from logitgate_stacks.image import AdapterImage, Image, StockImage
from logitgate_stacks.lookup import publish, publish_routes
from logitgate_stacks.monitoring import Monitoring, alarm_topic
from logitgate_stacks.policies import apply_tags_and_boundary
from logitgate_stacks.record import DeployRecord
from logitgate_stacks.release import StagedRelease
from logitgate_stacks.storage import Storage
from logitgate_stacks.upstream import Upstream, trust_downstream


class Host(Construct):
    """One environment's builds, endpoints and monitoring. Endpoints are named logitgate-NAME-*."""

    def __init__(
        self,
        scope: Construct,
        id: str,
        *,
        name: str,
        hosting: Hosting | None = None,
        storage: Storage | None = None,
        nested_monitoring: bool = False,
    ) -> None:
        """Creates an environment that has no endpoints yet.

        Without `storage`, it makes one in this stack, which a failed first deploy then removes.
        `nested_monitoring` moves the endpoints' alarms to nested stacks, to leave room in this one.

        A retained environment needs its storage in another stack, since CloudFormation cannot undo
        a first deploy that has filled its bucket.
        """
        super().__init__(scope, id)
        self.name = TypeAdapter(values.EnvironmentName).validate_python(name)
        self.hosting = hosting = hosting or Hosting()
        self.endpoints: dict[str, HostedEndpoint] = {}
        self.storage = storage or Storage(
            self,
            "Storage",
            environment=name,
            retain=hosting.retains(name),
            kms_key=hosting.kms_key,
            log_days=hosting.log_retention_days,
        )
        # The topic lives with the storage, because a new topic needs every address confirmed again.
        topic = alarm_topic(self.storage, name, hosting)
        self._images: dict[tuple[str, str], Image] = {}
        self._builds = Builds(
            self,
            "Builds",
            storage=self.storage,
            hub_token_secret=hosting.hub_token_secret,
            settings=hosting.builds,
        )
        self._record = DeployRecord(self, "Record", storage=self.storage)
        self.monitoring = Monitoring(
            self, "Monitoring", environment=name, topic_arn=topic, nested=nested_monitoring
        )
        apply_tags_and_boundary(self, name, hosting)
        if Stack.of(self.storage).node.path == Stack.of(self).node.path:
            self._record.node.add_dependency(self.storage.bucket)
            self.monitoring.node.add_dependency(self.storage.endpoint_logs.resource)
        if not storage and self.storage.cleanup:
            apply_tags_and_boundary(self.storage.cleanup, name, hosting)

    @classmethod
    def from_manifest(
        cls,
        scope: Construct,
        id: str,
        *,
        manifest: Manifest,
        environment: str,
        storage: Storage | None = None,
    ) -> Self:
        """Creates a host with an environment's endpoints, decisions, upstream and gate."""
        check_limits(manifest, environment)
        entry, nested = manifest.environments[environment], nests_monitoring(manifest, environment)
        host = cls(
            scope, id, name=environment, hosting=entry, storage=storage, nested_monitoring=nested
        )
        trust_downstream(host.storage, manifest)

        def upstream(name: str | None) -> Upstream | None:
            return Upstream.of(manifest, name, Stack.of(host)) if name else None

        endpoints = dict(sorted(entry.endpoints.items()))
        images = {
            name: host._image(
                it,
                manifest.runtimes[it.runtime],
                manifest.hardware(it.runtime),
                upstream(image_upstream_of(manifest, environment, name)),
            )
            for name, it in endpoints.items()
        }
        for name, it in endpoints.items():
            source = upstream(upstream_of(manifest, environment, name))
            decisions = served_by(manifest, it)
            host._add(name, it, manifest.models, images[name], decisions, manifest.folder, source)
        host.monitoring.watch_decisions(list(watched(manifest, environment)))
        for page in publish_routes(host, manifest, environment):
            page.node.add_dependency(*(it.endpoint for it in host.endpoints.values()))
        if entry.gate and (reason := enforce_gate(host, manifest, environment)):
            host._record.add_override(reason)
        return host

    def add_endpoint(
        self,
        name: str,
        *,
        model: Model,
        runtime: Runtime,
        instances: Sequence[str],
        model_name: str = "model",
        decisions: Mapping[str, Decision] | None = None,
        manifests: Path | None = None,
        kind: str = "decision",
        review_only: Sequence[str] = (),
        fallback: str | None = None,
        scaling: Scaling | Mapping[str, Any] | None = None,
        update: Update | Mapping[str, Any] | None = None,
        alarms: Alarms | Mapping[str, Any] | None = None,
        server: Server | Mapping[str, Any] | None = None,
        chat: Chat | Mapping[str, Any] | None = None,
        shadow: Shadow | Mapping[str, Any] | None = None,
        shadow_model: Model | None = None,
    ) -> HostedEndpoint:
        """Adds an endpoint, with the image and the release that it needs.

        The arguments from `kind` on are the keys of an endpoint in a manifest, and are written in
        the same way, as in `scaling={"max": 4}`. `manifests` is the folder that holds the evidence
        for `decisions`. Without it, no answer is automated. `shadow_model` is the pin of the model
        that `shadow` names.
        """
        name = TypeAdapter(values.EndpointName).validate_python(name)
        label = runtime.digest.removeprefix("sha256:")[:8]
        entry = Endpoint.model_validate(
            {
                "kind": kind,
                "model": model_name,
                "runtime": label,
                "instances": tuple(instances),
                "review_only": review_only,
                "fallback": fallback,
                "scaling": scaling or {},
                "update": update or {},
                "alarms": alarms or {},
                "server": server or {},
                "chat": chat or {},
                "shadow": shadow,
            }
        )
        if not entry.instances:
            raise ValueError(f"{name} has no instances; list one to five types")
        models = {model_name: model}
        if trial := entry.shadow_fleet:
            if kind == "chat" or not shadow_model:
                raise ValueError(f"the shadow of {name} needs shadow_model and a decision endpoint")
            models[trial.model] = shadow_model
        hardware = runtime.hardware or hardware_of_image(runtime.repository, runtime.tag)
        image = self._image(entry, runtime, hardware or INSTANCE_TYPES[entry.instances[0]].hardware)
        return self._add(name, entry, models, image, decisions or {}, manifests)

    def _image(
        self,
        entry: Endpoint,
        runtime: Runtime,
        hardware: Hardware,
        upstream: Upstream | None = None,
    ) -> Image:
        if (key := (entry.kind, entry.runtime)) not in self._images:
            kind, prefix = (
                (StockImage, "Stock") if entry.kind == "chat" else (AdapterImage, "Image")
            )
            self._images[key] = kind(
                self,
                f"{prefix}-{entry.runtime}",
                builds=self._builds,
                runtime=runtime,
                hardware=hardware,
                upstream=upstream,
            )
        return self._images[key]

    def _add(
        self,
        name: str,
        entry: Endpoint,
        models: Mapping[str, Model],
        image: Image,
        decisions: Mapping[str, Decision],
        manifests: Path | None,
        upstream: Upstream | None = None,
    ) -> HostedEndpoint:
        chat = entry.kind == "chat"

        def stage(id: str, model: str, upstream: Upstream | None = None) -> StagedRelease:
            return StagedRelease(
                self,
                f"{id}-{name}",
                builds=self._builds,
                image=image,
                model_name=model,
                model=models[model],
                decisions={} if chat else decisions,
                manifests=manifests,
                review_only=entry.review_only,
                server_flags=list(entry.chat.as_flags()) if chat else (),
                upstream=upstream,
            )

        release, shadow = stage("Release", entry.model, upstream), None
        if entry.shadow and (trial := entry.shadow_fleet):
            shadow = ShadowRelease(
                release=stage("Shadow", trial.model),
                instance=trial.instances[0],
                percent=entry.shadow.percent,
            )
        common: dict[str, Any] = {
            "endpoint_name": names.endpoint_name(self.name, name),
            "release": release,
            "hosting": self.hosting,
            **{key: getattr(entry, key) for key in ("instances", "scaling", "update", "alarms")},
        }
        endpoint = (
            ChatEndpoint(self, f"Endpoint-{name}", chat=entry.chat, **common)
            if chat
            else DecisionEndpoint(
                self, f"Endpoint-{name}", server=entry.server, shadow=shadow, **common
            )
        )
        self.endpoints[name] = endpoint
        self.storage.endpoint_logs.add(name, component=entry.scaling.to_zero)
        self._record.add(name, endpoint)
        self.monitoring.watch(name, endpoint)
        publish(endpoint, self.name, name)
        return endpoint
