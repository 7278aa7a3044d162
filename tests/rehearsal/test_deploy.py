"""One environment's life under plain `cdk deploy`, in an account without internet access.

Every build runs in a network that has only the hosts that doctor lists. The other stories build
without mirrors.
"""

import base64
import json
import os
import shutil
import socket
import subprocess
from pathlib import Path

import pytest

from tests.rehearsal.cloud.ecr import DOCKER_V2
from tests.rehearsal.locked_down import SOURCES, LockedDown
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


@pytest.fixture(scope="module", autouse=True)
def locked(project, engine, base_image):
    with LockedDown(project, engine, base_image) as locked:
        yield locked


def doctor(project, status):
    return json.loads(project.logitgate(ENV, "doctor", ENV, "--json", status=status))["findings"]


def test_a_first_deploy_builds_from_mirrors_stages_and_answers(
    project, locked, engine, tiny, jobs, monkeypatch
):
    sha256 = project.pin(tiny(3), source=locked.publish(tiny(3)))
    project.environment(ENV, ONE, builds=locked.builds)
    with_endpoints = locked.allow(doctor(project, status=1))
    with project.running(locked.outside()):
        project.logitgate(ENV, "mirror", ENV)
    [unsure] = [it for it in doctor(project, status=3) if it["state"] != "ok"]
    assert "asks for a login" in unsure["message"]

    called = set()
    project.cloud.watchers.append(
        lambda caller, action, _: called.add((caller.role or "", action.partition(":")[0]))
    )
    monkeypatch.setattr(engine, "reuses_layers", False)
    project.deploy(ENV, COLD_APP)
    roles = {it["ServiceRole"] for it in project.cloud.codebuild.projects.values()}
    services = {service for role, service in called if role in roles}
    by_codebuild_itself = {"logs", "secretsmanager"}
    assert with_endpoints == services | by_codebuild_itself
    asked = {key: " ".join(it.path for it in at.requests) for key, at in locked.mirrors.items()}
    assert "/manifests/sha256:" in asked["registry"] and ".deb" in asked["system_packages"]
    assert all(
        f"/files/{it}-" in asked["python_index"] for it in ("boto3", "setuptools", "uvicorn")
    )
    result = answer(project)
    assert (result["model"]["gguf"]["sha256"], jobs()) == (sha256, ["image", "release"])
    assert result["option_logits"][:2] == pytest.approx([3, 0], abs=0.01)
    found = project.cloud.client("ssm", ONE).get_parameter(Name=f"/logitgate/{ENV}/cpu/name")
    assert found["Parameter"]["Value"] == f"logitgate-{ENV}-cpu"


def test_the_builds_network_reaches_the_mirrors_and_nothing_else(cloud, locked):
    def answers(server):
        with socket.socket() as client:
            return client.connect_ex(server.server_address) == 0

    servers = [*locked.mirrors.values(), locked.internet]
    with cloud.codebuild.network(locked.builds["vpc"]["id"]) as network:
        assert [name for _, name in network.run(socket.if_nameindex)] == ["lo"]
        assert [network.run(answers, it) for it in servers] == [True, True, True, False]
    assert answers(locked.internet)


def test_the_image_says_what_it_is_made_of_and_holds_no_compiler(project, engine, locked):
    served = project.read(ENV, "history/served.json")["endpoints"]["cpu"]
    manifest = project.cloud.ecr.manifest(ONE, f"logitgate/{ENV}/cpu", served["image_tag"])
    assert manifest.headers["content-type"] == DOCKER_V2
    address = f"@{served['digest']}"
    labels = engine.configuration(address)["Labels"]
    record = project.read(ENV, f"images/{served['image_tag']}.json")
    mirrored = locked.base.replace(locked.internet.host, locked.builds["registry"])
    assert labels["org.opencontainers.image.base.name"] == record["mirrors"]["base"] == mirrored
    assert record["base"] == locked.base and record["mirrors"]["llama_source"].startswith(SOURCES)
    assert labels["org.opencontainers.image.version"] == record["context"] == served["image_tag"]
    assert f"uvicorn=={record['packages']['uvicorn']}" in labels["logitgate.packages"]
    root = Path(engine.buildah("mount", engine.unpacked(address)))
    assert (root / "usr/bin/python3").is_symlink() and not list(root.glob("usr/bin/*cc"))


def test_no_login_is_in_a_template_a_log_the_bucket_or_the_image(project, cloud, engine, locked):
    served = project.read(ENV, "history/served.json")["endpoints"]["cpu"]
    container = engine.unpacked(f"@{served['digest']}")
    logs = [path.read_text() for path in cloud.folder.glob("builds/*/build.log")]
    assert any("Successfully installed" in log and locked.builds["registry"] in log for log in logs)
    records = [
        project.read(ENV, key) for it in ("images/", "jobs/") for key in project.stored(ENV, it)
    ]
    text = str([logs, records, project.stack(ENV).template, engine.buildah("inspect", container)])
    tokens = [mirror.token for mirror in locked.mirrors.values()]
    assert not [token for token in tokens if token in text]
    search = ["grep", "-rlF", "-e", "\n".join(tokens), engine.buildah("mount", container)]
    assert subprocess.run(search).returncode == 1


def test_smoke_finds_the_release_the_log_and_the_metrics(project, cloud):
    cloud.sagemaker.keep_shipping_logs(ONE, f"logitgate-{ENV}-cpu")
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
            "python -m logitgate_build",
            "python -m absent",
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


def test_destroy_leaves_nothing(project, cloud):
    project.cdk(ENV, "destroy", f"{ENV}/*", "--force")
    assert not (project.stack(ENV) or project.stack(ENV, "storage") or cloud.sagemaker.endpoints)
    assert project.bucket(ENV) not in str(cloud.client("s3", ONE).list_buckets()["Buckets"])
    assert ENV not in str(cloud.client("logs", ONE).describe_log_groups()["logGroups"])


def test_a_new_deploy_serves_an_image_that_the_team_built(project, cloud, locked, jobs):
    ecr, name = cloud.client("ecr", ONE), "team/logitgate"
    cloud.ecr.create(ONE, name, {})
    host = f"{ONE.account}.dkr.ecr.{ONE.region}.amazonaws.com"
    written = json.loads(project.logitgate(ENV, "image-context", "cpu", "context", "--json"))
    locked.shell("sh", project.folder / written["script"], f"{host}/{name}:ci")
    token = ecr.get_authorization_token()["authorizationData"][0]["authorizationToken"]
    password = base64.b64decode(token).decode().partition(":")[2]
    locked.shell("docker", "login", "--username=AWS", "--password-stdin", host, stdin=password)
    locked.shell("docker", "push", f"{host}/{name}:ci")
    [pushed] = ecr.describe_images(repositoryName=name, imageIds=[{"imageTag": "ci"}])[
        "imageDetails"
    ]

    prebuilt = {"repository": f"{host}/{name}", "digest": pushed["imageDigest"]}
    project.edit("runtimes.yaml", runtimes={"cpu": {"prebuilt": prebuilt}})
    project.edit(FILE, endpoints={"chat": None})
    project.deploy(ENV)
    assert answer(project)["option_logits"][0] == pytest.approx(4, abs=0.01)
    assert jobs() == ["prebuilt-image", "release"]
    served = project.read(ENV, "history/served.json")["endpoints"]["cpu"]
    record = project.read(ENV, f"images/{served['image_tag']}.json")
    assert (record["prebuilt"], record["base"]) == ("@".join(prebuilt.values()), locked.base)
    assert record["context"] == written["context"] and "uvicorn" in record["packages"]
    assert served["digest"] == prebuilt["digest"]
