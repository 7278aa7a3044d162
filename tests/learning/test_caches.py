"""Damage to cached features or scores is noticed, and costs only the time to read them again."""

import json
import random
import sqlite3
from contextlib import closing

import numpy as np
import pytest

from logitgate.cases.sets import decision_cases
from logitgate.certification.certify import certify
from logitgate.errors import LogitgateError
from logitgate.manifest import load_decision
from logitgate.scoring import kept
from logitgate.scoring.cache import FeatureCache, RowFeatures
from logitgate.scoring.journal import Journal, JournalEntry
from tests.support.scripted import ScriptedScorer, write_decision
from tests.support.word_counter import WordCounter, labelled, write_learned

FEATURES = {
    f"k{n}": RowFeatures(np.arange(n, n + 200, dtype="<i2"), (n + 0.5, -1.25), 0.125)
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


def plain(row_features):
    return {key: (it.features.tolist(), *it[1:]) for key, it in row_features.items()}


def damage_rows(path, damage):
    """Damages every tenth record, and returns their keys."""
    with closing(sqlite3.connect(path)) as database, database:
        rows = database.execute("SELECT key, record FROM rows").fetchall()
        changes = [(damage(a[1], b[1]), a[0]) for a, b in zip(rows[::10], rows[1::10], strict=True)]
        database.executemany("UPDATE rows SET record = ? WHERE key = ?", changes)
    return {key for _, key in changes}


@pytest.fixture
def cache(tmp_path):
    cache = FeatureCache(tmp_path / "features", "scorer")
    cache.put(FEATURES)
    [path] = (tmp_path / "features").iterdir()
    return cache, path


@pytest.mark.parametrize("damage", RECORDS)
def test_a_damaged_record_is_absent_until_it_is_put_again(cache, damage):
    cache, path = cache
    lost = damage_rows(path, RECORDS[damage])
    assert plain(cache.get(FEATURES)) == plain(
        {k: it for k, it in FEATURES.items() if k not in lost}
    )
    cache.put({key: FEATURES[key] for key in lost})
    assert plain(cache.get(FEATURES)) == plain(FEATURES)


@pytest.mark.parametrize("read_first", [True, False])
@pytest.mark.parametrize("damage", FILES)
def test_a_corrupt_file_is_started_afresh_and_stays_private(cache, damage, read_first):
    cache, path = cache
    path.write_bytes(FILES[damage](path.read_bytes()))
    if read_first:
        assert cache.get(FEATURES) == {}
    cache.put(FEATURES)
    assert plain(cache.get(FEATURES)) == plain(FEATURES)
    assert path.stat().st_mode & 0o777 == 0o600


def test_no_flipped_bit_gives_other_features_or_an_error(cache):
    cache, path = cache
    whole, right, draw = path.read_bytes(), plain(FEATURES), random.Random(0)
    for place in [*range(120), *range(3950, 4150), *draw.sample(range(len(whole)), 200)]:
        data = bytearray(whole)
        data[place] ^= 1 << draw.randrange(8)
        path.write_bytes(data)
        assert all(right[key] == it for key, it in plain(cache.get(FEATURES)).items())


def test_another_scorers_file_gives_nothing(cache):
    _, path = cache
    path.rename(path.with_name(path.name.replace("scorer", "other")))
    assert FeatureCache(path.parent, "other").get(FEATURES) == {}


def test_a_cache_that_cannot_be_opened_is_an_error(cache):
    cache, path = cache
    path.unlink()
    path.mkdir()
    with pytest.raises(LogitgateError, match="cannot use the cache of features"):
        cache.put(FEATURES)


def test_damaged_features_are_read_again_and_teach_the_same_head(manifests, tmp_path):
    write_learned(manifests, labelled(360))
    counter = WordCounter(manifests)
    sound = counter.certify()
    for head in manifests.glob("heads/*/*"):
        head.unlink()
    [path] = (tmp_path / "cache/features").iterdir()
    lost = damage_rows(path, lambda own, _: own[:-64] + b"\1" * 64)
    again = counter.certify()
    assert sound.new_head and again.new_head == sound.new_head
    assert again.certificate.policy == sound.certificate.policy
    assert 360 - len(lost) <= again.reused < counter.certify().reused == 360


LINES = {
    "zeroed": lambda own, _: [own[0], own[1] | {"logits": [0.0] * 4}, own[2]],
    "truncated": lambda own, _: [own[0], own[1] | {"logits": own[1]["logits"][:3]}, own[2]],
    "swapped": lambda own, other: [own[0], *other[1:]],
    "wrong mass": lambda own, _: [own[0], own[1] | {"letter_mass": 0.19}, own[2]],
    "no checksum": lambda own, _: own[:2],
}


def damage_last_line(path, damage):
    """The last by key, since the first few are scored again in any case."""
    lines = map(json.loads, filter(None, path.read_text().splitlines()))
    probes, *rest = sorted(lines, key=lambda line: (line[0] != "probes", line[0]))
    rest[-1] = damage(rest[-1], rest[-2])
    path.write_text("".join(json.dumps(line) + "\n" for line in [probes, *rest]))


@pytest.mark.parametrize("damage", LINES)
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
        certify(first, *place)
    [path] = (tmp_path / "cache/runs").iterdir()
    damage_last_line(path, LINES[damage])
    resumed = certify(ScriptedScorer(), *place).save(manifests).read_bytes()
    assert certify(ScriptedScorer(), *place, rescore=True).save(manifests).read_bytes() == resumed


@pytest.mark.parametrize("damage", LINES)
def test_a_damaged_kept_score_is_scored_again(manifests, tmp_path, monkeypatch, damage):
    monkeypatch.setattr(kept, "cache_folder", lambda: tmp_path / "cache")
    write_decision(manifests)
    place = (manifests, "route", load_decision(manifests, "route"))
    sound = certify(ScriptedScorer(), *place)
    kept.keep_answers(decision_cases(*place).cases, sound.run)
    [path] = (tmp_path / "cache/scores").iterdir()
    damage_last_line(path, LINES[damage])
    again = certify(ScriptedScorer(), *place)
    assert again.reused == len(sound.run.cases) - 1
    assert again.save(manifests).read_bytes() == sound.save(manifests).read_bytes()


def test_no_flipped_bit_in_a_journal_gives_another_answer(tmp_path):
    with closing(Journal(tmp_path, "run")) as journal:
        journal.add("row", JournalEntry(logits=(1.5, -2.25), letter_mass=0.75))
    [path] = tmp_path.iterdir()
    whole = path.read_bytes()
    for place in range(len(whole)):
        path.write_bytes(
            whole[:place] + bytes([whole[place] ^ 1 << place % 8]) + whole[place + 1 :]
        )
        with closing(Journal(tmp_path, "run")) as damaged:
            assert damaged.answers in ({}, journal.answers)
