import os
import re
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
import typer
import yaml

from logitgate.ci.workflows import stale_workflows, write_workflows
from logitgate.cli import app
from logitgate.errors import InputError
from logitgate.manifest.pipeline import load_pipeline
from tests.support.deployment import CHAIN, deployment
from tests.support.processes import ROOT, logitgate

WORKFLOWS = Path(".github/workflows")
TWO_GATES = {
    "no": {"account": "012345678901", "region": "us-gov-west-1"},
    **{
        name: {"account": "2" * 12, "region": "us-gov-east-1", "promote_from": "no", "gate": True}
        for name in ("prod", "prod-eu")
    },
}


def written(root, environments=CHAIN, manifests="manifests", **pipeline):
    manifest = deployment(root / manifests, environments, **pipeline)
    write_workflows(manifest, root / WORKFLOWS)
    paths = (root / WORKFLOWS).iterdir()
    return manifest, {path.stem[10:]: yaml.safe_load(path.read_text()) for path in paths}


@pytest.fixture(scope="module")
def files(tmp_path_factory):
    """The workflows of three unlike repositories, and this project's own."""
    roots = [tmp_path_factory.mktemp("repository") for _ in range(3)]
    written(roots[0], repository="acme/ml")
    written(roots[1], TWO_GATES, "infra/ml", repository="acme/ml", branch="release/1.x")
    written(roots[2], {"dev": {}})
    paths = [path for root in (*roots, ROOT) for path in sorted((root / WORKFLOWS).iterdir())]
    assert len(paths) == 9
    return paths


def test_actionlint_passes(files):
    if not shutil.which("actionlint"):
        pytest.skip("actionlint is not on PATH; conda-forge and Homebrew have it")
    done = subprocess.run(["actionlint", *files], capture_output=True, text=True)
    assert (done.returncode, done.stdout) == (0, ""), done.stderr


def test_zizmor_passes(files):
    command = [Path(sys.executable).with_name("zizmor"), "--offline", "--strict-collection", *files]
    done = subprocess.run(command, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr


def test_a_merge_promotes_in_order_and_each_job_may_assume_its_own_role(tmp_path):
    manifest, workflows = written(tmp_path, repository="acme/ml")
    jobs = workflows["promote"]["jobs"]
    assert [(job["environment"], job.get("needs")) for job in jobs.values()] == [
        ("dev", None),
        ("staging", "promote-dev"),
        ("prod", "promote-staging"),
    ]
    pipeline = load_pipeline(manifest)
    for job in (*jobs.values(), workflows["certify"]["jobs"]["certify"]):
        [role] = filter(None, (it.get("with", {}).get("role-to-assume") for it in job["steps"]))
        subject = f"repo:acme/ml:environment:{job['environment']}"
        [trusting] = [name for name in CHAIN if subject in pipeline.subjects(manifest, name)]
        assert role.endswith(f":role/logitgate-{trusting}-pipeline")


def test_a_pull_request_gets_each_gate_and_no_credentials(tmp_path):
    _, workflows = written(tmp_path, TWO_GATES)
    check = workflows["check"]
    assert list(check[True]) == ["pull_request"]  # YAML 1.1 reads the key "on" as true.
    assert check["jobs"]["check"]["permissions"] == {"contents": "read"}
    assert not re.search("secrets|aws-actions", str(check))
    assert re.findall(r"logitgate gate (\S+)", str(check)) == ["prod", "prod-eu"]
    assert "--in no --for no --for prod --for prod-eu" in str(workflows["certify"])


def test_the_command_line_takes_every_command_of_the_workflows_and_the_manual(files):
    manual = (ROOT / "docs/ci.md").read_text().rpartition("```yaml")[2]
    text = "\n".join([manual, *(path.read_text() for path in files)])
    lines = set(re.findall(r"(?:^ +|exec |run: |\[|, )logitgate ([^|,\]\n]+)", text, re.M))
    commands = typer.main.get_command(app).commands
    for name, *arguments in map(shlex.split, lines):
        commands[name].make_context(name, arguments)
    assert {line.split()[0] for line in lines} >= {"certify", "diff", "gate", "promote", "status"}


@pytest.mark.parametrize(
    ("gh", "status"),
    [("echo branch_policy; echo required_reviewers", 0), ("echo branch_policy", 1), ("exit 1", 1)],
)
def test_prod_is_not_promoted_unless_github_requires_approval(tmp_path, gh, status):
    jobs = written(tmp_path)[1]["promote"]["jobs"]
    assert "required_reviewers" not in str(jobs["promote-staging"])
    (tmp_path / "gh").write_text(f"#!/bin/sh\n{gh}\n")
    (tmp_path / "gh").chmod(0o755)
    done = subprocess.run(
        ["bash", "-e", "-c", jobs["promote-prod"]["steps"][0]["run"]],
        env={"PATH": f"{tmp_path}{os.pathsep}{os.environ['PATH']}"},
        capture_output=True,
    )
    assert done.returncode == status


def test_approval_can_be_left_to_the_merge(tmp_path):
    workflows = written(tmp_path, repository="acme/ml", approve=[])[1]
    assert "required_reviewers" not in str(workflows["promote"])


def test_files_follow_the_manifest_and_never_replace_yours(tmp_path):
    manifest, _ = written(tmp_path)
    folder = tmp_path / WORKFLOWS
    promote = folder / "logitgate-promote.yml"
    promote.write_bytes(promote.read_bytes().replace(b"\n", b"\r\n"))
    assert stale_workflows(manifest, folder) == write_workflows(manifest, folder) == []
    assert sorted(written(tmp_path, {"dev": {}})[1]) == ["check", "promote"]
    promote.write_text("name: Mine\n")
    before = {path: path.read_bytes() for path in folder.iterdir()}
    with pytest.raises(InputError, match=r"did not write .*promote"):
        write_workflows(manifest, folder)
    assert {path: path.read_bytes() for path in folder.iterdir()} == before


@pytest.mark.parametrize("place", ["outside", "repository/my manifests"])
def test_manifests_that_a_workflow_cannot_name_are_refused(tmp_path, place):
    with pytest.raises(InputError, match="keep the manifests in that repository"):
        write_workflows(deployment(tmp_path / place), tmp_path / "repository" / WORKFLOWS)


def test_choosing_codepipeline_removes_the_workflows_but_not_yours(tmp_path):
    written(tmp_path, repository="acme/ml")
    (tmp_path / WORKFLOWS / "logitgate-check.yml").write_text("name: Mine\n")
    settings = {"connection": "arn:aws:codeconnections:us-east-1:111111111111:connection/1"}
    left = written(tmp_path, repository="acme/ml", codepipeline=settings)[1]
    assert left == {"check": {"name": "Mine"}}


def test_the_command_writes_and_its_check_fails_once_they_are_stale(tmp_path):
    deployment(tmp_path / "manifests")
    done = logitgate("workflows", cwd=tmp_path)
    assert done.stdout.count("Wrote") == 3
    assert "pipeline.yaml" in done.stderr and "package-lock.json" in done.stderr
    assert logitgate("workflows", "--check", cwd=tmp_path).returncode == 0
    deployment(tmp_path / "manifests", repository="acme/ml", branch="trunk")
    done = logitgate("workflows", "--check", cwd=tmp_path)
    assert done.returncode == 1 and "changes to logitgate-promote.yml; run" in done.stderr
