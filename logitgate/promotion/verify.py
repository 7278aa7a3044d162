"""Checks that the live endpoints are what was deployed, and still give the evidence's scores."""

import threading
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager, suppress

from logitgate import client
from logitgate.aws import names
from logitgate.aws.account import Aws
from logitgate.certification.probes import PROBES, expected_probes
from logitgate.client.transports import SageMakerTransport
from logitgate.errors import LogitgateError
from logitgate.manifest import Manifest
from logitgate.operations.smoke import complete_chat
from logitgate.promotion.fleets import description_fault
from logitgate.releases import release_of
from logitgate.releases.served import DeployedRelease, Endpoints
from logitgate.terminal import Say

LOGIT_TOLERANCE = 0.05
"""One machine repeats its logits exactly. Another build or model moves them by 0.2 or more."""
PROBE_PAUSE_SECONDS = 2


def verify(aws: Aws, manifest: Manifest, environment: str, due: Endpoints, say: Say) -> str | None:
    """Returns the first fault that it finds in the endpoints, or None.

    It raises if an endpoint is busy or out of reach, because that does not prove a fault.
    """
    for name, served in due.items():
        if fault := description_fault(aws, environment, name, served):
            return fault
        with closing(_transport(aws, environment, name)) as transport:
            try:
                found = _ask(transport, manifest, environment, name, served)
            except LogitgateError as error:
                unasked = isinstance(error, client.OverloadedError | client.UnreachableError)
                if unasked and error.code != "ModelError":  # That code means a dead container.
                    cause = f"{name} is not verified: {error}"
                    raise LogitgateError(cause, "then promote again", error.code) from None
                return f"{name}: {error}"
        say(f"verify: {name} serves {served}{found}")
    return None


@contextmanager
def probing(aws: Aws, environment: str, live: Endpoints) -> Iterator[None]:
    """Sends a little traffic during a deploy, since an idle new fleet would never trip an alarm."""
    done = threading.Event()

    def send(transport: SageMakerTransport, kind: str) -> None:
        while not done.wait(PROBE_PAUSE_SECONDS):
            with suppress(LogitgateError, RuntimeError):  # Errors are for the alarms to judge.
                if kind == "chat":
                    complete_chat(transport)
                else:
                    transport.send(client.request_body(PROBES[0]))

    with ExitStack() as stack:
        for name, served in live.items():
            transport = stack.enter_context(closing(_transport(aws, environment, name)))
            threading.Thread(target=send, args=[transport, served.kind], daemon=True).start()
        stack.callback(done.set)
        yield


def _ask(
    transport: SageMakerTransport,
    manifest: Manifest,
    environment: str,
    name: str,
    due: DeployedRelease,
) -> str:
    """Probes one endpoint and raises on a mismatch. Returns the end of the progress line."""
    if due.kind == "chat":
        complete_chat(transport)
        return ", and answers"
    assert manifest.folder
    release, compared = release_of(manifest, environment, name), 0
    for row in PROBES:  # Each may reach another instance, with other hardware.
        result = client.decide(transport, row)
        model = result["model"]
        reported = (model["release"], model["gguf"]["sha256"], model["image"].partition("@")[2])
        if reported != (due.release, due.sha256, due.digest):
            raise LogitgateError(f"it reports another release, model or image: {reported}")
        for probe, logits in expected_probes(manifest.folder, release, model["hardware"]):
            if probe == row:
                compared += 1
                got = result["option_logits"]
                if max(abs(a - b) for a, b in zip(got, logits, strict=True)) > LOGIT_TOLERANCE:
                    raise LogitgateError(
                        f"{row['id']} has the logits {_rounded(got)} on {model['hardware']}, and "
                        f"the evidence has {_rounded(logits)}"
                    )
    if compared:
        return f", with the evidence's scores on {compared} probes"
    return f"; no evidence covers {model['hardware']}, so named decisions go to review there"


def _rounded(logits: tuple[float, ...]) -> list[float]:
    return [round(logit, 2) for logit in logits]


def _transport(aws: Aws, environment: str, name: str) -> SageMakerTransport:
    return SageMakerTransport(names.endpoint_name(environment, name), aws.region)
