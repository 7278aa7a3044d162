import json
import socket
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from logitgate.bulk.sample_rows import words
from logitgate_adapter.engine import scheduler
from logitgate_adapter.http import exchange, server
from logitgate_adapter.llama.model import Context
from tests.support.rows import row
from tests.support.waiting import wait_until

LONG, SHORT = row(id="long", state=words(2000)), row(id="short")


@pytest.fixture
def pool(gate):
    with ThreadPoolExecutor(16) as pool:
        yield pool
        gate.open()


def hold(running, gate, pool, decision):
    """Sends a row and holds the engine inside its first batch."""
    gate.close()
    reply = pool.submit(running.post, decision=decision)
    wait_until(lambda: gate.batches)
    return reply


def queue_up(running, pool, **body):
    before = running.service.scheduler.queued
    reply = pool.submit(running.post, **body)
    wait_until(lambda: running.service.scheduler.queued > before)
    return reply


def connect(running, *, length, body):
    caller = socket.create_connection(("127.0.0.1", running.http.base_url.port))
    head = "POST /invocations HTTP/1.1\r\nHost: x\r\nContent-Type: application/json\r\n"
    caller.sendall(f"{head}Content-Length: {length}\r\n\r\n".encode() + body)
    return caller


def logits(reply):
    return reply.json()["result"]["option_logits"]


@pytest.mark.parametrize(("cache_mb", "order"), [(100, ["short", "long"]), (0, ["long", "short"])])
def test_a_short_request_overtakes_where_the_long_one_can_be_parked(
    start, gate, pool, cache_mb, order
):
    running = start(cache_mb=cache_mb)
    long = hold(running, gate, pool, LONG)
    short = queue_up(running, pool, decision=SHORT)
    gate.open()
    results = [reply.result().json()["result"] for reply in (long, short)]
    assert [event["id"] for event in running.events("decision")] == order
    assert sum(gate.batches) == sum(r["input_tokens"] - r["reused_tokens"] for r in results)
    assert logits(long.result()) == logits(start().post(decision=LONG))


def test_a_question_waits_for_its_state_without_keeping_short_rows_back(start, gate, pool):
    running = start()
    replies = [hold(running, gate, pool, LONG)]
    replies.append(queue_up(running, pool, decision=LONG | {"id": "again", "question": "Why?"}))
    replies.append(queue_up(running, pool, decision=SHORT))
    gate.open()
    assert [reply.result().json()["result"]["reused_tokens"] > 2000 for reply in replies] == [
        False,
        True,
        False,
    ]
    assert [event["id"] for event in running.events("decision")] == ["short", "long", "again"]


def test_a_request_that_proves_too_slow_by_itself_gets_a_final_error(start, gate, pool):
    running = start()
    gate.close()
    assert running.post(decision=SHORT, deadline_ms=2000).json()["code"] == "too_slow"
    gate.open()
    wait_until(lambda: running.service.scheduler.queued == 0)

    gate.close()  # Its first batch of nine takes a quarter of its time, which says enough.
    reply = pool.submit(running.post, decision=LONG, deadline_ms=8000)
    wait_until(lambda: gate.batches)
    time.sleep(2)
    gate.open()
    assert (reply.result().json()["code"], len(gate.batches)) == ("too_slow", 1)


def test_stalled_uploads_hold_bounded_memory_for_a_bounded_time(start, monkeypatch):
    running = start()
    monkeypatch.setattr(exchange, "MAX_HELD_BYTES", 1000)
    monkeypatch.setattr(exchange, "READ_SECONDS", 0.1)
    with connect(running, length=900, body=b" " * 800) as stalled:
        assert b"400 Bad Request" in stalled.recv(1000)
    assert running.post(decision=row(state=words(300))).json()["code"] == "overloaded"
    assert [running.post(decision=SHORT).status_code for _ in range(5)] == [200] * 5


def test_load_moves_no_bit(start, pool):
    running = start(cache_mb=2)
    rows = [row(state=words(size, seed=size)) for size in (700, 5, 300, 40)]
    idle = [logits(running.post(decision=item)) for item in rows]
    assert list(pool.map(lambda item: logits(running.post(decision=item)), rows * 4)) == idle * 4


def test_ping_passes_during_a_batch_and_fails_when_it_hangs(start, gate, pool, monkeypatch):
    running = start()
    held = hold(running, gate, pool, SHORT)
    assert running.http.get("/ping").status_code == 200
    monkeypatch.setattr(scheduler, "HANG_SECONDS", 0)
    assert running.http.get("/ping").status_code == 503
    assert running.post(decision=SHORT).json()["retryable"] is True
    gate.open()
    assert held.result().status_code == 200
    wait_until(lambda: running.http.get("/ping").status_code == 200)


@pytest.mark.filterwarnings("ignore::pytest.PytestUnhandledThreadExceptionWarning")
def test_a_failed_batch_fails_one_request_and_a_dead_engine_fails_ping(start, monkeypatch):
    def raising(error):
        def decode(*_, **__):
            raise error

        return decode

    running = start()
    with monkeypatch.context() as patch:
        patch.setattr(Context, "decode", raising(MemoryError))
        assert running.post(decision=SHORT).json()["code"] == "engine_failed"
    assert running.post(decision=SHORT).status_code == 200
    monkeypatch.setattr(Context, "decode", raising(SystemExit))
    assert running.post(decision=SHORT).json()["code"] == "unavailable"
    assert running.http.get("/ping").status_code == 503


def test_a_full_queue_refuses_at_once_as_retryable(start, gate, pool):
    running = start(max_wait_ms=0)
    held = hold(running, gate, pool, SHORT)
    refused = running.post(decision=SHORT)
    assert (refused.status_code, refused.json()["code"]) == (503, "overloaded")
    assert refused.json()["retryable"] is True
    gate.open()
    assert held.result().status_code == running.post(decision=SHORT).status_code == 200


def test_a_request_whose_deadline_passes_in_the_queue_is_never_scored(start, gate, pool):
    running = start()
    held = hold(running, gate, pool, SHORT)
    assert running.post(decision=SHORT, deadline_ms=1000).json()["code"] == "deadline_exceeded"
    gate.open()
    held.result()
    wait_until(lambda: running.service.scheduler.queued == 0)
    assert len(gate.batches) == 1


def test_work_for_a_caller_who_left_is_dropped_at_the_next_cut(start, gate):
    running, body = start(), json.dumps({"decision": LONG}).encode()
    gate.close()
    with connect(running, length=len(body), body=body):
        wait_until(lambda: gate.batches)
    wait_until(lambda: running.events("failure"))
    running.http.get("/ping")  # A turn of the event loop, which passes the cancellation on.
    gate.open()
    wait_until(lambda: running.service.scheduler.queued == 0)
    assert (len(gate.batches), running.events("failure")[0]["code"]) == (1, "caller_left")
    assert running.post(decision=SHORT).status_code == 200


def test_ping_is_answered_during_an_admission_and_a_caller_who_leaves_then_costs_no_batch(
    start, gate, monkeypatch
):
    running, body = start(), json.dumps({"decision": SHORT}).encode()
    entered, released, place = threading.Event(), threading.Event(), scheduler.place

    def held_place(*arguments, **options):
        entered.set()
        released.wait(20)
        return place(*arguments, **options)

    monkeypatch.setattr(scheduler, "place", held_place)
    gate.batches.clear()
    with connect(running, length=len(body), body=body):
        wait_until(entered.is_set)
        assert running.http.get("/ping").status_code == 200
        assert not gate.batches
    wait_until(lambda: running.events("failure"))
    running.http.get("/ping")  # A turn of the event loop, which passes the cancellation on.
    released.set()
    result = running.post(decision=LONG).json()["result"]
    assert sum(gate.batches) == result["input_tokens"] - result["reused_tokens"]


def test_shutdown_finishes_what_it_admitted(start, gate, pool):
    running = start()
    replies = [hold(running, gate, pool, LONG), queue_up(running, pool, decision=SHORT)]
    running.server.should_exit = True
    wait_until(lambda: not running.server.servers[0].is_serving())
    gate.open()
    assert [reply.result().status_code for reply in replies] == [200, 200]


def test_what_cannot_drain_in_time_gets_a_retryable_error(start, gate, pool, monkeypatch):
    running = start()
    monkeypatch.setattr(server, "DRAIN_SECONDS", 0)
    held = hold(running, gate, pool, LONG)
    running.server.should_exit = True
    assert (held.result().status_code, held.result().json()["retryable"]) == (503, True)
