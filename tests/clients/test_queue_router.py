"""The handler of examples/queue_router, with boto3 on the way to the endpoint and to the queues."""

import json
import runpy
from types import SimpleNamespace

import pytest

from logitgate.bulk.sample_rows import words
from logitgate.client import Reply
from logitgate.files.columns import FileOptions
from logitgate.manifest import load_decision
from logitgate.testing import FakeServer
from logitgate.traffic.samples import read_examples
from logitgate_adapter.contract.errors import Code, RequestError
from tests.support.file_server import Answer
from tests.support.processes import ROOT


class Site:
    """The function with its queues. Its endpoint is a fake, unless a test names another."""

    def __init__(self, aws, runtime, web, monkeypatch):
        self.sqs, self.fake, self.runtime = aws.client("sqs"), FakeServer(), runtime
        self.queues = {
            name: self.sqs.create_queue(QueueName=name)["QueueUrl"]
            for name in ("reviews", "billing", "access")
        }
        self.refusals = {}
        web.routes["/invocations"], runtime.containers["mine"] = self._answer, web.url
        self.fake.on("route-ticket", "billing")
        teams = {name: url for name, url in self.queues.items() if name != "reviews"}
        for name, value in {
            "ENDPOINT_NAME": "mine",
            "DECISION": "route-ticket",
            "REVIEW_QUEUE": self.queues["reviews"],
            "TEAM_QUEUES": json.dumps(teams),
        }.items():
            monkeypatch.setenv(name, value)
        monkeypatch.setattr("random.uniform", lambda *_: 0)  # No pause before a retry.
        self._handle = runpy.run_path(str(ROOT / "examples/queue_router/router.py"))["handle"]

    def on(self, text, choice="billing", **answer):
        self.fake.on("route-ticket", choice, when=text.__eq__, **answer)

    def handle(self, *texts, seconds_left=lambda: 60):
        """Returns the texts that stay on the queue."""
        records = [{"messageId": str(n), "body": text} for n, text in enumerate(texts)]
        context = SimpleNamespace(get_remaining_time_in_millis=lambda: 1000 * seconds_left())
        failures = self._handle({"Records": records}, context)["batchItemFailures"]
        return [texts[int(it["itemIdentifier"])] for it in failures]

    def messages(self, queue):
        """The attributes of each message, by its text."""
        asked = {"MaxNumberOfMessages": 10, "MessageAttributeNames": ["All"]}
        found = self.sqs.receive_message(QueueUrl=self.queues[queue], **asked).get("Messages", [])
        assert len({it["Body"] for it in found}) == len(found)
        return {
            it["Body"]: {key: one["StringValue"] for key, one in it["MessageAttributes"].items()}
            for it in found
        }

    def reasons(self, queue):
        return {text: facts["reason"] for text, facts in self.messages(queue).items()}

    def _answer(self, request):
        code = self.refusals.get(json.loads(request.body)["decision"]["state"])
        reply = Reply.refusing(RequestError(code, "no")) if code else self.fake.send(request.body)
        return Answer(reply.body, reply.status, {"Content-Type": "application/json"})


@pytest.fixture
def site(aws, runtime, web, monkeypatch):
    return Site(aws, runtime, web, monkeypatch)


def test_only_an_automated_choice_reaches_a_team(site):
    site.on("unsure", action="review")
    site.on("hello", "access", action="abstain")
    site.on("new", "legal")
    site.on("checked", "access", spot_check=True)
    assert site.handle("Rückerstattung, 返金", "unsure", "hello", "new", "checked") == []
    facts = {"id": "0", "choice": "billing", "confidence": "0.9900", "reason": "certified"}
    assert site.messages("billing") == {"Rückerstattung, 返金": facts}
    assert site.reasons("access") == {"checked": "certified"}
    assert site.reasons("reviews") == {
        "unsure": "below_threshold",
        "hello": "abstain_option",
        "new": "unknown_option",
        "checked": "spot_check",
    }


def test_a_real_servers_uncertified_answer_and_its_refusal_both_go_to_review(site, server):
    site.runtime.containers["mine"], long = server.url, words(600)
    assert site.handle(long, "I was charged twice.") == []
    reviews = site.messages("reviews")
    assert reviews[long] == {"id": "0", "reason": "too_many_tokens"}
    assert reviews["I was charged twice."] == {"id": "1", "reason": "no_evidence"}


def test_a_message_that_fails_stays_on_the_queue_alone(site):
    site.refusals = {"broken": Code.ENGINE_FAILED, "early": Code.UNKNOWN_DECISION}
    site.refusals["slow"] = Code.TOO_SLOW
    site.on("unsent", "access")
    site.sqs.delete_queue(QueueUrl=site.queues["access"])
    assert site.handle("broken", "early", "unsent", "slow", "fine") == ["broken", "early", "unsent"]
    assert (list(site.reasons("billing")), site.reasons("reviews")) == (
        ["fine"],
        {"slow": "too_slow"},
    )


@pytest.mark.parametrize("trouble", ["busy", "unreachable", "asleep"])
def test_an_endpoint_that_cannot_answer_leaves_the_rest_on_the_queue_unasked(site, trouble):
    def seconds_left():
        if site.fake.rows and trouble == "unreachable":
            site.runtime.containers.clear()
        if trouble == "asleep":
            site.runtime.copies["mine"] = 0 if site.fake.rows else 1
        site.fake.busy = trouble == "busy" and bool(site.fake.rows)
        return 60

    assert site.handle("first", "second", "third", seconds_left=seconds_left) == ["second", "third"]
    assert (list(site.reasons("billing")), site.reasons("reviews")) == (["first"], {})
    assert not any(b"third" in request.body for request in site.runtime.requests)


def test_no_call_starts_that_could_outlast_the_function(site):
    assert site.handle("first", "second", seconds_left=iter([30, 20]).__next__) == ["second"]


def test_finished_reviews_come_back_as_a_file_that_learn_reads(site, tmp_path):
    site.on("Wo ist\nmein Geld?", action="review")
    site.handle("Wo ist\nmein Geld?")
    queue, file = (
        site.sqs.create_queue(QueueName="outcomes")["QueueUrl"],
        tmp_path / "reviews.jsonl",
    )
    [(text, facts)] = site.messages("reviews").items()
    for given in ({"id": facts["id"], "label": "billing"}, {"id": "unlabelled"}):
        attributes = {key: {"DataType": "String", "StringValue": it} for key, it in given.items()}
        site.sqs.send_message(QueueUrl=queue, MessageBody=text, MessageAttributes=attributes)
    collect = runpy.run_path(str(ROOT / "examples/queue_router/collect.py"))["collect"]
    assert [collect(queue, file, 0) for _ in range(2)] == [1, 0]
    decision = load_decision(ROOT / "manifests", "route-ticket")
    [case] = read_examples("route-ticket", decision, str(file), FileOptions(), needs_ids=True)
    assert (case.row.id, case.text, case.label) == ("0", text, "billing")
