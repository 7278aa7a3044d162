"""The hub's and the registries' rate limits, on a clock that only sleeping moves."""

import hashlib
from datetime import UTC, datetime, timedelta
from email.utils import format_datetime

import pytest

from logitgate.errors import LogitgateError
from logitgate.models import hub, registry
from logitgate_build import download, streams
from logitgate_build.artifacts import Pin, parse_source
from logitgate_build.errors import BuildError
from tests.support.file_server import Answer

COMMIT, MODEL = "1" * 40, b"GGUF and some weights"
SOURCE = parse_source(f"hf://org/repo@{COMMIT}/m.gguf")
FILE = f"/org/repo/resolve/{COMMIT}/m.gguf"
DOCKER_V2 = {"Content-Type": "application/vnd.docker.distribution.manifest.v2+json"}


@pytest.fixture(autouse=True)
def pauses(web, monkeypatch):
    taken = []
    monkeypatch.setattr(streams, "sleep", taken.append)
    monkeypatch.setenv("HF_ENDPOINT", web.url)
    monkeypatch.delenv("HF_TOKEN", raising=False)
    return taken


@pytest.fixture
def limited(pauses):
    """Makes a route that refuses every request until its window has passed."""

    def route(window, headers, answer):
        return lambda _: answer if sum(pauses) >= window else Answer(status=429, headers=headers)

    return route


def fetched(tmp_path, steps):
    pin = Pin(hashlib.sha256(MODEL).hexdigest(), len(MODEL))
    download.download(SOURCE, tmp_path / "part", pin, lambda step, *_: steps.append(step))
    return (tmp_path / "part").read_bytes()


@pytest.mark.parametrize(
    "headers",
    [
        {"RateLimit": '"resolvers";r=0;t=300'},
        {"RateLimit": '"day";r=40;t=80000, "resolvers";t=300;r=0'},
        {"Retry-After": "300", "RateLimit": '"resolvers";r=0;t=2'},
    ],
)
def test_a_download_waits_out_the_hubs_whole_window(web, limited, pauses, tmp_path, headers):
    web.routes[FILE], steps = limited(300, headers, Answer(MODEL)), []
    assert fetched(tmp_path, steps) == MODEL
    assert len(web.requests) == 2 and sum(pauses) < 302
    assert steps[0].startswith("Waiting 30")


def test_the_wait_may_be_given_as_a_date(web, limited, pauses, tmp_path):
    date = format_datetime(datetime.now(UTC) + timedelta(seconds=200), usegmt=True)
    web.routes[FILE] = limited(150, {"Retry-After": date}, Answer(MODEL))
    assert fetched(tmp_path, []) == MODEL
    assert len(web.requests) == 2 and sum(pauses) < 202


@pytest.mark.parametrize("after", ["", "0", "soon", "-5", "Sun, 06 Nov 1994 08:49:37 GMT"])
def test_a_limit_that_never_passes_is_backed_off_from_and_a_token_suggested(
    web, pauses, tmp_path, after
):
    web.routes[FILE] = Answer(status=429, headers={"Retry-After": after})
    with pytest.raises(BuildError, match=r"too many requests; .*HF_TOKEN .*hub_token_secret"):
        fetched(tmp_path, [])
    assert 290 < sum(pauses) <= 330 and len(web.requests) < 20


def test_a_wait_of_an_hour_is_reported_at_once(web, pauses, tmp_path, monkeypatch):
    monkeypatch.setenv("HF_TOKEN", "hf_mine")
    web.routes[FILE] = Answer(status=429, headers={"Retry-After": "3600"})
    with pytest.raises(BuildError, match=r"try again in 3,600 s$"):
        fetched(tmp_path, [])
    assert pauses == []


def test_pinning_waits_for_the_hub(web, limited):
    info = Answer(f'{{"sha": "{COMMIT}"}}'.encode())
    record = Answer(headers={"X-Linked-Etag": "a" * 64, "X-Linked-Size": "12"})
    revision = f"/api/models/org/repo/revision/{COMMIT}"
    web.routes[revision] = limited(55, {"RateLimit": '"api";r=0;t=55'}, info)
    web.routes[FILE] = limited(255, {"RateLimit": '"resolvers";r=0;t=200'}, record)
    assert hub.describe(SOURCE) == hub.Revision(SOURCE, None, ())
    assert hub.recorded_pin(SOURCE) == Pin("a" * 64, 12)
    assert len(web.requests) == 4


def test_a_registry_and_its_token_service_are_backed_off_from(web, pauses):
    challenge = {"WWW-Authenticate": f'Bearer realm="{web.url}/token"'}
    busy, image = Answer(status=429), Answer(b"{}", headers=DOCKER_V2)
    web.routes["/token"] = [busy, Answer(b'{"token": "anonymous"}')]
    web.routes["/v2/dlc/manifests/v1"] = [busy, Answer(status=401, headers=challenge), busy, image]
    digest = registry.resolve_digest(f"{web.host}/dlc", "v1", timeout=10)
    assert digest == "sha256:" + hashlib.sha256(b"{}").hexdigest()
    assert [int(pause) for pause in pauses] == [1, 2, 4]


@pytest.mark.parametrize(("status", "cause"), [(429, "too many requests"), (503, "out of order")])
def test_a_registry_that_stays_busy_is_not_blamed_on_the_tag(web, pauses, status, cause):
    web.routes["/v2/dlc/manifests/v1"] = Answer(status=status)
    with pytest.raises(LogitgateError, match=f"{cause}.*; try again") as error:
        registry.resolve_digest(f"{web.host}/dlc", "v1", timeout=10)
    assert "tag" not in str(error.value) and sum(pauses) <= 10
