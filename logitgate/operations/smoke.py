"""Checks live endpoints for faults that no offline test can find."""

import json
import uuid
from collections.abc import Iterator, Sequence
from contextlib import closing
from dataclasses import dataclass, replace
from datetime import UTC, datetime
from functools import partial

from logitgate import client
from logitgate.aws.account import Aws, AwsError, Json
from logitgate.aws.instances import Hardware
from logitgate.aws.live import LiveEndpoint, describe_pools, live_endpoint, runs_adapter
from logitgate.client.features import learned_decision, served_fields
from logitgate.client.sagemaker import SageMakerTransport
from logitgate.errors import LogitgateError
from logitgate.evidence.probes import THROUGH_MODEL
from logitgate.operations.findings import (
    Check,
    CheckResult,
    CheckStatus,
    Finding,
    failed,
    ok,
    run_checks,
    unknown,
)
from logitgate.operations.selection import Selected
from logitgate.operations.traces import Traces
from logitgate.operations.waking import CHAT_REQUEST, EMBEDDINGS, wake
from logitgate.terminal import Say
from logitgate_adapter.contract.errors import Code
from logitgate_adapter.contract.fields import shaped

_ANSWER_SECONDS = 180
"""The time allowed for an answer: a request's own limit, plus the pauses of a busy server."""
_ROW = {
    "state": "I was charged twice for my subscription this month.",
    "question": "Which team should handle this ticket?",
    "options": [
        {"id": "billing", "description": "Charges, refunds and invoices"},
        {"id": "access", "description": "Sign-in and account recovery"},
    ],
}
_REDEPLOY = "deploy again, and read the stack's events if SageMaker rolls it back"


@dataclass(frozen=True)
class Probed:
    """What the smoke test of one endpoint found."""

    selected: Selected
    findings: Sequence[Finding]
    hardware: str | None = None
    """The hardware that answered, as the adapter names it."""

    def state(self, check: str) -> CheckStatus | None:
        """Returns the worst result of a check such as "logs", or None if it did not run."""
        states = {it.state for it in self.findings if it.check == f"{self.selected.label} {check}"}
        worst_first = (CheckStatus.FAILED, CheckStatus.UNKNOWN, CheckStatus.WARNING, CheckStatus.OK)
        return next((it for it in worst_first if it in states), None)


def smoke(
    aws: Aws, endpoints: Sequence[Selected], *, wait_seconds: float, say: Say = lambda _: None
) -> list[Finding]:
    """Wakes each endpoint and sends it one request, then waits for CloudWatch to show it."""
    probed = probe(aws, endpoints, wait_seconds=wait_seconds, say=say)
    return [finding for it in probed for finding in it.findings]


def probe(
    aws: Aws, endpoints: Sequence[Selected], *, wait_seconds: float, say: Say = lambda _: None
) -> list[Probed]:
    """Does what `smoke` does, and keeps each endpoint's results apart."""
    unwoken = wake(aws, [item.live for item in endpoints], say)
    probes = []
    for item in endpoints:
        if (live := item.live) and live.asleep:
            item = replace(item, live=live_endpoint(aws, live.name))
        probes.append(_Probe(aws, item, wait_seconds, unwoken.get(live.name) if live else None))
    findings = []
    # Every request is sent before the first wait, so that the waits overlap.
    for step in (_Probe.release, _Probe.request, _Probe.consequences):
        checks = {f"{it.label} {name}": check for it in probes for name, check in step(it).items()}
        findings += run_checks(checks, seconds=wait_seconds + _ANSWER_SECONDS)
    return [it.result(findings) for it in probes]


class _Probe:
    """The smoke test of one endpoint. Each step returns checks that build on the step before."""

    def __init__(
        self, aws: Aws, selected: Selected, wait_seconds: float, unwoken: LogitgateError | None
    ) -> None:
        self._unwoken = unwoken
        self.label = selected.label
        self._aws, self._selected, self._wait_seconds = aws, selected, wait_seconds
        self._row: Json = {"id": f"smoke-{uuid.uuid4().hex}", **_ROW}
        self._sent = datetime.now(UTC)
        self._answer: Json | None = None

    def release(self) -> dict[str, Check]:
        if self._unwoken:
            return {"wake": partial(_explain_sleep, self._unwoken)}
        return {"release": partial(_check_release, self._selected)}

    def request(self) -> dict[str, Check]:
        live = self._selected.live
        if self._unwoken or not (live and live.release and live.count):
            return {}
        # Made here, since boto3 cannot make clients on several threads at once.
        transport = SageMakerTransport(live.name, self._aws.region)
        return {
            "decision" if runs_adapter(live.environment) else "chat": partial(
                self._ask, live, transport
            )
        }

    def consequences(self) -> dict[str, Check]:
        live, answer = self._selected.live, self._answer
        if not (live and answer):
            return {}
        traces = Traces(
            self._aws, live.name, self._sent, self._wait_seconds, component=bool(live.component)
        )
        if runs_adapter(live.environment):
            model = answer.get("model", {})
            return {
                "identity": partial(_check_identity, live, model),
                "device": partial(_check_device, live, model),
                "logs": partial(traces.log_line, self._row["id"]),
                "metrics": partial(traces.metrics, decisions=True),
            }
        on_gpu = {"device": traces.gpu_memory} if live.hardware is Hardware.CUDA else {}
        return {
            "identity": partial(_check_identity, live, None),
            **on_gpu,
            "logs": partial(traces.log_line, None),
            "metrics": partial(traces.metrics, decisions=False),
        }

    def result(self, findings: Sequence[Finding]) -> Probed:
        own = [it for it in findings if it.check.split()[0] == self.label]
        model = (self._answer or {}).get("model")  # A chat completion has a name here.
        model = model if isinstance(model, dict) else {}
        return Probed(self._selected, own, model.get("hardware"))

    def _ask(self, live: LiveEndpoint, transport: SageMakerTransport) -> Iterator[CheckResult]:
        try:
            with closing(transport):
                if runs_adapter(live.environment):
                    answer = self._decide(transport)
                    share, best = max(
                        zip(answer["probabilities"], answer["option_ids"], strict=True)
                    )
                    told = f"chose {best} at {share:.1%}"
                else:
                    answer = complete_chat(transport)
                    told = f"wrote {answer['usage']['completion_tokens']} tokens"
        except LogitgateError as error:
            if error.code in ("AccessDenied", "AccessDeniedException"):
                yield unknown(f"you may not invoke {live.name}", "get sagemaker:InvokeEndpoint")
            elif error.code == Code.NOT_LEARNED:
                yield failed(error.cause, "certify a learned decision for it, and deploy again")
            elif EMBEDDINGS in live.environment and not isinstance(error, client.UnreachableError):
                yield unknown(str(error), "an embedding model cannot chat, so call it yourself")
            else:
                yield failed(str(error), f"read {live.log_group}")
            return
        self._answer = answer
        yield ok(told)

    def _decide(self, transport: SageMakerTransport) -> Json:
        """Asks the sample question, or else a learned decision if the model takes no questions."""
        try:
            return client.decide(transport, self._row)
        except client.BadRequestError as error:
            if error.code != Code.NOT_LEARNED:
                raise
        name = learned_decision(transport)
        state = shaped(str(_ROW["state"]), served_fields(transport).get(name))
        return client.decide(
            transport, {"id": self._row["id"], "state": state, "name": name, **THROUGH_MODEL}
        )


def complete_chat(transport: SageMakerTransport) -> Json:
    """Sends a short chat request, and raises unless the answer is a chat completion."""
    reply = transport.send(json.dumps(CHAT_REQUEST).encode())
    answer = reply.json()
    if reply.status != 200:
        raise LogitgateError(f"the container answered HTTP {reply.status}: {answer.get('error')}")
    if not (answer.get("choices") and answer.get("usage", {}).get("completion_tokens")):
        raise LogitgateError("the answer is not a chat completion")
    return answer


def _explain_sleep(error: LogitgateError) -> Iterator[CheckResult]:
    undecided = isinstance(error, AwsError | client.WakingError)
    yield (unknown if undecided else failed)(error.cause, error.fix or _REDEPLOY)


def _check_release(selected: Selected) -> Iterator[CheckResult]:
    if not (live := selected.live):
        yield failed("it is not deployed", "deploy it, or check AWS_PROFILE and the region")
    elif not live.in_service:
        reason = f" ({live.failure})" if live.failure else ""
        yield failed(f"it is {live.status}{reason}", "wait for the deploy, or read its events")
    elif not live.release:
        yield failed("its model has no release tag", "name an endpoint that logitgate made")
    elif selected.release not in (None, live.release):
        yield failed(
            f"it serves {live.release}, and the manifest has {selected.release}", _REDEPLOY
        )
    elif selected.instances not in (None, live.instances):
        cause = f"it has the types {', '.join(live.instances)}, which are not the manifest's"
        yield failed(cause, _REDEPLOY)
    elif selected.shadow_fault:
        yield failed(selected.shadow_fault, _REDEPLOY)
    else:
        yield ok(f"{live.release} on {describe_pools(live.pools)}")


def _check_identity(live: LiveEndpoint, model: Json | None) -> Iterator[CheckResult]:
    """Checks that the endpoint runs the release and image with which it was deployed.

    `model` is what the adapter reports about itself. It is None for AWS's stock container.
    """
    pairs: dict[str, tuple[object, object]] = {
        "SageMaker pulled the image": (live.digest, (live.image or "").partition("@")[2])
    }
    if model is not None:
        pairs["the container reports the release"] = (model.get("release"), live.release)
        pairs["the container reports the image"] = (model.get("image"), live.image)
    if wrong := [f"{what} {got}, not {due}" for what, (got, due) in pairs.items() if got != due]:
        yield failed(", and ".join(wrong), _REDEPLOY)
    elif model is None:
        yield ok(f"image {live.digest}")
    else:
        yield ok(f"{model['name']}, sha256 {model['gguf']['sha256']}, image {live.digest}")


def _check_device(live: LiveEndpoint, model: Json) -> Iterator[CheckResult]:
    name, on_gpu = model.get("hardware", ""), model.get("gpu_offload_requested")
    found = Hardware.CUDA if on_gpu else Hardware.GRAVITON if "aarch64" in name else Hardware.CPU
    if found is not live.hardware:
        cause = f"the model runs on {name}, but the endpoint pays for {', '.join(live.pools)}"
        yield failed(cause, "check the endpoint's runtime, and the start of its log")
    else:
        yield ok(name)
