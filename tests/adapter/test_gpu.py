"""What only a GPU can show. `make gpu-check` runs these, and the other tests on a GPU too."""

import os
import random

import numpy as np
import pytest

from logitgate.bulk.sample_rows import words
from logitgate_adapter.contract.release import Device
from logitgate_adapter.contract.wire import parse_row
from logitgate_adapter.engine.engine import Task
from logitgate_adapter.prompts.readout import UNIT
from tests.support.rows import finish, row

pytestmark = pytest.mark.skipif(not os.getenv("LOGITGATE_TEST_CUDA"), reason="needs make gpu-check")

KINDS = ["hybrid", "k_quantized", "causal", "encoder_decoder", "embedding"]


def answer(scorer, fields, *, features):
    prompt = scorer.prompts.build(parse_row(row(**fields)), features=features)
    scores = finish(scorer, Task(prompt)).scores
    return scores.logits, scores.features.tolist() if features else None


@pytest.mark.parametrize("kind", KINDS)
def test_a_gpu_answers_nearly_as_the_cpu_does(request, load, kind):
    model = request.getfixturevalue(kind)
    gpu, cpu = load(model), load(model, release={"device": Device.CPU})
    assert (gpu.identity["n_gpu_layers"], cpu.identity["n_gpu_layers"]) == (-1, 0)
    for count in (5, 60, 400):
        (logits, features), (cpu_logits, cpu_features) = (
            answer(scorer, {"state": words(count)}, features=True) for scorer in (gpu, cpu)
        )
        assert logits == pytest.approx(cpu_logits, abs=0.5)
        assert np.dot(features, cpu_features) / UNIT**2 > 0.99


@pytest.mark.parametrize("kind", KINDS)
def test_no_earlier_batch_moves_a_bit_at_any_length(request, load, kind):
    """A GPU picks its kernels by a batch's length, and replays a graph that it has seen twice."""
    model, draw = request.getfixturevalue(kind), random.Random(0)
    counts = [*range(1, 40), 130, 260, 400]
    if kind != "encoder_decoder":
        counts += [*range(500, 530), 1100]
    cases = [
        ({"state": words(count, seed=count), "layout": layout}, features)
        for count in counts
        for layout in ("state-first", "question-first")
        for features in ([True] if kind == "embedding" else [False, True])
    ]
    uncached, busy = load(model, cache_mb=0, max_tokens=2048), load(model)
    expected = [answer(uncached, fields, features=features) for fields, features in cases]
    moved = []
    for index in draw.sample(range(len(cases)), len(cases)):
        fields, features = cases[index]
        if any(answer(busy, fields, features=features) != expected[index] for _ in range(4)):
            moved.append((len(fields["state"].split()), fields["layout"], features))
    assert not moved
