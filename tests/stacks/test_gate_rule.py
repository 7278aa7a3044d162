"""A plain `cdk deploy` cannot get round the gate."""

import pytest

from logitgate.certification.certify import certify
from logitgate.ci.starter import Requirement, write_repository
from logitgate.manifest import load_manifest
from logitgate.manifest.edit import apply_changes
from logitgate.operations.instances import InstanceInfo
from logitgate.releases import release_of
from logitgate.releases.served import deployment_id, planned
from logitgate.scoring.score import Connection
from tests.support.intrinsics import broken_rules
from tests.support.processes import ROOT
from tests.support.scripted import ScriptedScorer, write_decision


def test_the_shipped_prod_deploys_only_with_an_override_of_its_own_releases(shipped):
    releases = deployment_id(planned(load_manifest(ROOT / "manifests"), "prod"))
    template = shipped.templates["prod/Endpoints"]
    assert releases in broken_rules(template, {})[0]
    assert broken_rules(template, {"GateOverride": "0" * 12, "GateReason": "an old one"})
    assert broken_rules(template, {"GateOverride": releases})
    assert not broken_rules(template, {"GateOverride": releases, "GateReason": "an outage"})
    assert not broken_rules(shipped.templates["staging/Endpoints"], {})


@pytest.mark.parametrize(
    ("skill", "edit", "open_"),
    [
        (3, {"scaling": {"max": 3}, "alarms": {"error_percent": 1}}, True),
        (3, {"instances": ["ml.c6i.2xlarge", "ml.c7i.xlarge"]}, False),
        (0, {}, False),
    ],
    ids=["passing evidence", "an untested pool", "failing evidence"],
)
def test_only_passing_evidence_for_every_pool_lifts_the_rule(synth, manifests, skill, edit, open_):
    for name in ("staging", "prod"):
        (manifests / f"environments/{name}.yaml").unlink()
    write_decision(manifests)
    manifest = load_manifest(manifests)
    scorer = ScriptedScorer(skill, fingerprint=release_of(manifest, "dev", "cpu").fingerprint(""))
    decision = manifest.decisions["route"]
    certify(
        Connection(scorer, InstanceInfo(instance_type="ml.c6i.2xlarge")),
        manifests,
        "route",
        decision,
    ).save(manifests)
    apply_changes(manifests / "environments/dev.yaml", {"gate": "true", "endpoints": {"cpu": edit}})
    assert (not broken_rules(synth(manifests).templates["dev/Endpoints"], {})) is open_


def test_a_roll_that_drops_a_decision_keeps_the_rule_until_it_is_declared(synth, manifests):
    for name in ("staging", "prod"):
        (manifests / f"environments/{name}.yaml").unlink()
    file = manifests / "environments/dev.yaml"
    apply_changes(file, {"gate": "true", "endpoints": {"cpu": {"model": "minilm-l6"}}})
    assert "is dropped" in broken_rules(synth(manifests).templates["dev/Endpoints"], {})[0]
    apply_changes(file, {"not_served": ["route-ticket"]})
    assert not broken_rules(synth(manifests).templates["dev/Endpoints"], {})


def test_a_new_repository_may_be_deployed_before_it_has_a_decision(synth, tmp_path):
    write_repository(tmp_path, Requirement("logitgate==1"))
    templates = synth(tmp_path / "manifests", nag=True).templates
    assert sorted(templates) == ["dev/Endpoints", "dev/Storage", "prod/Endpoints", "prod/Storage"]
    assert not broken_rules(templates["prod/Endpoints"], {})
