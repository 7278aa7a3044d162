"""Questions of either API that name a decision: matching, states, verdicts and attachments."""

import json

import pytest

from logitgate_adapter.contract.apis import parser_for
from logitgate_adapter.contract.decisions import NamedDecision, Reason
from logitgate_adapter.contract.errors import RequestError
from logitgate_adapter.contract.questions import shared_part
from logitgate_adapter.contract.served import ServedDecisions
from logitgate_adapter.contract.wire import NamedRow, Option

TEAMS = ["billing", "access"]
MAIL = {"subject": "Refund", "body": "Charged twice."}


def decision(name, *ids, **more):
    options = tuple(Option(it, it) for it in ids)
    return NamedDecision(name=name, question="?", options=options, **more)


DECISIONS = {
    it.name: it
    for it in (
        decision("route-ticket", *TEAMS, "other", abstain=("other",)),
        decision("route-mail", *TEAMS, fields=tuple(MAIL)),
        decision("urgent", "no", "unclear", "Yes", abstain=("unclear",)),
        decision("fee", "none", "some"),
        decision("topic", *TEAMS, "none", abstain=("none",)),
        decision("a-b", *TEAMS),
        decision("a.b", *TEAMS),
    )
}
SERVED = ServedDecisions(DECISIONS.values(), {"route-ticket": ()})


def parsed(document):
    return parser_for(document)(document, SERVED)


def system_one(name, keys=TEAMS, state="Help.", instructions="Which?"):
    kind = {"type": "choice", "criteria": dict.fromkeys(keys)} if keys else {"type": "noul"}
    return {"state": state, "questions": {name: kind | {"instructions": instructions}}}


def openai(name, keys=TEAMS, state="Help."):
    choice = {"type": "choice", "choices": [{"value": it} for it in keys]}
    kind = choice if keys else {"type": "predicate"}
    return {"input": state, "questions": [kind | {"name": name, "instructions": "Which?"}]}


def answer(document, choice, reason=Reason.CERTIFIED):
    """The answer to one question, if the decision gives `choice` a confidence of only 0.45."""
    asked = parsed(document)
    [row] = asked.request.rows
    ids = [option.id for option in DECISIONS[row.name].options]
    result = {"id": row.id, "name": row.name, "choice": choice, "confidence": 0.45}
    result |= {"action": reason.action, "reason": reason, "calibrated": True, "spot_check": False}
    result |= {"option_ids": ids, "option_logits": [float(it == choice) for it in ids]}
    answers = asked.reply([result | {"input_tokens": 3, "reused_tokens": 0}], "m")["answers"]
    [found] = answers if isinstance(answers, list) else answers.values()
    verdict = found.pop("logitgate")
    assert (verdict["id"], verdict["reason"], verdict["confidence"]) == (row.id, reason, 0.45)
    return found


def user(content):
    return {"role": "user", "content": content}


either_api = pytest.mark.parametrize("api", [system_one, openai])


@either_api
@pytest.mark.parametrize(
    ("name", "keys", "meant"),
    [
        ("route-ticket", ["other", *TEAMS], "route-ticket"),
        ("route_ticket", TEAMS[::-1], "route-ticket"),
        ("Triage.routeTicket", [*TEAMS, "none"], "route-ticket"),
        ("topic", [*TEAMS, "none", "none_"], "topic"),
        ("urgent", [], "urgent"),
        ("a.b", TEAMS, "a.b"),
        ("department", TEAMS, None),
        ("urgent-level", ["low", "high"], None),
    ],
)
def test_a_question_is_the_decision_whose_name_and_options_it_has(api, name, keys, meant):
    [row] = parsed(api(name, keys)).request.rows
    assert (row.name if isinstance(row, NamedRow) else None) == meant


@either_api
@pytest.mark.parametrize(
    ("name", "keys", "message"),
    [
        ("route-ticket", ["billing"], "lacks 'access'; ask for a choice of 'billing', 'access'"),
        ("route_ticket", ["billing", "Access"], "lacks 'access' and adds 'Access'"),
        ("route-ticket", [], "another type"),
        ("urgent", ["true", "false"], "lacks 'no', 'Yes'"),
        ("a_b", TEAMS, "any of the decisions 'a-b', 'a.b'"),
        ("route-tickets", TEAMS, "resembles the decision route-ticket"),
        ("is_urgent", [], "resembles the decision urgent"),
        ("route_ticket.billing", [], "resembles the decision route-ticket"),
        ("route_tickets.billing", [], "resembles the decision route-ticket"),
        ("route_ticket.team", TEAMS, "resembles the decision route-ticket"),
    ],
)
def test_a_near_miss_is_refused(api, name, keys, message):
    with pytest.raises(RequestError, match=message) as failure:
        parsed(api(name, keys))
    assert failure.value.status == 422


def test_a_score_is_never_a_decision():
    with pytest.raises(RequestError, match="another type"):
        parsed(
            {"state": "s", "questions": {"fee": {"type": "score", "criteria": ["none", "some"]}}}
        )


def test_the_numbers_state_the_verdict_whatever_the_confidence():
    asked = system_one("route-ticket")
    sure = {"choice": "access", "confidence": 1, "probabilities": {"billing": 0, "access": 1}}
    assert answer(asked, "access") == {"type": "choice", **sure}
    unsure = sure | {"confidence": 0, "probabilities": dict.fromkeys(TEAMS, 0.5)}
    assert answer(asked, "access", Reason.TRAFFIC_SHIFTED) == {"type": "choice", **unsure}
    abstained = answer(asked, "other", Reason.ABSTAIN_OPTION)
    assert abstained["choice"] in TEAMS and abstained["confidence"] == 0


@pytest.mark.parametrize(
    ("choice", "reason", "truth"),
    [
        ("Yes", Reason.CERTIFIED, True),
        ("no", Reason.CERTIFIED, False),
        ("Yes", Reason.BELOW_THRESHOLD, None),
        ("unclear", Reason.ABSTAIN_OPTION, None),
    ],
)
def test_a_boolean_is_certain_or_unsure(choice, reason, truth):
    noul, predicate, picked = (
        answer(it, choice, reason)
        for it in (system_one("urgent", []), openai("urgent", []), openai("urgent", [False, True]))
    )
    assert noul["noul"] == (0.5 if truth is None else truth)
    assert predicate.get("probability") == truth and picked.get("choice") is truth
    assert (predicate["type"] == picked["type"] == "refusal") == (truth is None)


@pytest.mark.parametrize("instructions", ["fee", {"field": "fee", "question": "Which?"}])
def test_pydantic_ai_never_gets_a_real_option_for_a_reviewed_answer(instructions):
    def reviewed(*keys):
        return answer(system_one("fee", keys, "Help.", instructions), "some", Reason.ADVISORY)

    assert reviewed("none", "some")["type"] == "refusal"
    assert reviewed("none", "some", "none_")["choice"] == "none_"


@either_api
@pytest.mark.parametrize(
    ("name", "state", "judged"),
    [
        ("route-ticket", [{"text": "a"}, {"cachePoint": {}}, {"text": "b"}], "a\n\nb"),
        ("route-ticket", [user([{"text": "a"}])], "a"),
        ("route-ticket", [user([{"type": "input_text", "text": "a"}])], "a"),
        ("route-ticket", [user("{a}")], "{a}"),
        ("route-ticket", json.dumps(MAIL), json.dumps(MAIL)),
        ("route-ticket", [user(json.dumps(MAIL))], json.dumps(MAIL)),
        ("route-mail", json.dumps(MAIL), MAIL),
        ("route-mail", [user([{"type": "input_text", "text": json.dumps(MAIL)}])], MAIL),
        ("route-mail", [user([{"type": "input_json", "data": MAIL}])], MAIL),
    ],
)
def test_a_decision_gets_the_state_without_its_wrapping(api, name, state, judged):
    assert [row.state for row in parsed(api(name, state=state)).request.rows] == [judged]


@pytest.mark.parametrize(
    "state",
    [
        [user("a"), user("b")],
        [{"role": "assistant", "content": "a"}],
        [user([{"text": "a"}, {"toolResult": {"content": []}}])],
        [user(json.dumps({"messages": [user("a")]}))],
        [{"type": "function_call_output", "call_id": "1", "output": "a"}],
        {"history": [{"system": "Be brief."}], "text": "a"},
    ],
)
def test_a_conversation_is_refused_by_a_decision_and_read_by_another_question(state):
    with pytest.raises(RequestError, match="this is a conversation; send only"):
        parsed(system_one("topic", state=state))
    assert [row.state for row in parsed(system_one("own", state=state)).request.rows] == [state]


def test_each_row_has_an_id_of_its_own_unless_the_caller_gives_one():
    twice = system_one("A.topic")
    twice["questions"] |= system_one("B.topic")["questions"]
    [one], [same], [other] = (
        parsed(it).request.rows for it in (twice, twice, system_one("topic", state="Other."))
    )
    assert one.id != same.id and shared_part(one.id) == shared_part(same.id) != shared_part(
        other.id
    )
    [row] = parsed(twice | {"logitgate": {"id": "t-1", "synthetic": True}}).request.rows
    assert (row.id, row.synthetic) == ("t-1", True)


IN_S3 = {"location": {"type": "s3", "uri": "s3://example-bucket/a"}}


@either_api
@pytest.mark.parametrize(
    "part",
    [
        {"document": {"format": "pdf", "name": "invoice", "source": IN_S3}},
        {"video": {"source": {"s3Location": {"uri": "s3://example-bucket/a"}}}},
        {"toolResult": {"content": [{"image": {"format": "png", "source": {"bytes": "AAAA"}}}]}},
        {"audio": {"format": "wav", "source": IN_S3}},
        {"type": "input_image", "image_url": "https://example.com/a.png"},
        {"type": "input_file", "file_id": "file-1"},
        {"type": "file", "base64": "AAAA", "mime_type": "application/pdf"},
        {"fileData": {"fileUri": "gs://example-bucket/a"}},
    ],
)
def test_an_attachment_is_refused(api, part):
    for state in ([{"text": "See."}, part], [user([part])], [user(json.dumps({"parts": [part]}))]):
        with pytest.raises(RequestError, match="text only"):
            parsed(api("own", state=state))


def test_a_state_may_have_keys_that_attachments_have():
    state = {"image": "nginx:1.27", "document": {"format": "pdf", "source": "email"}}
    state |= {"video": {"source": {"location": "lobby"}}}
    state |= {"call": {"type": "file", "file_id": "f-1", "action": "delete"}}
    state |= {"found": {"document": {"format": "pdf", "source": {"system": "crm"}}}}
    assert [row.state for row in parsed(system_one("topic", state=state)).request.rows] == [state]


def test_both_apis_give_a_question_of_ones_own_the_same_probabilities(start):
    http = start().http
    ours = http.post("/v1/systemone", json=system_one("own")).json()["answers"]["own"]
    for route in ("/v1/decisions", "/invocations"):
        [theirs] = http.post(route, json=openai(None, state=[user("Help.")])).json()["answers"]
        assert {it["value"]: it["probability"] for it in theirs["probabilities"]} == (
            ours["probabilities"]
        )
        assert (theirs["name"], theirs["choice"]) == (None, ours["choice"])
