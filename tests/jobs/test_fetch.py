import hashlib
import io
import random
import re
import resource
import shutil
import struct
import subprocess
import sys
import tarfile
import tracemalloc
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import pytest

from logitgate_build import download
from logitgate_build.artifacts import Artifact, Pin, parse_source
from logitgate_build.errors import BuildError
from logitgate_build.fetch import discover, fetch
from tests.support.file_server import Answer, FileServer

MODEL = b"GGUF" + random.Random(0).randbytes(300_000)
COMMIT = "c" * 40


def pin_of(data):
    return Pin(hashlib.sha256(data).hexdigest(), len(data))


def artifact(source, data=MODEL):
    return Artifact(source=parse_source(str(source)), pin=pin_of(data))


def archive(files):
    packed = io.BytesIO()
    with tarfile.open(fileobj=packed, mode="w:gz") as tar:
        for name, data in files.items():
            member = tarfile.TarInfo(name)
            member.size = len(data)
            tar.addfile(member, io.BytesIO(data))
    return packed.getvalue()


@pytest.fixture(autouse=True)
def no_pauses(monkeypatch):
    monkeypatch.setattr(download, "RETRY_SECONDS", (0, 0))


@pytest.fixture
def cache(tmp_path):
    return tmp_path / "cache"


@pytest.fixture
def get(web, cache):
    def get(answer, name="m.gguf", data=MODEL):
        web.routes[f"/{name}"] = answer
        return fetch(artifact(f"{web.url}/{name}", data), cache)

    return get


def test_a_model_is_downloaded_once_with_progress(web, cache):
    web.routes["/m.gguf"] = Answer(MODEL)
    steps = []
    path = fetch(artifact(f"{web.url}/m.gguf"), cache, lambda *step: steps.append(step))
    assert path == cache / "models" / pin_of(MODEL).sha256 / "model.gguf"
    assert path.read_bytes() == MODEL
    assert ("Downloading m.gguf", len(MODEL), len(MODEL)) in steps
    assert fetch(artifact(f"{web.url}/m.gguf"), cache) == path
    assert len(web.requests) == 1


def test_a_damaged_cache_entry_is_replaced(get):
    get(Answer(MODEL)).write_bytes(MODEL[:-4] + b"junk")
    assert get(Answer(MODEL)).read_bytes() == MODEL


@pytest.mark.parametrize("declares_length", [True, False])
def test_a_cut_download_resumes_where_it_stopped(get, web, declares_length):
    answer = Answer(MODEL, cut_after=70_000, declares_length=declares_length)
    assert get(answer).read_bytes() == MODEL
    starts = [request.headers["Range"] for request in web.requests]
    assert starts == [None, *(f"bytes={70_000 * n}-" for n in range(1, 5))]


def test_a_later_run_resumes_a_failed_one(get, web, cache):
    with pytest.raises(BuildError, match=r"stopped after 100,000 bytes.*HTTP 503.*try again"):
        get([Answer(MODEL, cut_after=100_000), Answer(status=503)])
    assert not list(cache.rglob("*.gguf"))
    assert get(Answer(MODEL)).read_bytes() == MODEL
    assert web.requests[-1].headers["Range"] == "bytes=100000-"


def test_a_server_that_cannot_resume_sends_the_whole_file_again(get):
    assert get([Answer(MODEL, cut_after=9), Answer(MODEL, ranges=False)]).read_bytes() == MODEL


def test_a_server_that_always_cuts_at_the_same_byte_is_given_up_on(get):
    with pytest.raises(BuildError, match="stopped after 9 bytes"):
        get(Answer(MODEL, cut_after=9, ranges=False))


def test_a_bad_start_from_an_earlier_run_is_thrown_away(get):
    with pytest.raises(BuildError):
        get([Answer(b"GGUF" + bytes(300_000), cut_after=1000), Answer(status=503)])
    assert get(Answer(MODEL)).read_bytes() == MODEL


@pytest.mark.parametrize(
    ("answer", "message"),
    [
        (
            Answer(MODEL[:-4] + b"junk"),
            f"{pin_of(MODEL[:-4] + b'junk').sha256}.*{pin_of(MODEL).sha256}",
        ),
        (Answer(MODEL[:500]), r"\b500 bytes.*300,004"),
        (Answer(MODEL * 2, declares_length=False), "has over 300,004 bytes"),
        (Answer(b"\n<!DOCTYPE html><title>Sign in</title>"), "is a web page"),
        (Answer(b"version https://git-lfs.github.com/spec/v1\n"), "is a Git LFS pointer"),
        (Answer(b"<html>", status=404), "HTTP 404.*source"),
    ],
)
def test_a_wrong_file_is_named_and_leaves_nothing(get, cache, answer, message):
    with pytest.raises(BuildError, match=message):
        get(answer)
    assert not [path for path in cache.rglob("*") if path.is_file() and path.stat().st_size]
    assert get(Answer(MODEL)).read_bytes() == MODEL


@pytest.mark.parametrize(
    ("data", "message"),
    [
        (b"PK\3\4 a zip", "is not a GGUF file"),
        (archive({"m.gguf": MODEL}), r"archive.*name.*\.tar\.gz"),
        (
            b"GGUF" + struct.pack("<IQQQ11sIH", 3, 0, 1, 11, b"split.count", 2, 3),
            "is one of 3 shards",
        ),
    ],
    ids=["zip", "archive", "shard"],
)
def test_a_pinned_file_that_is_no_model_is_refused(get, cache, data, message):
    with pytest.raises(BuildError, match=message):
        get(Answer(data), data=data)
    assert not list(cache.rglob("*.gguf"))


def test_too_little_space_is_found_before_the_download(get, monkeypatch):
    monkeypatch.delenv("CODEBUILD_BUILD_ID", raising=False)
    monkeypatch.setattr(shutil, "disk_usage", lambda _: SimpleNamespace(free=1000))
    with pytest.raises(BuildError, match=r"MB free .* set LOGITGATE_CACHE"):
        get(Answer(MODEL))
    monkeypatch.setenv("CODEBUILD_BUILD_ID", "staging:1")
    with pytest.raises(BuildError, match=r"MB free .* use a smaller model"):
        get(Answer(MODEL))


def test_a_write_that_fails_midway_is_reported_and_resumed(get, web, cache):
    web.routes["/m.gguf"] = Answer(MODEL)
    program = (
        "from pathlib import Path; from logitgate_build.fetch import *\n"
        "from logitgate_build.artifacts import UrlSource\n"
        f"fetch({artifact(f'{web.url}/m.gguf')!r}, Path({str(cache)!r}))"
    )
    child = subprocess.run(
        [sys.executable, "-B", "-c", program],
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (100_000, 100_000)),
        capture_output=True,
        text=True,
    )
    assert re.search("BuildError.*File too large.*space", child.stderr.splitlines()[-1])
    assert not list(cache.rglob("*.gguf"))
    assert get(Answer(MODEL)).read_bytes() == MODEL
    assert web.requests[-1].headers["Range"] == "bytes=100000-"


def test_memory_does_not_grow_with_the_model(get):
    large = b"GGUF" + bytes(64 << 20)
    tracemalloc.start()
    try:
        assert get(Answer(large), data=large).stat().st_size == len(large)
        assert tracemalloc.get_traced_memory()[1] < 8 << 20
    finally:
        tracemalloc.stop()


def test_simultaneous_fetches_download_once(get, web):
    with ThreadPoolExecutor(4) as pool:
        paths = set(pool.map(get, [Answer(MODEL)] * 4))
    assert [path.read_bytes() for path in paths] == [MODEL]
    assert len(web.requests) == 1


def test_the_hub_token_goes_to_the_hub_alone(web, cache, monkeypatch):
    monkeypatch.setenv("HF_ENDPOINT", web.url)
    monkeypatch.delenv("HF_TOKEN", raising=False)
    gated = artifact(f"hf://org/gated@{COMMIT}/m.gguf")
    with FileServer() as storage:
        storage.routes["/blob"] = Answer(MODEL)
        web.routes[f"/org/gated/resolve/{COMMIT}/m.gguf"] = lambda request: (
            Answer(status=302, headers={"Location": f"{storage.url}/blob"})
            if request.headers["Authorization"] == "Bearer hf_token"
            else Answer(status=401)
        )
        with pytest.raises(BuildError, match=r"gated or private.*set HF_TOKEN"):
            fetch(gated, cache)
        monkeypatch.setenv("HF_TOKEN", "hf_token\n")
        assert fetch(gated, cache).read_bytes() == MODEL
        fetch(artifact(f"{storage.url}/blob"), cache / "other")
        assert [request.headers["Authorization"] for request in storage.requests] == [None, None]


def test_a_new_source_beside_an_old_checksum_is_read_and_not_trusted(get, web):
    path = get(Answer(MODEL))
    with pytest.raises(BuildError, match=r"v2\.gguf has sha256"):
        get(Answer(MODEL[:-4] + b"junk"), "v2.gguf")
    assert get(Answer(MODEL), "mirror.gguf") == get(Answer(MODEL)) == path
    assert [request.path for request in web.requests] == ["/m.gguf", "/v2.gguf", "/mirror.gguf"]


@pytest.mark.parametrize("kept", [10, 100_000, -1000])
def test_a_half_copied_model_gets_no_pin(hybrid, tmp_path, cache, kept):
    (tmp_path / "cut.gguf").write_bytes(hybrid.gguf.read_bytes()[:kept])
    with pytest.raises(BuildError, match="cut short"):
        discover(parse_source(str(tmp_path / "cut.gguf")), cache)


def test_the_gguf_is_taken_from_an_archive_whatever_its_path(get, tmp_path):
    files = {"tokenizer/vocab.json": b"{}", "._m.gguf": b"attributes", "../../M.GGUF": MODEL}
    path = get(Answer(archive(files), cut_after=200_000), "model.tar.gz")
    assert path.read_bytes() == MODEL
    assert [file for file in tmp_path.rglob("*") if file.is_file() and file.stat().st_size] == [
        path
    ]


@pytest.mark.parametrize(
    ("data", "message"),
    [
        (archive({"notes.txt": b"x"}), "holds no .gguf file"),
        (archive({"a.gguf": MODEL, "b.gguf": MODEL}), "holds a.gguf and b.gguf"),
        (archive({"a.gguf": MODEL})[:100_000], "is not a whole .tar.gz archive"),
        (archive({"a.gguf": MODEL + b"!"}), "the GGUF in .* has sha256"),
    ],
    ids=["none", "two", "truncated", "other"],
)
def test_a_wrong_archive_is_named_and_does_not_block_the_right_one(get, cache, data, message):
    with pytest.raises(BuildError, match=message):
        get(Answer(data), "model.tar.gz")
    assert not list(cache.rglob("*.gguf"))
    assert get(Answer(archive({"a.gguf": MODEL})), "model.tar.gz").read_bytes() == MODEL


def test_a_local_file_is_verified_in_place_and_never_removed(tmp_path, cache):
    local = tmp_path / "mine.gguf"
    with pytest.raises(BuildError, match="is not a file"):
        fetch(artifact(local), cache)
    local.write_bytes(MODEL)
    assert fetch(artifact(local), cache) == local
    with pytest.raises(BuildError, match=f"{pin_of(MODEL).sha256}.*{pin_of(b'GGUF other').sha256}"):
        fetch(artifact(local, b"GGUF other"), cache)
    assert local.read_bytes() == MODEL


def test_an_s3_source_resumes(aws, cache):
    s3 = aws.client("s3")
    s3.create_bucket(Bucket="weights")
    s3.put_object(Bucket="weights", Key="a b/m.gguf", Body=MODEL)
    part = cache / "work" / pin_of(MODEL).sha256 / "model.part"
    part.parent.mkdir(parents=True)
    part.write_bytes(MODEL[:1000])
    steps = []
    path = fetch(artifact("s3://weights/a b/m.gguf"), cache, lambda *step: steps.append(step))
    assert path.read_bytes() == MODEL
    assert [step for step, *_ in steps] == ["Downloading m.gguf", "Verifying m.gguf"]
    with pytest.raises(BuildError, match=r"NoSuchKey.*check the key"):
        fetch(artifact("s3://weights/absent.gguf", b"GGUF"), cache)


def test_discovering_a_pin_fills_the_cache(web, cache):
    web.routes["/m.gguf"] = Answer(MODEL)
    found = discover(parse_source(f"{web.url}/m.gguf"), cache)
    assert found.pin == pin_of(MODEL)
    assert fetch(found, cache).read_bytes() == MODEL
    assert len(web.requests) == 1


def test_an_architecture_that_we_cannot_convert_is_refused_before_its_weights(
    web, cache, monkeypatch
):
    monkeypatch.setenv("HF_ENDPOINT", web.url)
    web.routes[f"/org/big/resolve/{COMMIT}/config.json"] = Answer(b'{"model_type": "qwen3_5"}')
    with pytest.raises(BuildError, match=r"qwen3_5 model cannot be converted.*pin a GGUF"):
        discover(parse_source(f"hf://org/big@{COMMIT}"), cache)
    assert len(web.requests) == 1
