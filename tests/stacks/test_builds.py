"""From a synthesized custom resource, through its handler and its job, to a served decision."""

import json
import os
import shutil
import subprocess
import sys
import time

import boto3
import httpx
import pytest

from logitgate.manifest.edit import apply_changes
from logitgate.models.local import local_binding
from logitgate_stacks.handler import await_build
from tests.stacks.settings import BUILDS, KEY
from tests.support.assembly import ACCOUNT
from tests.support.file_server import Answer
from tests.support.processes import server_process
from tests.support.rows import row

pytestmark = pytest.mark.rehearsal

STACK = "dev/Endpoints"
LINK = "https://console.aws.amazon.com/cloudwatch/the-log"


class CodeBuild:
    """Speaks CodeBuild's protocol, which moto does without running anything, and runs the job."""

    def __init__(self, logs, source):
        self.logs, self.source = logs, source
        self.started, self.stopped, self.refusals = 0, 0, 0
        self.outcome = None  # Given, it stands in for the job.
        self.states = []

    def __call__(self, request):
        action = request.headers["X-Amz-Target"].rpartition(".")[2]
        if action == "StartBuild" and self.refusals:
            self.refusals -= 1
            return Answer(b'{"__type": "AccountLimitExceededException"}', 400)
        if action == "StartBuild":
            self.started += 1
            outcome = self.outcome or self.run(json.loads(request.body))
            self.states = [{"buildStatus": "IN_PROGRESS"}, outcome]
        self.stopped += action == "StopBuild"
        polled = action == "BatchGetBuilds" and len(self.states) > 1
        log = {"groupName": "builds", "streamName": str(self.started), "deepLink": LINK}
        build = {
            "id": "project:1",
            "logs": log,
            **(self.states.pop(0) if polled else self.states[0]),
        }
        return Answer(json.dumps({"build": build, "builds": [build]}).encode())

    def run(self, request):
        variables = {
            item["name"]: item["value"] for item in request["environmentVariablesOverride"]
        }
        job = subprocess.run(
            [sys.executable, "-B", "-m", "logitgate_build"],
            cwd=self.source,
            env=os.environ | variables,
            capture_output=True,
            text=True,
        )
        stream = {"logGroupName": "builds", "logStreamName": str(self.started)}
        lines = (job.stdout + job.stderr).splitlines()
        self.logs.create_log_stream(**stream)
        events = [{"timestamp": int(time.time() * 1000), "message": line} for line in lines]
        self.logs.put_log_events(**stream, logEvents=events)
        return {"buildStatus": "FAILED" if job.returncode else "SUCCEEDED"}


@pytest.fixture
def codebuild(aws, web, shipped, monkeypatch):
    monkeypatch.setenv("AWS_ENDPOINT_URL_CODEBUILD", web.url)
    monkeypatch.setattr(await_build, "LOG_DELAY_SECONDS", 0)
    monkeypatch.setattr(await_build, "START_RETRY_SECONDS", (0, 0))
    aws.client("logs").create_log_group(logGroupName="builds")
    aws.client("s3").create_bucket(
        Bucket=shipped.properties("dev/Storage", "StorageBucket")["BucketName"]
    )
    aws.client("ecr").create_repository(repositoryName="logitgate/dev/cpu")
    source = shipped.properties(STACK, "BuildsStaging")["Source"]
    [buildspec] = shipped.folder.glob(f"asset.*/{source['BuildSpec']}")
    web.routes["/"] = CodeBuild(aws.client("logs"), buildspec.parents[1])
    return web.routes["/"]


@pytest.fixture
def dev(synth, manifests, hybrid, aws):
    """Synthesizes dev with the generated model, from an S3 source."""
    aws.client("s3").create_bucket(Bucket="weights")
    aws.client("s3").upload_file(str(hybrid.gguf), "weights", "m.gguf")
    for name in ("staging", "prod"):
        (manifests / f"environments/{name}.yaml").unlink()

    def dev(**changes):
        pin = {"source": "s3://weights/m.gguf", "sha256": hybrid.release.sha256}
        entry = {**pin, "bytes": hybrid.release.bytes, **changes}
        apply_changes(manifests / "models.yaml", {"models": {"qwen3.5-4b": entry}})
        return synth(manifests)

    return dev


def publish(folder, address):
    """What the CDK's command line does with an asset."""
    bucket, key = address.removeprefix("s3://").split("/")
    (s3 := boto3.client("s3")).create_bucket(Bucket=bucket)
    s3.upload_file(shutil.make_archive(folder, "zip", folder), bucket, key)


def deploy(assembly, name, request_type="Create"):
    """What the CDK's provider framework does with the handler."""
    properties = assembly.properties(STACK, name)
    if address := json.loads(properties["Job"]).get("release_zip"):
        publish(assembly.release_files(STACK, name), address)
    event = {"RequestType": request_type, "RequestId": "1", "ResourceProperties": properties}
    event |= json.loads(json.dumps(await_build.on_event(event)))
    while not (state := await_build.is_complete(event))["IsComplete"]:
        pass
    return state.get("Data")


def keys(aws, assembly):
    bucket = assembly.properties(STACK, "ReleasecpuBuild")["Output"]["Bucket"]
    stored = aws.client("s3").list_objects_v2(Bucket=bucket).get("Contents", [])
    return [item["Key"] for item in stored if not item["Key"].startswith("jobs/")]


def push(aws, assembly, media_type=await_build.DOCKER_V2):
    output = assembly.properties(STACK, "ImagecpuBuild")["Output"]
    manifest = json.dumps({"schemaVersion": 2, "mediaType": media_type, "layers": []})
    pushed = aws.client("ecr").put_image(
        repositoryName=output["Repository"], imageTag=output["Tag"], imageManifest=manifest
    )
    return pushed["image"]["imageId"]["imageDigest"]


def test_a_staged_release_serves_with_the_templates_environment(
    aws, codebuild, dev, hybrid, tmp_path
):
    assembly = dev()
    deploy(assembly, "ReleasecpuBuild")
    model = assembly.properties(STACK, "EndpointcpuModel", {"Digest": "sha256:abc"})
    container = model["PrimaryContainer"]
    bucket, prefix = container["ModelDataSource"]["S3DataSource"]["S3Uri"][5:].split("/", 1)
    for key in keys(aws, assembly):
        if key.startswith(prefix):
            aws.client("s3").download_file(bucket, key, tmp_path / key.removeprefix(prefix))
    binding = local_binding()
    places = ["--release", tmp_path, "--binding", binding.folder, "--libraries", binding.libraries]
    command = [sys.executable, "-m", "logitgate_adapter", "serve", *places]
    command += ["--host", "127.0.0.1", "--port", "0"]
    with server_process(*command, env=os.environ | container["Environment"]) as server:
        reply = httpx.post(f"{server.url}/invocations", json={"decision": row()}, trust_env=False)
    identity = reply.json()["result"]["model"]
    assert identity["gguf"]["sha256"] == hybrid.release.sha256
    assert (identity["image"], f"releases/{identity['release']}/") == (container["Image"], prefix)

    with (tmp_path / "model.gguf").open("r+b") as file:
        file.write(b"junk")
    refused = subprocess.run(command, capture_output=True, text=True)
    assert refused.returncode == 1 and "has sha256" in json.loads(refused.stdout)["error"]


def test_a_model_is_fetched_once_and_a_release_staged_once(aws, codebuild, dev, hybrid):
    first, second = dev(), dev(prompt="plain-v1")
    deploy(first, "ReleasecpuBuild")
    aws.client("s3").delete_object(Bucket="weights", Key="m.gguf")
    deploy(second, "ReleasecpuBuild", "Update")
    deploy(first, "ReleasecpuBuild", "Update")  # As a rollback does.
    deploy(second, "ReleasecpuBuild", "Delete")
    assert codebuild.started == 2
    stored, _, *releases = keys(aws, first)
    assert (stored, len(releases)) == (f"models/sha256/{hybrid.release.sha256}/model.gguf", 4)


def test_a_failed_job_gives_its_cause_and_its_log_and_stages_nothing(aws, codebuild, dev):
    assembly = dev(sha256="0" * 64)
    with pytest.raises(RuntimeError, match=f"pins {'0' * 64}.*Log: {LINK}$"):
        deploy(assembly, "ReleasecpuBuild")
    assert keys(aws, assembly) == []


def test_a_new_source_beside_a_stored_checksum_is_not_a_roll(aws, codebuild, dev):
    deploy(dev(), "ReleasecpuBuild")
    aws.client("s3").put_object(Bucket="weights", Key="v2.gguf", Body=b"GGUF of another model")
    with pytest.raises(RuntimeError, match=r"v2\.gguf.*\b21 bytes"):
        deploy(dev(source="s3://weights/v2.gguf"), "ReleasecpuBuild", "Update")


def test_an_image_that_exists_is_not_built_again(aws, codebuild, shipped):
    digest = push(aws, shipped)
    assert (deploy(shipped, "ImagecpuBuild"), codebuild.started) == ({"Digest": digest}, 0)


def test_an_oci_image_never_reaches_sagemaker(aws, codebuild, shipped):
    push(aws, shipped, "application/vnd.oci.image.manifest.v1+json")
    with pytest.raises(RuntimeError, match="Docker v2"):
        deploy(shipped, "ImagecpuBuild")


def test_the_job_source_holds_what_the_image_tag_was_made_from(shipped, codebuild):
    program = (
        "from pathlib import Path; from logitgate_build.context import *; import sys\n"
        "print(image_tag(image_context(Path('logitgate_adapter')), sys.argv[1]))"
    )
    job = json.loads(shipped.properties(STACK, "ImagecpuBuild")["Job"])
    command = [sys.executable, "-B", "-c", program, job["base"].partition("@")[2]]
    assert subprocess.check_output(command, cwd=codebuild.source, text=True).strip() == job["tag"]


@pytest.mark.parametrize(
    ("outcome", "cause"),
    [
        ({"buildStatus": "SUCCEEDED"}, "it ended without its output"),
        ({"buildStatus": "TIMED_OUT"}, "TIMED_OUT"),
        ({"buildStatus": "FAULT", "phases": [{"contexts": [{"message": "No host"}]}]}, "No host"),
        ({"buildStatus": "IN_PROGRESS"}, "it was still running after 0 minutes"),
    ],
)
def test_every_other_ending_has_a_cause_and_the_log(
    codebuild, shipped, monkeypatch, outcome, cause
):
    codebuild.outcome = outcome
    if hangs := outcome["buildStatus"] == "IN_PROGRESS":
        monkeypatch.setattr(await_build, "WAIT_SECONDS", 0)
    with pytest.raises(RuntimeError, match=f"failed: {cause}. Log: {LINK}$"):
        deploy(shipped, "ImagecpuBuild")
    assert codebuild.stopped == hangs


@pytest.mark.parametrize(("refusals", "message"), [(2, "STOPPED"), (3, "raise its quota")])
def test_a_full_account_is_waited_for_and_then_explained(codebuild, shipped, refusals, message):
    codebuild.refusals, codebuild.outcome = refusals, {"buildStatus": "STOPPED"}
    with pytest.raises(RuntimeError, match=message):
        deploy(shipped, "ImagecpuBuild")


@pytest.mark.parametrize(
    ("stack", "project", "logins"),
    [
        ("next/Endpoints", "BuildsCopy", 0),
        ("next/Candidate", "BuildsStaging", 0),
        ("next/Candidate", "BuildsImageArm", 4),
    ],
)
def test_every_project_runs_in_the_vpc_with_the_index_and_only_its_own_logins(
    everything, stack, project, logins
):
    given, vpc = everything.properties(stack, project), BUILDS["vpc"]
    assert given["VpcConfig"] == {
        "VpcId": vpc["id"],
        "Subnets": vpc["subnets"],
        "SecurityGroupIds": vpc["security_groups"],
    }
    [network] = everything.properties(stack, f"{project}Role")["Policies"]
    assert "ec2:CreateNetworkInterfacePermission" in str(network)
    variables = given["Environment"]["EnvironmentVariables"]
    assert BUILDS["python_index"] in [it["Value"] for it in variables]
    kinds = [it["Type"] for it in variables if not it["Name"].endswith("_ADDRESS")]
    assert kinds == ["SECRETS_MANAGER"] * logins
    grants = everything.grants(stack, f"{project}RoleDefaultPolicy")
    assert len([it for it in grants if it[0].startswith("secretsmanager")]) == logins // 2
    assert grants >= {
        (f"codeartifact:{action}", f"arn:aws:codeartifact:eu-west-1:{ACCOUNT}:{resource}")
        for action, resource in [
            ("GetAuthorizationToken", "domain/corp"),
            ("ReadFromRepository", "repository/corp/ml"),
        ]
    }


def test_an_image_job_names_its_mirrors_and_may_read_them(everything):
    job = json.loads(everything.properties("next/Candidate", "ImageBuild")["Job"])
    assert job["pull_from"] == f"{BUILDS['registry']}/{job['base'].partition('/')[2]}"
    assert job["system_packages"] == BUILDS["system_packages"]
    assert everything.grants("next/Candidate", "BuildsImageArmRoleDefaultPolicy") >= {
        ("s3:GetObject", job["llama_source"].replace("s3://", "arn:aws:s3:::")),
        ("kms:Decrypt", KEY),
    }
