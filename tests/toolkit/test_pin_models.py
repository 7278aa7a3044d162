"""What `pin` takes for a model, what it refuses, and where it can put one."""

import hashlib
import json
import re
import struct
import time

import pytest

from logitgate.manifest import load_model
from logitgate.models import headers
from logitgate.models import local as laptop
from logitgate.models.pinning import is_runtime
from logitgate_adapter.contract.settings import Settings
from logitgate_adapter.engine.scorer import Scorer
from logitgate_build.artifacts import Artifact
from logitgate_build.fetch import fetch
from tests.jobs.test_convert import bert
from tests.support.file_server import Answer, FileServer
from tests.support.hub import COMMIT, plausible_gguf, publish
from tests.support.processes import logitgate_here

MODEL = plausible_gguf()
SHA256 = hashlib.sha256(MODEL).hexdigest()
PROJECTOR = plausible_gguf("clip", {"general.type": "mmproj"})
T5 = plausible_gguf("t5", {"tokenizer.chat_template": None})
QUANTS = ["M-BF16.gguf", "M-F16.gguf", "M-Q4_K_M.gguf", "M-UD-Q4_K_M.gguf", "big/M 2-Q6_K.gguf"]
PULL = "2" * 40


@pytest.fixture
def run(web, manifests, tmp_path, monkeypatch, capsys):
    monkeypatch.setenv("HF_ENDPOINT", web.url)
    monkeypatch.setenv("LOGITGATE_CACHE", str(tmp_path / "cache"))
    monkeypatch.chdir(tmp_path)
    # Loading the certificates is most of a request's time, and the hub here has no TLS.
    monkeypatch.delenv("SSL_CERT_FILE", raising=False)
    monkeypatch.setenv("SSL_CERT_DIR", str(tmp_path))
    return lambda *arguments: logitgate_here(capsys, *arguments)


@pytest.fixture
def pin(run):
    def pin(*arguments):
        ran = run("pin", *arguments, "--json")
        assert ran.returncode == 0, ran.stderr
        report = json.loads(ran.stdout)
        assert all(warning in ran.stderr for warning in report["warnings"])
        return report

    return pin


@pytest.fixture
def refusal(run, manifests):
    def refusal(*arguments):
        before = (manifests / "models.yaml").read_bytes()
        ran = run("pin", *arguments)
        assert ran.returncode and (manifests / "models.yaml").read_bytes() == before
        return ran.stderr

    return refusal


@pytest.fixture
def quants(web):
    shards = [f"M-Q8_0-0000{n}-of-00002.gguf" for n in (1, 2)]
    files = dict.fromkeys([*QUANTS, *shards], MODEL) | {"mmproj-F16.gguf": PROJECTOR}
    publish(web, "Org/M-GGUF", files | {"config.json": b'{"model_type": "qwen3"}'})
    publish(web, "Org/M-GGUF", {"new.gguf": MODEL}, branch="refs/pr/1", commit=PULL)


@pytest.fixture
def folder(tmp_path):
    (folder := tmp_path / "tuned").mkdir()
    bert(folder, ["encoder.layer.0.attention.self.query.weight"])
    return folder


def test_references_are_taken_as_people_paste_them(pin, quants, web):
    site = "https://huggingface.co/Org/M-GGUF"
    for source, references in {
        f"{COMMIT}/M-Q4_K_M.gguf": [
            "Org/M-GGUF:Q4_K_M",
            "hf.co/org/m-gguf:q4_k_m",
            "hf://Org/M-GGUF@main:Q4_K_M",
            " Org/M-GGUF:Q4_K_M@main\n",
            "Org/M-GGUF:Q4_K_M@main",
            "Org/M-GGUF/m-q4_k_m.gguf",
            f"{site}/blob/main/M-Q4_K_M.gguf",
            f"{site}?show_file_info=M-Q4_K_M.gguf",
            f"{web.url}/Org/M-GGUF/resolve/main/M-Q4_K_M.gguf",
        ],
        f"{COMMIT}/M-F16.gguf": ["Org/M-GGUF:F16"],
        f"{COMMIT}/big/M 2-Q6_K.gguf": [
            f"{site}/resolve/main/big/M%202-Q6_K.gguf?download=true",
            f"{site}/tree/main/big",
        ],
        f"{PULL}/new.gguf": ["hf://Org/M-GGUF@refs/pr/1/new.gguf", f"{site}/tree/refs%2Fpr%2F1"],
    }.items():
        for reference in references:
            assert pin("m", reference)["source"] == f"hf://Org/M-GGUF@{source}", reference


def test_a_repository_of_several_models_lists_commands_that_work(refusal, quants):
    listed = [line.strip() for line in refusal("m", "Org/M-GGUF").splitlines()[1:]]
    assert listed[:4] == [f"logitgate pin m hf://Org/M-GGUF/{it}" for it in QUANTS[:4]]
    assert listed[4:] == ["logitgate pin m 'hf://Org/M-GGUF/big/M 2-Q6_K.gguf'"]
    cause, *offered = refusal("m", "Org/M-GGUF:Q2_K").splitlines()
    assert "Q2_K" in cause and [line.strip() for line in offered] == listed
    assert "shard" in refusal("m", "Org/M-GGUF:Q8_0")


def test_a_repository_of_one_model_needs_no_file(pin, web):
    publish(web, "org/one", {"m.gguf": MODEL, "mmproj-m.gguf": PROJECTOR, "imatrix.gguf": b"."})
    assert pin("m", "org/one")["source"] == f"hf://org/one@{COMMIT}/m.gguf"


@pytest.mark.parametrize(
    ("name", "reference", "runtime"),
    [
        ("new", "public.ecr.aws/dlc/llama-cpp:v1", True),
        ("new", "ghcr.io/llama:v1", True),
        ("new", "localhost/llama:v1", True),
        ("new", "registry:5000/llama:v1", True),
        ("new", "registry/team/llama:v1", True),
        ("cpu", "registry/llama:v1", True),
        ("new", "org/repo:Q4_K_M", False),
        ("new", "hf.co/org/repo-arm64:Q4_K_M", False),
    ],
)
def test_an_image_is_told_from_a_model(manifests, name, reference, runtime):
    assert is_runtime(manifests, name, reference) is runtime


NOT_MODELS = [
    ("m.gguf", PROJECTOR, "a projector"),
    ("m.gguf", plausible_gguf("clip"), "a projector"),
    ("m.gguf", plausible_gguf(keys={"general.type": "adapter"}), "a LoRA adapter"),
    ("m.gguf", plausible_gguf(keys={"general.type": "imatrix"}), "an importance matrix"),
    ("m.gguf", plausible_gguf("controlvector"), "a control vector"),
    ("m.gguf", plausible_gguf("eagle3"), "a draft model"),
    ("m.gguf", plausible_gguf(tensors=["blk.32.nextn.enorm.weight"]), "a draft head"),
    ("m.gguf", plausible_gguf(tensors=[]), "a vocabulary without weights"),
    ("m.gguf", plausible_gguf("flux", {"tokenizer.ggml.tokens": None}), "without a tokenizer"),
    ("m.gguf", plausible_gguf(keys={"split.count": 2}), "one of 2 shards"),
    ("m.gguf", MODEL[:-100], "cut short"),
    ("m.gguf", b"GGUF" + struct.pack("<IQQ", 3, 1 << 60, 1), "a damaged header"),
    ("m.gguf.part1of2", MODEL[:-100], "one piece of a GGUF"),
    ("m.gguf.part2of2", MODEL[-100:], "one piece of a GGUF"),
    ("m.gguf-split-a", MODEL[:100], "one piece of a GGUF"),
    ("model.safetensors", b'\2\0\0\0\0\0\0\0{"a": 1}', "a safetensors file"),
]


@pytest.mark.parametrize(("file", "data", "kind"), NOT_MODELS, ids=[it[2] for it in NOT_MODELS])
def test_what_is_no_model_is_named(refusal, run, web, tmp_path, file, data, kind):
    publish(web, "org/repo", {file: data})
    (tmp_path / file).write_bytes(data)
    assert kind in refusal("m", f"hf://org/repo/{file}")
    assert kind in refusal("m", file, "--license", "mit")
    assert kind in run("serve", "--gguf", file).stderr


def test_a_file_at_an_address_is_refused_before_it_is_downloaded(refusal, web):
    web.routes["/m.gguf"] = Answer(PROJECTOR + bytes(64 << 20))
    assert "a projector" in refusal("m", f"{web.url}/m.gguf", "--license", "mit")
    assert web.sent < 16 << 20


def test_an_old_version_of_the_format_is_refused(refusal, web):
    publish(web, "org/repo", {"m.gguf": b"GGUF\1" + bytes(100)})
    assert "version 3" in refusal("m", "org/repo")


def test_an_architecture_is_judged_by_the_llama_cpp_at_hand(pin, refusal, web, monkeypatch):
    publish(web, "org/repo", {"m.gguf": plausible_gguf("unheard-of")})
    assert "--any-architecture" in refusal("m", "org/repo")
    assert "unheard-of" in pin("m", "org/repo", "--any-architecture")["warnings"][0]
    monkeypatch.setenv("LOGITGATE_LLAMA_CPP", "absent")
    assert "unheard-of" in pin("m", "org/repo")["warnings"][0]


@pytest.mark.parametrize(
    ("model", "pre", "part"), [("gpt9", "qwen2", "tokenizer"), ("gpt2", "qwen99", "pre-tokenizer")]
)
def test_a_tokenizer_is_judged_by_it_too(refusal, web, model, pre, part):
    keys = {"tokenizer.ggml.model": model, "tokenizer.ggml.pre": pre}
    publish(web, "org/repo", {"m.gguf": plausible_gguf("llama", keys)})
    assert f"has the {part} '" in refusal("m", "org/repo")


def test_a_header_is_read_again_after_a_broken_connection(pin, web, monkeypatch):
    monkeypatch.setattr(headers.time, "sleep", lambda _: None)
    publish(web, "org/repo", {"m.gguf": MODEL})
    web.routes[f"/storage/{SHA256}"] = [Answer(MODEL, cut_after=99), Answer(MODEL)]
    assert pin("m", "org/repo")["sha256"] == SHA256


def test_the_prompt_follows_the_file(pin, web):
    publish(web, "org/t5", {"m.gguf": T5})
    publish(web, "org/chat", {"m.gguf": MODEL, "other.gguf": plausible_gguf("qwen2")})
    rolled = pin("qwen3.5-4b", "org/t5")
    assert rolled["prompt"] == "plain-v1"
    assert "from direct-options-v1 to plain-v1" in rolled["warnings"][-1]
    assert pin("qwen3.5-4b", "org/chat/m.gguf")["prompt"] == "direct-options-v1"
    pin("qwen3.5-4b", "--prompt", "plain-v1")
    assert pin("qwen3.5-4b")["prompt"] == "plain-v1"
    assert pin("qwen3.5-4b", "org/chat/other.gguf")["prompt"] == "plain-v1"


def test_a_prompt_that_cannot_work_is_refused(refusal, web):
    publish(web, "org/t5", {"m.gguf": T5})
    assert "plain-v1" in refusal("m", "org/t5", "--prompt", "direct-options-v1")


def test_a_hub_model_is_pinned_from_its_header_and_then_starts(
    hybrid, pin, web, manifests, monkeypatch
):
    binding, data = laptop.local_binding(), hybrid.gguf.read_bytes()
    monkeypatch.setenv("HF_TOKEN", "hf_mine")
    with FileServer() as storage:
        publish(web, "org/repo", {"m-Q8_0.gguf": data}, storage=storage)
        assert pin("m", "org/repo:q8_0")["warnings"] == []
        time.sleep(0.1)
        assert storage.sent < 20 << 20 < len(data) / 2  # The header, and the sockets' buffers.
        assert all(it.headers["Authorization"] == "Bearer hf_mine" for it in web.requests)
        assert not any(it.headers["Authorization"] for it in storage.requests)
        model = laptop.fetch_model(manifests, "m")
    Scorer(binding, model.gguf, model.release, Settings()).close()


def test_a_folder_converts_as_it_does_from_the_hub(pin, run, web, folder, tmp_path, monkeypatch):
    files = {it.name: it.read_bytes() for it in folder.iterdir()}
    publish(web, "org/tuned", files | {"m-Q8_0.gguf": MODEL})
    remote, local = pin("remote", "org/tuned"), pin("local", "tuned/", "--license", "mit")
    assert (local["source"], local["prompt"]) == ("../tuned", "embedding-v2")
    assert (local["sha256"], local["convert"]) == (remote["sha256"], remote["convert"])
    assert not pin("local")["changed"] and not pin("remote")["changed"]
    assert pin("remote", "org/tuned:Q8_0")["sha256"] == SHA256

    monkeypatch.setenv("LOGITGATE_CACHE", str(tmp_path / "empty"))
    assert local["sha256"] in run("fetch", "local").stdout
    monkeypatch.setenv("LOGITGATE_CACHE", str(tmp_path / "another"))
    (folder / "tokenizer_config.json").write_text("{ }")
    assert "tokenizer_config.json has sha256" in run("fetch", "local").stderr


def test_a_folder_that_cannot_be_converted_says_why(refusal, folder):
    (folder / "model.safetensors").write_text("version https://git-lfs.github.com/spec/v1\n")
    assert "LFS pointer" in refusal("m", "tuned", "--license", "mit")
    (folder / "model.safetensors").unlink()
    assert re.search(r"model\.safetensors.*not a file", refusal("m", "tuned", "--license", "mit"))
    (folder / "config.json").rename(folder / "adapter_config.json")
    assert "a LoRA adapter" in refusal("m", "tuned", "--license", "mit")


@pytest.fixture
def s3(aws, tmp_path):
    (tmp_path / "mine.gguf").write_bytes(MODEL)
    client = aws.client("s3")
    client.create_bucket(Bucket="weights")
    client.put_bucket_versioning(Bucket="weights", VersioningConfiguration={"Status": "Enabled"})
    return client


def test_a_local_model_deploys_once_it_is_uploaded(pin, run, s3):
    advice = "logitgate pin qwen3.5-4b --upload s3://BUCKET/PREFIX"
    assert advice in pin("qwen3.5-4b", "mine.gguf", "--license", "mit")["warnings"][0]
    assert advice in run("validate").stderr
    uploaded = pin("qwen3.5-4b", "--upload", "s3://weights/team/")
    assert uploaded["source"] == f"s3://weights/team/{SHA256}.gguf" and not uploaded["warnings"]
    assert run("validate").returncode == 0
    for again in ([], ["mine.gguf"]):
        assert not pin("qwen3.5-4b", *again, "--upload", "s3://weights/team")["changed"]
    assert len(s3.list_object_versions(Bucket="weights")["Versions"]) == 1


def test_a_folder_is_uploaded_as_its_gguf(pin, s3, folder, manifests, tmp_path):
    pin("m", "tuned", "--license", "mit")
    pin("m", "--upload", "s3://weights")
    model = load_model(manifests, "m")
    assert model.convert is None
    assert fetch(Artifact.from_entry(model.model_dump()), tmp_path / "build").exists()


def test_the_entry_names_the_key_that_encrypts_the_upload(pin, s3, aws):
    usual, other = (aws.client("kms").create_key()["KeyMetadata"]["Arn"] for _ in range(2))
    default = {"SSEAlgorithm": "aws:kms", "KMSMasterKeyID": usual}
    rules = {"Rules": [{"ApplyServerSideEncryptionByDefault": default}]}
    s3.put_bucket_encryption(Bucket="weights", ServerSideEncryptionConfiguration=rules)
    upload = ("m", "mine.gguf", "--license", "mit", "--upload", "s3://weights")
    assert pin(*upload)["kms_key"] == usual
    assert pin(*upload, "--kms-key", other)["kms_key"] == other
    assert pin(*upload)["kms_key"] == other


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("--upload weights", "is not an S3 address"),
        ("--upload s3://weights/*", "would widen its grant"),
        ("--upload s3://absent", "aws s3 mb s3://absent"),
        ("--upload s3://weights --kms-key alias/mine", "is not a key's ARN"),
        ("--kms-key alias/mine", "applies only to an upload"),
    ],
)
def test_a_failed_upload_says_why(refusal, s3, flags, message):
    assert message in refusal("m", "mine.gguf", "--license", "mit", *flags.split())
