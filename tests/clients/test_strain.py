"""Clients across forks, event loops and cancellation, on real sockets."""

import asyncio
import json
import multiprocessing
import socket
import threading
from contextlib import closing

import pytest

from benchmarks.forks import own_answers
from logitgate.client import AsyncClient, Client, Policy, UnreachableError
from logitgate.client.clients import MAX_IN_FLIGHT
from logitgate.client.system_one import SystemOneTransport
from logitgate.errors import LogitgateError
from logitgate.testing import FakeServer
from logitgate_adapter.llama.model import Context
from tests.support.file_server import Answer
from tests.support.processes import ROOT
from tests.support.waiting import wait_until

pytestmark = pytest.mark.filterwarnings("ignore:.*use of fork")

OPTIONS = {"yes": "It is", "no": "It is not"}


@pytest.fixture
def fake():
    (server := FakeServer()).on("n", "yes")
    return server


@pytest.mark.parametrize("through", ["HTTP", "boto3"])
def test_each_forked_worker_gets_its_own_answers(through):
    assert own_answers(through, calls=400) == {"own": 400}


def test_a_model_in_the_parent_says_that_it_does_not_survive_a_fork(encoder_decoder):
    def work():
        with pytest.raises(LogitgateError) as refused, client:
            client.ask("a", "Is it?", OPTIONS)
        assert refused.value.code == "forked" and "Client.for_url" in refused.value.fix

    with Client.for_model("flan-t5-base", manifests=ROOT / "manifests") as client:
        (child := multiprocessing.get_context("fork").Process(target=work, daemon=True)).start()
        child.join(60)
        assert child.exitcode == 0
        assert client.ask("a", "Is it?", OPTIONS).choice in OPTIONS


def test_rows_without_ids_are_numbered_for_the_caller_and_unique_for_the_server(fake):
    rows = [{"name": "n", "state": "a"}, {"name": "n", "state": "b"}]
    answers = [*Client(fake).decide_many(rows), *Client(fake).decide_many(rows)]
    assert [it.id for it in answers] == ["1", "2", "1", "2"]
    assert len({it.result["id"] for it in answers} & {row.id for row in fake.rows}) == 4


def test_an_async_client_works_in_one_event_loop_after_another(fake):
    async def crowd():
        calls = [client.decide("n", "a") for _ in range(MAX_IN_FLIGHT + 10)]
        return {it.choice for it in await asyncio.gather(*calls)}

    client = AsyncClient(fake)
    assert asyncio.run(crowd()) == asyncio.run(crowd()) == {"yes"}


@pytest.mark.parametrize("route", ["", "/v1/systemone"])
@pytest.mark.parametrize("ending", ["cancelled", "timed out"])
def test_a_call_that_is_given_up_hangs_up(route, ending):
    async def give_up():
        call = asyncio.ensure_future(client.ask("a", "Is it?", OPTIONS))
        connection, _ = await asyncio.to_thread(listener.accept)
        if ending == "cancelled":
            call.cancel()
        with pytest.raises(asyncio.CancelledError if ending == "cancelled" else UnreachableError):
            await call
        return connection

    with socket.create_server(("127.0.0.1", 0)) as listener:
        url = f"http://127.0.0.1:{listener.getsockname()[1]}{route}"
        policy = Policy(timeout_seconds=120 if ending == "cancelled" else 0.5, pause_seconds=())
        with (
            closing(client := AsyncClient.for_url(url, policy=policy)),
            asyncio.run(give_up()) as end,
        ):
            end.settimeout(30)  # The client's own timeout for a reply is longer.
            while end.recv(4096):
                pass


def test_cancelled_calls_are_not_scored_by_a_model_in_the_process(encoder_decoder, monkeypatch):
    def held(context, tokens, **options):
        batches.append(tokens)
        go_on.wait()
        return decode(context, tokens, **options)

    async def cancel_all():
        calls = [asyncio.ensure_future(client.ask(f"{n}", "Is it?", OPTIONS)) for n in range(30)]
        await asyncio.to_thread(wait_until, lambda: batches and scheduler.queued >= 29)
        for call in calls:
            call.cancel()
        await asyncio.wait(calls)
        await asyncio.to_thread(wait_until, lambda: threading.active_count() < threads + 5)
        go_on.set()
        await client.ask("last", "Is it?", OPTIONS)

    batches, go_on, decode = [], threading.Event(), Context.decode
    with closing(AsyncClient.for_model("flan-t5-base", manifests=ROOT / "manifests")) as client:
        scheduler = client._router._routes[0].transport._service.scheduler
        monkeypatch.setattr(Context, "decode", held)
        threads = threading.active_count()
        try:
            asyncio.run(cancel_all())
        finally:
            go_on.set()
    assert len(batches) == 2


@pytest.mark.parametrize(
    ("shares", "accepted"),
    [([0.33, 0.33, 0.32], True), ([0.03] * 30, True), ([0.3, 0.3, 0.3], False), ([0] * 250, False)],
)
def test_probabilities_that_were_rounded_to_two_decimals_are_rescaled(web, shares, accepted):
    options = {f"o{n}": f"Option {n}" for n in range(len(shares))}
    answer = {"answers": {"q": {"probabilities": dict(zip(options, shares, strict=True))}}}
    web.routes["/v1/systemone"] = Answer(json.dumps(answer).encode())
    with Client(SystemOneTransport(web.url)) as client:
        if accepted:
            assert sum(client.ask("a", "Which?", options).probabilities.values()) == pytest.approx(
                1
            )
        else:
            with pytest.raises(LogitgateError, match="sum to 1"):
                client.ask("a", "Which?", options)
