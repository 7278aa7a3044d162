import re
import uuid

import pytest

from logitgate.promotion import lock as module
from logitgate.promotion.lock import Lock, LockError
from logitgate_build.layout import LOCK


@pytest.fixture(autouse=True)
def quick(monkeypatch):
    monkeypatch.setattr(module, "BEAT_SECONDS", 0.05)
    monkeypatch.setattr(module, "LEASE_SECONDS", 0.5)


def held_elsewhere(bucket, action, beat=1):
    holder = {"token": uuid.UUID(int=1).hex, "action": action, "by": "ci", "beat": beat}
    bucket.write(LOCK, holder)


def test_a_second_holder_is_refused_until_the_first_lets_go(bucket):
    with (
        Lock(bucket, "promote", print),
        pytest.raises(LockError, match=r"a promote by .* is running"),
    ):
        Lock(bucket, "promote", print).__enter__()
    with Lock(bucket, "promote", print) as lock:
        lock.confirm()


def test_a_dead_holder_on_another_machine_is_waited_out(bucket):
    held_elsewhere(bucket, "promote")
    said = []
    with Lock(bucket, "promote", said.append):
        assert re.search(r"promote.*\bci\b", said[0]) and bucket.read(LOCK)["by"] != "ci"


def test_a_live_holder_on_another_machine_is_not(bucket, monkeypatch):
    monkeypatch.setattr(module, "LEASE_SECONDS", 60)
    held_elsewhere(bucket, "rollback")
    with pytest.raises(LockError, match=r"rollback.*\bci\b"):
        Lock(bucket, "rollback", lambda _: held_elsewhere(bucket, "rollback", 2)).__enter__()


def test_a_rollback_takes_over_and_the_promotion_writes_no_more(bucket):
    promotion = Lock(bucket, "promote", print).__enter__()
    with Lock(bucket, "rollback", print) as rollback:
        with pytest.raises(LockError, match="took over"):
            promotion.confirm()
        promotion.__exit__()
        rollback.confirm()


def test_a_write_whose_reply_was_lost_still_counts(bucket):
    first = bucket.swap(LOCK, {"token": "a"}, None)
    assert bucket.swap(LOCK, {"token": "a"}, None) == first
    assert bucket.swap(LOCK, {"token": "b"}, None) is None
