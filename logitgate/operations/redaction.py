"""Makes text from an account fit to publish, by keeping only the words that are on a list."""

import re
from functools import cache
from importlib.resources import files

import botocore.session

from logitgate.aws.instances import INSTANCE_TYPES

HIDDEN = "_"
_MOST_WORDS = 80
_AROUND = "\"'`()[]{},.;:!?"
_SERVICES = {
    "application-autoscaling",
    "cloudwatch",
    "ec2",
    "ecr",
    "kms",
    "logs",
    "s3",
    "sagemaker",
}
_TYPES = re.compile(
    "AWS::(SageMaker::(Endpoint|EndpointConfig|Model)|IAM::(Role|Policy|ManagedPolicy)|S3::Bucket"
    "|ECR::Repository|Logs::(LogGroup|MetricFilter)|CloudWatch::Alarm|CodeBuild::Project|SNS::Topic"
    "|Lambda::Function|Scheduler::Schedule|ApplicationAutoScaling::(ScalableTarget|ScalingPolicy))"
    "|Custom::Logitgate(Build|Delay|Logs|Record)"
)


def redact(text: str) -> str:
    """Returns the text's known words, without punctuation, and one mark for each run of others.

    A list of what to hide would miss the first secret of a form that nobody had thought of.
    """
    kept: list[str] = []
    for word in (it.strip(_AROUND) for it in text.split()):
        if _is_known(word):
            kept.append(word)
        elif word and kept[-1:] != [HIDDEN]:
            kept.append(HIDDEN)
    return " ".join(kept[:_MOST_WORDS])


def _is_known(word: str) -> bool:
    if not word.isascii():
        return False
    # A lone digit is a count of instances. Longer numbers can be part of an id.
    if word.lower() in _vocabulary() or word in INSTANCE_TYPES or re.fullmatch(r"\d", word):
        return True
    service, _, operation = word.partition(":")
    return bool(_TYPES.fullmatch(word)) or (service in _SERVICES and operation in _calls(service))


@cache
def _vocabulary() -> frozenset[str]:
    return frozenset(files(__package__).joinpath("vocabulary.txt").read_text().split())


@cache
def _calls(service: str) -> frozenset[str]:
    """The operations that an IAM action such as kms:CreateGrant can name."""
    return frozenset(botocore.session.get_session().get_service_model(service).operation_names)
