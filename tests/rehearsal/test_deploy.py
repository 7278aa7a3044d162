"""One environment's life under plain `cdk deploy`."""

import json
import os
import shutil
from pathlib import Path

import pytest

from tests.rehearsal.cloud.ecr import DOCKER_V2
from tests.rehearsal.project import COLD_APP, ONE, OTHER_TYPE, TYPE
from tests.support.processes import ROOT
from tests.support.rows import row

pytestmark = pytest.mark.rehearsal

ENV = "solo"
FILE = f"environments/{ENV}.yaml"


def answer(project):
    return project.ask(ENV, {"decision": row()})["result"]


@pytest.fixture
def jobs(cloud):
    """The kinds of the builds that this test has run."""
    cloud.codebuild.jobs.clear()
    return lambda: [kind for _, kind in cloud.codebuild.jobs]


def test_a_first_deploy_builds_stages_and_answers(project, tiny, jobs):
    sha256 = project.pin(tiny(3))
    project.environment(ENV, ONE)
    assert "failed" not in project.logitgate(ENV, "doctor", ENV)
    project.deploy(ENV, COLD_APP)
    result = answer(project)
    assert (result["model"]["gguf"]["sha256"], jobs()) == (sha256, ["image", "release"])
    assert result["option_logits"][:2] == pytest.approx([3, 0], abs=0.01)
    found = project.cloud.client("ssm", ONE).get_parameter(Name=f"/logitgate/{ENV}/cpu/name")
    assert found["Parameter"]["Value"] == f"logitgate-{ENV}-cpu"


def test_the_image_says_what_it_is_made_of_and_holds_no_compiler(project, engine, base_image):
    served = project.read(ENV, "history/served.json")["endpoints"]["cpu"]
    manifest = project.cloud.ecr.manifest(ONE, f"logitgate/{ENV}/cpu", served["image_tag"])
    assert manifest.headers["content-type"] == DOCKER_V2
    address = f"@{served['digest']}"
    labels, base = (
        engine.configuration(address)["Labels"],
        f"{base_image['repository']}@{base_image['digest']}",
    )
    record = project.read(ENV, f"images/{served['image_tag']}.json")
    assert labels["org.opencontainers.image.base.name"] == record["base"] == base
    assert labels["org.opencontainers.image.version"] == record["context"] == served["image_tag"]
    assert f"starlette=={record['packages']['starlette']}" in labels["logitgate.packages"]
    root = Path(engine.buildah("mount", engine.unpacked(address)))
    assert (root / "usr/bin/python3").is_symlink() and not list(root.glob("usr/bin/*cc"))


def test_smoke_finds_the_release_the_log_and_the_metrics(project, cloud):
    def ship(_, action, resource):
        if action == "sagemaker:InvokeEndpoint":
            cloud.sagemaker.ship_logs(ONE, resource.rpartition("/")[2])

    cloud.watchers.append(ship)
    findings = json.loads(project.logitgate(ENV, "smoke", ENV, "--json", "--wait=30"))["findings"]
    assert [finding["state"] for finding in findings] == ["ok"] * 7


def test_a_second_deploy_changes_nothing(project, jobs):
    """It also shows that the warm app makes the templates that the first deploy's cold one did."""
    before = project.stored(ENV), len(project.stack(ENV).events)
    assert "no changes" in project.deploy(ENV)
    assert (project.stored(ENV), len(project.stack(ENV).events), jobs()) == (*before, [])


def test_a_roll_stages_the_model_and_keeps_the_image(project, tiny, jobs):
    image = answer(project)["model"]["image"]
    sha256 = project.pin(tiny(4))
    project.cloud.sagemaker.sold_out.add(TYPE)
    project.edit(FILE, endpoints={"cpu": {"instances": [TYPE, OTHER_TYPE], "scaling": {"max": 2}}})
    project.deploy(ENV)
    model = answer(project)["model"]
    assert (model["gguf"]["sha256"], model["image"], jobs()) == (sha256, image, ["release"])
    assert f"1 {OTHER_TYPE}" in project.logitgate(ENV, "status", ENV)


def test_a_failed_build_names_its_cause_and_leaves_the_endpoint_alone(project, tiny):
    before = answer(project)["model"]
    project.pin(tiny(5), sha256="0" * 64)
    assert f"but the manifest pins {'0' * 64}" in project.deploy(ENV, status=1)
    assert (project.stack(ENV).status, answer(project)["model"]) == (
        "UPDATE_ROLLBACK_COMPLETE",
        before,
    )
    project.pin(tiny(4))


@pytest.mark.parametrize(
    ("file", "old", "new", "cause"),
    [
        (
            "codebuild/logitgate_build/docker/Dockerfile",
            "COPY requirements-b",
            "COPY absent-b",
            "docker build failed",
        ),
        (
            "codebuild/logitgate_build/buildspec.yml",
            "-m logitgate_build",
            "-m absent",
            "failed: FAILED",
        ),
        (
            "stacks/logitgate_stacks/handler/await_build.py",
            "projectName=",
            "project=",
            "ParamValidationError",
        ),
        (
            "stacks/logitgate_stacks/release.py",
            "storage.grant_write(role, layout.RELEASES)",
            "",
            "may not perform s3:PutObject",
        ),
    ],
    ids=["Dockerfile", "buildspec", "handler", "grant"],
)
def test_what_is_broken_on_purpose_fails_the_deploy(project, tiny, tmp_path, file, old, new, cause):
    roots = ("adapter", "codebuild", "stacks")
    for root in roots:
        shutil.copytree(ROOT / root, tmp_path / root)
    text = (ROOT / file).read_text()
    assert old in text
    (tmp_path / file).write_text(text.replace(old, new))
    project.pin(tiny(6))
    sources = os.pathsep.join(str(tmp_path / root) for root in roots)
    assert cause in project.deploy(ENV, COLD_APP, status=1, PYTHONPATH=sources)
    project.pin(tiny(4))
    project.cloud.iam.denials[:] = [it for it in project.cloud.iam.denials if cause not in it]


def test_a_chat_endpoint_runs_the_stock_image_with_flags_that_it_has(project, causal, jobs):
    project.pin(causal.gguf, "direct-options-v1", "talker")
    chat = {"kind": "chat", "model": "talker", "runtime": "cpu", "instances": [TYPE]}
    project.edit(
        FILE, endpoints={"chat": chat | {"chat": {"ctx_size": 512, "flags": {"tempp": "0"}}}}
    )
    assert "has no flag --tempp; did you mean temp?" in project.deploy(ENV, status=1)
    project.edit(FILE, endpoints={"chat": {"chat": {"flags": {"tempp": None, "temp": "0"}}}})
    project.deploy(ENV)
    asked = {"messages": [{"role": "user", "content": "What is the capital of France?"}]}
    reply = project.ask(ENV, asked | {"max_tokens": 16}, "chat")
    assert "Paris" in reply["choices"][0]["message"]["content"]
    assert jobs() == ["stock-image", "release"]


def test_destroy_leaves_nothing_and_a_new_deploy_works(project, cloud, jobs):
    project.cdk(ENV, "destroy", f"{ENV}/*", "--force")
    assert not (project.stack(ENV) or project.stack(ENV, "storage") or cloud.sagemaker.endpoints)
    assert project.bucket(ENV) not in str(cloud.client("s3", ONE).list_buckets()["Buckets"])
    assert ENV not in str(cloud.client("logs", ONE).describe_log_groups()["logGroups"])
    project.edit(FILE, endpoints={"chat": None})
    project.deploy(ENV)
    assert answer(project)["option_logits"][0] == pytest.approx(4, abs=0.01)
    assert jobs() == ["image", "release"]
