"""`for_environment`, with boto3 on the way to Parameter Store and to each endpoint."""

import asyncio
import json
import os
from contextlib import ExitStack

import pytest
import yaml

from logitgate.aws.route_pages import PAGE_BYTES, DecisionRoute, pages_path, read_pages, write_pages
from logitgate.client import (
    AsyncClient,
    BadRequestError,
    Client,
    LogitgateError,
    Policy,
    Reply,
    UnreachableError,
)
from logitgate.client import environment as routes
from logitgate.client.environment import PublishedRoutes
from logitgate.errors import InputError
from logitgate.manifest import load_manifest
from logitgate.releases.placement import decision_routes, route_pages
from logitgate.testing import FakeServer
from logitgate_adapter.contract.errors import RequestError
from logitgate_adapter.contract.wire import parse_request
from logitgate_adapter.decider import Decider
from tests.support.file_server import Answer
from tests.support.sagemaker_runtime import aws_error
from tests.support.waiting import wait_until

NAMES = ("a", "b", "c")
DECISION = """\
version: 1
question: Is it?
options: [{id: "yes", description: It is}, {id: "no", description: It is not}]
"""


def place(folder, **endpoints):
    """Rewrites dev. An endpoint needs only its `decisions` and its `fallback`."""
    plain = {"model": "qwen3.5-4b", "runtime": "cpu", "instances": ["ml.c7i.xlarge"]}
    document = {"version": 1, "endpoints": {key: plain | it for key, it in endpoints.items()}}
    (folder / "environments/dev.yaml").write_text(yaml.safe_dump(document, sort_keys=False))
    return load_manifest(folder)


@pytest.fixture
def folder(manifests):
    for path in (*manifests.glob("decisions/*"), *manifests.glob("environments/*")):
        path.unlink()
    for name in NAMES:
        (manifests / f"decisions/{name}.yaml").write_text(DECISION)
    return manifests


class Site:
    """The environment dev. Each endpoint refuses an unknown decision with the adapter's code."""

    def __init__(self, folder, aws, runtime, web):
        self.folder, self.runtime, self.web = folder, runtime, web
        self.ssm, self.fake, self.requests = aws.client("ssm"), FakeServer(), []
        for name in NAMES:
            self.fake.on(name, "yes")

    def deploy(self, *, publish=True, **endpoints):
        manifest = place(self.folder, **endpoints)
        self.runtime.containers = {
            f"logitgate-dev-{it}": f"{self.web.url}/{it}" for it in endpoints
        }
        for key, entry in endpoints.items():
            served = [manifest.decisions[it].named(it) for it in entry.get("decisions", NAMES)]
            self.web.routes[f"/{key}/invocations"] = self._container(key, Decider(served, ""))
        if publish:
            self.publish(route_pages(manifest, "dev"))

    def publish(self, pages):
        for number, page in enumerate(pages, 1):
            name = f"{pages_path('dev')}/{number}"
            self.ssm.put_parameter(Name=name, Value=page, Type="String", Overwrite=True)

    def _container(self, key, decider):
        def answer(request):
            rows = parse_request(request.body).rows
            self.requests.append((key, [row.name for row in rows]))
            try:
                list(map(decider.expand, rows))
                reply = self.fake.send(request.body)
            except RequestError as error:
                reply = Reply.refusing(error)
            return Answer(reply.body, reply.status, {"Content-Type": "application/json"})

        return answer


@pytest.fixture
def site(folder, aws, runtime, web):
    found = Site(folder, aws, runtime, web)
    found.deploy(one={"decisions": ["a", "b"], "fallback": "two"}, two={"decisions": ["a"]})
    return found


@pytest.fixture
def connect():
    with ExitStack() as stack:
        quick = {"manifests": None, "policy": Policy(pause_seconds=())}
        yield lambda **given: stack.enter_context(Client.for_environment("dev", **quick | given))


@pytest.fixture
def readings(monkeypatch):
    """Has an item for each reading of Parameter Store."""
    seen, read = [], PublishedRoutes.read
    monkeypatch.setattr(PublishedRoutes, "read", lambda self: seen.append(1) or read(self))
    return seen


def age(client, seconds=routes.REST_SECONDS):
    client._router._read_at -= seconds


def where(outcome):
    return outcome.endpoint.removeprefix("logitgate-dev-")


def rows(names):
    return [{"name": name, "state": f"state {number % 2}"} for number, name in enumerate(names)]


@pytest.mark.parametrize(
    ("endpoints", "route"),
    [
        ({"x": {}, "y": {"decisions": ["a"]}}, DecisionRoute("y", None, "x")),
        ({"x": {"decisions": ["a"]}, "y": {"fallback": "x"}}, DecisionRoute("y", "x", "x")),
        ({"y": {"fallback": "x"}, "x": {"fallback": "y"}}, DecisionRoute("x", "y", "y")),
        ({"x": {"decisions": ["b"]}, "y": {"fallback": "x"}}, DecisionRoute("y")),
        (
            {"x": {}, "y": {}, "z": {"decisions": ["b"], "fallback": "x"}},
            DecisionRoute("x", None, "y"),
        ),
        ({"x": {"kind": "chat"}, "y": {"decisions": ["b"]}}, None),
    ],
)
def test_a_decision_has_one_route_and_only_a_fallback_that_serves_it(folder, endpoints, route):
    assert decision_routes(place(folder, **endpoints), "dev").get("a") == route


def test_the_largest_environment_fits_in_five_pages():
    ends = [f"{number:032}" for number in range(31)]
    placed = {
        f"{it:063}": DecisionRoute(ends[it % 30], *[ends[it % 30 + 1]] * 2) for it in range(200)
    }
    pages = write_pages(placed)
    assert len(pages) == 5 and max(len(page.encode()) for page in pages) <= PAGE_BYTES
    assert read_pages(pages) == placed
    assert write_pages({}) == []


@pytest.mark.parametrize("published", [True, False])
def test_rows_of_several_decisions_go_to_their_endpoints_and_keep_their_order(
    site, connect, published
):
    site.deploy(one={"decisions": ["a", "c"]}, two={"decisions": ["b"]}, publish=published)
    manifests = None if published else site.folder
    outcomes = connect(manifests=manifests).decide_many(rows("abcabc"))
    assert [(it.id, it.result["name"], where(it)) for it in outcomes] == list(
        zip("123456", "abcabc", ["one", "two", "one"] * 2, strict=True)
    )
    assert [(key, len(names)) for key, names in site.requests] == [("one", 4), ("two", 2)]

    async def ask():
        async with AsyncClient.for_environment("dev", manifests=manifests) as client:
            return [await client.decide("b", "s"), *await client.decide_many(rows("cb"))]

    assert list(map(where, asyncio.run(ask()))) == ["two", "one", "two"]


def test_the_fallback_gets_only_the_decisions_that_it_serves(site, connect):
    client = connect()
    site.web.routes["/one/invocations"] = Answer(b"", 500)
    first, second = client.decide_many(rows("ab"))
    assert (where(first), first.used_fallback) == ("two", True)
    assert second.code == "http_500" and site.requests == [("two", ["a"])]


def test_a_decision_that_is_added_or_moved_is_found_without_a_restart(site, connect):
    client = connect()
    site.deploy(one={"decisions": ["a"]}, two={"decisions": ["b"]})
    age(client)
    assert list(map(where, client.decide_many(rows("bb")))) == ["two", "two"]
    site.deploy(one={"decisions": ["a"]}, two={"decisions": ["b", "c"]})
    age(client)
    assert where(client.decide("c", "s")) == "two"
    site.deploy(one={"decisions": ["a", "b"]}, three={"decisions": ["c"]})
    age(client)
    assert list(map(where, client.decide_many(rows("bc")))) == ["one", "three"]


def test_a_move_in_two_deploys_loses_no_call_while_the_routes_lag(site, connect):
    site.deploy(one={"decisions": ["a", "b"]}, two={"decisions": ["b"]})
    client = connect()
    site.deploy(one={"decisions": ["a"]}, two={"decisions": ["b"]}, publish=False)
    assert list(map(where, client.decide_many(rows("ab")))) == ["one", "two"]


def test_old_routes_are_refreshed_although_no_call_fails(site, connect):
    client = connect()
    site.deploy(one={}, two={"decisions": ["b"]})
    assert where(client.decide("b", "s")) == "one"
    age(client, routes.REFRESH_SECONDS)
    wait_until(lambda: where(client.decide("b", "s")) == "two")


def test_unknown_names_cost_one_reading_and_spoil_no_other_row(site, connect, readings):
    client = connect()
    age(client)
    question = {"state": "s", "question": "Is it?", "options": yaml.safe_load(DECISION)["options"]}
    *unknown, plain, known = client.decide_many([*rows(["A", "c"] * 20), question, *rows("a")])
    assert {(type(it), it.code) for it in unknown} == {(BadRequestError, "unknown_decision")}
    assert 'did you mean "a"?' in str(unknown[0]) and "deploy dev" in str(unknown[1])
    assert isinstance(plain, InputError) and "Client.for_endpoint" in plain.fix
    assert where(known) == "one" and site.requests == [("one", ["a"])]
    assert len(readings) == 2


def test_a_reading_that_fails_or_lacks_a_decision_loses_no_route(site, connect):
    client = connect()
    site.publish([json.dumps({"version": 2})])
    age(client)
    with pytest.raises(LogitgateError, match=r"in format 2.*install the version"):
        client.decide("c", "s")
    site.publish(write_pages({"c": DecisionRoute("two")}))
    age(client)
    with pytest.raises(BadRequestError, match="this release has a"):
        client.decide("c", "s")
    assert where(client.decide("b", "s")) == "one"


def test_every_page_is_read_and_the_earlier_wins(site, connect):
    late = [{"b": DecisionRoute("two")}, {"a": DecisionRoute("two")}]
    pages = [
        {"x": DecisionRoute("one")},
        {"b": DecisionRoute("one")},
        *[{"x": DecisionRoute("one")}] * 8,
        *late,
    ]
    site.publish([text for page in pages for text in write_pages(page)])
    assert list(map(where, connect().decide_many(rows("ab")))) == ["two", "one"]


@pytest.mark.filterwarnings("ignore:.*multi-threaded.*:DeprecationWarning")
def test_a_forked_worker_reads_the_routes_for_itself(site, connect):
    client = connect()
    site.deploy(one={})
    age(client)
    if not (child := os.fork()):
        try:
            os._exit(where(client.decide("c", "s")) != "one")
        finally:
            os._exit(2)
    assert os.waitpid(child, 0)[1] == 0


def test_a_start_that_cannot_work_says_why(site, web, tmp_path, monkeypatch):
    with pytest.raises(InputError, match=r'"deb".*\bdev\b'):
        Client.for_environment("deb", manifests=site.folder)
    for environment, region in (("prod", "us-east-1"), ("dev", "eu-west-1")):
        with pytest.raises(InputError, match=f"no routes under .* in {region}; .* deployed"):
            Client.for_environment(environment, region=region, manifests=tmp_path)
    web.routes["/"] = aws_error(400, "AccessDeniedException", __type="AccessDeniedException")
    monkeypatch.setenv("AWS_ENDPOINT_URL_SSM", web.url)
    with pytest.raises(UnreachableError) as denied:
        Client.for_environment("dev", manifests=None)
    assert denied.value.code == "AccessDeniedException"
    assert {"ssm:GetParametersByPath", "/logitgate/dev/_routes"} <= set(denied.value.fix.split())
