import os
from dataclasses import replace
from itertools import pairwise

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from logitgate.bulk.sample_rows import words
from logitgate.models.local import local_binding, model_in_file
from logitgate_adapter.contract.errors import RequestError
from logitgate_adapter.contract.release import Device
from logitgate_adapter.engine.engine import StateCache
from logitgate_adapter.llama.model import Context, should_repack
from logitgate_adapter.prompts.readout import read_scores
from tests.adapter import reference
from tests.support.qwen import random_qwen
from tests.support.rows import finish, score, task_for

MB = 1 << 20
ROWS = [
    {"state": state, "question": question, "layout": layout}
    for state in (words(5), words(40), {"text": words(40), "user_id": 2}, words(300))
    for question in ("Is it late?", "Who should answer it?")
    for layout in ("state-first", "question-first")
]


@pytest.mark.skipif(
    bool(os.getenv("LOGITGATE_LLAMA_CPP")), reason="quantized logits differ between builds"
)
@pytest.mark.parametrize("kind", ["causal", "hybrid"])
def test_scores_agree_with_llama_cpp_pythons_evaluation(request, load, apart, kind):
    model = request.getfixturevalue(kind)
    task = score(load(model, release={"device": Device.CPU}), state=words(300))
    expected = apart(reference.logits, model.gguf, task.prompt.tokens, task.prompt.cuts)
    letters = list(task.prompt.letters)
    whole = np.exp(expected) / np.exp(expected).sum()
    assert task.scores.logits == pytest.approx(expected[letters], abs=1e-4)
    assert task.scores.probabilities == pytest.approx(whole[letters] / whole[letters].sum(), 1e-3)
    assert task.scores.letter_mass == pytest.approx(whole[letters].sum(), rel=1e-3)
    assert task.scores.top_token == expected.argmax()


@pytest.mark.rehearsal
def test_without_quantization_cuts_and_reuse_match_one_uncut_pass(load, apart):
    model = model_in_file(random_qwen(quantization="F32"), "direct-options-v1")
    scorer = load(model, release={"device": Device.CPU})
    score(scorer, state=words(300), question="Another?")
    task = score(scorer, state=words(300))
    expected = apart(reference.logits, model.gguf, task.prompt.tokens, [len(task.prompt.tokens)])
    assert task.reused_tokens > 300
    assert task.scores.logits == pytest.approx(expected[list(task.prompt.letters)], abs=0.01)


@pytest.fixture(scope="module")
def alone(scorers):
    """Each row's logits with nothing reused."""
    scorer = scorers["hybrid"]
    scorer.engine.cache = StateCache(0)
    logits = [score(scorer, **fields).scores.logits for fields in ROWS]
    assert len(set(map(tuple, logits))) == len(ROWS)
    return logits


@pytest.mark.rehearsal
@settings(max_examples=25)
@given(
    picks=st.lists(st.integers(0, len(ROWS) - 1), min_size=2, max_size=8),
    budget=st.sampled_from([0, MB // 2, MB, 2 * MB, 100 * MB]),
    random=st.randoms(),
)
def test_no_order_interleaving_or_cache_size_moves_a_bit(scorers, alone, picks, budget, random):
    engine = scorers["hybrid"].engine
    engine.cache = StateCache(budget)
    tasks = [task_for(scorers["hybrid"], **ROWS[pick]) for pick in picks]
    while waiting := [task for task in tasks if task.scores is None]:
        task = random.choice(waiting)
        engine.step(task if task is engine.resident or engine.park() else engine.resident)
        assert engine.cache.used_bytes <= budget
    assert [task.scores.logits for task in tasks] == [alone[pick] for pick in picks]


@pytest.mark.parametrize("kind", ["hybrid", "causal", "encoder_decoder"])
def test_a_prompt_scores_the_same_after_one_that_shares_half_of_it(request, load, kind):
    scorer = load(request.getfixturevalue(kind))
    x, y = words(60), words(30) + " " + words(90, seed=1)
    first, other, again = (score(scorer, state=state) for state in (x, y, x))
    assert first.scores == again.scores != other.scores
    assert (first.reused_tokens, again.reused_tokens > 60) == (0, kind != "encoder_decoder")


def test_each_boundary_is_reused(load, hybrid):
    scorer = load(hybrid)
    system, state = score(scorer, state=words(100)).prompt.boundaries
    assert score(scorer, state="Unrelated.").reused_tokens == system
    assert score(scorer, state=words(100), question="Another?").reused_tokens == state
    score(scorer, state="One.", layout="question-first")
    task = score(scorer, state="Two.", layout="question-first")
    assert len(task.prompt.tokens) - task.reused_tokens < 20


def test_states_that_differ_in_one_field_share_no_answer(load, hybrid):
    scorer = load(hybrid)
    one, two = (score(scorer, state={"text": words(40), "user_id": user}) for user in (1, 2))
    assert two.reused_tokens == two.prompt.boundaries[0] and one.scores != two.scores


@pytest.mark.parametrize(("kind", "limit"), [("hybrid", 1024), ("encoder_decoder", 512)])
def test_a_prompt_at_the_limit_is_scored_and_one_token_more_is_refused(request, load, kind, limit):
    scorer = load(request.getfixturevalue(kind), max_tokens=1024)
    room = limit - len(task_for(scorer, state="the").prompt.tokens)
    assert len(score(scorer, state="the" + " the" * room).prompt.tokens) == limit
    with pytest.raises(RequestError, match=f"{limit + 1} input tokens exceed limit {limit}; no"):
        task_for(scorer, state="the" + " the" * (room + 1))


def test_a_full_context_is_an_error_and_the_next_prompt_is_unharmed(load, hybrid, scorers):
    small = load(hybrid, max_tokens=512)
    before = score(small).scores
    too_long = task_for(scorers["hybrid"], state=words(900))
    with pytest.raises(RequestError, match="failed to decode"):
        finish(small, too_long)
    assert score(small).scores == before


@pytest.mark.parametrize(
    "logits", [[1, np.nan, 3], [1, 2, np.nan], [1, 2, np.inf], [-np.inf] * 3, [1, -np.inf, 3]]
)
def test_a_logit_that_is_not_finite_is_never_an_answer(logits):
    with pytest.raises(RequestError) as failure:
        read_scores(np.array(logits, np.float32), [0, 1])
    assert (failure.value.code, failure.value.status) == ("non_finite_logits", 500)


def test_unlikely_letters_keep_their_logits_and_show_their_small_share():
    scores = read_scores(np.array([-900, 50, -901, -np.inf], np.float32), [2, 0])
    assert (scores.logits, scores.top_token, scores.letter_mass) == ([-901, -900], 1, 0)
    assert scores.probabilities == pytest.approx([0.268941, 0.731059], abs=1e-6)


def test_nothing_from_a_prompt_that_gave_a_nan_is_kept(load, hybrid, monkeypatch):
    scorer = load(hybrid)
    with monkeypatch.context() as patch:
        patch.setattr(Context, "logits", lambda _: np.full(100, np.nan, np.float32))
        with pytest.raises(RequestError, match="not finite"):
            score(scorer, state=words(100))
    assert scorer.engine.cache.used_bytes == 0
    assert score(scorer, state=words(100)).reused_tokens == 0


def test_a_nan_that_another_prompt_left_behind_costs_no_answer(load, hybrid):
    scorer = load(hybrid)
    clean = score(scorer, state=words(100))
    saved = scorer.engine.cache.get(clean.keys[clean.prompt.boundaries[-1]])
    saved[-4096:] = b"\xff" * 4096  # The end of a recurrent layer's state.
    again = score(scorer, state=words(100))
    assert (again.restarted, again.reused_tokens, again.scores) == (True, 0, clean.scores)


def test_repacking_is_skipped_only_where_the_tiled_kernel_takes_over(hybrid, k_quantized, tmp_path):
    binding, vnni = replace(local_binding(), libraries=tmp_path), "x86_64 AVX512 AVX512_VNNI"
    (tmp_path / "libggml-cpu.so").write_bytes(b"an older build")
    assert should_repack(binding, k_quantized.gguf, vnni)
    (tmp_path / "libggml-cpu.so").write_bytes(b"\0ggml_compute_forward_mul_mat_tiled\0")
    assert not should_repack(binding, k_quantized.gguf, vnni)
    assert should_repack(binding, hybrid.gguf, vnni)
    for other in (f"{vnni} AMX_INT8", "x86_64 AVX2", "aarch64 NEON", "NVIDIA L4"):
        assert should_repack(binding, k_quantized.gguf, other)


@pytest.mark.parametrize("kind", ["hybrid", "k_quantized"])
def test_neither_threads_nor_limits_nor_reuse_move_a_bit(request, load, kind):
    model = request.getfixturevalue(kind)
    one, two = load(model, threads=1, max_tokens=1024, cache_mb=0), load(model, threads=2)
    tails, batch = set(), one.identity["decode_chunk"]
    for count in range(batch - 8, batch + 4):
        first, second = (score(scorer, state=words(count, seed=count)) for scorer in (one, two))
        assert first.scores == second.scores
        tails |= {end - start for start, end in pairwise(first.prompt.cuts)}
    assert min(tails) > 1


def test_the_cache_evicts_the_least_recent_before_it_makes_a_value():
    cache = StateCache(10)
    for key in "ab":
        cache.put(key, 4, key.upper)
    cache.get("a")
    assert cache.put("c", 4, lambda: cache.used_bytes)
    assert (cache.get("a"), cache.get("b"), cache.get("c")) == ("A", None, 4)


def test_the_cache_keeps_what_is_pinned_and_skips_what_cannot_fit():
    cache = StateCache(10)
    cache.put("parked", 6, str, pin=True)
    cache.put("small", 3, str)
    assert not cache.put("large", 5, pytest.fail) and "small" in cache
    assert cache.put("next", 4, str) and "parked" in cache and "small" not in cache
    cache.discard("parked")
    assert cache.put("large", 10, str) and cache.used_bytes == 10
