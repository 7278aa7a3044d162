"""The client on real servers, with real boto3 between where it is an endpoint.

test_install.py also runs this with logitgate-client alone, so it imports nothing else of ours.
"""

import asyncio
import json
import socket
import subprocess
import sys
from dataclasses import replace

import pytest

from logitgate.client import (
    Action,
    AsyncClient,
    BadRequestError,
    Client,
    LogitgateError,
    OverloadedError,
    Policy,
    RefusedError,
    UnreachableError,
    decide,
)
from logitgate.client.transports import HttpTransport, Reply
from logitgate.errors import InputError
from logitgate_adapter.contract.settings import Settings
from tests.support.file_server import Answer
from tests.support.rows import row
from tests.support.sagemaker_runtime import aws_error

TICKET = "I was charged twice for my subscription this month."
LONG = "the order was late " * 150
QUICK = Policy(pause_seconds=(0, 0))
JSON = {"Content-Type": "application/json"}
BUSY = Answer(b'{"error": "model is busy; retry the request", "retryable": true}', 503)


def test_an_endpoint_and_a_url_give_the_same_verdict(server, runtime):
    runtime.containers["mine"] = server.url
    verdicts = []
    for client in (Client.for_endpoint("mine"), Client.for_url(server.url)):
        with client:
            verdicts.append(client.decide("route-ticket", TICKET, id="t-1"))
    assert [it.endpoint for it in verdicts] == ["mine", f"{server.url}/invocations"]
    for verdict in verdicts:
        assert (verdict.id, verdict.choice, verdict.used_fallback) == ("t-1", "billing", False)
        assert verdict.action is Action.REVIEW
        assert verdict.probabilities == verdicts[0].probabilities
    assert runtime.requests[0].headers["Authorization"].startswith("AWS4-HMAC-SHA256")


def test_a_model_in_the_process_gives_a_servers_verdict(server, manifests):
    local = Client.for_model("flan-t5-base", manifests=manifests, settings=Settings(threads=1))
    with local, Client.for_url(server.url) as remote:
        here, there = (it.decide("route-ticket", TICKET, id="t-1") for it in (local, remote))
    assert replace(here, result={}) == replace(there, result={}, endpoint="local")


def test_the_async_client_answers_as_the_sync_one_does(server):
    options = {"access": "Signing in", "billing": "Charges and refunds"}

    async def ask():
        async with AsyncClient.for_url(server.url, policy=Policy(concurrency=2)) as client:
            return await asyncio.gather(
                client.ask(TICKET, "Which team?", options),
                client.decide("route-ticket", TICKET, known_options=["access"]),
                client.decide_many([row(), row(options=[])]),
            )

    answer, verdict, (first, second) = asyncio.run(ask())
    with Client.for_url(server.url) as client:
        assert answer.probabilities == client.ask(TICKET, "Which team?", options).probabilities
    assert (answer.choice, verdict.reason) == ("billing", "unknown_option")
    assert first.choice == "billing" and isinstance(second, BadRequestError)


def test_a_row_that_only_the_server_can_refuse_costs_the_others_nothing(server):
    rows = [row(id="a"), row(id="b", state=LONG), {"name": "absent", "state": "x"}, row()]
    with Client.for_url(server.url) as client:
        first, long, unknown, last = client.decide_many(rows)
    assert (long.code, unknown.code) == ("too_many_tokens", "unknown_decision")
    assert (first.id, last.id) == ("a", "r1") and first.probabilities == last.probabilities


@pytest.mark.parametrize("trouble", ["busy", "dead", "absent", "nonsense"])
def test_the_manifests_fallback_answers_and_says_so(server, runtime, web, with_fallback, trouble):
    runtime.containers["logitgate-dev-cpu"] = server.url
    web.routes["/invocations"] = BUSY if trouble == "busy" else Answer(b"{}", headers=JSON)
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        dead = f"http://127.0.0.1:{closed.getsockname()[1]}"
        if trouble != "absent":
            runtime.containers["logitgate-dev-gpu"] = dead if trouble == "dead" else web.url
        with Client.for_endpoint("dev/gpu", manifests=with_fallback, policy=QUICK) as client:
            verdict = client.decide("route-ticket", TICKET)
    assert (verdict.endpoint, verdict.used_fallback) == ("logitgate-dev-cpu", True)
    asked = [request.path.split("/")[2][-3:] for request in runtime.requests]
    assert asked == ["gpu"] * (3 if trouble == "busy" else 1) + ["cpu"]


def test_a_bad_request_inside_a_424_is_sent_once(server, runtime):
    runtime.containers |= {"first": server.url, "second": server.url}
    client = Client.for_endpoint("first", fallback="second")
    with client, pytest.raises(BadRequestError, match="exceed limit 512") as failure:
        client.decide("route-ticket", LONG)
    assert (failure.value.status, len(runtime.requests)) == (413, 1)


@pytest.mark.parametrize(
    "error",
    [(400, "ThrottlingException"), (429, "ModelNotReadyException"), (503, "ServiceUnavailable")],
)
def test_sagemakers_own_passing_errors_are_retried_by_one_layer(aws, web, monkeypatch, error):
    monkeypatch.setenv("AWS_ENDPOINT_URL_SAGEMAKER_RUNTIME", web.url)
    web.routes["/endpoints/mine/invocations"] = aws_error(*error)
    client = Client.for_endpoint("mine", policy=QUICK)
    with client, pytest.raises(OverloadedError, match=error[1]):
        client.decide("route-ticket", TICKET)
    assert len(web.requests) == 3


@pytest.mark.parametrize("stream", ["AllTraffic/i-0abc", None])
def test_a_container_that_gives_no_answer_is_reported_with_its_log(aws, web, monkeypatch, stream):
    monkeypatch.setenv("AWS_ENDPOINT_URL_SAGEMAKER_RUNTIME", web.url)
    group = "/aws/sagemaker/Endpoints/mine"
    arn = f"arn:aws:logs:us-east-1:123456789012:log-group:{group}:log-stream:{stream}"
    fields = {"OriginalStatusCode": 0} | ({"LogStreamArn": arn} if stream else {})
    web.routes["/endpoints/mine/invocations"] = aws_error(424, "ModelError", **fields)
    with pytest.raises(UnreachableError, match=r"mine.*timed out") as error:
        Client.for_endpoint("mine", policy=QUICK).decide("route-ticket", TICKET)
    where = f"the stream {stream} of " * bool(stream)
    assert error.value.fix.startswith(f"read {where}the log group {group} in us-east-1")


def test_an_endpoint_that_is_not_there_or_not_for_decisions_is_named(runtime, with_fallback):
    with pytest.raises(UnreachableError, match=r"invoke absent.*us-east-1"):
        Client.for_endpoint("absent", policy=QUICK).decide("route-ticket", TICKET)
    with pytest.raises(InputError, match=r"dev/chat.*\bchat\b.*decision"):
        Client.for_endpoint("dev/chat", manifests=with_fallback)


def test_the_aws_samples_client_is_answered(server, runtime, aws):
    """It sends the bytes of an indented file, of one row or of several about one state."""
    runtime.containers["semif"] = server.url

    def invoke(document):
        response = (
            aws.Session(region_name="us-east-1")
            .client("sagemaker-runtime")
            .invoke_endpoint(
                EndpointName="semif",
                ContentType="application/json",
                Accept="application/json",
                Body=f"{json.dumps(document, indent=2)}\n".encode(),
            )
        )
        assert response["ContentType"] == "application/json"
        return json.loads(response["Body"].read())

    single = invoke({"decision": row()})["result"]
    shared = invoke({"decisions": [row(), row(id="r2", question="Who should answer?")]})
    assert single["probabilities"][0] > 0.5 and shared["timing"]["batch_size"] == 2
    assert shared["results"][0]["option_logits"] == single["option_logits"]


@pytest.mark.parametrize(
    "change",
    [
        {"confidence": True},
        {"confidence": None},
        {"choice": "b"},
        {"action": "proceed"},
        {"name": "another"},
        {"option_ids": ["a", "a"]},
    ],
)
def test_an_unsound_verdict_never_reaches_the_application(web, change):
    result = {"id": "1", "name": "n", "option_ids": ["a", "b"], "probabilities": [0.9, 0.1]}
    result |= {"choice": "a", "confidence": 0.8, "action": "automate", "reason": "certified"}
    bodies = [{"result": result}, {"result": result | change}]
    web.routes["/invocations"] = [Answer(Reply.of(body).body) for body in bodies]
    with Client.for_url(web.url) as client:
        assert client.decide("n", "state", id="1").action is Action.AUTOMATE
        with pytest.raises(LogitgateError, match="decision server"):
            client.decide("n", "state", id="1")


def test_one_row_goes_over_a_bare_transport(server):
    transport = HttpTransport(server.url)
    result = transport.send(Reply.of({"decision": row()}).body).json()["result"]
    assert decide(transport, row(), retries=0)["option_logits"] == result["option_logits"]
    with pytest.raises(RefusedError) as failure:
        decide(transport, row(options=[]))
    assert (failure.value.code, failure.value.exit_status) == ("invalid_row", 2)


def test_importing_the_client_loads_nothing_heavy():
    code = "import sys, logitgate.client, logitgate.testing, logitgate.chat; print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", code], text=True).split()
    heavy = {"aws_cdk", "jsii", "llama_cpp", "cffi", "numpy", "scipy", "pydantic", "boto3"}
    assert "logitgate.client" in loaded and not heavy.intersection(loaded)
