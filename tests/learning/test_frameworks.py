"""The unmodified SDKs of Strands, Pydantic AI and OpenAI ask for a decision that was learned.

Each is imported where it is used, since every worker would otherwise take seconds to import all.
"""

import asyncio
import json
from typing import Literal

import httpx2
import pytest

from logitgate.typesafe import EndpointTransport
from tests.support.processes import logitgate_here, serve
from tests.support.waiting import wait_until

TEAMS = ("technical", "shipping", "access", "billing", "none")
CLEAR = "I was charged twice for my subscription this month, please refund one of the charges."
VAGUE = "Bonjour, quelle heure est-il sur la lune ?"


def strands(runtime, aws):
    from strands.decisions import SageMakerDecisionModel, Uncertain

    model = SageMakerDecisionModel("live", client=aws.client("sagemaker-runtime"))
    questions = {"triage": {"question": "Which team?", "choices": [*TEAMS]}}
    clear, vague = (asyncio.run(model.ask(it, questions)) for it in ([{"text": CLEAR}], VAGUE))
    assert (clear.answers["triage"], vague.answers["triage"]) == ("billing", Uncertain())


def pydantic_ai(runtime):
    from pydantic import create_model
    from pydantic_ai import Agent, UnexpectedModelBehavior
    from pydantic_ai.models.system_one import SystemOneModel
    from pydantic_ai.providers.system_one import SystemOneProvider

    def team(kind, ticket, id):
        http = httpx2.AsyncClient(transport=EndpointTransport("live"))
        provider = SystemOneProvider(base_url=runtime.url, http_client=http)
        model = SystemOneModel("any", provider=provider, settings={"extra_body": {"logitgate": id}})
        agent = Agent(model, output_type=create_model("Ticket", triage=(kind, ...)))
        return asyncio.run(agent.run(ticket)).output.triage

    assert team(Literal[TEAMS] | None, CLEAR, {"id": "t-1"}) == "billing"
    assert team(Literal[TEAMS[:-1]] | None, VAGUE, {"id": "t-2"}) is None
    assert team(Literal[TEAMS], CLEAR, {"synthetic": True}) == "billing"
    with pytest.raises(UnexpectedModelBehavior, match="make the field an optional Literal"):
        team(Literal[TEAMS], VAGUE, {"synthetic": True})


def openai(runtime):
    from openai import OpenAI, UnprocessableEntityError

    http = httpx2.Client(transport=EndpointTransport("live"))
    client = OpenAI(api_key="unused", base_url=runtime.url, http_client=http)

    def ask(ticket, teams=TEAMS):
        question = {"type": "choice", "name": "triage", "instructions": "Which team?"}
        question["choices"] = [{"value": it} for it in teams]
        messages = [{"role": "user", "content": [{"type": "input_text", "text": ticket}]}]
        return client.decisions.create(model="any", input=messages, questions=[question]).answers[0]

    clear, vague = ask(CLEAR), ask(VAGUE)
    assert (clear.choice, clear.logitgate["reason"]) == ("billing", "certified")
    assert (vague.type, vague.logitgate["action"]) == ("refusal", "review")
    with pytest.raises(UnprocessableEntityError, match="lacks 'technical'"):
        ask(CLEAR, TEAMS[1:])
    return clear.logitgate["id"], vague.logitgate["id"]


def test_each_sdk_is_sure_only_of_certified_answers_and_audit_reads_them(
    learned, runtime, aws, tmp_path, capsys
):
    log = []
    with serve("--model", "minilm-l6", "--threads", 1, "--manifests", learned, log=log) as server:
        runtime.containers["live"] = server.url
        strands(runtime, aws)
        pydantic_ai(runtime)
        ids = [*openai(runtime), "t-1", "t-2"]
        wait_until(lambda: sum('"decision"' in line for line in log) == 8)
    (tmp_path / "log").write_text("".join(log))
    (tmp_path / "outcomes.csv").write_text("id,label\n" + "".join(f"{it},billing\n" for it in ids))
    files = [tmp_path / "outcomes.csv", "--log", tmp_path / "log", "--manifests", learned]
    audit = json.loads(logitgate_here(capsys, "audit", "triage", *files, "--json").stdout)
    automated, reviewed = (audit["actions"][it] for it in ("automate", "review"))
    assert (automated["answers"], reviewed["answers"]) == (3, 3)
    assert reviewed["overturned"]["total"] == 2  # The outcomes are found by the ids that SDKs see.
