"""Heads in the adapter, and a prompted model's features."""

import asyncio
import hashlib
import json
from contextlib import closing
from dataclasses import replace
from fractions import Fraction
from itertools import combinations_with_replacement

import numpy as np
import pytest

from logitgate.bulk.sample_rows import words
from logitgate.models.local import local_binding
from logitgate_adapter.contract.decisions import DecisionPolicy, NamedDecision
from logitgate_adapter.contract.errors import StartupError
from logitgate_adapter.contract.head_file import Array, HeadInfo, pack, unpack
from logitgate_adapter.contract.release import Release
from logitgate_adapter.contract.settings import Settings
from logitgate_adapter.contract.telemetry import Telemetry
from logitgate_adapter.contract.wire import Option, parse_row
from logitgate_adapter.engine.engine import Task
from logitgate_adapter.engine.head import Head, load_heads
from logitgate_adapter.engine.scorer import Scorer
from logitgate_adapter.prompts.readout import from_base64, to_features
from logitgate_adapter.service import Service
from tests.support.rows import finish, row, score

RELEASE = Release(model="m", source="s", sha256="a" * 64, bytes=1, prompt="plain-v1")


def decision_of(count):
    options = tuple(Option(f"o{number}", f"thing {number}") for number in range(count))
    return NamedDecision(name="many", question="Which?", options=options)


def head_for(release, decision, width, directions=0, **changes):
    draw, count = np.random.default_rng(0), len(decision.options)
    terms = width + directions * (directions + 1) // 2
    arrays = {
        "weights": draw.integers(-32767, 32767, (count, terms)).astype("<i2"),
        "centroids": draw.integers(-999, 999, (count, width)).astype("<i2"),
        "scale": np.full(count, 1e-8),
        "bias": draw.normal(size=count),
    }
    if directions:
        *axes, centre = (to_features(draw.normal(size=width)) for _ in range(directions + 1))
        arrays |= {"pairs.directions": np.array(axes), "pairs.centre": centre}
    info = HeadInfo(
        model_sha256=release.sha256,
        prompt=release.prompt,
        decision_version=decision.version,
        teaching="",
        penalty=1,
        letter_weight=0.5,
        temperature=1,
        min_familiarity=0,
    )
    stored = {name: Array(it.dtype.str, it.shape, it.tobytes()) for name, it in arrays.items()}
    return pack(replace(info, **changes), stored)


def with_head(release, decision, data, folder, **changes):
    (path := folder / "head").write_bytes(data)
    decision = replace(decision, head=hashlib.sha256(data).hexdigest(), **changes)
    return replace(release, decisions=(decision,)), {decision.head: path}


def test_a_heads_sums_are_exact():
    head = Head(unpack(head_for(RELEASE, decision_of(3), 8192)))
    features = np.random.default_rng(1).integers(-32767, 32767, 8192).astype("<i2")
    sums = [sum(map(int.__mul__, it, features.tolist())) for it in head.arrays["weights"].tolist()]
    expected = np.array(sums) * 1e-8 + head.arrays["bias"] + 0.5 * np.array([1, 2, 3])
    assert head.read(features, [1, 2, 3]).logits == expected.tolist()


def test_pair_terms_are_what_exact_arithmetic_gives():
    head = Head(unpack(head_for(RELEASE, decision_of(3), 4096, directions=64)))
    features = -head.pairs.centre
    moved = (features.astype(int) - head.pairs.centre).astype(object)
    along = [round(Fraction(it, 32767)) for it in head.pairs.directions.astype(object) @ moved]
    size = sum(it * it for it in along)
    terms = [
        round(Fraction(a * b * 32767, size)) for a, b in combinations_with_replacement(along, 2)
    ]
    sums = head.arrays["weights"].astype(object) @ [*features.tolist(), *terms]
    assert head.read(features).logits == (sums * 1e-8 + head.arrays["bias"]).tolist()
    assert not head.pairs.of(head.pairs.centre).any()


@pytest.mark.parametrize("lost", ["pairs.directions", "pairs.centre"])
def test_a_head_without_a_part_of_its_pair_terms_is_refused(lost):
    file = unpack(head_for(RELEASE, decision_of(3), 8, directions=4))
    with pytest.raises(ValueError, match="not a whole head"):
        Head(file._replace(arrays={name: it for name, it in file.arrays.items() if name != lost}))


@pytest.mark.parametrize(
    ("info", "damage", "cause"),
    [
        ({"model_sha256": "b" * 64}, None, "another model"),
        ({"prompt": "embedding-v1"}, None, "another model or prompt"),
        ({"decision_version": "other"}, None, "another question"),
        ({}, lambda path: path.unlink(), "not in the release's folder"),
        ({}, lambda path: path.write_bytes(path.read_bytes()[:-1]), "not a whole head"),
        ({}, lambda path: path.write_bytes(path.read_bytes()[:-1] + b"\1"), "has sha256"),
        ({}, lambda path: path.write_bytes(b"version https://git-lfs"), "not a whole head"),
    ],
)
def test_a_head_that_is_not_the_releases_stops_the_start(tmp_path, info, damage, cause):
    decision = decision_of(3)
    release, files = with_head(RELEASE, decision, head_for(RELEASE, decision, 4, **info), tmp_path)
    if damage:
        damage(tmp_path / "head")
    with pytest.raises(StartupError, match=f"the head of many .*{cause}"):
        load_heads(release, files, 4)


def test_a_policy_for_another_head_stops_the_start(tmp_path):
    decision = decision_of(3)
    policy = DecisionPolicy(hardware="L4", temperature=1, threshold=0.5, tested=())
    data = head_for(RELEASE, decision, 4)
    release, files = with_head(RELEASE, decision, data, tmp_path, policies=(policy,))
    (path := tmp_path / "release.json").write_text(release.to_json())
    assert Release.read(path) == release and json.loads(release.to_json())["version"] == 3
    with pytest.raises(StartupError, match="not the one that was certified"):
        load_heads(release, files, 4)


@pytest.mark.parametrize(("kind", "count"), [("hybrid", 17), ("embedding", 255)])
def test_the_server_answers_as_the_head_does_on_the_features_and_logs_five(
    request, tmp_path, kind, count
):
    model, decision, log = request.getfixturevalue(kind), decision_of(count), []
    options = [{"id": it.id, "description": it.description} for it in decision.options]

    def ask(release, body, heads=None):
        scorer = Scorer(local_binding(), model.gguf, release, Settings(), heads=heads)
        with closing(Service(scorer, Settings(), Telemetry(log.append, log_text=True))) as service:
            return asyncio.run(service.answer(json.dumps(body).encode()))

    plain = row(state="Hello", question="Which?", options=options)
    [row_features] = ask(model.release, {"features": [plain]})["features"]
    features = from_base64(row_features["features"])
    data = head_for(model.release, decision, len(features), directions=8)
    release, files = with_head(model.release, decision, data, tmp_path)
    named = {"id": "1", "name": "many", "state": "Hello"}
    result = ask(release, {"decision": named}, files)["result"]
    expected = Head(unpack(data)).read(features, row_features["letter_logits"])
    assert (result["option_logits"], result["familiarity"]) == expected
    line = json.loads(log[-1])
    assert line["option_logits"] == sorted(result["option_logits"], reverse=True)[:5]
    assert (line["option_ids"][0], line["option_count"]) == (result["choice"], count)
    assert len(line["options"]) == 5 and row_features["features"] not in "".join(log)


@pytest.mark.parametrize("kind", ["hybrid", "causal", "encoder_decoder"])
def test_features_move_no_other_rows_logits_and_do_not_depend_on_reuse(request, load, kind):
    model, fields = request.getfixturevalue(kind), {"state": words(60)}

    def featured(scorer):
        task = Task(scorer.prompts.build(parse_row(row(**fields)), features=True))
        return finish(scorer, task).scores

    scorer = load(model, threads=2)
    before, first = score(scorer, **fields).scores, featured(scorer)
    assert score(scorer, **fields).scores == before
    second = featured(load(model, threads=1, cache_mb=0))
    assert (first.logits, first.features.tolist()) == (second.logits, second.features.tolist())
    assert first.logits == pytest.approx(before.logits, abs=0.5)


@pytest.mark.parametrize("kind", ["causal", "encoder_decoder"])
def test_a_real_vocabulary_has_a_token_for_each_of_255_options(scorers, kind):
    options = [{"id": str(number), "description": "x"} for number in range(255)]
    prompts = scorers[kind].prompts
    content, tokens = prompts._write(parse_row(row(options=options)))
    letters = [prompts._vocabulary.text(token).lstrip("▁") for token in tokens]
    assert letters[:20] == list("ABCDEFGHIJKLMNOPQRST") and len(set(letters)) == 255
    assert letters[-1] in content.text


def test_255_options_are_answered_without_a_head_on_every_route(start):
    running, names = start(max_tokens=8192), [str(number) for number in range(255)]
    options = [{"id": name, "description": "x"} for name in names]
    result = running.post(decision=row(options=options)).json()["result"]
    assert result["option_ids"] == names and len(set(result["answer_token_ids"])) == 255
    asked = {
        "state": "Hi",
        "questions": {"q": {"type": "choice", "criteria": dict.fromkeys(names)}},
    }
    answer = running.http.post("/v1/systemone", json=asked).json()["answers"]["q"]
    assert list(answer["probabilities"]) == names
