"""Functions of earlier releases that logitgate itself no longer calls. moved.txt leads here."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any, TextIO

from logitgate.client.targets import Target
from logitgate.client.transports import Transport
from logitgate.evidence.store import Evidence, read_evidence
from logitgate.files.json_stream import json_values
from logitgate_adapter.settings import Settings


def list_evidence(folder: Path, name: str) -> tuple[list[Evidence], list[str]]:
    found, faults = read_evidence(folder, name)
    return found, list(map(str, faults))


def json_rows(file: TextIO, name: str) -> Iterator[tuple[int, Any]]:
    return json_values(file, name, unwrap_requests=True)


def endpoint_transports(
    endpoint: str, fallback: str | None, region: str | None, manifests: Path | str, session: Any
) -> tuple[Transport, Transport | None]:
    target = Target(endpoint=endpoint, region=region, manifests=manifests, session=session)
    return target.connect_with_fallback(fallback)


def url_transport(url: str) -> Transport:
    return Target(url=url).connect()


def model_transport(name: str, manifests: Path | str, settings: Settings) -> Transport:
    return Target(model=name, manifests=manifests).connect(settings)
