"""Moves finished reviews from their queue into a file for `logitgate learn`.

python collect.py OUTCOMES_QUEUE_URL reviews.jsonl
"""

import json
import os
import sys
from pathlib import Path

import boto3


def collect(queue: str, path: Path, wait_seconds: int = 5) -> int:
    """A message is deleted only once it is on disk. One that lacks an attribute is left alone."""
    sqs, count = boto3.client("sqs"), 0
    asked = {"MaxNumberOfMessages": 10, "MessageAttributeNames": ["id", "label"]}
    with path.open("a", encoding="utf-8") as file:
        while messages := sqs.receive_message(
            QueueUrl=queue, WaitTimeSeconds=wait_seconds, **asked
        ).get("Messages"):
            for message in messages:
                facts = {
                    key: it["StringValue"]
                    for key, it in message.get("MessageAttributes", {}).items()
                }
                if facts.keys() != {"id", "label"}:
                    print(f"{message['MessageId']} lacks an id or a label", file=sys.stderr)
                    continue
                print(json.dumps(facts | {"state": message["Body"]}), file=file, flush=True)
                os.fsync(file.fileno())
                sqs.delete_message(QueueUrl=queue, ReceiptHandle=message["ReceiptHandle"])
                count += 1
    return count


if __name__ == "__main__":
    if len(sys.argv) != 3:
        sys.exit(__doc__)
    print(f"Added {collect(sys.argv[1], Path(sys.argv[2])):,} reviews to {sys.argv[2]}.")
