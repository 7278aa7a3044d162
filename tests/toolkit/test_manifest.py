import json
import re

import botocore.session
import jsonschema
import pytest
import yaml
from hypothesis import given, settings
from hypothesis import strategies as st
from pydantic import TypeAdapter

from logitgate.aws.instances import INSTANCE_TYPES
from logitgate.errors import FileError
from logitgate.manifest import load_manifest, load_model
from logitgate.manifest.json_schema import write_schemas
from logitgate.manifest.values import Region
from tests.support.processes import ROOT, logitgate

MODELS, RUNTIMES, DEV = "models.yaml", "runtimes.yaml", "environments/dev.yaml"
STAGING = "environments/staging.yaml"
COMMIT = "4168f45a16a1290d65a4ec0fa312ae917a4c15d6"
SHA256 = "13c16f426047e2de38cd075bdade4a7bcbc8c774384876f677740cda65f8a983"
SOURCE = f"hf://bartowski/Qwen_Qwen3.5-4B-GGUF@{COMMIT}/Qwen_Qwen3.5-4B-Q4_K_M.gguf"
POOL = "[ml.c6i.2xlarge]"
SHIPPED = load_manifest(ROOT / "manifests")


def edit(path, old, new):
    """Returns the line on which the replacement ends."""
    before, found, after = path.read_text().partition(old)
    assert found
    path.write_text(before + new + after)
    return (before + new).count("\n") + 1


def detach_dev(manifests):
    """An environment that promotes from dev would have to name its account and region too."""
    edit(manifests / STAGING, "promote_from: dev", "")


def problems(folder):
    with pytest.raises(FileError) as failure:
        load_manifest(folder)
    return failure.value.problems


def test_the_shipped_manifests_hold_the_promised_models_and_endpoints():
    fetched = {
        "flan-t5-base",
        "flan-t5-large",
        "smollm2-135m",
        "smollm2-1.7b",
        "minilm-l6",
        "multilingual-minilm",
    }
    recorded = {"qwen3.5-4b", "qwen3.5-2b", "qwen3.5-0.8b", "h2o-lightning-4b"}
    assert set(SHIPPED.models) == fetched | recorded
    endpoints = {name: list(env.endpoints) for name, env in SHIPPED.environments.items()}
    assert endpoints == {"dev": ["cpu"], "staging": ["cpu", "gpu"], "prod": ["cpu", "gpu"]}
    assert [name for name, it in SHIPPED.environments.items() if it.retains(name)] == ["prod"]


@pytest.mark.parametrize(
    ("file", "old", "new", "expected"),
    [
        (DEV, "instances:", "instance:", 'unknown key "instance"; did you mean "instances"?'),
        (DEV, "version: 1", "version: 1\ncolour: red", 'unknown key "colour"; choose from '),
        (DEV, POOL, POOL + "\n    server: {cache: 1}", 'cpu.server: unknown key "cache"; did you'),
        (DEV, "runtime: cpu", "runtime: cpu\n    runtime: cuda", "twice, on lines 7 and 8"),
        (DEV, "version: 1", "version: 2", "reads format 1"),
        (DEV, "model: qwen3.5-4b", "model: qwen3.5-4B", 'did you mean "qwen3.5-4b"?'),
        (DEV, "model: qwen3.5-4b", "model:", "cpu.model: this has no value"),
        (DEV, "runtime: cpu", "runtime: graviton", "add it with logitgate pin graviton"),
        (DEV, POOL, "[ml.g6.xlarge]", "ml.g6.xlarge cannot run this endpoint's cpu image"),
        (DEV, POOL, "[ml.c7i.xlarge, ml.c8g.xlarge]", "ml.c8g.xlarge cannot run"),
        (DEV, POOL, "[ml.c6g.xlarge]", "needs Graviton3; use c7g or c8g"),
        (DEV, POOL, "[c7i.xlarge]", 'did you mean "ml.c7i.xlarge"?'),
        (DEV, POOL, "\n      - ml.c7i.xlarge\n      - ml.c7i.xlarge", "is listed twice"),
        (DEV, POOL, "[]", "SageMaker takes 1 to 5 types"),
        (DEV, POOL, str([f"ml.c7i.{n}xlarge" for n in (2, 4, 8, 12, 16, 24)]), "takes 1 to 5"),
        (DEV, POOL, "ml.c7i.xlarge", "write a list here"),
        (DEV, POOL, "[ml.c7i.xlarge, ml.c7i.large]", "5.3 GiB and ml.c7i.large has 4"),
        (DEV, POOL, POOL + "\n    scaling: {min: 3, max: 2}", "max 2 is below min 3"),
        (DEV, POOL, POOL + "\n    scaling: {min: -1}", '"-1" is too small'),
        (DEV, "  cpu:", "  My_CPU:", "use lower-case letters"),
        (DEV, "version: 1", "version:\xa01", "replace the non-breaking space"),
        (DEV, "  cpu:", "\tcpu:", "use spaces, not tabs"),
        (DEV, "version: 1", "version: 1\naccount: 1234", "write its 12 digits"),
        (DEV, "version: 1", "version: 1\nretain: maybe", "neither true nor false"),
        (DEV, "version: 1", "version: 1\nhub_token_secret: hf_" + "a" * 34, "never the token"),
        (MODELS, COMMIT, "main", 'qwen3.5-4b.source: "main" is a branch'),
        (MODELS, COMMIT, COMMIT[:7], "pin its 40-character commit"),
        (MODELS, SHA256, SHA256[:12], "(12 characters) is not 64 hexadecimal digits"),
        (MODELS, "3013027808", "3 GB", "is not a whole number"),
        (MODELS, "direct-options-v1", "direct-option-v1", 'did you mean "direct-options-v1"?'),
        (MODELS, SOURCE, f"hf://org/repo@{COMMIT}", "this names no file"),
        (MODELS, SOURCE, "http://example.com/m.gguf", "http:// is not supported"),
        (MODELS, SOURCE, "https://me:secret@example.com/m.gguf", "holds credentials"),
        (MODELS, SOURCE, "https://example.com/m.gguf?a=1&X-Amz-Signature=2", "URL is signed"),
        (DEV, "version: 1", "version: 1\nhub_token_secret: null", "for none, remove the key"),
        (DEV, "version: 1", "version: 1\nregion: us-esat-1", "is not a region"),
        (MODELS, SOURCE, "s3://bucket/*", "would widen its grant"),
        (MODELS, SOURCE, "s3://bucket/m-00001-of-00002.gguf", "one shard of a split model"),
        (RUNTIMES, "sha256:1f19", "1f19", 'is not "sha256:" and 64'),
        (RUNTIMES, "server-sagemaker-cpu", "server-sagemaker-cuda", "is for cuda, not cpu"),
    ],
)
def test_a_fault_gives_one_problem_with_its_file_line_and_fix(manifests, file, old, new, expected):
    if "account" in new or "region" in new:
        detach_dev(manifests)
    line = edit(manifests / file, old, new)
    [problem] = problems(manifests)
    assert (problem.file, problem.line) == (str(manifests / file), line)
    assert expected in problem.message


def test_no_fault_hides_another(manifests):
    edit(manifests / MODELS, COMMIT, "main")
    edit(manifests / MODELS, SHA256, "abc")
    edit(manifests / DEV, POOL, "[ml.c7i.large, ml.g5.xlarge, ml.nope]\n    extra: 1")
    (manifests / "environments/prod.yaml").write_text("endpoints: [")
    expected = ["needs about", "cannot run", "ml.nope", '"extra"', "not YAML", '"main"', '"abc"']
    messages = [problem.message for problem in problems(manifests)]
    assert [sum(text in message for message in messages) for text in expected] == [1] * 7
    assert len(messages) == 7


@pytest.mark.parametrize(
    ("source", "gb", "refusal"),
    [
        (SOURCE, 50, None),
        (SOURCE, 70, r"70\.0 GB.*\b50\b.*smaller"),
        ("s3://models/model.tar.gz", 30, r"\b25\b.*archive.*GGUF"),
    ],
)
def test_a_model_must_fit_the_disk_of_the_build_that_stores_it(manifests, source, gb, refusal):
    for name in ("staging", "prod"):
        (manifests / f"environments/{name}.yaml").unlink()
    (manifests / "pipeline.yaml").unlink(missing_ok=True)
    edit(manifests / DEV, POOL, "[ml.r7i.8xlarge]")
    edit(manifests / MODELS, SOURCE, source)
    edit(manifests / MODELS, "3013027808", str(gb * 10**9))
    if refusal:
        [problem] = problems(manifests)
        assert re.search(refusal, problem.message)
    else:
        assert load_manifest(manifests).models["qwen3.5-4b"].bytes == gb * 10**9


def test_a_model_must_fit_the_smallest_gpu(manifests):
    detach_dev(manifests)
    (manifests / DEV).unlink()
    edit(manifests / MODELS, "3013027808", "16_000_000_000")
    found = [problem.message for problem in problems(manifests)]
    assert len(found) == 2 and all("ml.g4dn.xlarge has 14 on its GPU" in text for text in found)


def test_a_local_model_serves_the_laptop_alone(manifests):
    edit(manifests / MODELS, SOURCE, "weights/mine.gguf")
    found = problems(manifests)
    assert found and all("logitgate pin qwen3.5-4b --upload" in it.message for it in found)
    assert load_model(manifests, "qwen3.5-4b").source == "weights/mine.gguf"


def test_names_that_would_collide_in_aws_are_refused(manifests):
    text = (manifests / DEV).read_text()
    (manifests / "environments/dev-eu.yaml").write_text(text)
    (manifests / "environments/prod.yml").write_text(text)
    (manifests / "environments/QA 1.yaml").write_text(text)
    edit(manifests / DEV, "  cpu:", "  eu-cpu:")
    found = "\n".join(map(str, problems(manifests)))
    for expected in ("also makes logitgate-dev-eu-cpu", "this environment too", "rename the file"):
        assert expected in found


@pytest.mark.parametrize("name", ["yes", "no", "on", "null", "010", "58899e0"])
def test_text_that_yaml_would_reinterpret_stays_text(manifests, name):
    edit(manifests / MODELS, "qwen3.5-2b:", f"{name}:")
    edit(manifests / MODELS, SHA256, "0" + "1" * 63)
    edit(manifests / DEV, "qwen3.5-4b", name)
    detach_dev(manifests)
    edit(manifests / DEV, "version: 1", "version: 1\naccount: 012345670123")
    manifest = load_manifest(manifests)
    assert manifest.environments["dev"].endpoints["cpu"].model == name
    assert manifest.environments["dev"].account == "012345670123"
    assert manifest.models["qwen3.5-4b"].sha256 == "0" + "1" * 63


@pytest.mark.parametrize(
    "save",
    [
        lambda text: text.encode("utf-8-sig"),
        lambda text: text.encode("utf-16"),
        lambda text: text.replace("\n", "\r\n").encode(),
        lambda text: ("---\n" + text.replace("\n", "  \n\n")).encode(),
        lambda text: text.replace(SHA256, SHA256.upper()).encode(),
    ],
    ids=["bom", "utf-16", "crlf", "blank-lines", "upper-case-checksum"],
)
def test_files_read_the_same_however_they_were_saved(manifests, save):
    for path in manifests.rglob("*.yaml"):
        path.write_bytes(save(path.read_text()))
    assert load_manifest(manifests) == SHIPPED


def test_anchors_and_merges_work(manifests):
    edit(manifests / DEV, "  cpu:", "  cpu: &cpu")
    edit(manifests / DEV, POOL, POOL + "\n  small:\n    model: qwen3.5-2b\n    <<: *cpu")
    small = load_manifest(manifests).environments["dev"].endpoints["small"]
    assert (small.model, small.instances) == ("qwen3.5-2b", ("ml.c6i.2xlarge",))


@pytest.mark.parametrize(
    ("content", "expected"),
    [
        (b"", "holds no keys"),
        (b"version: 1 # caf\xe9", "save the file as UTF-8"),
        (b"#" * (2 << 20), "over 1 MiB"),
        (b"a: &a [*a]", "nest without end"),
        (b"a: " + b"[" * 5000, "nest without end"),
        (
            b"a0: &a0 [x]\n"
            + b"".join(b"a%d: &a%d [%s]\n" % (n + 1, n + 1, b"*a%d," % n * 9) for n in range(9)),
            "use fewer aliases",
        ),
    ],
    ids=["empty", "latin-1", "huge", "loop", "deep", "alias-bomb"],
)
def test_an_unreadable_file_gives_one_problem(manifests, content, expected):
    (manifests / MODELS).write_bytes(content)
    [problem] = problems(manifests)
    assert expected in problem.message


@settings(max_examples=150)
@given(st.data())
def test_any_value_anywhere_gives_a_manifest_or_problems(manifests, data):
    file = data.draw(st.sampled_from([MODELS, RUNTIMES, DEV]))
    original = (ROOT / "manifests" / file).read_text()
    document = parent = yaml.safe_load(original)
    key = data.draw(st.sampled_from(list(parent)))
    while isinstance(parent[key], dict) and data.draw(st.integers(0, 4)):
        parent = parent[key]
        key = data.draw(st.sampled_from([*parent]))
    scalars = st.none() | st.integers() | st.text(max_size=5) | st.sampled_from(["~x/y", "s3://"])
    keys = st.sampled_from(["min", "inputs", "model", "server", "convert", "[key]", ""])
    nested = st.recursive(scalars, lambda inner: st.lists(inner) | st.dictionaries(keys, inner))
    parent[data.draw(st.just(key) | keys)] = data.draw(nested)
    (manifests / file).write_text(yaml.safe_dump(document))
    try:
        assert load_manifest(manifests).environments.keys() == SHIPPED.environments.keys()
    except FileError as error:
        assert all(problem.line >= 1 and problem.message for problem in error.problems)
    finally:
        (manifests / file).write_text(original)


def test_a_misspelt_folder_is_not_passed_over(manifests):
    (manifests / "environments").rename(manifests / "enviroments")
    [problem] = problems(manifests)
    assert 'rename it to "environments"' in problem.message


def test_every_region_of_sagemaker_is_accepted():
    session = botocore.session.get_session()
    for partition in session.get_available_partitions():
        for region in session.get_available_regions("sagemaker", partition):
            assert TypeAdapter(Region).validate_python(region) == region


def test_every_instance_type_is_one_that_sagemaker_hosts():
    service = botocore.session.get_session().get_service_model("sagemaker")
    assert set(INSTANCE_TYPES) <= set(service.shape_for("ProductionVariantInstanceType").enum)


def test_the_editor_schemas_are_current_and_judge_the_shipped_files(tmp_path):
    write_schemas(tmp_path)
    for path in (ROOT / "manifests").rglob("*.yaml"):
        linked = path.parent / path.read_text().splitlines()[0].partition("$schema=")[2]
        assert linked.read_text() == (tmp_path / linked.name).read_text(), "run make schemas"
        validator = jsonschema.Draft202012Validator(json.loads(linked.read_text()))
        document = yaml.safe_load(path.read_text())
        validator.validate(document)
        assert not validator.is_valid(document | {"unknown": 1})


def test_validate_reports_as_text_and_as_json(manifests):
    assert logitgate("validate", "--manifests", manifests).returncode == 0
    line = edit(manifests / MODELS, COMMIT, "main")
    text = logitgate("validate", "--manifests", manifests)
    assert text.returncode == 2 and text.stderr.startswith(f"{manifests / MODELS}:{line}: ")
    as_json = logitgate("validate", "--manifests", manifests, "--json")
    assert as_json.returncode == 2
    assert [problem["line"] for problem in json.loads(as_json.stdout)["problems"]] == [line]
