"""One environment holds 30 endpoints and 200 decisions, and `validate` refuses more."""

import json
import re
from graphlib import TopologicalSorter

import pytest

from logitgate.manifest import load_manifest
from logitgate.manifest.edit import apply_changes
from logitgate.releases.limits import nests_monitoring, stack_size
from tests.stacks.settings import FILES
from tests.support.assembly import Assembly
from tests.support.crowd import POOL, certify_crowd, write_crowd
from tests.support.processes import ROOT, logitgate_here
from tests.support.templates import lint, validate

LOCKED = {key: it for key, it in FILES["environments/all.yaml"].items() if key != "endpoints"}
LATER_POOLS = ["ml.c7i.2xlarge", "ml.c6i.4xlarge", "ml.c7i.4xlarge", "ml.c6i.8xlarge"]
FULLEST = {
    "instances": [POOL, *LATER_POOLS],
    "review_only": LATER_POOLS,
    "scaling": {"max": 3},
    "alarms": {"automate_percent": 10},
}
SHADOW = {"shadow": {"model": "qwen3.5-2b"}}


def assert_estimate_holds(manifests, assembly, environment, *, spare):
    manifest, stack = load_manifest(manifests), f"{environment}/Endpoints"
    size = stack_size(manifest, environment, nested=nests_monitoring(manifest, environment))
    assert 0 <= size.resources - len(assembly.templates[stack]["Resources"]) <= spare
    assert assembly.paths[stack].stat().st_size <= size.bytes


def one_of_each_form(paths):
    """Leaves out the templates that differ from another only in an endpoint's name and its ids."""
    forms = {re.sub(r"e\d+e{20,}|(?<=\w)[0-9A-F]{8}\b", "", it.read_text()): it for it in paths}
    return forms.values()


def most_at_once(template, kind):
    """The most resources of a kind that CloudFormation starts together, if all take as long."""
    resources = template["Resources"]
    order = TopologicalSorter({name: it.get("DependsOn", []) for name, it in resources.items()})
    order.prepare()
    most = 0
    while ready := order.get_ready():
        most = max(most, sum(resources[name]["Type"].endswith(kind) for name in ready))
        order.done(*ready)
    return most


def test_alarms_and_scaling_policies_are_made_a_few_at_a_time(synth, tmp_path):
    folder = write_crowd(tmp_path / "manifests", 4, 10, placed=True, each={"scaling": {"max": 2}})
    sleepers = [*load_manifest(folder).environments["live"].endpoints][:2]
    changes = {"gate": "false", "endpoints": {it: {"scaling": {"min": 0}} for it in sleepers}}
    apply_changes(folder / "environments/live.yaml", changes)
    certify_crowd(folder, skill=9)
    assembly = synth(folder)
    main = assembly.templates["live/Endpoints"]
    for name, resource in main["Resources"].items():
        if "rollback" in name or "wake" in name.lower():  # These follow their own endpoints.
            resource["Type"] = "Other"
    templates = [main, *(json.loads(it.read_text()) for it in assembly.nested)]
    assert max(most_at_once(it, "::ScalingPolicy") for it in templates) == 1
    assert max(most_at_once(it, "::Alarm") for it in templates) == 8
    assert most_at_once(main, "::MetricFilter") <= 4
    assert_estimate_holds(folder, assembly, "live", spare=10)


@pytest.mark.parametrize("environment", ["dev", "staging", "prod"])
def test_the_estimate_bounds_the_shipped_stacks(shipped, environment):
    assert_estimate_holds(ROOT / "manifests", shipped, environment, spare=6)


@pytest.mark.parametrize(
    ("endpoints", "decisions", "keys", "refusal"),
    [
        (30, 200, {}, None),
        (30, 1, {"each": {"scaling": {"max": 2}} | SHADOW}, None),
        (30, 1, {"each": {"scaling": {"min": 0, "max": 2}}, "gate": "false"}, None),
        (31, 1, {}, "this has 31 endpoints, and an environment holds 30; let decisions share"),
        (1, 201, {}, "this serves 201 decisions, and an environment holds 200; move"),
        (30, 1, {"each": FULLEST | SHADOW, **LOCKED}, r"needs 55\d resources.*remove a shadow"),
        (30, 1, {"tags": {f"key-{it}": "v" * 200 for it in range(20)}}, "fewer or shorter tags"),
    ],
)
def test_validate_refuses_what_would_not_fit(tmp_path, capsys, endpoints, decisions, keys, refusal):
    folder = write_crowd(tmp_path / "manifests", endpoints, decisions, cases=4, placed=True, **keys)
    ran = logitgate_here(capsys, "validate", f"--manifests={folder}")
    assert ran.returncode == (2 if refusal else 0), ran.stderr
    assert not refusal or re.search(rf"live\.yaml:1: .*{refusal}", ran.stderr)


def test_synthesis_refuses_it_too_without_a_traceback(synth, tmp_path):
    with pytest.raises(SystemExit, match="this has 31 endpoints"):
        synth(write_crowd(tmp_path / "manifests", 31, 1))


@pytest.mark.rehearsal
def test_the_fullest_environment_is_within_every_limit(tmp_path):
    """It has the longest names, five pools and scaling on each endpoint, a VPC, a key and tags."""
    folder = tmp_path / "manifests"
    write_crowd(folder, 30, 200, placed=True, width=62, each=FULLEST, **LOCKED)
    certify_crowd(folder, skill=9)
    entries = load_manifest(folder).environments["live"].endpoints
    shadows = {"endpoints": dict.fromkeys([*entries][:2], SHADOW)}
    apply_changes(folder / "environments/live.yaml", shadows)
    assembly = Assembly.from_cli(ROOT, tmp_path / "cdk.out", "-c", f"manifests={folder}")

    assert_estimate_holds(folder, assembly, "live", spare=1)
    assert "Gate" not in assembly.templates["live/Endpoints"].get("Rules", {})
    paths = [*assembly.paths.values(), *assembly.nested]
    assert lint(one_of_each_form(paths)) == ""
    for path in paths:
        template = json.loads(path.read_text())
        assert validate(template) == [], path.name
        assert path.stat().st_size < 1_000_000 and len(template["Resources"]) <= 500
        assert len(template.get("Outputs", {})) <= 200
    assert len(assembly.nested_resources("live", "AWS::CloudWatch::Alarm")) == 600 + 30 * 12
    for name in assembly.resources("live/Endpoints", "AWS::IAM::Policy"):
        document = assembly.properties("live/Endpoints", name[:-8])["PolicyDocument"]
        assert len(json.dumps(document, separators=(",", ":"))) < 9000
    dashboards = assembly.nested_resources("live", "AWS::CloudWatch::Dashboard")
    for dashboard in [*dashboards, assembly.properties("live/Endpoints", "MonitoringDashboard")]:
        widgets = json.loads(dashboard["DashboardBody"])["widgets"]
        assert len(widgets) <= 500
        assert sum(len(it["properties"].get("metrics", [])) for it in widgets) <= 2500
