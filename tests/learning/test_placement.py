"""Which endpoints serve a decision, and what follows from that."""

import json
import re

import pytest

from logitgate.errors import FileError
from logitgate.manifest import load_manifest
from logitgate.manifest.edit import apply_changes
from logitgate.promotion.each_pool import plan_candidates
from logitgate.releases import release_of
from logitgate.releases.gaps import requirements
from tests.support.word_counter import POOL, WordCounter, labelled, write_learned

GUARD = {"model": "qwen3.5-4b", "runtime": "cuda", "instances": ["ml.g6.xlarge"]}


@pytest.fixture
def folder(manifests):
    """live/router is an embedding model and live/guard takes prompts. Only `intent` is learned."""
    write_learned(manifests, labelled(300))
    options = [{"id": name, "description": name} for name in ("allow", "deny")]
    (manifests / "decisions/safe.yaml").write_text(
        json.dumps({"question": "?", "options": options})
    )
    place(manifests, guard=GUARD)
    return manifests


def place(folder, **endpoints):
    apply_changes(folder / "environments/live.yaml", {"endpoints": endpoints})


def served(folder):
    manifest = load_manifest(folder)
    releases = {name: release_of(manifest, "live", name) for name in ("router", "guard")}
    return {name: [it.name for it in release.decisions] for name, release in releases.items()}


def needed(folder):
    return {(it.decision, it.endpoint) for it in requirements(load_manifest(folder), "live")}


def test_by_default_a_learned_decision_goes_where_it_has_a_head(folder, run):
    assert served(folder) == {"router": [], "guard": ["safe"]}
    assert needed(folder) == {("intent", "router"), ("intent", "guard"), ("safe", "guard")}
    assert re.search("live.*intent.*add.*not_served", run("gate", "live").stdout)
    WordCounter(folder).certify().save(folder)
    assert served(folder) == {"router": ["intent"], "guard": ["safe"]}
    assert needed(folder) == {("intent", "router"), ("safe", "guard")}


def test_a_decision_that_was_tried_on_another_model_needs_no_gpu(folder):
    WordCounter(folder).certify(pool=None).save(folder)
    place(folder, router={"decisions": []})
    assert needed(folder) == {("safe", "guard")}


@pytest.mark.parametrize("file", ["models.yaml", "environments/live.yaml"])
def test_a_roll_cannot_drop_a_learned_decision_from_an_endpoint_without_a_list(folder, file):
    WordCounter(folder).certify().save(folder)
    edits = {
        "models.yaml": {"models": {"minilm-l6": {"sha256": "b" * 64}}},
        "environments/live.yaml": {"endpoints": {"router": {"model": "flan-t5-base"}}},
    }
    apply_changes(folder / file, edits[file])
    assert "intent" not in served(folder)["router"]
    assert {it for it in needed(folder) if it[0] == "intent"} == {("intent", "router")}


def test_a_list_decides_the_release_the_gate_and_the_candidates(folder, run):
    place(folder, router={"decisions": ["intent"]}, guard={"decisions": []})
    WordCounter(folder).certify().save(folder)
    assert served(folder) == {"router": ["intent"], "guard": []}
    pools = plan_candidates(load_manifest(folder), "live")
    assert {it.instance_type: it.decisions for it in pools} == {
        POOL: ("intent",),
        "ml.g6.xlarge": (),
    }
    ran = run("gate", "live")
    assert ran.returncode == 0 and re.search("live.*safe.*add.*not_served", ran.stdout)
    assert re.search("live.*safe.*add.*not_served", run("validate").stderr)
    ran = run("certify", "safe", "--each-pool", "--in", "live")
    assert ran.returncode == 2 and re.search("safe.*endpoint's decisions", ran.stderr)


def test_validate_warns_of_a_missing_head_and_of_a_fallback_without_the_decision(folder, run):
    place(folder, router={"decisions": ["intent"], "fallback": "guard"})
    warnings = run("validate").stderr
    assert "logitgate certify intent --model minilm-l6" in warnings
    assert re.search("live/router.*guard.*intent", warnings)


@pytest.mark.parametrize(
    ("endpoint", "message"),
    [
        ({"decisions": ["intnet"]}, 'did you mean "intent"'),
        ({"decisions": ["intent", "intent"]}, "listed twice"),
        ({"decisions": ["safe"]}, "minilm-l6.*learned"),
        ({"decisions": "intent"}, "write a list here"),
        ({"decisions": [], "kind": "chat"}, "chat endpoint"),
    ],
)
def test_a_list_that_cannot_be_served_is_refused(folder, endpoint, message):
    place(folder, router=endpoint)
    with pytest.raises(FileError, match=rf"live.yaml:\d+: .*{message}"):
        load_manifest(folder)
