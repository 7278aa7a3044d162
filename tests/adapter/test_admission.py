from hypothesis import given
from hypothesis import strategies as st

from logitgate_adapter.admission import MAX_QUEUED_REQUESTS, Demand, Pace, place
from logitgate_adapter.errors import RequestError

TOKENS_PER_SECOND = 100


def demand(seconds, *, arrived=0, allowed=60):
    return Demand(
        work=int(seconds * TOKENS_PER_SECOND), arrived=arrived, deadline=arrived + allowed
    )


def steady():
    pace = Pace()
    pace.record(TOKENS_PER_SECOND, 1)
    return pace


def admit(new, queue, *, pace=None):
    try:
        return place(new, queue, now=new.arrived, pace=pace or steady(), max_wait=20)
    except RequestError as error:
        return error.code, error.retryable


def test_short_requests_pass_long_ones_and_keep_their_own_order():
    assert admit(demand(1), [demand(30)]) == 0
    assert admit(demand(1), [demand(1.5), demand(30)]) == 1
    assert admit(demand(1), [demand(1), demand(1.9)]) == 2


def test_a_long_request_stops_yielding_in_time_to_finish():
    assert admit(demand(1, arrived=33), [demand(10)]) == 0
    assert admit(demand(1, arrived=35), [demand(10)]) == 1


def test_the_queue_is_bounded_in_work_and_in_count():
    assert admit(demand(5), [demand(5)] * 4) == 4
    assert admit(demand(5), [demand(5)] * 5) == ("overloaded", True)
    assert admit(demand(0.01), [demand(0.01)] * MAX_QUEUED_REQUESTS) == ("overloaded", True)


def test_a_missed_deadline_is_retryable_only_if_the_queue_is_the_cause():
    assert admit(demand(2, allowed=3), []) == 0
    assert admit(demand(2, allowed=3), [demand(2)]) == ("overloaded", True)
    assert admit(demand(4, allowed=3), [demand(2)]) == ("too_slow", False)
    assert admit(demand(61), []) == ("too_slow", False)


def test_a_slow_spell_causes_no_final_refusal_and_no_lockout():
    pace = steady()
    for _ in range(100):
        pace.record(TOKENS_PER_SECOND, 50)
    assert admit(demand(10), [], pace=pace) == 0
    assert admit(demand(10), [demand(1)], pace=pace) == ("overloaded", True)


@given(st.lists(st.tuples(st.integers(0, 5), st.integers(1, 40), st.integers(1, 60)), max_size=60))
def test_at_a_steady_pace_every_admitted_request_meets_its_deadline(arrivals):
    queue, now = [], 0
    for gap, seconds, allowed in arrivals:
        now, budget = now + gap, gap * TOKENS_PER_SECOND
        while queue and budget:
            head = queue.pop(0)
            spent = min(budget, head.work)
            budget -= spent
            if spent < head.work:
                queue.insert(0, Demand(**vars(head) | {"work": head.work - spent}))
        new = demand(seconds, arrived=now, allowed=allowed)
        if isinstance(index := admit(new, queue), int):
            queue.insert(index, new)
        finish = now
        for waiting in queue:
            finish += waiting.work / TOKENS_PER_SECOND
            assert finish <= waiting.deadline + 1e-9
