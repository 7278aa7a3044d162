"""A results file never mixes the answers of two models, wordings or policies."""

import json

import pytest

from logitgate.bulk.results import what_changed
from logitgate.manifest.edit import apply_changes
from tests.support.file_server import Answer
from tests.support.processes import logitgate_here

CHANGED = "earlier results, and"


@pytest.fixture
def decide(manifests, monkeypatch, capsys):
    def decide(count, *arguments):
        rows = "".join(f'{{"state": "I was charged {n} times."}}\n' for n in range(count))
        (manifests.parent / "rows.jsonl").write_text(rows)
        return logitgate_here(capsys, "decide", "rows.jsonl", *arguments)

    monkeypatch.chdir(manifests.parent)
    return decide


@pytest.mark.parametrize(
    ("out", "named"), [("o.jsonl", "question or options"), ("o.csv", "release")]
)
def test_a_new_wording_is_refused_whether_or_not_rows_are_left(
    decide, manifests, hybrid, out, named
):
    flags = ["--decision", "route-ticket", "--gguf", hybrid.gguf, "--threads", 1, "--out", out]
    assert decide(1, *flags).returncode == decide(2, *flags).returncode == 0
    kept = (manifests.parent / out).read_bytes()
    apply_changes(manifests / "decisions/route-ticket.yaml", {"question": "Who is to blame?"})
    for count in (2, 3):
        ran = decide(count, *flags)
        assert ran.returncode == 2 and CHANGED in ran.stderr and named in ran.stderr
    assert (manifests.parent / out).read_bytes() == kept


@pytest.mark.parametrize("out", ["o.jsonl", "o.csv"])
def test_a_server_that_names_no_release_is_known_by_its_answer(decide, web, out):
    def run(count, share):
        answer = {"answers": {"q": {"probabilities": {"a": share, "b": 1 - share}}}}
        web.routes["/v1/systemone"] = Answer(json.dumps(answer).encode())
        question = ["--question", "Which?", "--option", "a", "--option", "b"]
        return decide(count, *question, "--url", f"{web.url}/v1/systemone", "--out", out)

    assert run(1, 0.9).returncode == run(2, 0.91).returncode == 0
    assert CHANGED in run(3, 0.6).stderr


@pytest.mark.parametrize(
    ("model", "fields", "words"),
    [
        ({}, {}, None),
        ({"hardware": "other"}, {"policy_version": "other"}, None),
        ({"fingerprint": "other"}, {}, "the model or its runtime"),
        ({}, {"policy_version": "other"}, "the policy of n"),
        ({}, {"head": "other"}, "the head of n"),
    ],
)
def test_a_new_release_matters_only_if_it_changes_this_decision(model, fields, words):
    identity = {"release": "1", "fingerprint": "f", "hardware": "h"}
    old = {"name": "n", "model": identity, "decision_version": "d", "policy_version": "p"}
    assert what_changed(old, old | fields | {"model": identity | {"release": "2"} | model}) == words
