"""A Lambda function that sends each message of a queue to its team's queue, or to review."""

import json
import logging
import os
from typing import Any

import boto3

from logitgate.client import (
    Action,
    BadRequestError,
    Client,
    OverloadedError,
    Policy,
    TooSlowError,
    UnreachableError,
)

CALL_SECONDS = 20
SEND_SECONDS = 5
DECISION = os.environ["DECISION"]
REVIEW_QUEUE = os.environ["REVIEW_QUEUE"]
TEAM_QUEUES: dict[str, str] = json.loads(os.environ["TEAM_QUEUES"])
DEPLOY_FAULTS = ("unknown_decision", "not_learned")
"""The refusals that a deploy can cure. Any other bad request is the message's own fault."""

log = logging.getLogger(__name__)
# These outlive an invocation, and so do their connections and the client's retry budget.
client = Client.for_endpoint(
    os.environ["ENDPOINT_NAME"], policy=Policy(timeout_seconds=CALL_SECONDS)
)
sqs = boto3.client("sqs")


def handle(event: dict[str, Any], context: Any) -> dict[str, Any]:
    """Returns the messages that are to stay on the queue. Lambda deletes the others."""
    records, routed = event["Records"], set()
    for record in records:
        # A timeout would bring back the whole batch, even the messages that have been sent on.
        if context.get_remaining_time_in_millis() < 1000 * (CALL_SECONDS + SEND_SECONDS):
            break
        try:
            route(record["messageId"], record["body"])
        except (UnreachableError, OverloadedError) as error:
            log.warning("The rest of the batch stays on the queue: %s", error)
            break
        except Exception:
            log.exception("Message %s stays on the queue", record["messageId"])
        else:
            routed.add(record["messageId"])
    left = [it["messageId"] for it in records if it["messageId"] not in routed]
    return {"batchItemFailures": [{"itemIdentifier": id} for id in left]}


def route(id: str, text: str) -> None:
    try:
        verdict = client.decide(DECISION, text, id=id, known_options=TEAM_QUEUES)
    except (BadRequestError, TooSlowError) as error:
        if error.code in DEPLOY_FAULTS:
            raise
        send(REVIEW_QUEUE, text, id=id, reason=error.code)  # Another try would end the same way.
        return
    # A reviewer sees no choice, since a label that follows it could not test it.
    if verdict.action is not Action.AUTOMATE:
        send(REVIEW_QUEUE, text, id=id, reason=verdict.reason)
        return
    if verdict.spot_check:  # It goes first, so that its failure cannot repeat the team's message.
        send(REVIEW_QUEUE, text, id=id, reason="spot_check")
    facts = {"id": id, "choice": verdict.choice, "confidence": f"{verdict.confidence:.4f}"}
    send(TEAM_QUEUES[verdict.choice], text, **facts, reason=verdict.reason)


def send(queue: str, text: str, **facts: str) -> None:
    attributes = {key: {"DataType": "String", "StringValue": it} for key, it in facts.items()}
    sqs.send_message(QueueUrl=queue, MessageBody=text, MessageAttributes=attributes)
