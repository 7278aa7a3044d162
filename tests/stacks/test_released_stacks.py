"""A stack that a release deployed is updated in place by this code."""

import json

import pytest

from tests.released.stateful import stateful
from tests.support.processes import ROOT

RECORDS = sorted(ROOT.glob("tests/released/*/stacks.json"))


@pytest.mark.parametrize("record", RECORDS, ids=lambda path: path.parent.name)
def test_the_shipped_environments_keep_their_logical_ids_names_and_exports(shipped, record):
    released, current = json.loads(record.read_text()), stateful(shipped)
    assert len(released) == 6
    for stack, resources in released.items():
        assert {key: current[stack].get(key) for key in resources} == resources, stack
