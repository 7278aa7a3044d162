"""Files that a release wrote open with the ids and the verdicts that the release gave them."""

import json
from dataclasses import replace
from pathlib import Path

import pytest

from logitgate.aws.account import Aws
from logitgate.aws.cloudformation import Snapshot
from logitgate.aws.route_pages import DecisionRoute, pages_path
from logitgate.aws.s3 import Bucket
from logitgate.bulk.decide import fill
from logitgate.bulk.results import result_file
from logitgate.bulk.rows import RowFile
from logitgate.certification.compare import compare
from logitgate.certification.gate import gate
from logitgate.client import Client
from logitgate.client.environment import PublishedRoutes
from logitgate.evidence.looks import Looks, looks_path
from logitgate.evidence.run_file import read_run, write_run
from logitgate.evidence.store import baseline_path, evidence_path, read_evidence, terms_of
from logitgate.manifest import load_manifest
from logitgate.manifest.pipeline import load_pipeline
from logitgate.promotion.history import History
from logitgate.promotion.lock import Lock
from logitgate.releases import head_files, release_of, shadow_release_of
from logitgate.releases.placement import route_pages
from logitgate.releases.served import DeployedRelease
from logitgate.testing import FakeServer
from logitgate_adapter.contract.release import Release
from logitgate_adapter.engine.head import load_heads
from logitgate_adapter.prompts.readout import from_base64
from logitgate_build import layout
from logitgate_stacks.handler import await_build

FOLDER = Path(__file__).with_name("7d67160")
MANIFESTS = FOLDER / "manifests"
GPU_FINGERPRINT = "61670f97698985578103259e7b68eaf6"
CPU_FINGERPRINT = "e3adbefb7b4b69cb47f504c9a4c1b6b8"
WITH_DECISIONS, WITHOUT = "38d0bfd5ff7a07b8a1ea3a0043b082fe", "f26a79e81492d093f4d9b9472dbbe4dc"

LATER = FOLDER.with_name("68d429d")
"""Its environment `live` has three endpoints: `gpu` has a shadow, and `router` scales to zero."""
LATER_MANIFESTS = LATER / "manifests"
LIVE = {
    "cpu": "3bf923cfed85ef57e755e96ec835fb1d",
    "gpu": "4079fcd54fada9a929ea1729a0243795",
    "router": "4cd407a4fc649034bc040fd50426a113",
}
SHADOW = "81f04e6a337c3dd64cd1dc84cfe5e6e7"


def release_file(release_id, folder=FOLDER):
    return folder / "bucket" / layout.release_keys(release_id)[1]


@pytest.fixture(scope="module")
def manifest():
    return load_manifest(MANIFESTS)


@pytest.fixture(scope="module")
def later_manifest():
    return load_manifest(LATER_MANIFESTS)


def uploaded(aws, folder):
    bucket, s3 = Bucket.of(Aws(), "prod"), aws.client("s3")
    s3.create_bucket(Bucket=bucket.name)
    for path in (folder / "bucket").rglob("*.json"):
        s3.upload_file(str(path), bucket.name, path.relative_to(folder / "bucket").as_posix())
    return bucket


@pytest.fixture
def bucket(aws):
    return uploaded(aws, FOLDER)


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


def unguarded(release):
    """Each policy that automates has gained a traffic guard, and nothing else has changed."""
    for it in release.decisions:
        certified = [policy.hardware for policy in it.policies if policy.threshold is not None]
        assert [guard.hardware for guard in it.guards] == certified
    return replace(release, decisions=tuple(replace(it, guards=()) for it in release.decisions))


def test_manifests_and_evidence_make_the_same_release_but_for_the_adapters_image(manifest):
    cpu, gpu = (release_of(manifest, "prod", name) for name in ("cpu", "gpu"))
    assert (cpu.fingerprint(""), gpu.fingerprint("")) == (CPU_FINGERPRINT, GPU_FINGERPRINT)
    assert (
        replace(unguarded(gpu), image_tag="49161d70e83a217da127985898a445d9").id == WITH_DECISIONS
    )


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
    "path",
    [FOLDER / "run.jsonl", *sorted(FOLDER.parent.glob("*/manifests/evidence/*/*.jsonl"))],
    ids=lambda it: it.relative_to(FOLDER.parent).as_posix(),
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
        (release_file(LIVE["gpu"], LATER), 2, LIVE["gpu"], GPU_FINGERPRINT),
        (
            release_file(LIVE["router"], LATER),
            3,
            LIVE["router"],
            "4f43792f0678450b4147d03aa185d0c4",
        ),
    ],
    ids=["format 1 of e9dc470", "format 1", "format 2", "format 2 of 68d429d", "format 3"],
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
@pytest.mark.parametrize("folder", [FOLDER, LATER], ids=lambda it: it.name)
def test_a_results_file_resumes_and_ends_with_the_same_bytes(folder, name, lost, tmp_path):
    lines = (folder / name).read_bytes().splitlines(keepends=True)
    (tmp_path / name).write_bytes(b"".join(lines[: len(lines) - lost]))
    (server := FakeServer()).on("route", "billing")
    rows = RowFile(folder / "rows.jsonl", {"name": "route"}, "rows.jsonl").rows()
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


@pytest.mark.parametrize("folder", [FOLDER, LATER], ids=lambda it: it.name)
def test_a_history_goes_on_in_the_same_format(aws, folder):
    history = History(bucket := uploaded(aws, folder))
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


def test_the_gate_opens_on_evidence_in_format_2_of_prompted_and_learned_decisions(later_manifest):
    report = gate(later_manifest, "live")
    assert (report.verdict, report.problems) == ("pass", [])
    assert [
        (pool.decision, it.status, it.certificate and it.certificate.coverage)
        for pool, it in report.rows
    ] == [
        ("agree", "pass", 69 / 255),
        ("hint", "advisory", None),
        ("intent", "pass", 57 / 58),
        ("route", "pass", 79 / 106),
        ("route", "pass", 79 / 106),
    ]
    assert [it.comparison.verdict for _, it in report.rows[-2:]] == ["pass", "pass"]


@pytest.mark.parametrize(
    ("name", "policies"),
    [
        ("agree", {"48a672c4c619e505c663c1f839dba4ec": (0.906735435, 1)}),
        ("intent", {"1af00e68325757e27c7a523e762d40cc": (0, 1)}),
        (
            "route",
            {
                "14e0ffa81ef277070cd89ebd0e8c8888": (None, 1),
                "0e403fd0e0b9bb6682adf62fbdf9b372": (0, 2),
                "06b7e68d3b4d88725d085e0f3382f27d": (0, 2),
            },
        ),
    ],
)
def test_evidence_in_format_2_keeps_its_place_its_policy_and_its_look(name, policies):
    found, faults = read_evidence(LATER_MANIFESTS, name)
    looks = Looks.read(LATER_MANIFESTS, name)
    assert not faults
    for it in found:
        assert evidence_path(LATER_MANIFESTS, name, it.origin) == it.path
        assert looks.look(it.header.look.id, it.terms) == it.header.look
        assert looks.holds(it.header.look)
    kept = {it.policy.version: (it.policy.threshold, it.header.look.number) for it in found}
    assert kept == policies


def test_looks_go_on_being_counted_in_the_same_format(later_manifest, tmp_path):
    looks = Looks.read(LATER_MANIFESTS, "route")
    looks.write(tmp_path, "route")
    again, recorded = (looks_path(folder, "route") for folder in (tmp_path, LATER_MANIFESTS))
    assert again.read_bytes() == recorded.read_bytes()
    terms = terms_of(LATER_MANIFESTS, later_manifest.decisions["route"])
    assert looks.look("new", terms).number == 1  # The pass ended the count.
    assert looks.look("new", terms.model_copy(update={"max_error": 0.05})).number == 2


@pytest.mark.parametrize(("name", "has_pairs"), [("intent", False), ("agree", True)])
def test_a_head_loads_for_its_release_and_gives_the_same_scores(name, has_pairs):
    release = Release.read(release_file(LIVE["router"], LATER))
    head = load_heads(release, head_files(release, LATER_MANIFESTS), width=128)[name]
    recorded = json.loads((LATER / "scores.json").read_text())[name]
    assert bool(head.pairs) == has_pairs and len(recorded) == 3
    for it in recorded:
        assert head.read(from_base64(it["features"])) == (it["logits"], it["familiarity"])


def test_heads_and_evidence_make_the_same_releases_but_for_the_adapters_image(later_manifest):
    made = {it: release_of(later_manifest, "live", name) for name, it in LIVE.items()}
    made[SHADOW] = shadow_release_of(later_manifest, "live", "gpu")
    for release_id, release in made.items():
        recorded = Release.read(release_file(release_id, LATER))
        assert replace(unguarded(release), image_tag=recorded.image_tag).id == release_id


def test_published_routes_lead_to_the_same_endpoints_and_are_written_alike(later_manifest, aws):
    page = (LATER / "routes/1.json").read_text()
    assert pages_path("live") == "/logitgate/live/_routes"
    aws.client("ssm").put_parameter(Name=f"{pages_path('live')}/1", Value=page, Type="String")
    assert PublishedRoutes("live", None, None).read() == {
        "route": DecisionRoute("gpu", fallback="cpu", spare="cpu"),
        **dict.fromkeys(("agree", "hint", "intent"), DecisionRoute("router")),
    }
    assert route_pages(later_manifest, "live") == [page]


def test_a_history_keeps_its_shadow_and_its_sleeping_endpoint(aws):
    history = History(bucket := uploaded(aws, LATER))
    assert [(it.action, it.releases, it.template_id) for it in history.entries] == [
        ("promote", "31a3802aef41", "ee6786085df4ed523026c95b32d7e7d1"),
        ("promote", "2d615cb3ccbc", "c0aef005ab8d8acc5d47142fe610198b"),
        ("rollback", "31a3802aef41", "ee6786085df4ed523026c95b32d7e7d1"),
    ]
    template = bucket.read(history.template_url(history.last).partition(f"{bucket.name}/")[2])
    assert history.ends_with(Snapshot(template, {"GateReason": "a test"}))
    assert "ShadowProductionVariants" in str(template) and SHADOW in str(template)
    live = history.live().endpoints
    assert live == history.last.endpoints and live.keys() == LIVE.keys()
    for name, it in live.items():
        release = Release.read(release_file(LIVE[name], LATER))
        again = DeployedRelease.of(
            release, "decision", it.instances, scales_to_zero=name == "router"
        )
        assert again == it.model_copy(update={"digest": None})
    [(_, hold)] = history.holds()
    assert hold.covers(history.pending().endpoints) and not hold.covers(live)
