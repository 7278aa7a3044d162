"""States that are answered from their words, and skip the model."""

import json
import shutil
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from dataclasses import replace
from itertools import repeat
from unittest.mock import patch

import pytest

from logitgate import client
from logitgate.bulk.bench import single_call_ms
from logitgate.bulk.rows import read_rows
from logitgate.client.bodies import encode
from logitgate.client.transports import LocalTransport
from logitgate.evidence.heads import head_path
from logitgate.evidence.probes import THROUGH_MODEL, probe_rows
from logitgate.evidence.run_file import read_run
from logitgate.models import local
from logitgate_adapter.contract.settings import Settings
from logitgate_adapter.contract.telemetry import Telemetry
from logitgate_adapter.engine import scheduler
from logitgate_adapter.engine.head import Head
from logitgate_adapter.llama.model import Context
from tests.support.processes import ROOT, logitgate
from tests.support.waiting import wait_until
from tests.support.word_counter import (
    WordCounter,
    edit_decision,
    labelled,
    own_word,
    write_learned,
)

PROBE = probe_rows("intent")[0]
ROWS = labelled(850)
ROWS += [(f"{PROBE['state']} {own_word(-at)}", "billing") for at in range(1, 25)]
[(CLEAR, _)], VAGUE = labelled(1, start=3000), "Could somebody ring me back?"


@pytest.fixture(scope="module")
def certified(embedding, tmp_path_factory):
    folder = tmp_path_factory.mktemp("words")
    write_learned(shutil.copytree(ROOT / "manifests", folder / "manifests"), ROWS)
    ran = logitgate("certify", "intent", "--model", "minilm-l6", cwd=folder)
    assert ran.returncode == 0 and "skip the model" in ran.stdout, ran.stdout + ran.stderr
    return replace(embedding, manifests=folder / "manifests")


@pytest.fixture(scope="module")
def service(certified):
    return local.start_service(certified, Settings(threads=1), Telemetry(None))


@pytest.fixture(scope="module")
def transport(service):
    with closing(LocalTransport(service)) as transport:
        yield transport


@pytest.fixture(scope="module")
def evidence(certified):
    [path] = certified.manifests.glob("evidence/intent/*.jsonl")
    return read_run(path)


def row(state, id="1", **keys):
    return {"id": id, "name": "intent", "state": state, "synthetic": True, **keys}


def test_the_server_gives_each_case_the_answer_that_was_certified(transport, evidence):
    results = [client.decide(transport, row(state)) for state, _ in ROWS]
    paths = set()
    for case in evidence.cases:  # Evidence keeps nine decimals of a confidence.
        alike = (it for it in results if abs(it["confidence"] - case.confidence) < 2e-9)
        skipped = {(it["choice"], it["familiarity"]): it["skipped_model"] for it in alike}
        paths.add(skipped[case.chosen, case.familiarity])
    assert paths == {True, False}


def test_a_skipped_row_is_automated_and_costs_no_tokens(transport):
    clear, vague = (client.decide(transport, row(it)) for it in (CLEAR, VAGUE))
    assert (clear["skipped_model"], clear["input_tokens"], clear["reason"]) == (
        True,
        0,
        "certified",
    )
    assert not vague["skipped_model"] and vague["input_tokens"] and vague["action"] == "review"
    assert clear.keys() == vague.keys()


def test_a_group_changes_neither_who_skips_nor_any_score(transport):
    def outcome(result):
        return result["skipped_model"], result["option_logits"], result["reason"]

    for states in ([CLEAR, VAGUE, CLEAR], [CLEAR, CLEAR]):
        rows = [row(state, str(at)) for at, state in enumerate(states)]
        grouped = transport.send(encode({"decisions": rows})).json()["results"]
        assert [*map(outcome, grouped)] == [outcome(client.decide(transport, it)) for it in rows]


def test_a_skipped_row_is_answered_while_the_models_queue_is_full(transport, service, monkeypatch):
    released, embed = threading.Event(), Context.embed
    monkeypatch.setattr(Context, "embed", lambda *a, **k: released.wait(20) and embed(*a, **k))
    monkeypatch.setattr(scheduler, "MAX_QUEUED_REQUESTS", 1)
    with ThreadPoolExecutor(1) as caller:
        caller.submit(client.decide, transport, row(VAGUE))
        wait_until(lambda: service.scheduler.queued)
        assert transport.send(encode({"decision": row(VAGUE)})).json()["code"] == "overloaded"
        for state in (CLEAR, CLEAR + " " * 3000):
            assert client.decide(transport, row(state))["choice"] == "billing"
        released.set()


def test_sure_words_do_not_make_a_strange_state_familiar(transport):
    among_strange = f"{CLEAR} " + " ".join(own_word(f"strange {at}")[:6] for at in range(40))
    assert not client.decide(transport, row(among_strange))["skipped_model"]
    too_long = client.decide(transport, row(f"{CLEAR} " * 50))
    assert (too_long["skipped_model"], too_long["reason"]) == (True, "unfamiliar_state")


def test_a_probe_goes_through_the_model_however_sure_its_words_are(transport, evidence):
    assert client.decide(transport, PROBE)["skipped_model"]
    probed = client.decide(transport, PROBE | THROUGH_MODEL)
    assert not probed["skipped_model"]
    assert tuple(probed["option_logits"]) == evidence.header.probes[PROBE["id"]]


def test_bench_takes_its_limit_from_calls_that_the_model_reads(transport):
    with patch.object(Context, "embed", autospec=True, side_effect=Context.embed) as embed:
        single_call_ms(transport, repeat(row(CLEAR)))
    assert embed.call_count == 5


def test_a_files_rows_keep_their_marks_and_lose_other_keys(tmp_path):
    marked = row(CLEAR, skip_model=False)
    (path := tmp_path / "rows.jsonl").write_text(json.dumps(marked | {"email": "a@example.org"}))
    assert read_rows(path, {}) == [marked]


@pytest.mark.parametrize(
    ("keys", "cause"),
    [
        ({"skip_model": False, "synthetic": False}, "does not cover"),
        ({"skip_model": 0}, "or false"),
    ],
)
def test_live_traffic_cannot_choose_its_path(transport, keys, cause):
    with pytest.raises(client.RefusedError, match=cause):
        client.decide(transport, row(CLEAR, **keys))


@pytest.mark.parametrize("lost", ["first.weights", "first.scale", "first.bias", "words.hashes"])
def test_a_head_without_a_part_of_its_first_reading_is_refused(service, lost):
    file = service.scorer.heads["intent"].file
    with pytest.raises(ValueError, match="not a whole head"):
        Head(file._replace(arrays={name: it for name, it in file.arrays.items() if name != lost}))


def test_no_state_skips_if_only_the_model_can_tell_the_options_apart(manifests):
    labels = dict(labelled(900, clues=0))

    class Knowing(WordCounter):
        def features_of(self, state):
            return super().features_of(f"{labels.get(state)} " * 3 + state)

    write_learned(manifests, labels.items())
    found = Knowing(manifests).certify()
    assert found.certificate.policy.threshold and not found.head.info.words_first


def test_no_state_skips_if_the_cases_are_too_few_to_show_a_loss(manifests):
    write_learned(manifests, labelled(360))
    assert not WordCounter(manifests).certify().head.info.words_first


def test_no_state_skips_if_a_single_error_would_cost_much_of_the_automation(manifests):
    """Many states have no clue, and each error more that is allowed admits only a few of them."""
    write_learned(manifests, labelled(250) + labelled(650, start=250, clues=0), max_error="2%")
    assert not WordCounter(manifests).certify().head.info.words_first


def test_only_a_stricter_bound_chooses_the_share_again(manifests):
    def bound_of_rule(max_error):
        edit_decision(manifests, max_error=max_error)
        head = (found := WordCounter(manifests).certify()).head
        path = head_path(manifests, "intent", head.info.model_sha256, head.info.prompt)
        if found.new_head:
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_bytes(found.new_head)
        return head.info.words_first.bound

    write_learned(manifests, ROWS)
    assert [*map(bound_of_rule, (0.1, 0.2, 0.05))] == [0.1, 0.1, 0.05]
