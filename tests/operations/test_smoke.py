import asyncio
import json
import re
import time
from contextlib import closing
from dataclasses import replace

import pytest

from logitgate.models.local import local_binding
from logitgate.operations import traces
from logitgate.operations.selection import select
from logitgate.operations.smoke import smoke
from logitgate_adapter.contract.release import Device
from logitgate_adapter.contract.settings import Settings
from logitgate_adapter.contract.telemetry import Telemetry
from logitgate_adapter.engine.scorer import Scorer
from logitgate_adapter.service import Service
from tests.support.account import CPU, G6
from tests.support.aws_services import SageMaker
from tests.support.file_server import Answer
from tests.support.processes import ROOT, serve

COMPLETION = {"choices": [{"message": {"content": "Hi"}}], "usage": {"completion_tokens": 2}}


@pytest.fixture(scope="module")
def adapter(hybrid):
    """The real service, and the lines that it has logged."""
    release, log = replace(hybrid.release, device=Device.CPU), []
    scorer = Scorer(local_binding(), hybrid.gguf, release, Settings(), image=SageMaker.IMAGE)
    with closing(Service(scorer, Settings(), Telemetry(log.append))) as service:
        yield service, log


class Hosted:
    """Plays SageMaker's runtime: passes a request on, then ships the log and the metrics."""

    def __init__(self, account, aws, adapter):
        self._account, (self._service, self._log) = account, adapter
        self._logs, self._cloudwatch = aws.client("logs"), aws.client("cloudwatch")
        self.lost = set()

    def add(self, name="Triage", pools=None, **changes):
        variables = {"LOGITGATE_IMAGE": SageMaker.IMAGE}
        described = {"release": self._service.scorer.release.id, "environment": variables}
        self.route(name, self._decide)
        return self._account.sagemaker.add(name, pools or {CPU: 1}, **described | changes)

    def route(self, name, answer):
        group = {"logGroupName": f"/aws/sagemaker/Endpoints/{name}"}
        self._logs.create_log_group(**group)
        self._logs.create_log_stream(**group, logStreamName="one")

        def invoke(request):
            body, line = answer(request)
            line = "another caller's line" if "log" in self.lost else line
            if "own log" in self.lost:
                line = line.replace("production", "shadow")
            event = {"timestamp": int(time.time() * 1000), "message": line}
            self._logs.put_log_events(**group, logStreamName="one", logEvents=[event])
            self.metric(name, "AWS/SageMaker", "Invocations", 1)
            if json.loads(request.body).get("decision") and "filter" not in self.lost:
                data = [{"MetricName": "Decisions", "Value": 1}]
                self._cloudwatch.put_metric_data(Namespace=f"logitgate/{name}", MetricData=data)
            return Answer(json.dumps(body).encode())

        self._account.web.routes[f"/endpoints/{name}/invocations"] = invoke

    def metric(self, endpoint, namespace, name, value):
        variant = {"EndpointName": endpoint, "VariantName": "AllTraffic"}
        dimensions = [{"Name": key, "Value": it} for key, it in variant.items()]
        data = [{"MetricName": name, "Value": value, "Dimensions": dimensions}]
        self._cloudwatch.put_metric_data(Namespace=namespace, MetricData=data)

    def _decide(self, request):
        return asyncio.run(self._service.answer(request.body)), self._log[-1]


@pytest.fixture
def hosted(account, aws, adapter, monkeypatch):
    monkeypatch.setenv("AWS_ENDPOINT_URL_SAGEMAKER_RUNTIME", account.web.url)
    monkeypatch.setattr(traces, "POLL_SECONDS", 0.01)
    return Hosted(account, aws, adapter)


def troubles(account, target="Triage", wait=0):
    findings = smoke(*select(account.folder, target), wait_seconds=wait)
    return [f"{it.state} {it}" for it in findings if it.state != "ok"]


def test_another_apps_endpoint_passes_every_check_by_name(hosted, logitgate, hybrid):
    hosted.add()
    done = logitgate("smoke", "Triage", "--manifests", "absent", "--json", "--wait", 0)
    findings = json.loads(done.stdout)["findings"]
    checks = ["release", "decision", "identity", "device", "logs", "metrics", "metrics"]
    assert [(it["check"], it["state"]) for it in findings] == [
        (f"Triage {check}", "ok") for check in checks
    ]
    assert done.returncode == 0 and hybrid.release.sha256 in findings[2]["message"]


def test_a_shadows_log_line_does_not_stand_for_productions(hosted, account):
    hosted.add()
    hosted.lost.add("own log")
    [trouble] = troubles(account)
    assert trouble.startswith("unknown Triage logs:")


def test_an_embedding_model_is_asked_a_learned_decision(account, runtime, learned_once):
    def decision(manifests):
        with serve("--model", "minilm-l6", "--manifests", manifests) as server:
            runtime.containers["Triage"] = server.url
            findings = smoke(*select(account.folder, "Triage"), wait_seconds=0)
        return next(str(it) for it in findings if it.check == "Triage decision")

    variables = {"LOGITGATE_IMAGE": SageMaker.IMAGE}
    account.sagemaker.add("Triage", {CPU: 1}, release="r1", environment=variables)
    assert "chose billing" in decision(learned_once)
    assert "certify a learned" in decision(ROOT / "manifests")


def test_a_silent_rollback_and_a_missing_endpoint_fail_against_the_manifest(
    account, hosted, logitgate
):
    account.environment(endpoints={"cpu": {}, "new": {}})
    hosted.add("logitgate-dev-cpu")
    done = logitgate("smoke", "dev", "--wait", 0)
    stale, absent = [line for line in done.stdout.splitlines() if line.startswith("failed")]
    assert done.returncode == 1 and "dev/cpu release" in stale and "and the manifest" in stale
    assert "dev/new release" in absent and "not deployed" in absent


def test_a_rolled_back_change_of_types_fails_though_the_release_is_the_same(account, hosted):
    account.deploy("cpu", {"ml.c6i.xlarge": 1})
    trouble = troubles(account, "dev/cpu")[0]
    assert trouble.startswith("failed dev/cpu release:") and "ml.c6i.xlarge" in trouble


def test_a_container_that_is_not_what_sagemaker_describes_fails(account, hosted):
    [variant] = hosted.add(release="r1")["ProductionVariants"]
    variant["DeployedImages"][0]["ResolvedImage"] = f"other@sha256:{'b' * 64}"
    [trouble] = troubles(account)
    assert trouble.startswith("failed Triage identity:") and f"sha256:{'b' * 64}" in trouble
    assert re.search(r"release.*\br1\b", trouble)


def test_a_gpu_endpoint_that_answers_from_the_cpu_fails(account, hosted):
    hosted.add(pools={G6: 1})
    [trouble] = troubles(account)
    assert trouble.startswith("failed Triage device") and f"pays for {G6}" in trouble


@pytest.mark.parametrize(("lost", "what"), [("log", "the decision in"), ("filter", "Decisions in")])
def test_a_trace_is_unknown_until_it_is_overdue(account, hosted, monkeypatch, lost, what):
    hosted.add()
    hosted.lost = {lost}
    [early] = troubles(account)
    monkeypatch.setattr(traces, "OVERDUE_SECONDS", 0.05)
    [late] = troubles(account, wait=0.05)
    assert early.startswith("unknown") and early.endswith("pass --wait 300")
    assert late.startswith("failed") and what in late


def test_chat_is_judged_by_its_completion_and_the_gpus_memory(account, hosted):
    account.sagemaker.add("Chat", {G6: 1}, release="r1")
    hosted.route("Chat", lambda _: (COMPLETION, "done request"))
    hosted.metric("Chat", "/aws/sagemaker/Endpoints", "GPUMemoryUtilization", 0)
    [trouble] = troubles(account, "Chat")
    assert trouble.startswith("unknown Chat device:") and "GPU" in trouble
    hosted.metric("Chat", "/aws/sagemaker/Endpoints", "GPUMemoryUtilization", 20)
    assert troubles(account, "Chat") == []
    account.web.routes["/endpoints/Chat/invocations"] = Answer(b'{"result": {}}')
    assert re.match("failed Chat chat:.*completion", troubles(account, "Chat")[0])


@pytest.mark.parametrize(
    ("status", "code", "expected"),
    [
        (424, "ModelError", "failed Triage decision: out of memory; read /aws/sagemaker/"),
        (403, "AccessDeniedException", "unknown Triage decision: you may not invoke Triage"),
    ],
)
def test_a_containers_error_fails_and_a_refusal_is_unknown(account, hosted, status, code, expected):
    hosted.add()
    inner = {"OriginalStatusCode": 500, "OriginalMessage": '{"error": "out of memory"}'}
    account.web.routes["/endpoints/Triage/invocations"] = Answer(
        json.dumps(inner).encode(), status, {"x-amzn-ErrorType": code}
    )
    [trouble] = troubles(account)
    assert trouble.startswith(expected)


def test_an_endpoint_that_logitgate_did_not_make_gets_no_request(account, hosted):
    hosted.add(release=None)
    [trouble] = troubles(account)
    assert re.match(r"failed Triage release:.*\btag\b", trouble) and account.web.requests == []
