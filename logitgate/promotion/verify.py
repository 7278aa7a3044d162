"""Checks that the live endpoints are what was deployed, and still give the evidence's scores."""

import threading
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager, suppress

from logitgate import client
from logitgate.aws import names
from logitgate.aws.account import Aws, Json
from logitgate.aws.live import live_endpoint
from logitgate.client.bodies import encode
from logitgate.client.features import ask_features, served_fields
from logitgate.client.sagemaker import SageMakerTransport
from logitgate.errors import LogitgateError
from logitgate.evidence.probes import PROBES, THROUGH_MODEL, expected_probes, probe_rows
from logitgate.manifest import Manifest
from logitgate.operations.selection import planned_shadow, shadow_difference
from logitgate.operations.smoke import complete_chat
from logitgate.operations.waking import CannotStartError, wake
from logitgate.promotion.fleets import description_fault
from logitgate.releases import release_of
from logitgate.releases.served import DeployedRelease, Endpoints
from logitgate.terminal import Say
from logitgate_adapter.contract.errors import Code
from logitgate_adapter.contract.fields import shaped
from logitgate_adapter.contract.prompts import EMBEDDING_PROMPTS

LOGIT_TOLERANCE = 0.05
"""One machine repeats its logits exactly. Another build or model moves them by 0.2 or more."""
PROBE_PAUSE_SECONDS = 2


def verify(aws: Aws, manifest: Manifest, environment: str, due: Endpoints, say: Say) -> str | None:
    """Returns the first fault that it finds in the endpoints, or None.

    It raises if an endpoint is busy or out of reach, because that does not prove a fault.
    """
    sleepers = [names.endpoint_name(environment, it) for it in due if due[it].scales_to_zero]
    unwoken = wake(aws, [live_endpoint(aws, it) for it in sleepers], say)
    for name, served in due.items():
        if fault := description_fault(aws, environment, name, served):
            return fault
        if problem := unwoken.get(names.endpoint_name(environment, name)):
            if isinstance(problem, CannotStartError):
                return str(problem)
            raise _unverified(name, problem)
        # If only the shadow changed, nothing else shows that SageMaker undid the update.
        live = live_endpoint(aws, names.endpoint_name(environment, name))
        planned = planned_shadow(manifest, environment, name)
        if fault := shadow_difference(live.shadow if live else None, planned):
            return f"{name}: {fault}"
        with closing(_transport(aws, environment, name)) as transport:
            try:
                found = _ask(transport, manifest, environment, name, served)
            except LogitgateError as error:
                unasked = isinstance(error, client.OverloadedError | client.UnreachableError)
                if unasked and error.code != "ModelError":  # That code means a dead container.
                    raise _unverified(name, error) from None
                return f"{name}: {error}"
        say(f"verify: {name} serves {served}{found}")
    return None


def _unverified(name: str, error: LogitgateError) -> LogitgateError:
    return LogitgateError(f"{name} is not verified: {error}", "then promote again", error.code)


@contextmanager
def probing(aws: Aws, environment: str, live: Endpoints) -> Iterator[None]:
    """Sends a little traffic during a deploy, since an idle new fleet would never trip an alarm."""
    done = threading.Event()

    def send(transport: SageMakerTransport, served: DeployedRelease) -> None:
        plain = served.prompt not in EMBEDDING_PROMPTS
        while not done.wait(PROBE_PAUSE_SECONDS):
            with suppress(LogitgateError, RuntimeError):  # Errors are for the alarms to judge.
                if served.kind == "chat":
                    complete_chat(transport)
                elif plain:  # The new fleet may run an embedding model, which refuses a question.
                    reply = transport.send(encode({"decision": PROBES[0]}))
                    plain = reply.json().get("code") != Code.NOT_LEARNED
                else:
                    transport.send(encode({"features": PROBES[:1]}))

    with ExitStack() as stack:
        for name, served in live.items():
            # A component has no such alarm, and waking it would hold up its update.
            if served.scales_to_zero or _only_embeds(served):
                continue
            transport = stack.enter_context(closing(_transport(aws, environment, name)))
            threading.Thread(target=send, args=[transport, served], daemon=True).start()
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
    if _only_embeds(due):
        return ", and is not asked, as its model cannot chat"
    if due.kind == "chat":
        complete_chat(transport)
        return ", and answers"
    assert manifest.folder
    release, compared = release_of(manifest, environment, name), 0
    rows = [] if release.prompt in EMBEDDING_PROMPTS else probe_rows()
    rows += [row for it in release.decisions if it.head for row in probe_rows(it.name)]
    if not rows:
        _check_identity(ask_features(transport)["model"], due)
        return ", and has no head to try"
    fields = served_fields(transport) if release.heads else {}
    for row in rows:  # Each may reach another instance, with other hardware.
        state = shaped(row["state"], fields.get(row.get("name", "")))
        result = client.decide(transport, row | {"state": state, **THROUGH_MODEL})
        _check_identity(model := result["model"], due)
        for probe, logits in expected_probes(manifest.folder, release, model["hardware"]):
            if probe == row:
                compared += 1
                pairs = zip(result["option_logits"], logits, strict=True)
                got, stored = max(pairs, key=lambda pair: abs(pair[0] - pair[1]))
                if abs(got - stored) > LOGIT_TOLERANCE:
                    which = row["id"] + (f" of {row['name']}" if "name" in row else "")
                    raise LogitgateError(
                        f"{which} has the logit {got:.2f} on {model['hardware']}, where the "
                        f"evidence has {stored:.2f}"
                    )
    if compared:
        return f", with the evidence's scores on {compared} probes"
    return f"; no evidence covers {model['hardware']}, so named decisions go to review there"


def _only_embeds(served: DeployedRelease) -> bool:
    return served.kind == "chat" and served.prompt in EMBEDDING_PROMPTS


def _check_identity(model: Json, due: DeployedRelease) -> None:
    reported = (model["release"], model["gguf"]["sha256"], model["image"].partition("@")[2])
    if reported != (due.release, due.sha256, due.digest):
        raise LogitgateError(f"it reports another release, model or image: {reported}")


def _transport(aws: Aws, environment: str, name: str) -> SageMakerTransport:
    return SageMakerTransport(names.endpoint_name(environment, name), aws.region)
