"""The types of value that a manifest holds, each with its error message for a wrong value."""

import re
from collections.abc import Collection
from typing import Annotated, Any

from pydantic import AfterValidator, BaseModel, BeforeValidator, ConfigDict, Field, WithJsonSchema

from logitgate.aws.instances import INSTANCE_TYPES, Hardware, check_instance_type
from logitgate.errors import suggest
from logitgate_adapter.contract.prompts import PROMPT_NAMES
from logitgate_build.artifacts import QUANTIZATIONS, HubSource, parse_source

FORMAT_VERSION = 1
KINDS = ("decision", "chat")
STRATEGIES = ("blue-green", "canary")
_SECRET_FLAG = re.compile(r"api-key(-file)?|hf-token|hft|ssl-key-file")
_CONTAINER_FLAG = re.compile(r"host|port|model(-dir|-url)?|hf-(repo|file)|docker-repo")


class Strict(BaseModel):
    model_config = ConfigDict(
        extra="forbid", frozen=True, use_attribute_docstrings=True, defer_build=True
    )


def secret_id(reference: str) -> str:
    """Returns a secret's name or ARN, without any ":KEY" suffix that selects from its JSON."""
    return ":".join(reference.split(":")[: 7 if reference.startswith("arn:") else 1])


def matching(pattern: str, fix: str, *, lower: bool = False) -> AfterValidator:
    """Returns a validator that requires the whole text to match `pattern`.

    `fix` is the error message, in which {value} and {length} are filled in.
    """

    def check(text: str) -> str:
        value = text.lower() if lower else text
        if not re.fullmatch(pattern, value, re.ASCII):
            raise ValueError(fix.format(value=f'"{text[:80]}"', length=len(text)))
        return value

    return AfterValidator(check)


def _one_of(choices: Collection[str], what: str) -> BeforeValidator:
    def check(text: Any) -> str:
        if (value := str(text).lower()) not in choices:
            raise ValueError(f'"{text}" is not {what}; {suggest(str(text), choices)}')
        return value

    return BeforeValidator(check)


def _check_version(version: int) -> int:
    if version != FORMAT_VERSION:
        raise ValueError(f"this logitgate reads format {FORMAT_VERSION}; write that, or upgrade")
    return version


def _check_source(text: str) -> str:
    source = parse_source(text)
    if isinstance(source, HubSource) and not source.pinned:
        raise ValueError(
            f'"{source.revision}" is a branch, a tag or a short commit, and can move; pin its '
            "40-character commit with logitgate pin"
        )
    return text


def _check_flag(text: str) -> str:
    flag = text.lower().lstrip("-").replace("_", "-")
    if _SECRET_FLAG.fullmatch(flag):
        raise ValueError(
            f'"{flag}" would put a secret in the template; remove it, since IAM guards the endpoint'
        )
    if _CONTAINER_FLAG.fullmatch(flag):
        raise ValueError(f'the container and the model\'s pin decide "{flag}"; remove it')
    if not re.fullmatch("[a-z][a-z0-9]*(-[a-z0-9]+)*", flag):
        raise ValueError(f'"{text[:80]}" is not a long flag; write one like ctx-size')
    return flag


def _check_flag_value(text: str) -> str:
    if text.lower() == "false":
        raise ValueError("the container drops a false flag; remove it, or set its no- form to true")
    if "{{resolve:" in text:
        raise ValueError("this would put a secret in the container's plain environment; remove it")
    if len(text.encode()) > 1024:
        raise ValueError("SageMaker takes 1,024 bytes in a variable; shorten this")
    return text


def _hint(**schema: Any) -> WithJsonSchema:
    return WithJsonSchema({"type": "string", **schema})


_DNS_LABEL = "[a-z][a-z0-9]*(-[a-z0-9]+)*"
_DNS_FIX = "{value} becomes part of AWS names; use lower-case letters, digits and single hyphens"

Version = Annotated[int, AfterValidator(_check_version), WithJsonSchema({"const": FORMAT_VERSION})]
Name = Annotated[
    str,
    matching(r"\w[\w.-]{0,62}", "{value} is not a name; use up to 63 letters, digits and . _ -"),
]
# These lengths keep the names of buckets and endpoints within AWS's limit of 63 characters.
EnvironmentName = Annotated[str, matching(f"(?=.{{1,20}}$){_DNS_LABEL}", _DNS_FIX + ", up to 20")]
EndpointName = Annotated[str, matching(f"(?=.{{1,32}}$){_DNS_LABEL}", _DNS_FIX + ", up to 32")]
SourceText = Annotated[str, Field(max_length=1024), AfterValidator(_check_source)]
Sha256 = Annotated[
    str,
    matching(
        "[0-9a-f]{64}",
        "{value} ({length} characters) is not 64 hexadecimal digits; let logitgate pin write it",
        lower=True,
    ),
    _hint(pattern="^[0-9a-fA-F]{64}$"),
]
Digest = Annotated[
    str,
    matching(
        "sha256:[0-9a-f]{64}",
        '{value} is not "sha256:" and 64 hexadecimal digits; let logitgate pin write it',
        lower=True,
    ),
    _hint(pattern="^sha256:[0-9a-fA-F]{64}$"),
]
PushedDigest = Annotated[
    str,
    matching(
        "sha256:[0-9a-f]{64}",
        '{value} is not "sha256:" and 64 hexadecimal digits; copy what docker push printed',
        lower=True,
    ),
    _hint(pattern="^sha256:[0-9a-fA-F]{64}$"),
]
Repository = Annotated[
    str,
    matching(
        r"[a-z0-9][a-z0-9.-]*(:\d+)?(/[a-z0-9][a-z0-9._-]*)+",
        "{value} is not a repository; write REGISTRY/NAME, with no tag or digest",
    ),
]
Tag = Annotated[str, matching(r"\w[\w.-]{0,127}", "{value} is not an image tag; copy it exactly")]
Account = Annotated[
    str,
    matching(r"\d{12}", "{value} is not an account id; write its 12 digits"),
    _hint(type=["string", "integer"]),
]
Region = Annotated[
    str,
    matching(
        r"[a-z]{2,4}(-[a-z]+)?-(central|north|south|(north|south)?(east|west))-\d+",
        "{value} is not a region; write one like us-east-1",
    ),
]
KeyArn = Annotated[
    str,
    matching(
        r"arn:aws[\w-]*:kms:[\w-]+:\d{12}:key/[\w-]+", "{value} is not a key's ARN; write that"
    ),
]
SecretName = Annotated[
    str,
    matching(
        r"(?!hf_[A-Za-z0-9]{30}|(?i:null|none)$)(arn:aws[\w-]*:secretsmanager:[\w-]+:\d{12}:secret:)?"
        r"[\w/+=.@-]+(:[\w.-]+)?",
        "write the name or ARN of a Secrets Manager secret, never the token itself; for none, "
        "remove the key",
    ),
]
LoginSecret = Annotated[
    str,
    matching(
        r"(?!(?i:null|none)$)(arn:aws[\w-]*:secretsmanager:[\w-]+:\d{12}:secret:)?[\w/+=.@-]+",
        'write the name or ARN of a Secrets Manager secret that has the keys "username" and '
        '"password", never the login itself',
    ),
]
# These two messages do not repeat the value, which may hold a password.
Registry = Annotated[
    str,
    matching(
        r"[a-z0-9-]+((\.[a-z0-9-]+)+(:\d+)?|:\d+)(/[a-z0-9][a-z0-9._-]*)*",
        "write the registry as HOST or HOST/PREFIX, with no https://, login, tag or final slash",
    ),
]
MirrorUrl = Annotated[
    str,
    matching(
        r"(https://[A-Za-z0-9.-]+|http://127\.0\.0\.1)(:\d{1,5})?(/[\w.~$%+/-]*)?",
        "write https://HOST/PATH, with no login or query; a login belongs in the mirror's secret",
    ),
]
S3Folder = Annotated[
    str,
    matching(
        r"(?=.{1,900}$)s3://[a-z0-9][a-z0-9.-]{1,61}[a-z0-9](/[\w.=+@-]+)*/?",
        "{value} is not a folder in S3; write s3://BUCKET/PREFIX",
    ),
    AfterValidator(lambda text: text.rstrip("/")),
]
PromptName = Annotated[
    str, _one_of(PROMPT_NAMES, "a prompt version"), _hint(enum=list(PROMPT_NAMES))
]
Quantization = Annotated[
    str, _one_of(QUANTIZATIONS, "a quantization that logitgate makes"), _hint(enum=[*QUANTIZATIONS])
]
HardwareName = Annotated[Hardware, _one_of([kind.value for kind in Hardware], "a kind of hardware")]
InstanceName = Annotated[
    str, AfterValidator(check_instance_type), _hint(enum=sorted(INSTANCE_TYPES))
]
Kind = Annotated[str, _one_of(KINDS, "a kind of endpoint"), _hint(enum=[*KINDS])]
Strategy = Annotated[str, _one_of(STRATEGIES, "an update strategy"), _hint(enum=[*STRATEGIES])]
ServerFlag = Annotated[str, AfterValidator(_check_flag)]
FlagValue = Annotated[
    str, AfterValidator(_check_flag_value), _hint(type=["string", "number", "boolean"])
]
VpcId = Annotated[str, matching("vpc-[0-9a-f]{8,17}", "{value} is not a VPC's id; write vpc-...")]
SubnetId = Annotated[
    str, matching("subnet-[0-9a-f]{8,17}", "{value} is not a subnet's id; write subnet-...")
]
SecurityGroupId = Annotated[
    str, matching("sg-[0-9a-f]{8,17}", "{value} is not a security group's id; write sg-...")
]
TopicArn = Annotated[
    str,
    matching(r"arn:aws[\w-]*:sns:[\w-]+:\d{12}:[\w-]+", "{value} is not a topic's ARN; write that"),
]
Email = Annotated[
    str, matching(r"[\w.+'-]+@[\w-]+(\.[\w-]+)+", "{value} is not an address; write NAME@DOMAIN")
]
PolicyName = Annotated[
    str,
    matching(
        r"(arn:aws[\w-]*:iam::(\d{12}|aws):policy/)?[\w+=,.@/-]+",
        "{value} is not a managed policy; write its name or ARN",
    ),
]
_TAG_FIX = "letters, digits, spaces and _ . : / = + - @"
TagKey = Annotated[
    str,
    matching(
        r"(?!(?i:aws|logitgate):)(?u:[\w .:/=+@-]{1,128})",
        f"{{value}} is not a tag's key; use up to 128 {_TAG_FIX}, without aws: or logitgate: first",
    ),
]
TagValue = Annotated[
    str,
    matching(
        r"(?u:[\w .:/=+@-]{1,256})", f"{{value}} is not a tag's value; use up to 256 {_TAG_FIX}"
    ),
    _hint(type=["string", "number", "boolean"]),
]
