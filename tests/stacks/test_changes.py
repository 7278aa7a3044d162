"""An edit changes only what depends on it."""

import re
import shutil
from functools import partial

import pytest

from logitgate.manifest.edit import apply_changes
from tests.support.processes import ROOT

pytestmark = pytest.mark.rehearsal

NEW_PIN = {"source": f"hf://org/repo@{'1' * 40}/m.gguf", "sha256": "2" * 64, "bytes": 1234}
STAGING = ("ReleasegpuBuild",)


def simplify(manifests):
    """Leaves dev, and a prod that stands alone and has another model on its GPU."""
    (manifests / "environments/staging.yaml").unlink()
    apply_changes(
        manifests / "environments/prod.yaml", {"endpoints": {"gpu": {"model": "qwen3.5-2b"}}}
    )
    prod = manifests / "environments/prod.yaml"
    prod.write_text(re.sub("(promote_from|gate):.*", "", prod.read_text()))
    return manifests


@pytest.fixture(scope="module")
def before(synth, tmp_path_factory):
    folder = tmp_path_factory.mktemp("before") / "manifests"
    return synth(simplify(shutil.copytree(ROOT / "manifests", folder))).templates


@pytest.fixture
def changes(synth, manifests, before):
    """Makes an edit, and returns what CloudFormation would touch in each stack that differs."""
    simplify(manifests)

    def changes(file, edit):
        apply_changes(manifests / file, edit)
        after = synth(manifests).templates
        for name in ("dev/Storage", "prod/Storage"):
            assert after[name]["Outputs"] == before[name]["Outputs"] != {}
        assert not any("Export" in output for output in after["prod/Endpoints"]["Outputs"].values())
        return {
            name: touched(before[name]["Resources"], after[name]["Resources"])
            for name in before
            if before[name] != after[name]
        }

    return changes


def touched(before, after):
    """The resources that differ, and those that refer to one that is replaced in turn."""
    found = {name for name in before | after if before.get(name) != after.get(name)}
    for _ in after:
        found |= {
            name
            for name, resource in after.items()
            if any(f"'Fn::GetAtt': ['{other}'" in str(resource) for other in found)
        }
    return {name[:-8] for name in found}


def endpoint(name):
    parts = ("Model", "Config", "Endpoint", "rollbackerrors", "rollbacklatency", "NameParameter")
    scales = ["ScalableTarget"] * (name == "gpu")  # It refers to the endpoint, but stays as it is.
    return {f"Endpoint{name}{part}" for part in (*parts, *scales)} | {"RecordEntry"}


def test_a_new_pin_restages_that_model_alone_and_rebuilds_no_image(changes):
    assert changes("models.yaml", {"models": {"qwen3.5-2b": NEW_PIN}}) == {
        "prod/Endpoints": {*STAGING, *endpoint("gpu")}
    }


def test_a_pin_that_moves_to_s3_adds_only_its_own_grant(changes):
    assert changes("models.yaml", {"models": {"qwen3.5-2b": {"source": "s3://mine/m.gguf"}}}) == {
        "prod/Endpoints": {
            *STAGING,
            "BuildsStagingRoleDefaultPolicy",
            "RecordEntry",
            *endpoint("gpu"),
        }
    }


def test_a_new_base_image_rebuilds_that_runtime_alone(changes):
    assert changes("runtimes.yaml", {"runtimes": {"cuda": {"digest": "sha256:" + "3" * 64}}}) == {
        "prod/Endpoints": {"ImagecudaBuild", *STAGING, *endpoint("gpu")}
    }


def test_a_server_setting_builds_and_stages_nothing(changes):
    edit = {"endpoints": {"cpu": {"server": {"cache_mb": 10}}}}
    assert changes("environments/dev.yaml", edit) == {"dev/Endpoints": endpoint("cpu")}


def test_a_licence_or_an_unused_model_changes_nothing(changes):
    edit = {"models": {"qwen3.5-4b": {"license": "other"}, "qwen3.5-0.8b": NEW_PIN}}
    assert changes("models.yaml", edit) == {}


def test_removing_the_last_gpu_endpoint_keeps_every_export_and_repository(changes, manifests):
    prod = manifests / "environments/prod.yaml"
    prod.write_text(prod.read_text().partition("  gpu:")[0])
    found = changes("environments/prod.yaml", {})
    assert found["prod/Storage"] == {"StorageEndpointLogs"}
    assert endpoint("gpu") <= found["prod/Endpoints"] and endpoint("cpu") & found[
        "prod/Endpoints"
    ] == {"RecordEntry"}


def test_a_new_wording_or_head_replaces_only_the_fleets_that_serve_it(synth, learned):
    (learned / "environments/staging.yaml").unlink()
    (learned / "environments/prod.yaml").unlink()
    router = {"model": "minilm-l6", "runtime": "cpu", "instances": ["ml.c6i.xlarge"]}
    apply_changes(learned / "environments/dev.yaml", {"endpoints": {"router": router}})

    def fleets_replaced_by(edit):
        before = synth(learned).templates["dev/Endpoints"]["Resources"]
        edit()
        after = synth(learned).templates["dev/Endpoints"]["Resources"]
        return {name for name in touched(before, after) if name.endswith("Config")}

    files = synth(learned, nag=True).release_files("dev/Endpoints", "ReleaserouterBuild")
    [head], [shipped] = learned.glob("heads/triage/*"), files.glob("heads/*")
    assert shipped.read_bytes() == head.read_bytes()
    reworded = partial(apply_changes, learned / "decisions/route-ticket.yaml", {"question": "Who?"})
    assert fleets_replaced_by(reworded) == {"EndpointcpuConfig"}
    other = head.read_bytes()[:-1] + bytes([head.read_bytes()[-1] ^ 1])
    assert fleets_replaced_by(partial(head.write_bytes, other)) == {"EndpointrouterConfig"}
    head.write_bytes(other[:-9])
    with pytest.raises(SystemExit, match="is not a whole head"):
        synth(learned)
