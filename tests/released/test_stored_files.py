"""Files that a release wrote open with the ids and the verdicts that the release gave them."""

import json
from dataclasses import replace
from pathlib import Path

import pytest

from logitgate.aws.account import Aws
from logitgate.aws.bucket import Bucket
from logitgate.aws.cloudformation import Snapshot
from logitgate.bulk import fill
from logitgate.bulk.results import result_file
from logitgate.bulk.rows import RowFile
from logitgate.certification.comparison import compare
from logitgate.certification.gate import gate
from logitgate.client import Client
from logitgate.evidence.runs import read_run, write_run
from logitgate.evidence.store import baseline_path, evidence_path, read_evidence, terms_of
from logitgate.manifest import load_manifest
from logitgate.manifest.pipeline import load_pipeline
from logitgate.promotion.history import History
from logitgate.promotion.lock import Lock
from logitgate.releases import release_of
from logitgate.releases.served import DeployedRelease
from logitgate.testing import FakeServer
from logitgate_adapter.release import Release
from logitgate_build import layout
from logitgate_stacks.handler import await_build

FOLDER = Path(__file__).with_name("7d67160")
MANIFESTS = FOLDER / "manifests"
GPU_FINGERPRINT = "61670f97698985578103259e7b68eaf6"
CPU_FINGERPRINT = "e3adbefb7b4b69cb47f504c9a4c1b6b8"
WITH_DECISIONS, WITHOUT = "38d0bfd5ff7a07b8a1ea3a0043b082fe", "f26a79e81492d093f4d9b9472dbbe4dc"


def release_file(release_id):
    return FOLDER / "bucket" / layout.release_keys(release_id)[1]


@pytest.fixture(scope="module")
def manifest():
    return load_manifest(MANIFESTS)


@pytest.fixture
def bucket(aws):
    bucket, s3 = Bucket.of(Aws(), "prod"), aws.client("s3")
    s3.create_bucket(Bucket=bucket.name)
    for path in (FOLDER / "bucket").rglob("*.json"):
        s3.upload_file(str(path), bucket.name, path.relative_to(FOLDER / "bucket").as_posix())
    return bucket


def test_manifests_mean_what_they_meant(manifest):
    assert sorted(manifest.environments) == ["all", "dev", "next", "prod", "staging"]
    assert [name for name, it in manifest.environments.items() if it.gate] == ["next", "prod"]
    arm = manifest.environments["all"].endpoints["arm"]
    assert (arm.scaling.most, arm.update.strategy, arm.server.log_text) == (4, "canary", True)
    assert load_pipeline(manifest).repository == "example/decisions"
    assert terms_of(MANIFESTS, manifest.decisions["route"]).model_dump(exclude_none=True) == {
        "decision_version": "9736e005166c62b54b6ce7e1741eedd6",
        "cases": "c525abc8817f3f9b1ce185e95d91a3cf",
        "must_pass": "1589bdefbafb4faa83f3d74e0a1e8575",
        "abstain": ("none",),
        "max_error": 0.1,
        "max_miss": {},
    }


def test_manifests_and_evidence_make_the_same_release_but_for_the_adapters_image(manifest):
    cpu, gpu = (release_of(manifest, "prod", name) for name in ("cpu", "gpu"))
    assert (cpu.fingerprint(""), gpu.fingerprint("")) == (CPU_FINGERPRINT, GPU_FINGERPRINT)
    assert replace(gpu, image_tag="49161d70e83a217da127985898a445d9").id == WITH_DECISIONS


def test_evidence_keeps_its_place_and_its_policy_version():
    found, faults = read_evidence(MANIFESTS, "route")
    assert not faults and all(
        evidence_path(MANIFESTS, "route", it.origin) == it.path for it in found
    )
    assert {it.policy.hardware: (it.policy.threshold, it.policy.version) for it in found} == {
        "L40S": (0.935204179, "028aed8ed601655da14049c24c30bd7a"),
        "L4": (None, "84f698c9c0edf176d97f995571ff1437"),
        "A10G": (None, "8fb30c25cd3279cfade0b3dbb0d743f5"),
    }


def test_the_gate_gives_the_same_verdicts_against_the_baseline(manifest):
    rows = {pool.instance_type: result for pool, result in gate(manifest, "prod").rows}
    assert {pool: result.status for pool, result in rows.items()} == {
        "ml.c7i.4xlarge": "missing",
        "ml.g6e.xlarge": "pass",
        "ml.g6.xlarge": "fail",
        "ml.g5.xlarge": "fail",
        "ml.g4dn.xlarge": "untested",
    }
    judged = [it for it in rows.values() if it.certificate]
    assert [(it.certificate.verdict, it.certificate.coverage) for it in judged] == [
        ("pass", 35 / 68),
        ("inconclusive", 0),
        ("fail", 0),
    ]
    comparisons = [(it.comparison.verdict, it.comparison.lost) for it in judged]
    assert comparisons == [("pass", 0), ("fail", 14), ("fail", 83)]


def test_a_saved_run_keeps_its_text_and_compares_with_the_baseline():
    run = read_run(FOLDER / "run.jsonl")
    assert (len(run.cases), sum(case.right for case in run.cases)) == (121, 112)
    assert (run.cases[0].id, run.cases[0].text) == ("t0", "billing ticket 0")
    comparison = compare(read_run(baseline_path(MANIFESTS, "route")), run)
    assert (comparison.verdict, len(comparison.pairs), comparison.changed) == ("pass", 120, [])


@pytest.mark.parametrize(
    "path", [FOLDER / "run.jsonl", *sorted(MANIFESTS.rglob("*.jsonl"))], ids=lambda it: it.name
)
def test_a_run_is_written_again_to_the_byte(path, tmp_path):
    write_run(tmp_path / "again", read_run(path))
    assert (tmp_path / "again").read_bytes() == path.read_bytes()


@pytest.mark.parametrize(
    ("path", "version", "release_id", "fingerprint"),
    [
        (
            FOLDER.with_name("e9dc470") / "release.json",
            *(1, "70eaf95b69f8a8cf3f4a88199f95976b", CPU_FINGERPRINT),
        ),
        (release_file(WITHOUT), 1, WITHOUT, "c0912041def4e25a6aa3c5c1ca1c0f03"),
        (release_file(WITH_DECISIONS), 2, WITH_DECISIONS, GPU_FINGERPRINT),
    ],
    ids=["format 1 of e9dc470", "format 1", "format 2"],
)
def test_a_release_keeps_its_id_and_its_bytes(path, version, release_id, fingerprint):
    release = Release.read(path)
    assert (release.id, release.fingerprint("")) == (release_id, fingerprint)
    assert (release.to_json(), json.loads(release.to_json())["version"]) == (
        path.read_text(),
        version,
    )


@pytest.mark.parametrize("name", ["results.jsonl", "results.csv"])
@pytest.mark.parametrize("lost", [0, 1])
def test_a_results_file_resumes_and_ends_with_the_same_bytes(name, lost, tmp_path):
    lines = (FOLDER / name).read_bytes().splitlines(keepends=True)
    (tmp_path / name).write_bytes(b"".join(lines[: len(lines) - lost]))
    (server := FakeServer()).on("route", "billing")
    rows = RowFile(FOLDER / "rows.jsonl", {"name": "route"}, "rows.jsonl").rows()
    with result_file(tmp_path / name, "prod/gpu") as results:
        assert results.resume(rows) == 3 - lost
        list(fill(results, Client(server), rows))
    assert (results.counts, len(server.rows)) == ({"answered": 2, "refused": 1}, lost)
    assert (tmp_path / name).read_bytes() == b"".join(lines)


def test_a_history_keeps_its_ids_its_templates_and_its_hold(bucket):
    history = History(bucket)
    assert [(it.action, it.releases, it.template_id) for it in history.entries] == [
        ("promote", "4e5be8cba6e7", "cfabddd356160882d5d96bfd11e2ee25"),
        ("promote", "f1354c76ccfb", "bcb1e37c0c33aa6a354e77b327f2c153"),
        ("rollback", "4e5be8cba6e7", "cfabddd356160882d5d96bfd11e2ee25"),
    ]
    for entry in history.entries:
        template = bucket.read(history.template_url(entry).partition(f"{bucket.name}/")[2])
        assert entry.is_of(Snapshot(template, {"GateReason": "a test"}))
    [(made, hold)] = history.holds()
    live = history.live().endpoints
    assert (made.reason, hold.covers(history.pending().endpoints)) == ("worse", True)
    assert not hold.covers(live) and live == history.last.endpoints
    again = DeployedRelease.of(
        Release.read(release_file(WITH_DECISIONS)), "decision", live["gpu"].instances
    )
    assert again == live["gpu"].model_copy(update={"digest": None})


def test_a_history_goes_on_in_the_same_format(bucket):
    history = History(bucket)
    with Lock(bucket, "rollback", pytest.fail):
        added = history.append(**dict(history.last))
    before, after = (bucket.read(f"history/entries/00000{number}.json") for number in (3, 4))
    assert after == before | {"number": 4, "time": added.time}


def test_a_provenance_record_still_says_which_flags_its_image_has(bucket):
    def deploy(*flags):
        output = {"Bucket": bucket.name, "Keys": [layout.release_keys(WITHOUT)[1]], "Flags": flags}
        output["Provenance"] = layout.provenance_key("stock-example")
        event = {"RequestType": "Create", "ResourceProperties": {"Output": output}}
        return await_build.on_event(event)

    assert deploy("temp") == {"PhysicalResourceId": f"releases/{WITHOUT}/release.json"}
    with pytest.raises(RuntimeError, match="--tempp"):
        deploy("tempp")
