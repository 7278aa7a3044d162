"""An optional field that a later release adds changes no id until someone sets it."""

from dataclasses import field, make_dataclass, replace

import pytest

from logitgate.evidence.run_file import read_run, write_run
from logitgate.evidence.runs import Run
from logitgate_adapter.contract.release import Release
from tests.released.test_stored_files import MANIFESTS, WITH_DECISIONS, release_file

RELEASE = Release.read(release_file(WITH_DECISIONS))
[DECISION] = RELEASE.decisions


def extended(record, **values):
    """The same record, as a class with two more optional fields would hold it."""
    more = [("guard", float | None, None), ("notes", list, field(default_factory=list))]
    kind = make_dataclass("Later", more, bases=(type(record),), frozen=True, kw_only=True)
    return kind(**vars(record), **values)


def extended_release(part, **values):
    if part == "release":
        return extended(RELEASE, **values)
    if part == "decision":
        return replace(RELEASE, decisions=(extended(DECISION, **values),))
    items = tuple(extended(item, **values) for item in getattr(DECISION, part))
    return replace(RELEASE, decisions=(replace(DECISION, **{part: items}),))


@pytest.mark.parametrize("part", ["release", "decision", "options", "policies"])
def test_a_release_keeps_its_id_until_a_new_field_is_set(part):
    assert extended_release(part).id == WITH_DECISIONS
    assert extended_release(part, guard=0.5).id != WITH_DECISIONS
    assert extended_release(part, notes=["a"]).id != WITH_DECISIONS


def test_a_policy_keeps_its_version_and_its_evidence_until_a_new_field_is_set(tmp_path):
    run = read_run(path := MANIFESTS / "evidence/route/baseline.jsonl")
    policy = extended(run.header.policy)
    assert policy.version == "028aed8ed601655da14049c24c30bd7a"
    assert replace(policy, guard=0.5).version != policy.version
    write_run(tmp_path / "run", Run(run.header.model_copy(update={"policy": policy}), run.cases))
    assert (tmp_path / "run").read_bytes() == path.read_bytes()
