"""The table of traps in tests/README.md, and those of its claims that no other test holds."""

import re

from logitgate_stacks.handler import await_build
from tests.support.processes import ROOT

STACK = "staging/Endpoints"


def test_every_test_that_the_table_names_exists():
    named = set(re.findall(r"`(test_\w+)`", (ROOT / "tests/README.md").read_text()))
    sources = "".join(path.read_text() for path in (ROOT / "tests").rglob("test_*.py"))
    assert named and named - set(re.findall(r"^def (\w+)", sources, re.M)) == set()


def test_pools_limit_the_search_for_capacity(shipped):
    [gpu] = shipped.properties(STACK, "EndpointgpuConfig")["ProductionVariants"]
    assert gpu["VariantInstanceProvisionTimeoutInSeconds"] == 1200


def test_cloudformation_names_each_model_and_config(shipped):
    for kind in ("Model", "EndpointConfig"):
        found = shipped.resources(STACK, f"AWS::SageMaker::{kind}").values()
        assert found and not any(f"{kind}Name" in item["Properties"] for item in found)


def test_a_build_is_reported_before_cloudformations_hour_ends(shipped):
    projects = [
        it["Properties"] for it in shipped.resources(STACK, "AWS::CodeBuild::Project").values()
    ]
    longest = max(it["QueuedTimeoutInMinutes"] + it["TimeoutInMinutes"] for it in projects)
    assert 60 * longest < await_build.WAIT_SECONDS < 3600 - sum(await_build.START_RETRY_SECONDS)
