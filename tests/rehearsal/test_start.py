"""From `logitgate init` and an export to a gated prod, by the commands of the starter's README."""

import csv
import re
import shutil

import pytest

from tests.rehearsal.cloud.calls import Place
from tests.rehearsal.project import Project
from tests.support.manual import Page
from tests.support.processes import ROOT, logitgate

pytestmark = pytest.mark.rehearsal

EMPTY = Place("333333333333", "us-east-1")


@pytest.fixture
def project(cloud, base_image, app, tmp_path):
    """A new repository, with the stand-in for AWS's image and this checkout's tools."""
    assert logitgate("init", tmp_path).returncode == 0
    project = Project(cloud, tmp_path, base_image, app)
    project.places |= {"dev": EMPTY, "prod": EMPTY}
    cloud.quotas["ml.c6i.large for endpoint usage"] = 4
    yield project
    cloud.sagemaker.stop()


def write_export(path):
    with (ROOT / "manifests/decisions/route-ticket.csv").open(encoding="utf-8", newline="") as file:
        _, *cases = csv.reader(file)
    with path.open("w", encoding="utf-8", newline="") as file:
        rows = [case[-2:] for case in cases]
        csv.writer(file).writerows([["Message", "Team"], *rows])


def test_an_export_reaches_prod_with_no_edit(project):
    write_export(project.folder / "tickets.csv")
    environments = {it: it.read_bytes() for it in project.manifests.glob("environments/*")}
    readme, said = Page(project.folder / "README.md"), {}
    for program, *words in readme.commands():
        if program == "git":
            project.git(*words)
        elif program == "npx" and "bootstrap" in words:
            project.cdk("dev", *words[1:])
        elif program == "logitgate":
            if words[0] == "certify":  # The evidence of this machine does not open the gate.
                project.logitgate("prod", "gate", "prod", status=1)
                shutil.rmtree(project.manifests / "private")  # From here on, it is as in CI.
            # So few cases cannot show the default rate of 5%.
            lenient = ["--max-error=15%"] if words[0] == "new" else []
            said[words[0]] = project.logitgate("dev", *words, *lenient)

    assert re.search("gate: passed.*the evidence's scores on 3 probes", said["promote"], re.S)
    assert "billing" in said["decide"] and "automate" in said["decide"]
    assert environments == {it: it.read_bytes() for it in project.manifests.glob("environments/*")}
    [entry] = project.entries("prod")
    assert entry["commit"] == project.git("rev-parse", "HEAD").decode().strip()
    assert len(entry["evidence"]) == 1 and not entry["override"]
    assert not project.git("status", "--porcelain")
    assert (project.manifests / "evidence/intent/baseline.jsonl").exists()
    assert not [name for name in project.git("ls-files").split() if name.endswith(b".csv")]
