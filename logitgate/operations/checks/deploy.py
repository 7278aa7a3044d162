"""The deploy that `doctor` examines: what the manifest asks of an account, and what runs there."""

import threading
from collections.abc import Iterator, Mapping
from dataclasses import dataclass

from logitgate.aws import names
from logitgate.aws.account import Aws
from logitgate.aws.live import LiveEndpoint, live_endpoint
from logitgate.manifest import Endpoint, Manifest
from logitgate.manifest.lineage import upstream_of
from logitgate.operations.selection import planned_shadow
from logitgate.releases import release_of
from logitgate.releases.changes import Effect, Fleet, FleetChange, fleet_change
from logitgate.releases.fleet import fleet_id, managed_instances
from logitgate_adapter.contract.settings import Settings

_FIXED = ("LOGITGATE_IMAGE", "OPT_OUT_TRACKING")
"""The container's variables that no setting of an endpoint changes."""


@dataclass(frozen=True, kw_only=True)
class QuotaDemand:
    """What one endpoint, or its shadow, asks of the account's quotas."""

    instances: tuple[str, ...]
    serving: Mapping[str, int]
    starting: int
    """How many instances the deploy starts while the old ones still serve."""
    most: int
    """The greatest size to which the fleet may scale."""


class Deploy:
    """One environment's next deploy, with a cache of its live endpoints that the checks share."""

    def __init__(self, manifest: Manifest, name: str, aws: Aws, *, waits: bool = False) -> None:
        self.manifest, self.name, self.aws, self.waits = manifest, name, aws, waits
        self.environment = manifest.environments[name]
        self.endpoints = self.environment.endpoints
        self.shadows = {
            key: shadow for key, entry in self.endpoints.items() if (shadow := entry.shadow_fleet)
        }
        self.bucket = names.bucket_name(name, aws.account, aws.region)
        self._lock = threading.Lock()
        self._live: dict[str, LiveEndpoint | None] = {}

    def live(self, endpoint: str) -> LiveEndpoint | None:
        with self._lock:
            if endpoint not in self._live:
                name = names.endpoint_name(self.name, endpoint)
                self._live[endpoint] = live_endpoint(self.aws, name)
            return self._live[endpoint]

    def built_here(self) -> Mapping[str, Endpoint]:
        """Returns the endpoints whose model and image are not copied from upstream."""
        return {
            name: entry
            for name, entry in self.endpoints.items()
            if not upstream_of(self.manifest, self.name, name)
        }

    def change(self, endpoint: str) -> FleetChange:
        """The shadow is part of the endpoint's config, so a change to it replaces the fleet too."""
        entry, place = self.endpoints[endpoint], (self.manifest, self.name, endpoint)
        # A decision endpoint always has an alarm on its latency.
        watched = entry.kind != "chat" or bool(entry.alarms.latency_ms)
        settings = entry.chat if entry.kind == "chat" else Settings(**entry.server.model_dump())
        most, running = managed_instances(entry.scaling), None
        wanted = Fleet(
            to_zero=entry.scaling.to_zero,
            instances=entry.instances,
            network=fleet_id(
                entry.instances, entry.scaling, entry.update, self.environment, watched
            ),
            rest=(release_of(*place).id, planned_shadow(*place), settings.to_environment(), most),
        )
        if live := self.live(endpoint):
            variables = {key: it for key, it in live.environment.items() if key not in _FIXED}
            rest = (live.release, live.shadow, variables, live.most_instances or most)
            running = Fleet.running(live, rest)
        return fleet_change(endpoint, running, wanted)

    def fleet(self, endpoint: str) -> QuotaDemand:
        """Returns an endpoint's demand on the quotas. An unchanged endpoint starts no instance."""
        entry, live = self.endpoints[endpoint], self.live(endpoint)
        # An endpoint that scales automatically keeps its present number of instances.
        size = max(1, entry.scaling.min, live.count if live and entry.scaling.automatic else 0)
        return QuotaDemand(
            instances=entry.instances,
            serving=live.pools if live else {},
            starting=0 if self.change(endpoint).effect is Effect.KEPT else size,
            most=entry.scaling.most,
        )

    def demands(self) -> Iterator[QuotaDemand]:
        """Yields the demand of each endpoint and each shadow, even of one that is to be removed."""
        for name in self.endpoints:
            yield (fleet := self.fleet(name))
            running = live.shadow if (live := self.live(name)) else None
            if shadow := self.shadows.get(name) or running:
                size = int(name in self.shadows)
                yield QuotaDemand(
                    instances=shadow.instances,
                    serving=running.pools if running else {},
                    starting=size if fleet.starting else 0,
                    most=size,
                )
