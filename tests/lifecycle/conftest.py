import itertools
import os
import time

import boto3
import pytest

from logitgate.promotion import candidates, lock, promote
from tests.lifecycle.assembly import Synthesizer
from tests.lifecycle.light import LightCloud
from tests.lifecycle.site import Site
from tests.rehearsal.cloud.calls import Place
from tests.support.file_server import FileServer

_ACCOUNTS = itertools.count(300_000_000_000)
"""moto's state is the whole process's, so each test gets an account of its own."""


@pytest.fixture(scope="session")
def synthesize(tmp_path_factory):
    return Synthesizer(tmp_path_factory.mktemp("assemblies"))


@pytest.fixture(scope="session")
def hub():
    """Its address is in the manifest, so one for all tests lets them share their syntheses."""
    with FileServer() as server:
        yield server


@pytest.fixture
def site(hub, synthesize, tmp_path, monkeypatch):
    place = Place(str(next(_ACCOUNTS)), "us-east-1")
    with LightCloud(tmp_path / "cloud", hub) as cloud:
        site = Site(cloud, place, hub, tmp_path / "manifests", synthesize)
        for name, value in (cloud.variables(place) | {"HF_ENDPOINT": hub.url}).items():
            if os.getenv(name) != value:
                monkeypatch.setenv(name, value)
        for module in (promote, candidates):
            monkeypatch.setattr(module, "Assembly", site.assembly)
        monkeypatch.setattr(boto3, "DEFAULT_SESSION", None)
        monkeypatch.setattr(time, "sleep", site.sleep)
        monkeypatch.setattr(lock, "LEASE_SECONDS", 0)  # It is measured in real time.
        yield site
        for event in (it for stack in cloud.cloudformation.by_id.values() for it in stack.events):
            if event["ResourceStatusReason"] or event["ResourceType"].endswith(("Stack", "point")):
                print(
                    *map(event.get, ("LogicalResourceId", "ResourceStatus", "ResourceStatusReason"))
                )
        cloud.clock.advance(3600)
        faults = cloud.iam.denials + cloud.crashes + cloud.sagemaker.leaks
        assert not faults, "\n".join(faults)
