"""Damage to cached features or scores is noticed, and costs only the time to read them again."""

import random
import re
import sqlite3
from contextlib import closing

import numpy as np
import pytest

from logitgate.cases.sets import decision_cases
from logitgate.certification.certify import certify
from logitgate.errors import LogitgateError
from logitgate.manifest import load_decision
from logitgate.scoring.cache import RowScore, ScoreCache
from logitgate.scoring.score import Connection, keep_scores
from tests.support.scripted import ScriptedScorer, write_decision
from tests.support.word_counter import WordCounter, labelled, write_learned

FEATURES = {
    f"k{n}": RowScore(
        features=np.arange(n, n + 200, dtype="<i2").tobytes(),
        logits=(n + 0.5, -1.25),
        unknown_share=0.125,
    )
    for n in range(20)
}
RECORDS = {
    "zeroed": lambda own, _: own[:-400] + bytes(400),
    "truncated": lambda own, _: own[:-2],
    "swapped": lambda _, other: other,
    "bit-flipped": lambda own, _: own[:-1] + bytes([own[-1] ^ 1]),
    "wrong letters": lambda own, _: own.replace(b"-1.25", b"-7.25"),
    "wrong unknown share": lambda own, _: own.replace(b"0.125", b"0.025"),
    "null": lambda *_: None,
    "a number": lambda *_: 7,
}
FILES = {
    "empty": lambda data: b"",
    "no database": lambda data: b"x" * len(data),
    "cut short": lambda data: data[: len(data) // 2],
    "zeroed pages": lambda data: data[:4096] + bytes(len(data) - 4096),
    "another column": lambda data: data.replace(b"record BLOB", b"rekord BLOB"),
    "schema not text": lambda data: data.replace(b"CREATE TABLE", b"CREATE \xffABLE"),
}


def damage_rows(path, damage):
    """Damages every tenth record, and returns their keys."""
    with closing(sqlite3.connect(path)) as database, database:
        rows = database.execute("SELECT key, record FROM rows").fetchall()
        changes = [(damage(a[1], b[1]), a[0]) for a, b in zip(rows[::10], rows[1::10], strict=True)]
        database.executemany("UPDATE rows SET record = ? WHERE key = ?", changes)
    return {key for _, key in changes}


@pytest.fixture
def cache(tmp_path):
    cache = ScoreCache("scorer")
    cache.put(FEATURES)
    [path] = (tmp_path / "cache/scores").iterdir()
    return cache, path


@pytest.mark.parametrize("damage", RECORDS)
def test_a_damaged_record_is_absent_until_it_is_put_again(cache, damage):
    cache, path = cache
    lost = damage_rows(path, RECORDS[damage])
    assert (cache.get(FEATURES)) == ({k: it for k, it in FEATURES.items() if k not in lost})
    cache.put({key: FEATURES[key] for key in lost})
    assert (cache.get(FEATURES)) == (FEATURES)


@pytest.mark.parametrize("read_first", [True, False])
@pytest.mark.parametrize("damage", FILES)
def test_a_corrupt_file_is_started_afresh_and_stays_private(cache, damage, read_first):
    cache, path = cache
    path.write_bytes(FILES[damage](path.read_bytes()))
    if read_first:
        assert cache.get(FEATURES) == {}
    cache.put(FEATURES)
    assert (cache.get(FEATURES)) == (FEATURES)
    assert path.stat().st_mode & 0o777 == 0o600


def test_no_flipped_bit_gives_other_features_or_an_error(cache):
    cache, path = cache
    whole, right, draw = path.read_bytes(), (FEATURES), random.Random(0)
    for place in [*range(120), *range(3950, 4150), *draw.sample(range(len(whole)), 200)]:
        data = bytearray(whole)
        data[place] ^= 1 << draw.randrange(8)
        path.write_bytes(data)
        assert all(right[key] == it for key, it in (cache.get(FEATURES)).items())


def test_another_scorers_file_gives_nothing(cache):
    _, path = cache
    path.rename(path.with_name(path.name.replace("scorer", "other")))
    assert ScoreCache("other").get(FEATURES) == {}


def test_a_cache_that_cannot_be_opened_is_an_error(cache):
    cache, path = cache
    path.unlink()
    path.mkdir()
    with pytest.raises(LogitgateError, match=path.name):
        cache.put(FEATURES)


def test_damaged_features_are_read_again_and_teach_the_same_head(manifests, tmp_path):
    write_learned(manifests, labelled(360))
    counter = WordCounter(manifests)
    sound = counter.certify()
    for head in manifests.glob("heads/*/*"):
        head.unlink()
    [path] = (tmp_path / "cache/scores").iterdir()
    lost = damage_rows(path, lambda own, _: own[:-64] + b"\1" * 64)
    again = counter.certify()
    assert sound.new_head and again.new_head == sound.new_head
    assert again.certificate.policy == sound.certificate.policy
    assert 360 - len(lost) <= again.reused < counter.certify().reused == 360


SCORES = {
    **{name: RECORDS[name] for name in ("swapped", "truncated", "null")},
    "wrong logit": lambda own, _: own.replace(b'"logits": [', b'"logits": [0.0, '),
    "wrong mass": lambda own, _: re.sub(rb'"letter_mass": [\d.]+', b'"letter_mass": 0.19', own),
}


def damage_last_row(path, damage):
    """The last by key, since the first few are scored again in any case."""
    with closing(sqlite3.connect(path)) as database, database:
        query = "SELECT key, record FROM rows WHERE key != 'probes' ORDER BY key DESC LIMIT 2"
        (key, own), (_, other) = database.execute(query)
        assert damage(own, other) != own
        database.execute("UPDATE rows SET record = ? WHERE key = ?", (damage(own, other), key))


@pytest.mark.parametrize("damage", SCORES)
def test_a_damaged_answer_of_an_interrupted_run_is_scored_again(manifests, tmp_path, damage):
    def fault(_):
        if len(first.rows) >= 30:
            raise KeyboardInterrupt

    write_decision(manifests)
    place, first = (
        (manifests, "route", load_decision(manifests, "route")),
        ScriptedScorer(fault=fault),
    )
    with pytest.raises(KeyboardInterrupt):
        certify(Connection(first), *place)
    [path] = (tmp_path / "cache/scores").iterdir()
    damage_last_row(path, SCORES[damage])
    resumed = certify(Connection(ScriptedScorer()), *place).save(manifests).read_bytes()
    assert (
        certify(Connection(ScriptedScorer()), *place, rescore=True).save(manifests).read_bytes()
        == resumed
    )


@pytest.mark.parametrize("damage", SCORES)
def test_a_damaged_kept_score_is_scored_again(manifests, tmp_path, damage):
    write_decision(manifests)
    place = (manifests, "route", load_decision(manifests, "route"))
    sound = certify(Connection(ScriptedScorer()), *place)
    keep_scores(decision_cases(*place).cases, sound.run)
    [path] = (tmp_path / "cache/scores").iterdir()
    damage_last_row(path, SCORES[damage])
    again = certify(Connection(ScriptedScorer()), *place)
    assert again.reused == len(sound.run.cases) - 1
    assert again.save(manifests).read_bytes() == sound.save(manifests).read_bytes()
