import hashlib
import json

import pytest
import yaml

from logitgate.errors import InputError
from logitgate.manifest import load_manifest
from logitgate.manifest.edit import apply_changes
from tests.support.file_server import Answer
from tests.support.hub import COMMIT, plausible_gguf, publish
from tests.support.processes import logitgate, logitgate_here

MODEL = plausible_gguf()
SHA256 = hashlib.sha256(MODEL).hexdigest()
IMAGE = b'{"schemaVersion": 2}'


@pytest.fixture
def pin(web, manifests, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("HF_ENDPOINT", web.url)
    monkeypatch.setenv("LOGITGATE_CACHE", str(tmp_path / "cache"))
    publish(web, "org/repo", {"m.gguf": MODEL})
    return lambda *arguments: logitgate_here(capsys, "pin", *arguments, "--manifests", manifests)


def test_rolling_a_hub_model_changes_its_own_lines_and_stores_nothing(pin, manifests):
    before = (manifests / "models.yaml").read_text().splitlines()
    assert pin("qwen3.5-4b", "hf://org/repo/m.gguf").returncode == 0
    after = (manifests / "models.yaml").read_text().splitlines()
    assert [new.strip() for old, new in zip(before, after, strict=True) if old != new] == [
        f"source: hf://org/repo@{COMMIT}/m.gguf",
        f"sha256: {SHA256}",
        f"bytes: {len(MODEL)}",
        "license: mit",
    ]
    assert not (manifests.parent / "cache").exists()
    assert json.loads(pin("qwen3.5-4b", "--json").stdout)["changed"] is False


def test_pin_completes_an_entry_that_validate_refuses(pin, manifests):
    with (manifests / "models.yaml").open("a") as file:
        file.write("  new:\n    source: hf://org/repo@main/m.gguf  # why\n    sha256:\n# end\n")
    assert pin("new").returncode == 0
    assert load_manifest(manifests).models["new"].sha256 == SHA256
    assert "m.gguf  # why\n" in (manifests / "models.yaml").read_text()


def test_a_converted_model_that_becomes_a_gguf_loses_its_conversion(pin, manifests):
    assert pin("flan-t5-base", "hf://org/repo/m.gguf").returncode == 0
    model = load_manifest(manifests).models["flan-t5-base"]
    assert (model.convert, model.prompt) == (None, "direct-options-v1")
    assert "# A real causal model" in (manifests / "models.yaml").read_text()


def test_other_sources_are_hashed_and_need_a_licence(pin, manifests, web, tmp_path):
    web.routes["/m.gguf"] = Answer(MODEL)
    (tmp_path / "mine.gguf").write_bytes(MODEL)
    refused = pin("web", f"{web.url}/m.gguf")
    assert refused.returncode == 2 and "--license" in refused.stderr
    for name, source in {"web": f"{web.url}/m.gguf", "local": "mine.gguf"}.items():
        assert pin(name, source, "--license", "mit").returncode == 0
        assert load_manifest(manifests).models[name].sha256 == hashlib.sha256(MODEL).hexdigest()
    assert load_manifest(manifests).models["local"].source == "../mine.gguf"
    fetched = logitgate("fetch", "local", "--manifests", manifests).stdout.strip()
    assert (tmp_path / "mine.gguf").samefile(fetched)


def test_an_embedding_model_gets_the_prompt_that_suits_it(embedding, pin, manifests):
    assert pin("mine", embedding.gguf, "--license", "apache-2.0").returncode == 0
    assert load_manifest(manifests).models["mine"].prompt == "embedding-v2"


def test_a_runtime_gets_the_digest_that_its_tag_points_at(pin, manifests, web):
    challenge = {"WWW-Authenticate": f'Bearer realm="{web.url}/token",service="gallery"'}
    docker_v2 = {"Content-Type": "application/vnd.docker.distribution.manifest.v2+json"}
    web.routes["/token"] = Answer(b'{"token": "anonymous"}')
    web.routes["/v2/dlc/llama-cpp-arm64/manifests/v1"] = lambda request: (
        Answer(IMAGE, headers=docker_v2)
        if request.headers["Authorization"] == "Bearer anonymous"
        else Answer(status=401, headers=challenge)
    )
    for name in ("graviton", "next"):
        assert pin(name, f"{web.host}/dlc/llama-cpp-arm64:v1").returncode == 0
        manifest = load_manifest(manifests)
        assert manifest.runtimes[name].digest == "sha256:" + hashlib.sha256(IMAGE).hexdigest()
        assert manifest.hardware(name) == "graviton"
    assert "graviton, not cpu" in pin("cpu", f"{web.host}/dlc/llama-cpp-arm64:v1").stderr


@pytest.mark.parametrize(
    ("arguments", "status", "message"),
    [
        ("qwen3.5-4b hf://org/absent/m.gguf", 1, "HTTP 404"),
        ("qwen3.5-4b hf://org/repo/absent.gguf", 2, "hf://org/repo/m.gguf"),
        ("cpu {host}/dlc/absent:v1", 1, "check the repository and the tag"),
        ("cpu {host}/dlc/llama-cpp", 2, "name the image and its tag"),
        ("m absent.gguf --license mit", 2, "is not a file"),
        ("qwen3.5-4b http://{host}/m.gguf", 2, "give it with --license"),
        ("cpu --upload s3://weights", 2, "apply only to a model"),
        ("unknown", 2, "name its source too"),
        ("a/b hf://org/repo/m.gguf", 2, "is not a name"),
        ("m hf://org/repo/m.gguf --prompt plain", 2, 'did you mean "plain-v1"?'),
    ],
)
def test_a_failed_pin_leaves_the_files_alone(pin, manifests, web, arguments, status, message):
    before = {path: path.read_bytes() for path in manifests.glob("*.yaml")}
    failed = pin(*arguments.format(host=web.host).split())
    assert failed.returncode == status and message in failed.stderr
    assert {path: path.read_bytes() for path in before} == before


@pytest.mark.parametrize(
    ("before", "after"),
    [
        ("models:\n  m:\n    a: 1 # c\n", "models:\n  m:\n    a: x # c\n    b: 2\n"),
        ("models:\n    m:\n        b: '2'", "models:\n    m:\n        b: '2'\n        a: x"),
        ("models:  # none\n# end\n", "models:  # none\n  m:\n    a: x\n    b: 2\n# end\n"),
        ("models:\n  m: {a: y, bytes: 3} # c\n", "models:\n  m: {a: x, bytes: 3, b: 2} # c\n"),
        ("models: {}\n", "models: {m: {a: x, b: 2}}\n"),
        (
            "\ufeffmodels:\r\n  m:\r\n    a: é\r\n",
            "\ufeffmodels:\r\n  m:\r\n    a: x\r\n    b: 2\r\n",
        ),
    ],
)
def test_an_edit_keeps_the_files_own_style(tmp_path, before, after):
    path = tmp_path / "models.yaml"
    path.write_bytes(before.encode())
    apply_changes(path, {"models": {"m": {"a": "x", "b": 2}}})
    assert path.read_bytes().decode() == after


@pytest.mark.parametrize("text", ["0123456", "58899e0", "no", "a: b # c"])
def test_text_that_looks_like_something_else_is_quoted(tmp_path, text):
    apply_changes(tmp_path / "new.yaml", {"key": text})
    assert (tmp_path / "new.yaml").read_text() == f"version: 1\nkey: '{text}'\n"
    assert yaml.safe_load((tmp_path / "new.yaml").read_text())["key"] == text


@pytest.mark.parametrize(
    "text", ["models:\n  m: &m\n    a: y\n  other: *m\n", "models:\n  m: {a: y, # why\n    b: z}\n"]
)
def test_an_edit_that_would_change_another_entry_or_lose_a_comment_is_refused(tmp_path, text):
    (tmp_path / "models.yaml").write_text(text)
    with pytest.raises(InputError, match="write this by hand"):
        apply_changes(tmp_path / "models.yaml", {"models": {"m": {"a": "x"}}})
    assert (tmp_path / "models.yaml").read_text() == text
