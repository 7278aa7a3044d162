from functools import partial

import pytest

from logitgate.scoring import cache
from tests.support.processes import logitgate_here


@pytest.fixture(autouse=True)
def own_cache(tmp_path, monkeypatch):
    monkeypatch.setattr(cache, "cache_folder", lambda: tmp_path / "cache")


@pytest.fixture
def run(tmp_path, monkeypatch, capsys):
    """The command line, beside the test's manifests."""
    monkeypatch.chdir(tmp_path)
    return partial(logitgate_here, capsys)
