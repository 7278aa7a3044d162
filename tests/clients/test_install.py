"""Both distributions as a user installs them: in a new environment, away from the checkout."""

import json
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from logitgate.aws.route_pages import DecisionRoute, pages_path, write_pages
from logitgate.manifest import load_manifest
from logitgate.releases import runtime_image_tag
from tests.support.assembly import Assembly
from tests.support.processes import ROOT
from tests.support.templates import lint

pytestmark = pytest.mark.rehearsal

UV = Path(sys.executable).with_name("uv")
IMPORT_ALL = """
import importlib, pkgutil, logitgate
for module in pkgutil.walk_packages(logitgate.__path__, "logitgate."):
    if module.name not in ("logitgate.__main__", "logitgate.typesafe"):
        importlib.import_module(module.name)
"""
IMAGE_TAG = """
from logitgate.manifest import load_manifest
from logitgate.releases import runtime_image_tag
print(runtime_image_tag(load_manifest().runtimes["cpu"]))
"""
SIZES = """
import json, pathlib, sysconfig
print(json.dumps({
    top.name: sum(it.stat().st_size for it in (top, *top.rglob("*")))
    for top in pathlib.Path(sysconfig.get_path("purelib")).iterdir()
}))
"""
WHERE = "import logitgate.testing as a, logitgate_adapter as b; print(a.__file__, b.__file__)"
ROUTED = """
from logitgate.client import Client
print(Client.for_environment("dev").decide("route-ticket", "I was charged twice.").choice)
"""
INVOKE = """
import json, router, types
context = types.SimpleNamespace(get_remaining_time_in_millis=lambda: 60_000)
event = {"Records": [{"messageId": "1", "body": "I was charged twice."}]}
print(json.dumps(router.handle(event, context)))
"""


def run(*command, **options):
    done = subprocess.run(list(map(str, command)), capture_output=True, text=True, **options)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout.strip()


@pytest.fixture(scope="module")
def repository(tmp_path_factory):
    """The working tree as one commit, so that changes not yet committed are tested too."""
    folder = tmp_path_factory.mktemp("repository")
    names = run("git", "ls-files", "-z", "--cached", "--others", "--exclude-standard", cwd=ROOT)
    for name in names.split("\0"):
        if (ROOT / name).is_file():
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(ROOT / name, folder / name)
    identity = ["-c", "user.name=test", "-c", "user.email=test@example.com"]
    for step in (["init"], ["add", "."], [*identity, "commit", "--no-gpg-sign", "-m", "All"]):
        run("git", *step, cwd=folder)
    return folder


def write_pins(path):
    path.write_text(run(UV, "pip", "freeze", "--python", sys.executable, "--exclude-editable"))
    return path


class Installation:
    """A new environment, held to the versions of this one, and the repository that it starts."""

    def __init__(self, scratch, *options):
        self.venv, self.folder = scratch / "venv", scratch / "my deployment"
        self._scratch, pins = scratch, scratch / "pins.txt"
        write_pins(pins)
        self.pip = ["pip", "install", "--no-compile", "-c", pins]
        self.uv = [UV, "pip", "install", "--python", self.venv, "-c", pins]
        run(sys.executable, "-m", "venv", *options, self.venv)

    def run(self, *command):
        """In the repository, once there is one."""
        active = os.environ | {"PATH": f"{self.venv / 'bin'}{os.pathsep}{os.environ['PATH']}"}
        active |= {"CMAKE_ARGS": f"-DLLAVA_BUILD=OFF {os.getenv('CMAKE_ARGS', '')}"}  # As in setup.
        active.pop("PYTHONPATH", None)
        return run(*command, cwd=self.folder if self.folder.exists() else self._scratch, env=active)

    def check_init(self, requirement, *flags):
        """The new repository asks for what was installed, and would build this checkout's image."""
        self.run("python", "-c", IMPORT_ALL)
        self.run("logitgate", "init", self.folder, *flags)
        assert (self.folder / "requirements.txt").read_text() == f"{requirement}\n"
        self.run(*self.pip, "--dry-run", "--no-deps", "-r", "requirements.txt")
        assert "is valid" in self.run("logitgate", "validate")
        ours = runtime_image_tag(load_manifest(ROOT / "manifests").runtimes["cpu"])
        assert self.run("python", "-c", IMAGE_TAG) == ours


def test_a_wheel_starts_a_repository_synthesizes_and_decides(repository, tmp_path, encoder_decoder):
    run(UV, "build", "--out-dir", tmp_path / "dist", repository)  # The wheel is the sdist's.
    [wheel], fresh = (tmp_path / "dist").glob("*.whl"), Installation(tmp_path)
    fresh.run(*fresh.uv, wheel.as_uri())
    fresh.check_init(f"./vendor/{wheel.name}", "--full")
    # From here on, the environment holds the repository's lock and logitgate, and nothing else.
    fresh.run(
        UV, "pip", "sync", "--python", fresh.venv, "--require-hashes", "requirements-lock.txt"
    )
    fresh.run(UV, "pip", "install", "--python", fresh.venv, "--no-deps", "-r", "requirements.txt")
    fresh.run(UV, "pip", "check", "--python", fresh.venv)
    assert "up to date" in fresh.run("logitgate", "upgrade")
    fresh.run("python", "-m", "ensurepip", "--default-pip")
    fresh.run("npm", "ci", "--no-audit", "--no-fund", "--prefer-offline")
    fresh.run("npx", "cdk", "synth", "--quiet")
    assert Assembly(fresh.folder / "cdk.out").resources("dev/Endpoints", "AWS::SageMaker::Endpoint")

    # Only pip has set-up's llama.cpp in its cache.
    fresh.run(*fresh.pip, "logitgate[local]")
    asked = ["--decision", "route-ticket", "--state", "I forgot my password and cannot sign in."]
    answer = fresh.run("logitgate", "decide", "--model", "flan-t5-base", *asked, "--json")
    assert json.loads(answer)["choice"] == "access"


def test_an_install_from_git_starts_a_repository_that_names_its_commit(repository, tmp_path):
    url, fresh = f"git+{repository.as_uri()}", Installation(tmp_path)
    fresh.run(*fresh.uv, "-r", repository / "pyproject.toml")  # pip is slow to unpack these.
    fresh.run(*fresh.pip, url)
    fresh.check_init(f"{url}@{run('git', 'rev-parse', 'HEAD', cwd=repository)}")


@pytest.fixture(scope="module")
def client_wheel(repository, tmp_path_factory):
    folder = tmp_path_factory.mktemp("dist")
    run(UV, "build", "--out-dir", folder, repository / "client")  # The wheel is the sdist's.
    return next(folder.glob("*.whl"))


def test_the_client_alone_is_small_and_passes_the_clients_tests(
    repository, tmp_path, server, aws, runtime, monkeypatch
):
    fresh = Installation(tmp_path, "--without-pip")
    fresh.run(*fresh.uv, "--compile-bytecode", f"git+{repository.as_uri()}#subdirectory=client")
    sizes = json.loads(fresh.run("python", "-c", SIZES))
    size = sum(sizes.values()) - sizes["boto3"] - sizes["botocore"]
    print(f"Without boto3 and botocore, it takes {size / 1e6:.1f} MB.")
    assert size < 15e6
    assert not sizes.keys() & {"aws_cdk", "logitgate", "numpy", "pydantic", "scipy"}

    runtime.containers["logitgate-dev-cpu"] = server.url
    [page] = write_pages({"route-ticket": DecisionRoute("cpu")})
    aws.client("ssm").put_parameter(Name=f"{pages_path('dev')}/1", Value=page, Type="String")
    assert fresh.run("python", "-c", ROUTED) == "billing"

    fresh.run(*fresh.uv, "pytest", "hypothesis", "regex")
    shutil.copytree(repository / "tests", tmp_path / "tests")
    shutil.copy(repository / "logitgate/aws/instances.py", tmp_path)
    monkeypatch.setenv("LOGITGATE_TEST_SERVER", server.url)
    tests = [f"tests/clients/test_{name}.py" for name in ("client", "fake", "routing")]
    said = fresh.run("python", "-m", "pytest", "--noconftest", "-p", "tests.clients.alone", *tests)
    assert int(re.search(r"(\d+) passed", said)[1]) >= 40


def test_the_two_share_an_environment_and_either_can_leave(repository, client_wheel, tmp_path):
    fresh = Installation(tmp_path, "--without-pip")
    remove = [UV, "pip", "uninstall", "--python", fresh.venv]

    def homes():
        """The folder that each of two packages is imported from."""
        return {Path(path).parents[1].name for path in fresh.run("python", "-c", WHERE).split()}

    run(UV, "build", "--wheel", "--out-dir", tmp_path / "dist", repository)
    whole = [*fresh.uv, "--no-deps", *(tmp_path / "dist").glob("*.whl")]
    fresh.run(*whole)
    fresh.run(*fresh.uv, client_wheel)
    assert homes() == {"site-packages"}
    fresh.run(*remove, "logitgate")
    assert homes() == {"_logitgate_client"}
    fresh.run(*fresh.uv, "--no-deps", "--editable", repository)
    assert homes() == {repository.name, "adapter"}
    fresh.run(*whole)
    fresh.run(*remove, "logitgate-client")
    assert homes() == {"site-packages"}


def test_the_example_bundles_without_docker_and_its_bundle_routes_a_message(
    repository, tmp_path, server, aws, runtime
):
    variables = os.environ | {
        "PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}",
        "PIP_CONSTRAINT": str(write_pins(tmp_path / "pins.txt")),
        "CDK_DOCKER": "false",
    }
    out = tmp_path / "cdk.out"
    Assembly.from_cli(repository / "examples/queue_router", out, env=variables)
    assert lint([out / "QueueRouter.template.json"]) == ""
    [bundle] = out.glob("asset.*")
    assert list(bundle.rglob("*.so")) == []

    runtime.containers["mine"], sqs = server.url, aws.client("sqs")
    reviews = sqs.create_queue(QueueName="reviews")["QueueUrl"]
    variables |= {"ENDPOINT_NAME": "mine", "DECISION": "route-ticket"}
    variables |= {"REVIEW_QUEUE": reviews, "TEAM_QUEUES": "{}"}
    # As in Lambda, the folder is on the path and no .pth file is read. Nothing else is installed.
    said = run(sys.executable, "-S", "-E", "-c", INVOKE, cwd=bundle, env=variables)
    assert json.loads(said) == {"batchItemFailures": []}
    [message] = sqs.receive_message(QueueUrl=reviews, MessageAttributeNames=["All"])["Messages"]
    assert message["MessageAttributes"]["reason"]["StringValue"] == "unknown_option"
