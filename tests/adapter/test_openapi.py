"""docs/openapi.yaml against the adapter's tables, its parser, and a real server's replies."""

import json
import re
import tomllib
from contextlib import closing
from dataclasses import replace

import jsonschema
import openapi_spec_validator
import pytest
import yaml
from starlette.testclient import TestClient

from logitgate.models.local import local_binding
from logitgate_adapter.contract import wire
from logitgate_adapter.contract.apis import parser_for
from logitgate_adapter.contract.decisions import Action, DecisionPolicy, NamedDecision, Reason
from logitgate_adapter.contract.errors import Code, RequestError
from logitgate_adapter.contract.prompts import PROMPT_NAMES
from logitgate_adapter.contract.served import ServedDecisions
from logitgate_adapter.contract.settings import Settings
from logitgate_adapter.contract.telemetry import Telemetry
from logitgate_adapter.engine.scorer import Scorer
from logitgate_adapter.http.routes import ROUTES, App
from logitgate_adapter.prompts.readout import from_base64
from logitgate_adapter.service import Service
from tests.adapter.test_heads import decision_of, head_for, with_head
from tests.support.processes import ROOT
from tests.support.rows import row

SPEC = yaml.safe_load((ROOT / "docs/openapi.yaml").read_text())
SCHEMAS, RESPONSES = SPEC["components"]["schemas"], SPEC["components"]["responses"]
NAMED = {"id": "1", "name": "many", "state": {"text": "Hello"}}
QUESTIONS = {
    "money": {"type": "noul", "instructions": "Money?", "criteria": {"true": "It is"}},
    "team": {"type": "choice", "criteria": {"billing": None, "access": {"about": "logins"}}},
    "anger": {"type": "score", "instructions": ["How angry?"], "criteria": ["calm", None]},
}
SYSTEM_ONE = {"state": "", "questions": QUESTIONS, "model": "any"}
TRUTHS = ("yes", "no")
OPENAI = {
    "input": "Hello",
    "questions": [
        {"type": "predicate", "name": "money", "instructions": "Money?"},
        {
            "type": "choice",
            "choices": [{"value": "billing", "description": "Pay"}, {"value": False}],
        },
        {
            "type": "score",
            "levels": [{"label": "calm", "description": "At ease"}, {"label": "mad"}],
        },
    ],
}


def objects(node):
    """Every schema within that lists properties."""
    if isinstance(node, dict | list):
        for child in node.values() if isinstance(node, dict) else node:
            yield from objects(child)
        if isinstance(node, dict) and "properties" in node:
            yield node


def reachable(node, names):
    """Adds the names of the schemas that a part of the description leads to."""
    for name in set(re.findall(r'schemas/(\w+)"', json.dumps(node))) - names:
        names.add(name)
        reachable(SCHEMAS[name], names)
    return names


def faults(schema, document, kind=jsonschema.Draft202012Validator):
    validator = kind({**schema, "components": SPEC["components"]})
    return [f"{it.json_path}: {it.message}" for it in validator.iter_errors(document)]


def response(path, method, status):
    found = SPEC["paths"][path][method]["responses"][str(status)]
    return RESPONSES[found["$ref"].rpartition("/")[2]] if "$ref" in found else found


class Replies:
    """Checks replies more strictly than a caller may: each field must be in the description."""

    def __init__(self):
        self.seen = set()
        plain = jsonschema.Draft202012Validator

        def properties(validator, listed, instance, schema):
            errors = list(plain.VALIDATORS["properties"](validator, listed, instance, schema))
            if isinstance(instance, dict) and (extra := instance.keys() - listed.keys()):
                errors.append(jsonschema.ValidationError(f"{extra} is not described"))
            elif isinstance(instance, dict) and not errors:
                self.seen |= {(id(listed), key) for key in instance}
            return errors

        self._kind = jsonschema.validators.extend(plain, {"properties": properties})

    def check(self, reply, status=200, described=None):
        assert reply.status_code == status, reply.text
        request, media_type = reply.request, reply.headers["content-type"].partition(";")[0]
        described = described or response(request.url.path, request.method.lower(), status)
        assert described.get("headers", {}).keys() <= set(reply.headers)
        body = reply.json() if media_type == "application/json" else reply.text
        self.check_as(described["content"][media_type]["schema"], body)
        assert status == 200 or f"`{body['code']}`" in described["description"]
        return body

    def check_as(self, schema, document):
        assert faults(schema, document, self._kind) == []

    def unseen(self):
        replies = [
            RESPONSES,
            *(it["responses"] for at in SPEC["paths"].values() for it in at.values()),
        ]
        schemas = [replies, *(SCHEMAS[it] for it in reachable(replies, {"LineError"}))]
        listed = [it["properties"] for it in objects(schemas)]
        assert len(listed) > 15
        return [key for it in listed for key in it if (id(it), key) not in self.seen]


def test_it_is_openapi_and_has_the_adapters_routes_names_and_limits():
    openapi_spec_validator.validate(SPEC)
    assert ": null" not in json.dumps(SPEC)  # A comma within braces would have cut a description.
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    assert SPEC["info"]["version"] == project["version"]
    routes = {path: {*it.methods} - {"HEAD"} for path, it in ROUTES.items()}
    assert {path: set(map(str.upper, it)) for path, it in SPEC["paths"].items()} == routes
    result = SCHEMAS["Result"]["properties"]
    for schema, names in (
        (SCHEMAS["Code"], Code),
        (SCHEMAS["Layout"], wire.Layout),
        (SCHEMAS["PromptVersion"], PROMPT_NAMES),
        (result["action"], Action),
        (result["reason"], Reason),
    ):
        assert sorted(schema["enum"]) == sorted(names)
    about = " ".join(SPEC["info"]["description"].split())
    assert f"{wire.MAX_BODY_BYTES:,} bytes" in about and f"{wire.MAX_DEPTH} levels" in about


@pytest.mark.parametrize("path", ["/invocations", "/v1/systemone", "/v1/decisions"])
def test_each_error_code_is_explained_under_its_status(path):
    statuses = SPEC["paths"][path]["post"]["responses"]
    described = {int(it): response(path, "post", it) for it in statuses} | {
        404: RESPONSES["NotFound"]
    }
    assert {
        code: status
        for status, it in described.items()
        for code in re.findall(r"`(\w+)`:", it["description"])
    } == {code: RequestError(code, "").status for code in Code}


def variations(document):
    """The document with each value in turn removed or replaced, and with a key added to each."""
    if isinstance(document, dict):
        added = ("deadline_ms", "layout", "name", "question", "known_options", "other")
        yield from (document | {key: "state-first"} for key in added)
        for key, value in document.items():
            yield {name: it for name, it in document.items() if name != key}
            yield from (document | {key: it} for it in variations(value))
    elif isinstance(document, list) and document:
        yield from ([it, *document[1:]] for it in variations(document[0]))
    yield from (
        None,
        True,
        0,
        1.5,
        "",
        "x" * wire.MAX_ID_CHARS,
        "x" * (wire.MAX_ID_CHARS + 1),
        [],
        {},
    )


def bodies():
    bare = {"id": "2", "state": ["Hello"]}
    for sound in (
        {"decision": row(layout="question-first"), "deadline_ms": 5},
        {"decisions": [NAMED | {"known_options": ["a"]}, row()]},
        {"decision": NAMED | {"synthetic": True, "skip_model": False}},
        {"features": [bare, row()]},
        SYSTEM_ONE | {"deadline_ms": 5, "logitgate": {"id": "t-1", "synthetic": True}},
        *(OPENAI | {"questions": [it]} for it in OPENAI["questions"]),
    ):
        yield from (sound, *variations(sound))
    for count in (1, 2, wire.MAX_ROWS, wire.MAX_ROWS + 1, wire.MAX_OPTIONS, wire.MAX_OPTIONS + 1):
        ids = list(map(str, range(count)))
        yield {"decision": row(options=[{"id": it, "description": ""} for it in ids])}
        yield from ({key: [NAMED | {"id": it} for it in ids]} for key in ("decisions", "features"))
        yield SYSTEM_ONE | {"questions": dict.fromkeys(ids, QUESTIONS["team"])}
        yield OPENAI | {"questions": OPENAI["questions"][1:2] * count}
        yield OPENAI | {"questions": [{"type": "choice", "choices": [{"value": n} for n in ids]}]}
        for kind, criteria in (("score", ids), ("choice", dict.fromkeys(ids))):
            yield SYSTEM_ONE | {"questions": {"q": {"type": kind, "criteria": criteria}}}


def test_it_allows_the_requests_that_the_server_reads_and_no_others():
    def is_read(body):
        try:
            document = wire.parse_document(json.dumps(body).encode())
            parse = parser_for(document)
            return bool(
                parse(document, ServedDecisions()) if parse else wire.read_request(document)
            )
        except RequestError:
            return False

    posted = [it["post"].get("requestBody") for it in SPEC["paths"].values() if "post" in it]
    any_kind, *_ = kinds = [it["content"]["application/json"] for it in posted if it]
    verdicts = [(is_read(it), it) for it in (*(it["example"] for it in kinds), *bodies())]
    assert [it for read, it in verdicts if read == bool(faults(any_kind["schema"], it))] == []
    assert all(read for read, _ in verdicts[: len(kinds)])
    assert 100 < sum(read for read, _ in verdicts) < len(verdicts) - 100


@pytest.mark.parametrize("kind", ["hybrid", "embedding"])
def test_real_replies_have_every_field_that_is_described_and_no_other(request, kind, tmp_path):
    model, replies = request.getfixturevalue(kind), Replies()

    def serving(release, heads=None):
        scorer = Scorer(local_binding(), model.gguf, release, Settings(threads=1), heads=heads)
        return closing(Service(scorer, Settings(), Telemetry(None)))

    with serving(model.release) as service:
        reply = TestClient(App(service)).post("/invocations", json={"features": [row()]})
        sensed = replies.check(reply)
    decision, width = decision_of(3), len(from_base64(sensed["features"][0]["features"]))
    policy = DecisionPolicy(
        hardware=sensed["model"]["hardware"], temperature=1, threshold=0, tested=("o0", "o1", "o2")
    )
    head = head_for(model.release, decision, width)
    release, heads = with_head(model.release, decision, head, tmp_path)
    [learned] = release.decisions
    decisions = (
        replace(learned, policies=(replace(policy, head=learned.head),)),
        replace(learned, name="advised", advisory=True),
        NamedDecision(name="urgent", question="Now?", options=(*map(wire.Option, TRUTHS, TRUTHS),)),
    )
    with serving(replace(release, decisions=decisions), heads) as service:
        http = TestClient(App(service))

        def ask(body, status=200, path="/invocations"):
            return replies.check(http.post(path, json=body), status)

        for path, methods in SPEC["paths"].items():
            replies.check(http.delete(path), 405, response(path, min(methods), 405))
            for method in (name for name, it in methods.items() if "requestBody" not in it):
                replies.check(http.request(method, path))
        assert ask({"decision": NAMED})["result"]["calibrated"]
        ask({"decisions": [NAMED, NAMED | {"id": "2", "name": "advised"}]})
        lines = f"{json.dumps(NAMED)}\n{{}}\nnonsense"
        jsonl = {"Content-Type": "application/jsonlines"}
        lines = replies.check(http.post("/invocations", content=lines, headers=jsonl))
        for line, name in zip(lines.splitlines(), ("Result", *["LineError"] * 2), strict=True):
            replies.check_as(SCHEMAS[name], json.loads(line))

        replies.check(http.get("/nowhere"), 404, RESPONSES["NotFound"])
        replies.check(http.post("/invocations", content="{}"), 415)
        ask({"decision": NAMED | {"name": "absent"}}, 400)
        ask({"decisions": [NAMED] * 65}, 413)
        assert type(ask({}, 422, "/v1/systemone")["error"]) is str
        assert ask({}, 422, "/v1/decisions")["error"]["message"].startswith("input must")
        if kind == "embedding":
            assert ask({"decision": row()}, 400)["code"] == "not_learned"
        else:
            ask({"decisions": [row(), NAMED]})
            assert ask(SYSTEM_ONE) == ask(SYSTEM_ONE, path="/v1/systemone")
            ask(OPENAI)
            named = {"type": "predicate", "name": "urgent"}
            ask({"input": "Hello", "questions": [named]}, path="/v1/decisions")
            choice = {"type": "choice", "criteria": dict.fromkeys(policy.tested)}
            field = choice | {"instructions": {"field": "advised"}}
            questions = {"many": choice, "advised": field, "urgent": {"type": "noul"}}
            ask({"state": "Hello", "questions": questions})
            assert replies.unseen() == []
    replies.check(http.get("/ping"), 503)
