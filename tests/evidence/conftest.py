from functools import partial

import pytest

from logitgate.scoring import cache
from tests.support.processes import logitgate_here
from tests.support.scripted import write_decision


@pytest.fixture(autouse=True)
def own_cache(tmp_path, monkeypatch):
    monkeypatch.setattr(cache, "cache_folder", lambda: tmp_path / "cache")


@pytest.fixture
def folder(manifests):
    """With the one decision `route`, and a gated environment `live` of two pools."""
    write_decision(manifests)
    for path in (manifests / "environments").iterdir():
        path.unlink()
    (manifests / "environments/live.yaml").write_text(
        "version: 1\ngate: true\nendpoints:\n  gpu:\n    model: qwen3.5-4b\n    runtime: cuda\n"
        "    instances: [ml.g6.xlarge, ml.g5.xlarge]\n"
    )
    return manifests


@pytest.fixture
def run(folder, monkeypatch, capsys):
    """The command line, beside that folder."""
    monkeypatch.chdir(folder.parent)
    return partial(logitgate_here, capsys)
