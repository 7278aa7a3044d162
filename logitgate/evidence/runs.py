"""Reads and writes runs.

A run holds the scores that one target gave to some labelled cases, and evidence is a run that also
has certification terms and a policy. The file is JSON Lines: a header, which is all that a release
needs, and then one line for each case.
"""

import hashlib
import json
import math
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

from pydantic import (
    BaseModel,
    ConfigDict,
    PositiveInt,
    TypeAdapter,
    ValidationError,
    model_validator,
)

from logitgate.aws.instances import hourly_price
from logitgate.errors import InputError
from logitgate.files.writing import write_whole
from logitgate_adapter.contract.decisions import (
    DecisionPolicy,
    Judgement,
    best_option,
    judge,
    reason_for,
    short_hash,
    stored_form,
)
from logitgate_adapter.contract.text_profile import TextProfile

FORMAT_VERSION = 1
LOOKS_FORMAT_VERSION = 2
"""The format that adds looks and heads. A run with neither is still written in format 1."""
GROUPS_FORMAT_VERSION = 3
"""The format that adds groups, repeats and dates. Its evidence has `facts`."""
KEYED_FORMAT_VERSION = 4
"""The format of a run on private cases, whose hashes are keyed."""
_MAX_HEADER_BYTES = 1 << 20


class _Record(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False, defer_build=True)


class ScorerIdentity(_Record):
    """The model and hardware that gave the scores.

    A server other than logitgate's adapter reports few of these fields.
    """

    model: str | None = None
    sha256: str | None = None
    prompt: str | None = None
    fingerprint: str | None = None
    hardware: str | None = None
    instance_type: str | None = None

    @property
    def key(self) -> str:
        """A hash that two scorers share if they give the same logits. Files are named by it."""
        return short_hash(json.dumps([self.fingerprint, self.hardware]))

    def __str__(self) -> str:
        place = self.instance_type or self.hardware
        return (self.model or "an unnamed model") + (f" on {place}" if place else "")


class CertificationTerms(_Record):
    """Everything that a certificate depends on, apart from the model and hardware that scored."""

    decision_version: str
    cases: str
    """A hash of the files of cases and of the settings for reading them."""
    must_pass: str
    """A hash of the must-pass cases."""
    abstain: tuple[str, ...]
    max_error: float
    max_miss: dict[str, float]
    teaching: str | None = None
    """A hash of the files of examples if the decision is learned, and otherwise None."""
    max_rare_miss: float | None = None
    """It is None if the decision leaves it to the default, and 1 if the decision declines it."""

    @property
    def bounds(self) -> dict[str, Any]:
        """The terms that can change without any case being scored again."""
        return self.model_dump(include={"max_error", "max_miss", "max_rare_miss"})


class SampleFacts(_Record):
    """What the files of cases showed that their scores do not."""

    labels: dict[str, int]
    """How many drawn rows each option has, on both sides of the split."""
    profile: TextProfile | None = None
    newest: tuple[str, ...] = ()
    """The day on which each window of newest rows starts, from the widest. See `cases.split`."""
    unsampled: tuple[str, ...] = ()
    """The options that are known to be in the traffic, but that no case has."""


class Look(_Record):
    """One attempt to certify a decision. See `looks`."""

    id: str
    """A hash of the wording, the model, the head and the cases."""
    number: PositiveInt
    """Its place among the looks since the last pass, from 1."""
    opened: bool = True
    """Whether the held-out cases were tested. If not, the look is not spent."""


class Throughput(_Record):
    """How fast a run was scored, from which its cost is estimated."""

    per_second: float
    """The successful decisions per second, over all of the target's instances."""
    concurrency: int
    instances: int = 1
    hourly_price: float | None = None
    """The price of one instance, if the caller stated it."""


class RunHeader(_Record):
    """What a run records besides its cases. Only evidence has `terms` and a `policy`."""

    title: str
    origin: ScorerIdentity
    option_ids: tuple[str, ...] = ()
    """The options that all cases share. It is empty if each case has its own."""
    probes: dict[str, tuple[float, ...]] = {}
    """The logits of a few fixed rows, by id. They are used to match an endpoint to this run."""
    terms: CertificationTerms | None = None
    policy: DecisionPolicy | None = None
    pace: Throughput | None = None
    head: str | None = None
    """The checksum of the head that gave the logits. The run lacks the cases that taught it."""
    look: Look | None = None
    """Evidence in format 1 has none, and is judged with all of the 5%."""
    facts: SampleFacts | None = None
    """Evidence in formats 1 and 2 has none, and keeps the rules under which it was judged."""
    hash_key: str | None = None
    """The id of the key of the cases' hashes, if the cases are private."""


@dataclass(frozen=True, kw_only=True, slots=True)
class Scored:
    """One case with its label and the scores that it got."""

    hash: str
    """A hash of the case's state."""
    label: str
    option_ids: tuple[str, ...] = ()
    logits: tuple[float, ...] = ()
    """The score of each option. It is empty if the row failed."""
    error: str | None = None
    letter_mass: float = 1
    unknown_share: float = 0
    must_pass: bool = False
    own_sample: bool = False
    """Whether it is from one option's own sample, which counts only toward its max_miss."""
    example: bool = False
    group: str = ""
    frequent: bool = False
    burst: bool = False
    recency: int = 0
    """This and the three fields above it are those of its `Case`."""
    unlike_cases: bool = False
    """Whether the profile of the teaching cases does not admit its state."""
    familiarity: float | None = None
    chosen: str | None = None
    confidence: float | None = None
    """Learned and private evidence keep this and `chosen` in place of the logits."""
    key: str | None = None
    """A hash of the exact row, by which a later run finds that it need not score this again."""
    # Evidence leaves out the fields below.
    id: str | None = None
    text: str | None = None
    seconds: float | None = None
    flipped: bool | None = None
    """Whether reordering the options changed the choice, or None if that was not tried."""

    @property
    def choice(self) -> str | None:
        return best_option(self.option_ids, self.logits) if self.logits else self.chosen

    @property
    def answered(self) -> bool:
        return bool(self.logits or self.chosen)

    def judged(self, policy: DecisionPolicy, abstain: Sequence[str]) -> Judgement | None:
        """Returns what a server with this policy would answer, or None if the row failed."""
        guards: dict[str, Any] = {
            "abstain": abstain,
            "letter_mass": self.letter_mass,
            "unknown_share": self.unknown_share,
            "familiarity": self.familiarity,
            "unlike_cases": self.unlike_cases,
        }
        if self.logits:
            return judge(self.option_ids, self.logits, policy, **guards)
        if not (self.chosen and self.confidence):
            return None
        reason = reason_for(self.chosen, self.confidence, policy, **guards)
        return Judgement(self.chosen, self.confidence, math.nan, reason)

    @property
    def group_id(self) -> str:
        return self.group or self.hash

    @property
    def right(self) -> bool:
        return self.choice == self.label

    @property
    def name(self) -> str:
        return self.id or self.hash[:12]


@dataclass(frozen=True)
class Run:
    """The scores that one target gave to a set of labelled cases."""

    header: RunHeader
    cases: Sequence[Scored]

    @property
    def sample(self) -> list[Scored]:
        """The cases that statistics count.

        Must-pass cases and options' own samples are left out, as they are no draw from all traffic.
        """
        return [case for case in self.cases if not (case.must_pass or case.own_sample)]

    @property
    def cost_per_thousand(self) -> float | None:
        """The US dollars that 1,000 decisions cost if the target is kept as busy as in this run."""
        pace, instance_type = self.header.pace, self.header.origin.instance_type
        if not pace or not pace.per_second:
            return None
        price = pace.hourly_price or (hourly_price(instance_type) if instance_type else None)
        return price and 1000 * pace.instances * price / (3600 * pace.per_second)


class _FirstLine(RunHeader):
    version: int
    sha256: str
    """The checksum of the lines that follow, which reveals a lost or edited case."""

    @model_validator(mode="after")
    def _one_hardware(self) -> Self:
        if self.policy and self.policy.hardware != self.origin.hardware:
            raise ValueError("its policy is for other hardware than its scores")
        if self.policy and self.policy.head != self.head:
            raise ValueError("its policy is for another head than its scores")
        return self


class UnreadableRunError(InputError):
    """The file at `path` is not a whole run in a format that this release reads."""

    code = "unreadable_run"

    def __init__(self, path: Path, cause: str, fix: str | None = None) -> None:
        super().__init__(f"{path} {cause}", fix)
        self.path = path


def write_run(path: Path, run: Run) -> None:
    """Writes a run's file atomically. The same run always gives the same bytes."""
    shared = run.header.option_ids
    blank = Scored(hash="", label="", option_ids=shared)
    defaults = [(key, getattr(blank, key)) for key in Scored.__slots__]
    body = "".join(
        json.dumps(
            {key: value for key, usual in defaults if (value := getattr(case, key)) != usual}
        )
        + "\n"
        for case in run.cases
    ).encode()
    fields = run.header.model_dump(mode="json") | {"policy": stored_form(run.header.policy)}
    version = LOOKS_FORMAT_VERSION if run.header.head or run.header.look else FORMAT_VERSION
    if not run.header.hash_key:
        del fields["hash_key"]
    if run.header.hash_key:
        version = KEYED_FORMAT_VERSION
    elif run.header.facts or any(case.group or case.frequent or case.recency for case in run.cases):
        version = GROUPS_FORMAT_VERSION
    else:
        del fields["facts"]
        (fields["look"] or {}).pop("opened", None)
        (fields["terms"] or {}).pop("max_rare_miss", None)
    if version == FORMAT_VERSION:
        del fields["head"], fields["look"]
        (fields["terms"] or {}).pop("teaching", None)
    first = {"version": version, **fields, "sha256": hashlib.sha256(body).hexdigest()}
    write_whole(path, json.dumps(first).encode() + b"\n" + body)


def read_header(path: Path) -> RunHeader:
    """Reads only the first line of a run's file, so that it is quick even for a large run."""
    return _read(path, whole=False)[0]


def read_run(path: Path) -> Run:
    """Reads a whole run, and raises `UnreadableRunError` if it was edited or damaged."""
    first, body = _read(path, whole=True)
    body = body.replace(b"\r\n", b"\n").rstrip()  # Git and editors may change line endings.
    if hashlib.sha256(body + b"\n" if body else b"").hexdigest() != first.sha256:
        raise UnreadableRunError(
            path, "has cases that were edited, added or lost", "score them again"
        )
    adapter = TypeAdapter(list[Scored], config=ConfigDict(allow_inf_nan=False))
    try:
        lines = [{"option_ids": first.option_ids, **json.loads(line)} for line in body.splitlines()]
        cases = adapter.validate_python(lines)
    except (ValueError, TypeError) as error:
        raise _faulty(path, error) from None
    for case in cases:
        named = {case.label, case.chosen or case.label}
        if not named.issubset(case.option_ids) or len(case.logits) not in (0, len(case.option_ids)):
            raise _faulty(path, ValueError(f"case {case.name} does not fit its options"))
    return Run(RunHeader(**{key: getattr(first, key) for key in RunHeader.model_fields}), cases)


def _read(path: Path, *, whole: bool) -> tuple[_FirstLine, bytes]:
    try:
        with path.open("rb") as file:
            line, body = file.readline(_MAX_HEADER_BYTES), file.read() if whole else b""
        fields: Any = json.loads(line)
        version = fields["version"]
    except OSError as error:
        raise UnreadableRunError(
            path, f"cannot be read ({error.strerror})", "check the path and its permissions"
        ) from None
    except (ValueError, TypeError, KeyError, RecursionError):
        fix = "make one with logitgate eval --out, or logitgate certify"
        raise UnreadableRunError(path, "is not a saved run", fix) from None
    if version not in range(FORMAT_VERSION, KEYED_FORMAT_VERSION + 1):
        raise UnreadableRunError(
            path, f"has format {version}, which needs a newer logitgate", "upgrade logitgate"
        )
    try:
        return _FirstLine.model_validate(fields), body
    except ValidationError as error:
        raise _faulty(path, error) from None


def _faulty(path: Path, error: Exception) -> UnreadableRunError:
    detail = str(error)
    if isinstance(error, ValidationError):
        fault = error.errors()[0]
        detail = f"{'.'.join(map(str, fault['loc']))} {fault['msg']}".strip()
    return UnreadableRunError(
        path, f"is damaged ({detail})", "restore it, or score the cases again"
    )
