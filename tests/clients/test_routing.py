"""Retries, the budget, the breaker and grouping, on the fake that applications get."""

import asyncio
import json
import threading
from itertools import count, islice

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from logitgate.client import (
    AsyncClient,
    BadRequestError,
    Client,
    OverloadedError,
    Policy,
    TooSlowError,
    UnreachableError,
)
from logitgate.client import concurrency as waiting
from logitgate.client.calls import WINDOW_ROWS
from logitgate.client.retries import BURST_RETRIES, FAILURES_TO_OPEN, Breaker
from logitgate.client.transports import Reply
from logitgate.errors import InputError
from logitgate.testing import FakeServer
from logitgate_adapter.contract.errors import Code, RequestError
from logitgate_adapter.contract.wire import MAX_BODY_BYTES
from tests.support.waiting import wait_until

QUICK = Policy(pause_seconds=(0, 0, 0))
TOO_SLOW = Reply.refusing(RequestError(Code.TOO_SLOW, "too slow"))


class Watched(FakeServer):
    """`before` sees each request, and may block, or answer in the server's place."""

    def __init__(self, name="primary", before=lambda _: None):
        super().__init__(name)
        self.on("n", "yes")
        self.sent, self._before = [], before

    def send(self, body):
        self.sent.append(json.loads(body))
        return self._before(self.sent[-1]) or super().send(body)

    def groups(self):
        return [item.get("decisions") or [item["decision"]] for item in self.sent]


@pytest.fixture
def hung():
    released = threading.Event()
    yield Watched(before=lambda _: released.wait() and None)
    released.set()


def test_pauses_grow_and_are_jittered(monkeypatch):
    server, pauses = Watched(), []
    server.busy = True
    monkeypatch.setattr(waiting.time, "sleep", pauses.append)
    for _ in range(2):
        with pytest.raises(OverloadedError):
            Client(server).decide("n", "s")
    longest = Policy().pause_seconds * 2
    assert all(most / 2 <= pause <= most for pause, most in zip(pauses, longest, strict=True))
    assert len(set(pauses)) == 6


def test_no_pause_outlasts_the_deadline_and_the_server_is_told_of_it():
    server = Watched()
    server.busy = True
    with pytest.raises(OverloadedError):
        Client(server, policy=Policy(timeout_seconds=30, pause_seconds=[100])).decide("n", "s")
    [request] = server.sent
    assert 0 < request["deadline_ms"] <= 30_000


def test_a_primary_that_hangs_leaves_the_fallback_its_time(hung):
    policy = Policy(timeout_seconds=1)
    assert Client(hung, fallback=Watched("spare"), policy=policy).decide("n", "s").used_fallback
    assert hung.sent[0]["deadline_ms"] <= 500
    with pytest.raises(UnreachableError, match="no answer from primary in"):
        Client(hung, policy=Policy(timeout_seconds=0.05)).decide("n", "s")


def test_the_budget_bounds_the_retries_of_an_outage():
    server = Watched()
    server.busy = True
    client = Client(server, policy=QUICK)
    for _ in range(200):
        with pytest.raises(OverloadedError):
            client.decide("n", "s")
    assert 220 < len(server.sent) <= 220 + BURST_RETRIES


@pytest.mark.parametrize("trouble", ["busy", "down"])
def test_the_breaker_spares_the_primary_which_stays_the_last_resort(trouble):
    primary, spare = Watched(), Watched("spare")
    setattr(primary, trouble, True)
    client = Client(primary, fallback=spare, policy=QUICK)
    assert {client.decide("n", "s").endpoint for _ in range(50)} == {"spare"}
    assert FAILURES_TO_OPEN <= len(primary.sent) < 10
    setattr(primary, trouble, False)
    spare.down = True
    assert client.decide("n", "s").endpoint == "primary"
    spare.down = False
    assert client.decide("n", "s").endpoint == "primary"


def test_an_open_breaker_lets_one_call_probe_after_each_longer_rest():
    now = 0
    breaker = Breaker(lambda: now)
    for _ in range(FAILURES_TO_OPEN):
        assert breaker.admits()
        breaker.record(failed=True, sent=now)
    probes = []
    for now in range(50):
        probes += [now for _ in range(3) if breaker.admits()]
    assert probes == [1, 3, 7, 15, 31, 47]
    breaker.record(failed=False, sent=0)
    assert breaker.open
    breaker.record(failed=False, sent=47)
    assert not breaker.open


def test_bad_requests_neither_open_the_breaker_nor_reach_the_fallback():
    refusal = Reply.refusing(RequestError(Code.TOO_MANY_TOKENS, "too long"))
    primary, spare = Watched(before=lambda _: refusal), Watched("spare")
    client = Client(primary, fallback=spare, policy=QUICK)
    for _ in range(20):
        with pytest.raises(BadRequestError):
            client.decide("n", "s")
    assert (len(primary.sent), spare.sent) == (20, [])


def test_a_row_that_is_too_slow_for_one_endpoint_is_offered_to_the_other():
    slow = Watched(before=lambda _: TOO_SLOW)
    client = Client(slow, fallback=Watched("spare"), policy=QUICK)
    assert all(client.decide("n", "s").used_fallback for _ in range(10))
    assert len(slow.sent) == 10
    with pytest.raises(TooSlowError):
        Client(slow).decide("n", "s")


def test_a_group_that_is_too_slow_is_halved_on_the_primary():
    primary = Watched(before=lambda sent: len(sent.get("decisions", [])) > 2 and TOO_SLOW)
    answers = Client(primary, fallback=Watched()).decide_many([{"name": "n", "state": "s"}] * 8)
    assert [(it.id, it.used_fallback) for it in answers] == [(str(n), False) for n in range(1, 9)]


@pytest.mark.parametrize(
    "state", [float("nan"), {1}, "", "\ud83d", "x" * MAX_BODY_BYTES], ids=range(5)
)
def test_what_no_server_would_take_is_not_sent(state):
    server = Watched()
    with pytest.raises(BadRequestError):
        Client(server).decide("n", state)
    outcomes = Client(server).decide_many([{"name": "n", "state": state}, "no row"])
    assert [type(outcome) for outcome in outcomes] == [BadRequestError] * 2 and not server.sent


@settings(max_examples=40)
@given(
    st.lists(st.tuples(st.sampled_from("abcdefgh"), st.sampled_from(["", "x", "y", "z"]))),
    st.integers(1, 8),
    st.integers(1, 3),
)
def test_many_rows_come_back_in_order_even_with_repeated_ids(pairs, most, concurrency):
    server = Watched()
    server.on("n", "no", when=lambda state: state == "y")
    rows = [{"id": id, "name": "n", "state": state} for id, state in pairs]
    policy = Policy(rows_per_request=most, concurrency=concurrency)
    expected = [(id, "no" if state == "y" else "yes") if state else None for id, state in pairs]
    for outcomes in (
        Client(server, policy=policy).decide_many(rows),
        asyncio.run(AsyncClient(server, policy=policy).decide_many(rows)),
    ):
        found = [None if isinstance(it, Exception) else (it.id, it.choice) for it in outcomes]
        assert found == expected
    assert all(len(group) <= most for group in server.groups())


def test_rows_about_one_state_travel_together_within_the_size_limit():
    server = Watched()
    Client(server).decide_many({"name": "n", "state": state} for state in "abc" * 5)
    states = ["".join(item["state"] for item in group) for group in server.groups()]
    assert states == ["aaaaa", "bbbbb", "ccccc"]
    server.sent.clear()
    Client(server).decide_many([{"name": "n", "state": "é" * (MAX_BODY_BYTES // 5)}] * 5)
    assert list(map(len, server.groups())) == [2, 2, 1]


def test_a_stream_reads_one_window_ahead():
    numbers = count()
    answers = Client(Watched()).stream({"name": "n", "state": f"s{n}"} for n in numbers)
    assert [answer.id for answer in islice(answers, 3)] == ["1", "2", "3"]
    assert next(numbers) == WINDOW_ROWS


def test_a_cancelled_call_leaves_the_loop_free_and_asks_no_one_else(hung):
    spare = Watched("spare")

    async def cancel():
        client = AsyncClient(hung, fallback=spare)
        call = asyncio.create_task(client.decide("n", "s"))
        await asyncio.to_thread(wait_until, lambda: hung.sent)
        call.cancel()
        await asyncio.wait([call])
        return call

    assert asyncio.run(cancel()).cancelled() and not spare.sent


@pytest.mark.parametrize(
    "setting",
    [{"timeout_seconds": 0}, {"concurrency": 0}, {"rows_per_request": 65}, {"retry_share": -1}],
)
def test_an_impossible_policy_is_refused(setting):
    with pytest.raises(InputError, match=next(iter(setting))):
        Policy(**setting)
