"""From the name of an endpoint, a URL or a model to the transports that reach it."""

from pathlib import Path
from typing import Any

from logitgate.client.addresses import Address, locate
from logitgate.client.system_one import SystemOneTransport
from logitgate.client.transports import HttpTransport, LocalTransport, SageMakerTransport, Transport
from logitgate_adapter.settings import Settings
from logitgate_adapter.system_one import ROUTE
from logitgate_adapter.telemetry import Telemetry

PATIENT = Settings(time_limit_ms=3_600_000, max_wait_ms=3_600_000)
"""A model in this process has no SageMaker in front of it."""


def endpoint_transports(
    endpoint: str, fallback: str | None, region: str | None, manifests: Path | str, session: Any
) -> tuple[Transport, Transport | None]:
    """Without a `fallback`, the manifest's, if `endpoint` is `ENV/NAME`."""

    def connect(address: Address) -> Transport:
        return SageMakerTransport(address.name, address.region, session=session)

    primary = locate(endpoint, manifests, region=region)
    if not (fallback := fallback or primary.fallback):
        return connect(primary), None
    # A SageMaker name says nothing of its region, so it shares the primary's.
    second = locate(fallback, manifests, region=region if "/" in fallback else primary.region)
    return connect(primary), connect(second)


def url_transport(url: str) -> Transport:
    return SystemOneTransport(url) if url.rstrip("/").endswith(ROUTE) else HttpTransport(url)


def model_transport(name: str, manifests: Path | str, settings: Settings) -> Transport:
    from logitgate.models import laptop

    laptop.require_local_extra()  # Before a download of gigabytes.
    model = laptop.fetch_model(Path(manifests), name)
    return LocalTransport(laptop.start_service(model, settings, Telemetry(None)))
