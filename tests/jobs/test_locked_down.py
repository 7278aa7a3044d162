"""The jobs with mirrors and with a prebuilt image, and the commands that prepare for them."""

import configparser
import hashlib
import io
import json
import re
import subprocess
import tarfile

import pytest

from logitgate.manifest import load_manifest
from logitgate.manifest.edit import apply_changes
from logitgate.releases import ADAPTER_FOLDER
from logitgate.releases.build_inputs import image_inputs, model_input
from logitgate_build import docker_cli, image, pip_config
from logitgate_build.context import image_context, image_tag
from logitgate_build.docker import headers
from logitgate_build.errors import BuildError
from logitgate_build.mirrors import dnf_settings
from tests.support.file_server import Answer
from tests.support.hub import plausible_gguf
from tests.support.processes import logitgate_here

DIGEST, CONTEXT = "sha256:" + "d" * 64, image_context(ADAPTER_FOLDER)
TAG, COMMIT = image_tag(CONTEXT, DIGEST), "9b05354ec6fb58b4e665e9a39ebc40285c015638"
JOB = {
    "adapter": ADAPTER_FOLDER,
    "base": f"gallery.example.com/llama-cpp@{DIGEST}",
    "repository": "123456789012.dkr.ecr.us-east-1.amazonaws.com/logitgate/dev/cpu",
    "tag": TAG,
    "bucket": "ours",
}
MIRRORS = {
    "pull_from": f"registry.example.com/gallery/llama-cpp@{DIGEST}",
    "system_packages": "https://packages.example.com/al2023/$basearch/",
    "llama_source": "s3://ours/llama.tar.gz",
}
INDEX = "https://index.example.com/simple/"
CODEARTIFACT = "https://a-b-123456789012.d.codeartifact.eu-west-1.amazonaws.com/pypi/store/simple/"
PREBUILT = f"registry.example.com/logitgate@sha256:{'e' * 64}"
LABELS = {
    "org.opencontainers.image.version": TAG,
    "org.opencontainers.image.base.name": MIRRORS["pull_from"],
    "logitgate.packages": "cffi",
}
FILES = {
    name: hashlib.sha256(data).hexdigest()
    for name, data in CONTEXT.items()
    if name.startswith(("logitgate_adapter/", "requirements.txt"))
}


def archive(ref=COMMIT):
    packed = io.BytesIO()
    with tarfile.open(fileobj=packed, mode="w:gz") as tar:
        for name in ("src/llama.cpp", "include/llama.h"):
            tar.addfile(tarfile.TarInfo(f"llama.cpp-{ref}/{name}"))
    return packed.getvalue()


@pytest.fixture
def s3(aws, monkeypatch):
    """Also gives the job the variables of a project that has every mirror."""
    (s3 := aws.client("s3")).create_bucket(Bucket="ours")
    monkeypatch.setenv("LOGITGATE_REGISTRY_ADDRESS", "registry.example.com/gallery")
    monkeypatch.setenv("LOGITGATE_PYTHON_INDEX_ADDRESS", INDEX)
    for mirror in ("REGISTRY", "PYTHON_INDEX", "SYSTEM_PACKAGES"):
        monkeypatch.setenv(f"LOGITGATE_{mirror}_USERNAME", "me@corp")
        monkeypatch.setenv(f"LOGITGATE_{mirror}_PASSWORD", f"hush/{mirror}")
    return s3


def provenance(s3, tag=TAG):
    return json.load(s3.get_object(Bucket="ours", Key=f"images/{tag}.json")["Body"])


def test_mirrors_reach_the_build_as_secrets_and_the_tag_stays(docker_calls, s3, capsys):
    s3.put_object(Bucket="ours", Key="llama.tar.gz", Body=archive())
    image.build_image(**JOB, **MIRRORS)
    login, pull, built, *_, push = calls = docker_calls()
    assert (login["arguments"][-1], login["stdin"]) == ("registry.example.com", "hush/REGISTRY")
    assert pull["arguments"] == ["pull", MIRRORS["pull_from"]]
    assert push["arguments"] == ["push", f"{JOB['repository']}:{TAG}"]
    assert "//me%40corp:hush%2FPYTHON_INDEX@index.example.com/simple/\n" in built["secrets"]["pip"]
    (repo := configparser.RawConfigParser()).read_string(built["secrets"]["dnf"])
    found = [repo["mirror"][key] for key in ("baseurl", "password", "gpgcheck")]
    assert found == [MIRRORS["system_packages"], "hush/SYSTEM_PACKAGES", "1"]
    with tarfile.open(fileobj=io.BytesIO(built["secrets"]["headers"].encode("latin-1"))) as tar:
        assert tar.getnames() == [f"llama.cpp-{COMMIT}/include/llama.h"]

    log, record = capsys.readouterr().out, provenance(s3)
    assert log.count("****") == 2, "this docker prints its secrets"
    assert "hush" not in str([log, record, [call["arguments"] for call in calls]])
    assert (record["base"], record["mirrors"]["python_index"]) == (JOB["base"], INDEX)


def test_a_mirror_list_is_not_taken_for_a_repository():
    assert "\nmirrorlist=https://" in dnf_settings("https://a.example.com/mirror.list", None)


def test_the_registrys_login_goes_to_no_other_host(docker_calls, s3):
    docker_cli.pull(f"registry.example.com.example.org/llama-cpp@{DIGEST}")
    assert [call["arguments"][0] for call in docker_calls()] == ["pull"]


@pytest.mark.parametrize(
    ("body", "cause"), [(None, "cannot read s3://"), (b"\0" * 9, "is not llama.cpp's source")]
)
def test_an_unusable_copy_of_llama_cpp_names_the_command(docker_calls, s3, body, cause):
    if body:
        s3.put_object(Bucket="ours", Key="llama.tar.gz", Body=body)
    with pytest.raises(BuildError, match=f"{cause}.*run logitgate mirror"):
        image.build_image(**JOB, **MIRRORS)


@pytest.mark.parametrize(
    ("held", "recorded", "fits"),
    [
        (COMMIT, COMMIT, True),
        (COMMIT, COMMIT[:7], True),
        ("0.4.1", "v0.4.1", True),
        ("b10433", "b1043", False),
        ("f" * 40, COMMIT, False),
    ],
)
def test_mirrored_headers_must_be_of_the_runtimes_version(tmp_path, held, recorded, fits):
    (path := tmp_path / "headers").write_bytes(archive(held))
    url = f"https://example.com/archive/{recorded}.tar.gz"
    if fits:
        headers.check_version(path, url)
        headers.save_headers(path.as_uri(), tmp_path)
        assert (tmp_path / "llama.h").exists()
    else:
        with pytest.raises(SystemExit, match=f"holds llama.cpp-{held}; replace it with {url}"):
            headers.check_version(path, url)


def test_the_jobs_pip_gets_a_codeartifact_token_or_says_why_not(
    program, tmp_path, monkeypatch, capsys
):
    settings = tmp_path / "pip.conf"
    assert pip_config.main(settings) == 0 and not settings.exists()
    monkeypatch.setenv("LOGITGATE_PYTHON_INDEX_ADDRESS", CODEARTIFACT)
    asked = ["--domain=a-b", "--domain-owner=123456789012", "--region=eu-west-1"]
    program("aws", f"import sys; assert sys.argv[3:6] == {asked}; print('token')")
    assert pip_config.main(settings) == 0 and "https://aws:token@a-b-" in settings.read_text()
    program("aws", "import sys; sys.exit('AccessDenied')")
    assert pip_config.main(settings) == 1
    assert re.search("logitgate failed: .*a-b.*AccessDenied", capsys.readouterr().out)


def test_a_password_cannot_add_a_setting(s3, tmp_path, monkeypatch, capsys):
    monkeypatch.setenv("LOGITGATE_PYTHON_INDEX_PASSWORD", "hush\ntrusted-host = a")
    assert pip_config.main(tmp_path / "pip.conf") == 1
    said = capsys.readouterr().out
    assert "builds.python_index_secret" in said and "hush" not in said


def admit(monkeypatch, labels=LABELS, files=FILES):
    monkeypatch.setenv("IMAGE_CONFIG", json.dumps({"Labels": labels}))
    monkeypatch.setenv("PROGRAM_OUTPUT", json.dumps({"files": files}))
    image.admit_prebuilt_image(**JOB | {"tag": f"eeee-{TAG}"}, pull_from=PREBUILT)


def test_a_prebuilt_image_is_tested_recorded_and_pushed(docker_calls, s3, monkeypatch):
    admit(monkeypatch)
    *_, tested, _, _, push = (call["arguments"] for call in docker_calls())
    assert (tested[-2:], push[1]) == ([PREBUILT, "self-test"], f"{JOB['repository']}:eeee-{TAG}")
    record = provenance(s3, f"eeee-{TAG}")
    assert (record["prebuilt"], record["base"], record["context"]) == (PREBUILT, JOB["base"], TAG)


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"labels": None}, r"not built.*build\.sh"),
        (
            {"labels": LABELS | {"org.opencontainers.image.version": "0" * 32}},
            f"{'0' * 32}.*{TAG}",
        ),
        (
            {"labels": LABELS | {"org.opencontainers.image.base.name": "a.example.com/b:v1"}},
            f"a.example.com/b:v1.*{DIGEST}",
        ),
        ({"files": FILES | {"logitgate_adapter/wire.py": "0"}}, "in logitgate_adapter/wire.py;"),
        ({"files": FILES | {"logitgate_adapter/more.py": "0"}}, "in logitgate_adapter/more.py;"),
        ({}, "self-test gave the logits"),
    ],
)
def test_any_other_prebuilt_image_is_refused(docker_calls, s3, monkeypatch, change, cause):
    monkeypatch.setenv("SELF_TEST_LOGITS", "[0, 0]")
    with pytest.raises(BuildError, match=cause):
        admit(monkeypatch, **change)
    assert "push" not in [call["arguments"][0] for call in docker_calls()]
    assert not s3.list_objects_v2(Bucket="ours")["KeyCount"]


def test_a_written_context_builds_as_codebuild_does(docker_calls, manifests, tmp_path, capsys):
    folder, runtime = tmp_path / "it's here", load_manifest(manifests).runtimes["cpu"]
    command = ["image-context", "cpu", folder, f"--manifests={manifests}"]
    assert logitgate_here(capsys, *command).returncode == 0
    subprocess.run(["sh", folder / "build.sh", "ours:1", "--pull"], input=b"", check=True)
    base, tag = f"{runtime.repository}@{runtime.digest}", image_tag(CONTEXT, runtime.digest)
    image.build_image(**JOB | {"base": base, "tag": tag, "bucket": None})
    theirs, _, ours, *_ = (call["arguments"] for call in docker_calls())
    assert theirs == [*ours[:-2], "--tag=ours:1", "--pull", str(folder)]
    assert all((folder / name).read_bytes() == data for name, data in CONTEXT.items())
    again = logitgate_here(capsys, *command)
    assert again.returncode == 2 and re.search("it's here.*empty", again.stderr)


def test_mirror_copies_once_to_where_the_builds_read(
    docker_calls, s3, web, manifests, tmp_path, monkeypatch, capsys
):
    command = ["mirror", "dev", f"--manifests={manifests}", "--json"]
    assert "add sources: s3://BUCKET/PREFIX" in logitgate_here(capsys, *command).stderr
    gguf = plausible_gguf()
    web.routes[f"/o/r/resolve/{COMMIT}/m.gguf"] = Answer(gguf)
    web.routes["/llama.tar.gz"] = Answer(packed := archive())
    monkeypatch.setenv("HF_ENDPOINT", web.url)
    monkeypatch.setenv("LOGITGATE_CACHE", str(tmp_path / "cache"))
    monkeypatch.setenv("PROGRAM_OUTPUT", f"{web.url}/llama.tar.gz")
    pin = {"sha256": hashlib.sha256(gguf).hexdigest(), "bytes": len(gguf)}
    entry = {"source": f"hf://o/r@{COMMIT}/m.gguf", **pin}
    apply_changes(manifests / "models.yaml", {"models": {"qwen3.5-4b": entry}})
    apply_changes(manifests / "environments/dev.yaml", {"builds": {"sources": "s3://ours/ml/"}})
    manifest = load_manifest(manifests)
    settings = manifest.environments["dev"].builds
    read = [
        model_input(settings, manifest.models["qwen3.5-4b"]).source,
        str(image_inputs(settings, manifest.runtimes["cpu"], adapter=True).llama_source),
    ]
    with monkeypatch.context() as patch:
        patch.setenv("PATH", str(tmp_path))
        said = logitgate_here(capsys, *command).stderr
    assert re.search("Docker.*installed", said) and read[1] in said
    for _ in range(2):
        assert json.loads(logitgate_here(capsys, *command).stdout) == {"copies": read}
    stored = [s3.get_object(Bucket="ours", Key=it[10:])["Body"].read() for it in read]
    assert (stored, len(web.requests), len(docker_calls())) == ([gguf, packed], 2, 2)
