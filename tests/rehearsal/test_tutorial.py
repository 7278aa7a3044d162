"""From `logitgate init` and an export to a gated prod, by the commands of docs/tutorial.md."""

import json
import re
import shutil
import subprocess
import sys

import pytest

from logitgate.aws import names
from tests.rehearsal.cloud.calls import Place
from tests.rehearsal.project import Project
from tests.support.labelling import fill
from tests.support.manual import DOCS_URL, TUTORIAL, Page
from tests.support.processes import LOGITGATE, ROOT, serve
from tests.support.tickets import shipped
from tests.support.word_counter import write_rows

pytestmark = pytest.mark.rehearsal

EMPTY = Place("333333333333", "us-east-1")
INSTALLERS = {"make", "npm", "pip", "python3", "source"}
"""This checkout's own tools stand in for what these would install."""


def commands(page):
    return [words for words in page.commands() if words[0] not in INSTALLERS]


EVERY_STEP = commands(TUTORIAL)
LIVE = EVERY_STEP.index(["logitgate", "status", "prod"])
STEPS, FIRST_MONTH = EVERY_STEP[:LIVE], EVERY_STEP[LIVE:]
CD = [program for program, *_ in STEPS].index("cd")
"""The steps before this one run in the clone, and those after it in the new repository."""


@pytest.fixture
def repository(tmp_path):
    (clone := tmp_path / "clone").mkdir()
    (clone / "manifests").symlink_to(ROOT / "manifests")
    for program, *words in STEPS[:CD]:
        start = LOGITGATE if program == "logitgate" else [program]
        subprocess.run([*start, *words], cwd=clone, check=True)
    return (clone / STEPS[CD][1]).resolve()


@pytest.fixture
def project(cloud, base_image, app, repository):
    """The new repository, with the stand-in for AWS's image and this checkout's tools."""
    project = Project(cloud, repository, base_image, app)
    project.places |= {"dev": EMPTY, "prod": EMPTY}
    cloud.quotas["ml.c6i.large for endpoint usage"] = 4
    yield project
    cloud.sagemaker.stop()


def call_the_local_server(project, options):
    """Returns what the tutorial's `curl` and its Python print while `serve` runs."""
    [curl] = [words for words in STEPS if words[0] == "curl"]
    [python] = TUTORIAL.blocks("python")
    with serve(*options, "--manifests", project.manifests) as server:
        return [
            subprocess.check_output([it.replace(DOCS_URL, server.url) for it in words], text=True)
            for words in ([*curl, "--noproxy", "*"], [sys.executable, "-c", python])
        ]


def live_for_a_month(project, folder):
    """The month's tickets are the shipped ones with a greeting, and so like the cases."""
    labels = {f"Good day. {text}": label for text, label in shipped()}
    write_rows(folder / "month.csv", zip(labels), ["state"])
    project.logitgate(
        "prod", "decide", "month.csv", "--decision", "intent", "--endpoint", "prod/cpu"
    )
    endpoint = names.endpoint_name("prod", "cpu")
    project.cloud.sagemaker.ship_logs(EMPTY, endpoint, last=2 * len(labels))
    said = {}
    for _, command, *words in FIRST_MONTH:
        said[command] = project.logitgate("prod", command, *words)
        if command == "sample":
            fill(folder / "sheet.xlsx", labels.get)
    assert "guard" not in said["status"] and "The certificate holds" in said["audit"]
    assert "logitgate share intent" in said["learn"] and "logitgate promote prod" in said["learn"]


def test_the_starters_commands_are_among_the_tutorials(repository):
    """The tutorial may add flags, since so few cases cannot show the default error rate."""
    for words in commands(Page(repository / "README.md")):
        # The tutorial has no step that only synthesizes, as certify and promote both do that.
        if words[:3] != ["npx", "cdk", "synth"]:
            assert words in [step[: len(words)] for step in STEPS]


def test_an_export_is_served_here_and_reaches_prod_with_no_edit(project, repository):
    environments = {it: it.read_bytes() for it in project.manifests.glob("environments/*")}
    said = {}
    for program, *words in STEPS[CD + 1 :]:
        match program, words[0]:
            case "git", _:
                project.git(*words)
            case "npx", "cdk":
                project.cdk("dev", *words[1:])
            case "logitgate", "serve":
                said["curl"], said["python"] = call_the_local_server(project, words[1:])
            case "logitgate", command:
                if command == "certify":  # The evidence of this machine does not open the gate.
                    project.logitgate("prod", "gate", "prod", status=1)
                    shutil.rmtree(project.manifests / "private")  # From here on, it is as in CI.
                said[command] = project.logitgate("dev", *words)
            case _:
                assert program == "curl", f"nothing runs {program}"

    local = json.loads(said["curl"])["result"]
    assert (local["choice"], local["action"]) == ("billing", "automate")
    assert said["python"] == "billing\n"
    assert re.search("gate: passed.*the evidence's scores on 3 probes", said["promote"], re.S)
    assert "billing" in said["decide"] and "automate" in said["decide"]
    assert environments == {it: it.read_bytes() for it in project.manifests.glob("environments/*")}
    [entry] = project.entries("prod")
    assert entry["commit"] == project.git("rev-parse", "HEAD").decode().strip()
    assert len(entry["evidence"]) == 1 and not entry["override"]
    assert not project.git("status", "--porcelain")
    assert (project.manifests / "evidence/intent/baseline.jsonl").exists()
    assert not [name for name in project.git("ls-files").split() if name.endswith(b".csv")]
    live_for_a_month(project, repository)
