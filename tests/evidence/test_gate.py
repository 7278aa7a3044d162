import json
import re
import subprocess
import sys
from dataclasses import replace

import pytest

from logitgate.certification.certify import certify
from logitgate.certification.gate import gate
from logitgate.errors import LogitgateError
from logitgate.evidence.probes import expected_probes
from logitgate.evidence.run_file import read_run, write_run
from logitgate.evidence.runs import Run
from logitgate.manifest import load_manifest
from logitgate.operations.instances import InstanceInfo
from logitgate.releases import release_of
from logitgate.releases.gaps import gaps
from logitgate.scoring.score import Connection
from tests.support.scripted import ScriptedScorer, write_decision

POOLS = {"ml.g6.xlarge": "L4", "ml.g5.xlarge": "A10G"}


@pytest.fixture(autouse=True)
def few_cases(folder):
    write_decision(folder, 120)


def certified(folder, pool="ml.g6.xlarge", skill=5, **identity):
    manifest = load_manifest(folder)
    fingerprint = release_of(manifest, "live", "gpu").fingerprint("")
    identity = {"fingerprint": fingerprint, "hardware": POOLS.get(pool, "M3"), **identity}
    scorer = ScriptedScorer(skill, **identity)
    return certify(
        Connection(scorer, InstanceInfo(instance_type=pool)),
        folder,
        "route",
        manifest.decisions["route"],
    )


def certify_pools(folder, skill=5):
    return [certified(folder, pool, skill).save(folder) for pool in POOLS]


def edit(path, old, new):
    assert old in path.read_text()
    path.write_text(path.read_text().replace(old, new))


def statuses(folder):
    return [outcome.status for _, outcome in gate(load_manifest(folder), "live").rows]


def test_evidence_for_every_pool_passes_and_ships(folder, run):
    assert run("gate", "live").returncode == 1
    assert "logitgate gate live" in run("validate").stderr
    certify_pools(folder)
    report = json.loads((ran := run("gate", "live", "--json")).stdout)
    assert (ran.returncode, report["verdict"], report["problems"]) == (0, "pass", [])
    assert "no baseline" in report["notes"][0]
    assert run("validate").stderr == ""
    manifest = load_manifest(folder)
    release = release_of(manifest, "live", "gpu")
    assert {policy.hardware for policy in release.decisions[0].policies} == {"L4", "A10G"}
    assert gaps(manifest, "live") == []
    probes = expected_probes(folder, release, "L4")
    assert len(probes) == 3 and expected_probes(folder, release, "T4") == []
    for row, logits in probes:
        assert tuple(ScriptedScorer().result(row)["option_logits"]) == logits


def test_an_untested_pool_blocks_unless_it_is_review_only(folder):
    certified(folder).save(folder)
    assert statuses(folder) == ["pass", "untested"]
    certified(folder, "ml.g5.xlarge").save(folder)
    edit(folder / "environments/live.yaml", "    inst", "    review_only: [ml.g5.xlarge]\n    inst")
    assert statuses(folder) == ["pass", "review only"]
    [decision] = release_of(load_manifest(folder), "live", "gpu").decisions
    assert [policy.hardware for policy in decision.policies] == ["L4"]


def test_a_laptops_evidence_does_not_count(folder, run):
    certified(folder, None, fingerprint="a" * 32).save(folder)
    assert statuses(folder) == ["missing", "missing"]
    assert "laptop's" in run("gate", "live").stdout


@pytest.mark.parametrize(
    ("file", "old", "new", "cause"),
    [
        ("environments/live.yaml", "qwen3.5-4b", "qwen3.5-2b", "another model"),
        ("models.yaml", "13c16f42", "23c16f42", "another model"),
        ("decisions/route.yaml", "Parcels", "Deliveries", "options or layout changed"),
        (
            "decisions/route.yaml",
            "billing, description: Charges}\n  - {id: access, description: Signing in",
            "access, description: Signing in}\n  - {id: billing, description: Charges",
            "options or layout changed",
        ),
        ("decisions/route.yaml", "0.1", "0.05", "max_error changed"),
        ("decisions/route.csv", "ticket 0,billing", "ticket 0,access", "cases changed"),
    ],
)
def test_an_edit_that_moves_the_result_makes_evidence_stale(folder, run, file, old, new, cause):
    certify_pools(folder)
    edit(folder / file, old, new)
    assert statuses(folder) == ["stale", "stale"]
    assert release_of(load_manifest(folder), "live", "gpu").decisions[0].policies == ()
    assert (ran := run("validate")).returncode == 0 and cause in ran.stderr


def test_scaling_alarms_and_line_endings_need_no_new_evidence(folder):
    for path in [*certify_pools(folder), folder / "decisions/route.csv"]:
        path.write_bytes(path.read_bytes().replace(b"\n", b"\r\n"))
    more = "    scaling: {max: 3}\n    alarms: {review_percent: 50}\n    inst"
    edit(folder / "environments/live.yaml", "    inst", more)
    assert statuses(folder) == ["pass", "pass"]


def lower_threshold(path):
    run = read_run(path)
    policy = replace(run.header.policy, threshold=run.header.policy.threshold / 2 + 0.01)
    write_run(path, Run(run.header.model_copy(update={"policy": policy}), run.cases))


def count_twice(path):
    run = read_run(path)
    twice = [replace(run.cases[0], frequent=False, group=group) for group in ("a1", "b2")]
    write_run(path, Run(run.header, [*run.cases, *twice]))


@pytest.mark.parametrize(
    ("damage", "cause"),
    [
        (lower_threshold, "does not follow from its logits"),
        (count_twice, "holds a case twice"),
        (lambda path: path.write_bytes(path.read_bytes()[:-300]), "edited, added or lost"),
        (lambda path: path.write_text("<<<<<<< HEAD\n" + path.read_text()), "not a saved run"),
        (lambda path: edit(path, '"version": 3', '"version": 9'), "needs a newer logitgate"),
    ],
)
def test_damaged_evidence_is_inconsistent(folder, damage, cause):
    damage(certify_pools(folder)[0])
    assert statuses(folder) == ["inconsistent", "pass"]
    assert cause in gate(load_manifest(folder), "live").problems[0]


@pytest.mark.parametrize(
    ("cases", "extra", "skill", "status", "cause"),
    [
        (120, "", 0, 1, "clearly too many"),
        (30, "", 3, 3, "more labelled cases"),
        (120, "min_coverage: 0.9\n", 5, 1, "less than min_coverage"),
        (120, "must_pass: [{state: access denied, label: billing}]\n", 6, 1, "must-pass case"),
    ],
)
def test_current_evidence_must_also_pass(folder, run, cases, extra, skill, status, cause):
    write_decision(folder, cases, extra)
    certify_pools(folder, skill)
    assert (ran := run("gate", "live")).returncode == status and cause in ran.stdout


def test_a_release_must_not_be_worse_than_the_baseline(folder, run):
    write_decision(folder, 450)
    certified(folder, skill=5).accept(folder)
    certify_pools(folder, skill=2.3)
    ran = run("gate", "live")
    assert ran.returncode == 1 and re.search("worse.*baseline", ran.stdout)
    assert "Nothing is certified" not in ran.stdout
    certified(folder, skill=2.3).accept(folder)
    assert run("gate", "live").returncode == 0


def test_the_baseline_opens_no_held_out_case(folder):
    certified(folder).accept(folder)
    certify_pools(folder, skill=0)
    [(_, outcome), _] = gate(load_manifest(folder), "live").rows
    assert not outcome.certificate.opened and outcome.comparison.verdict == "fail"
    assert len(outcome.comparison.pairs) == 120 - outcome.certificate.held_out


def test_the_baseline_is_compared_on_the_cases_that_both_have(folder):
    certified(folder).accept(folder)
    write_decision(folder, 150)
    certify_pools(folder)
    [(_, outcome), _] = gate(load_manifest(folder), "live").rows
    assert (outcome.status, len(outcome.comparison.pairs)) == ("pass", 120)


def test_a_run_that_fails_cannot_become_the_baseline(folder):
    with pytest.raises(LogitgateError, match=r"not pass.*baseline"):
        certified(folder, skill=0).accept(folder)
    assert not (folder / "evidence").exists()


def test_markdown_keeps_a_users_text_inert(folder, run):
    for name in ("route.yaml", "route.csv"):
        write = (path := folder / "decisions" / name).write_text
        write(path.read_text().replace("billing", "x<b>@all|y"))
    with (folder / "decisions/route.yaml").open("a") as file:
        file.write("must_pass: [{state: access denied, label: x<b>@all|y}]\n")
    certify_pools(folder, 6)
    out = run("gate", "live", "--markdown").stdout
    assert re.match(r"### live fails.*\n\n\| decision \|", out)
    assert r"x\<b\>@&#8203;all\|y" in out


def test_an_unknown_environment_names_the_nearest(run):
    assert (ran := run("gate", "life")).returncode == 2 and 'did you mean "live"' in ran.stderr


def test_finding_gaps_and_validating_load_no_numerical_library(folder):
    certify_pools(folder)
    script = (
        "import sys; from logitgate.cli import app; app(sys.argv[1:], standalone_mode=False); "
        "print({'numpy', 'scipy'} & sys.modules.keys())"
    )
    command = [sys.executable, "-c", script, "validate", "--manifests", folder]
    assert subprocess.check_output(command, text=True).endswith("set()\n")


def test_a_damaged_file_counts_against_its_own_pool_whatever_its_folder_is_called(folder):
    certify_pools(folder)[0].write_text("damaged")
    moved = folder.rename(folder.with_name("ml.g5.xlarge-trial"))
    assert statuses(moved) == ["inconsistent", "pass"]
