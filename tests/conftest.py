import os
import shutil
import socket
import threading
from functools import cache

import boto3
import botocore.loaders
import botocore.session
import httpx
import pytest
from hypothesis import HealthCheck, settings
from moto.moto_server.werkzeug_app import MotoRequestHandler
from werkzeug.serving import make_server

from logitgate.models import local
from logitgate.terminal import CI_VARIABLES
from tests.support.datasets import DATA
from tests.support.file_server import FileServer
from tests.support.processes import ROOT, logitgate
from tests.support.qwen import random_qwen
from tests.support.sagemaker_runtime import SageMakerRuntime
from tests.support.strict_moto import StrictMoto

settings.register_profile(
    "seeded",
    derandomize=True,
    database=None,
    deadline=None,
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("seeded")

GROUPS = {
    "promote": ("rehearsal/test_promote.py",),
    "deploy": ("rehearsal/test_deploy.py",),
    "roll": ("rehearsal/test_roll.py",),
    "interruptions": ("lifecycle/test_interruptions.py",),
    "upgrade": ("rehearsal/test_upgrade.py",),
    "shadow": ("rehearsal/test_shadow.py", "rehearsal/test_tutorial.py"),
    "examples": ("manual/test_examples.py",),
    "real-models": ("evidence/test_real_models.py",),
    "cdk": ("stacks/", "ci/", "operations/test_permissions.py"),
    "adapter": ("adapter/",),
    "clients": ("clients/",),
    "live": ("learning/live/",),
    "learning": ("learning/",),
}
"""The tests of a group share costly fixtures, so one worker runs them. The longest are first.

Every story of the rehearsal must come before the tests that use `aws`, which empties moto.
"""


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    """Every other module is a group of its own, and the workers take the groups in order."""

    def group(item):
        path = item.path.relative_to(ROOT / "tests").as_posix()
        return next((name for name, paths in GROUPS.items() if path.startswith(paths)), path)

    ranks = {name: rank for rank, name in enumerate(GROUPS)}
    items.sort(key=lambda item: ranks.get(group(item), len(ranks)))
    for item in items:
        item.add_marker(pytest.mark.xdist_group(group(item).rpartition("/")[2]))


@pytest.fixture(scope="session", autouse=True)
def no_real_aws():
    """Unless a test starts a mock, every AWS client meets a closed port that this process holds."""
    with socket.socket() as closed, pytest.MonkeyPatch.context() as patch:
        closed.bind(("127.0.0.1", 0))
        for name in [name for name in os.environ if name.startswith(("AWS_", "CDK_"))]:
            patch.delenv(name)
        for name in CI_VARIABLES:  # With them, messages quote no private file.
            patch.delenv(name, raising=False)
        for name, value in {
            "AWS_EC2_METADATA_DISABLED": "true",
            "AWS_ENDPOINT_URL": f"http://localhost:{closed.getsockname()[1]}",
            "AWS_CONFIG_FILE": os.devnull,
            "AWS_SHARED_CREDENTIALS_FILE": os.devnull,
            "CDK_DISABLE_CLI_TELEMETRY": "true",
        }.items():
            patch.setenv(name, value)
        yield


@pytest.fixture(scope="session", autouse=True)
def shared_service_models():
    """Each session would parse botocore's models anew, which can be most of a test's time."""
    loader = botocore.loaders.create_loader()
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(botocore.session, "create_loader", lambda _: loader)
        yield


@pytest.fixture(scope="session", autouse=True)
def shared_certificates():
    """Each httpx client would read the certificate authorities anew, though no test uses TLS."""
    with pytest.MonkeyPatch.context() as patch:
        transports = httpx._transports.default
        patch.setattr(transports, "create_ssl_context", cache(transports.create_ssl_context))
        yield


@pytest.fixture(scope="session")
def moto_url():
    server = make_server(
        "127.0.0.1", 0, StrictMoto(), threaded=True, request_handler=MotoRequestHandler
    )
    threading.Thread(target=server.serve_forever, daemon=True).start()
    yield f"http://localhost:{server.server_port}"
    server.shutdown()


@pytest.fixture
def aws(moto_url, monkeypatch):
    """An empty mock account, for this process and its children."""
    httpx.post(f"{moto_url}/moto-api/reset", trust_env=False).raise_for_status()
    monkeypatch.setenv("AWS_ENDPOINT_URL", moto_url)
    monkeypatch.setenv("AWS_ACCESS_KEY_ID", "mock")
    monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", "mock")
    monkeypatch.setenv("AWS_DEFAULT_REGION", "us-east-1")
    monkeypatch.setattr(boto3, "DEFAULT_SESSION", None)
    return boto3


@pytest.fixture
def runtime(aws, monkeypatch):
    with SageMakerRuntime() as front:
        monkeypatch.setenv(front.VARIABLE, front.url)
        yield front


@pytest.fixture
def web():
    with FileServer() as server:
        yield server


@pytest.fixture
def manifests(tmp_path):
    """A copy of the shipped manifests."""
    return shutil.copytree(
        ROOT / "manifests", tmp_path / "manifests", ignore=shutil.ignore_patterns("private")
    )


@pytest.fixture
def shared_data():
    if not DATA.is_dir():
        pytest.skip(f"the public labelled data is not in {DATA}; see benchmarks/README.md")
    return DATA


@pytest.fixture(scope="session")
def hybrid():
    return local.model_in_file(random_qwen(), "direct-options-v1")


@pytest.fixture(scope="session")
def causal():
    return local.fetch_model(ROOT / "manifests", "smollm2-135m")


@pytest.fixture(scope="session")
def encoder_decoder():
    return local.fetch_model(ROOT / "manifests", "flan-t5-base")


@pytest.fixture(scope="session")
def embedding():
    return local.fetch_model(ROOT / "manifests", "minilm-l6")


@pytest.fixture(scope="session")
def multilingual():
    return local.fetch_model(ROOT / "manifests", "multilingual-minilm")


@pytest.fixture(scope="session")
def learned_once(embedding, tmp_path_factory):
    folder = tmp_path_factory.mktemp("learned")
    shutil.copytree(ROOT / "manifests", folder / "manifests")
    cases = ROOT / "manifests/decisions/route-ticket.csv"
    ran = logitgate("new", "triage", cases, "--max-error", "15%", cwd=folder)
    assert ran.returncode == 0, ran.stdout + ran.stderr
    return folder / "manifests"


@pytest.fixture
def learned(learned_once, tmp_path):
    """The shipped manifests and `triage`, which minilm-l6 has learned from the example's cases."""
    return shutil.copytree(learned_once, tmp_path / "manifests")
