from hypothesis import given
from hypothesis import strategies as st

from logitgate_adapter.contract.errors import RequestError
from logitgate_adapter.engine.scheduler import MAX_QUEUED_REQUESTS, Backlog, Pace, TimeLimit, place

TOKENS_PER_SECOND = 100
BUSY, TOO_SLOW = ("overloaded", True), ("too_slow", False)


def request(seconds, *, arrived=0, allowed=60):
    return int(seconds * TOKENS_PER_SECOND), TimeLimit(arrived=arrived, deadline=arrived + allowed)


def steady():
    pace = Pace()
    pace.record(TOKENS_PER_SECOND, 1)
    return pace


def admit(new, queue, *, pace=None, committed=0, work=None):
    tokens, window = new
    backlog = Backlog(now=window.arrived, pace=pace or steady(), queue=queue, committed=committed)
    try:
        return place(work or [tokens] * (len(queue) + 1), window, backlog, max_wait=20)
    except RequestError as error:
        return error.code, error.retryable


def test_short_requests_pass_long_ones_and_keep_their_own_order():
    assert admit(request(1), [request(30)]) == 0
    assert admit(request(1), [request(1.5), request(30), request(0.5)]) == 1
    assert admit(request(1), [request(1), request(1.9), request(1)]) == 3


def test_nobody_is_passed_at_the_cost_of_their_deadline():
    assert admit(request(1, arrived=33), [request(10)]) == 0
    assert admit(request(1, arrived=35), [request(10)]) == 1
    assert admit(request(1), [request(10), request(1, allowed=15)]) == 2


def test_a_request_is_priced_with_the_prefixes_that_those_ahead_will_save():
    assert admit(request(0, allowed=12), [request(10)], work=[1000, 100]) == 1
    assert admit(request(0, allowed=12), [request(10)], work=[1000, 1000]) == BUSY


def test_what_the_engine_cannot_set_aside_counts_as_waiting():
    assert admit(request(1, allowed=2.5), [request(30)], committed=1) == 0
    assert admit(request(1, allowed=2.5), [request(30)], committed=2) == BUSY
    assert admit(request(1), [request(30)], committed=30) == BUSY


def test_the_queue_is_bounded_in_work_and_in_count():
    assert admit(request(5), [request(5)] * 4) == 4
    assert admit(request(5), [request(5)] * 5) == BUSY
    assert admit(request(0.01), [request(0.01)] * MAX_QUEUED_REQUESTS) == BUSY


def test_a_missed_deadline_is_retryable_only_if_the_queue_is_the_cause():
    assert admit(request(2, allowed=3), []) == 0
    assert admit(request(2, allowed=3), [request(2)]) == BUSY
    assert admit(request(4, allowed=3), [request(2)]) == admit(request(61), []) == TOO_SLOW


def test_a_slow_spell_causes_no_final_refusal_and_no_lockout():
    pace = steady()
    for _ in range(100):
        pace.record(TOKENS_PER_SECOND, 50)
    assert admit(request(10), [], pace=pace) == 0
    assert admit(request(10), [request(1)], pace=pace) == BUSY


@given(st.lists(st.tuples(st.integers(0, 5), st.integers(1, 40), st.integers(1, 60)), max_size=60))
def test_at_a_steady_pace_every_admitted_request_meets_its_deadline(arrivals):
    queue, now = [], 0
    for gap, seconds, allowed in arrivals:
        now, budget = now + gap, gap * TOKENS_PER_SECOND
        while queue and budget > 0:
            work, window = queue.pop(0)
            if work > budget:
                queue.insert(0, (work - budget, window))
            budget -= work
        new = request(seconds, arrived=now, allowed=allowed)
        if isinstance(index := admit(new, queue), int):
            queue.insert(index, new)
        finish = now
        for work, window in queue:
            finish += work / TOKENS_PER_SECOND
            assert finish <= window.deadline + 1e-9
