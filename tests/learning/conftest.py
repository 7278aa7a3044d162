from functools import partial

import pytest

from logitgate.scoring import features, score
from tests.support.processes import logitgate_here


@pytest.fixture(autouse=True)
def own_cache(tmp_path, monkeypatch):
    for module in (score, features):
        monkeypatch.setattr(module, "cache_folder", lambda: tmp_path / "cache")


@pytest.fixture
def run(tmp_path, monkeypatch, capsys):
    """The command line, beside the test's manifests."""
    monkeypatch.chdir(tmp_path)
    return partial(logitgate_here, capsys)
