import io
import re
import shutil
import subprocess
import sys
import tarfile

import pytest

from logitgate.models.local import local_binding
from logitgate.releases import ADAPTER_FOLDER
from logitgate_build import image
from logitgate_build.context import image_context, image_tag
from logitgate_build.docker import headers
from logitgate_build.errors import BuildError
from logitgate_build.self_test import check_report, write_embedding_model, write_model
from tests.support.file_server import Answer

DIGEST = "sha256:" + "d" * 64
BASE = f"public.ecr.aws/deep-learning-containers/llama-cpp@{DIGEST}"
REPOSITORY = "123456789012.dkr.ecr.us-east-1.amazonaws.com/logitgate/dev/cpu"
TAG = image_tag(image_context(ADAPTER_FOLDER), DIGEST)
COMMIT = "9b05354ec6fb58b4e665e9a39ebc40285c015638"


def build(tag=TAG):
    image.build_image(adapter=ADAPTER_FOLDER, base=BASE, repository=REPOSITORY, tag=tag)


def test_the_job_builds_from_the_digest_and_pushes_the_content_tag(docker_calls):
    build()
    pull, built, tested, login, push = docker_calls()
    assert tested["arguments"][-2:] == [f"{REPOSITORY}:{TAG}", "self-test"]
    assert login["arguments"][-1] == REPOSITORY.split("/")[0]
    assert login["stdin"] and login["stdin"] not in login["arguments"]
    assert pull["arguments"] == ["pull", BASE]
    docker_v2 = {"--provenance=false", "--output=type=docker,oci-mediatypes=false"}
    assert {f"--build-arg=BASE={BASE}", *docker_v2} <= set(built["arguments"])
    assert {"Dockerfile", "headers.py", "logitgate_adapter"} <= set(built["context"])
    assert push["arguments"] == ["push", f"{REPOSITORY}:{TAG}"]


@pytest.mark.parametrize(("step", "calls"), [("pull", "pull pull pull"), ("build", "pull build")])
def test_a_failed_step_gives_its_cause_and_pushes_nothing(docker_calls, monkeypatch, step, calls):
    monkeypatch.setenv("DOCKER_FAILS", step)
    with pytest.raises(BuildError, match=f"docker {step} failed: #7 error: the cause$"):
        build()
    assert [call["arguments"][0] for call in docker_calls()] == calls.split()


@pytest.mark.parametrize("kind", ["logits", "features"])
def test_an_image_that_scores_wrongly_is_not_pushed(docker_calls, monkeypatch, kind):
    monkeypatch.setenv(f"SELF_TEST_{kind.upper()}", "[2, 1]")
    with pytest.raises(BuildError, match=rf"self-test gave the {kind} \[2, 1\]"):
        build()
    assert docker_calls()[-1]["arguments"][0] == "run"


def test_the_adapter_passes_the_self_test_on_the_generated_model(tmp_path):
    write_model(tmp_path / "model.gguf")
    write_embedding_model(tmp_path / "embedding.gguf")
    binding = local_binding()
    places = ["--release", tmp_path, "--binding", binding.folder, "--libraries", binding.libraries]
    command = [sys.executable, "-m", "logitgate_adapter", "self-test", *places]
    output = subprocess.run(command, capture_output=True, text=True).stdout
    assert "cffi" in check_report(output.splitlines(), features=True)["packages"], output


@pytest.mark.parametrize("tools", [["dnf"], ["dnf", "python3.9"]])
def test_dnf_runs_on_the_systems_python_whatever_its_first_line_names(tmp_path, tools):
    for name in tools:
        (tmp_path / name).write_text(f'#!/bin/sh\necho {name} "$@"\n')
        (tmp_path / name).chmod(0o755)
    dockerfile = image_context(ADAPTER_FOLDER)["Dockerfile"].decode().replace("\\\n", "")
    [step] = re.findall(r"^RUN --mount=type=secret,id=dnf\S* (.*)", dockerfile, re.MULTILINE)
    ran = subprocess.run(["/bin/sh", "-c", step], env={"PATH": tmp_path}, capture_output=True)
    start = f"python3.9 {tmp_path}/dnf" if "python3.9" in tools else "dnf"
    assert ran.stdout.decode().startswith(f"{start} install -y")


def test_other_sources_never_take_a_tag():
    with pytest.raises(BuildError, match=f"{TAG}.*{'0' * 32}"):
        build(tag="0" * 32)


def test_the_tag_follows_content_and_base_alone(tmp_path):
    copy = shutil.copytree(ADAPTER_FOLDER, tmp_path / "elsewhere")
    wire = copy / "contract/wire.py"
    wire.write_bytes(wire.read_bytes().replace(b"\n", b"\r\n"))
    for stray in (".DS_Store", "wire.py.orig", ".#wire.py"):
        (copy / stray).write_text("stray")
    assert image_tag(image_context(copy), DIGEST) == TAG
    assert image_tag(image_context(copy), "sha256:" + "e" * 64) != TAG
    (copy / "llama/llama_api.h").write_text("changed")
    assert image_tag(image_context(copy), DIGEST) != TAG


def test_headers_come_from_the_commit_that_the_base_image_records():
    record = f"nginx 1.2 https://nginx.org/a.tar.gz\nllama.cpp {COMMIT} https://host/a.tar.gz\n"
    assert headers.archive_url(record, COMMIT[:7]) == "https://host/a.tar.gz"
    assert headers.archive_url("", COMMIT[:7]).endswith("/llama.cpp/archive/9b05354.tar.gz")
    with pytest.raises(SystemExit, match=f"records llama.cpp {COMMIT} but holds f5e6915"):
        headers.archive_url(record, "f5e6915")
    with pytest.raises(SystemExit, match=r"records no llama\.cpp commit"):
        headers.archive_url("", "")


def test_only_public_headers_leave_the_source_archive(web, tmp_path):
    packed = io.BytesIO()
    with tarfile.open(fileobj=packed, mode="w:gz") as tar:
        for name in ("include/llama.h", "ggml/include/ggml.h", "src/impl.h", "x/include/other.h"):
            tar.addfile(tarfile.TarInfo(f"llama.cpp-{COMMIT}/{name}"))
    web.routes["/a.tar.gz"] = Answer(packed.getvalue())
    headers.save_headers(f"{web.url}/a.tar.gz", tmp_path)
    assert sorted(path.name for path in tmp_path.iterdir()) == ["ggml.h", "llama.h"]
