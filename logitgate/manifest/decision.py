"""The keys of a decision's file. Rules that involve several keys are in `rules`."""

import posixpath
import re
from typing import Annotated, Any, Final, Literal

from pydantic import (
    AfterValidator,
    BeforeValidator,
    Field,
    PlainValidator,
    TypeAdapter,
    WithJsonSchema,
)

from logitgate.errors import suggest
from logitgate.files.columns import fold, fold_label
from logitgate.manifest import values
from logitgate.manifest.values import Strict
from logitgate.manifest.yaml_file import Location
from logitgate_adapter.contract.decisions import NamedDecision
from logitgate_adapter.contract.wire import MAX_ID_CHARS, MAX_OPTIONS, Layout, Option

DECISIONS_FOLDER = "decisions"
PRIVATE_FOLDER = "private"
KEY_ID_DIGITS = 16
ANY_LABEL = "*"
NONE: Final = "none"
"""The value with which a user turns off a column or a bound that logitgate would supply."""


def _share(value: Any) -> Any:
    """Converts a percentage such as "5%" to a fraction, and leaves any other value alone."""
    if isinstance(value, str) and value.endswith("%"):
        try:
            return float(value[:-1].strip() + "e-2")
        except ValueError:
            pass
    return value


def _bound(share: float) -> float:
    if not 0 < share < 1:
        raise ValueError(f"{share:g} is not between 0 and 1; write one like 0.05 or 5%")
    return share


def _bound_or_none(value: Any) -> float | str:
    if str(value).strip().casefold() == NONE:
        return NONE
    if isinstance(share := _share(value), str) and not re.fullmatch(r"\d*\.?\d+", share):
        raise ValueError(f'"{share[:80]}" is not a share; write one like 10%, or {NONE}')
    return _bound(TypeAdapter(float).validate_python(share))


def _text(text: str) -> str:
    """Checks a text and strips it.

    Otherwise the final line break of a YAML block would change the prompt, and with it the
    decision's version.
    """
    if not text.strip():
        raise ValueError("this is blank; write some text")
    if text.encode(errors="replace").decode() != text:
        raise ValueError("this holds half of a surrogate pair; write the character itself")
    return text.strip()


def _layout(text: Any) -> Any:
    if (value := str(text).lower().replace("_", "-")) not in list(Layout):
        raise ValueError(f'"{text}" is not a layout; {suggest(str(text), list(Layout))}')
    return value


_SHARE = (BeforeValidator(_share), WithJsonSchema({"type": ["number", "string"]}))
Share = Annotated[float, Field(ge=0, le=1), *_SHARE]
Bound = Annotated[float, AfterValidator(_bound), *_SHARE]
BoundOrNone = Annotated[
    float | Literal["none"],
    PlainValidator(_bound_or_none),
    WithJsonSchema({"type": ["number", "string"]}),
]
Text = Annotated[
    str, AfterValidator(_text), WithJsonSchema({"type": ["string", "number", "boolean"]})
]


def _state_columns(value: Any) -> str | tuple[str, ...]:
    names = value if isinstance(value, list | tuple) else [value]
    if not (names and all(isinstance(it, str) for it in names)):
        raise ValueError("write a column's heading, or a list of them")
    if len(set(map(fold, names))) < len(names):
        raise ValueError("this names a column twice; name each once")
    return tuple(map(_text, names)) if names[1:] else _text(names[0])


def _state(value: Any) -> str | dict[str, str]:
    if isinstance(value, dict) and value and all(type(it) is str for it in value.values()):
        return value
    if not isinstance(value, str):
        raise ValueError("write a text, or each field with its text")
    return _text(value)


StateColumns = Annotated[
    str | tuple[str, ...],
    PlainValidator(_state_columns),
    WithJsonSchema({"type": ["string", "number", "array"], "items": {"type": "string"}}),
]
CaseState = Annotated[
    str | dict[str, str],
    PlainValidator(_state),
    WithJsonSchema({"type": ["string", "number", "boolean", "object"]}),
]


class Columns(Strict):
    """The headings of the columns in a file of cases."""

    state: StateColumns | None = None
    """The column that holds each case's state. The default is "state". With a list of columns, a
    state is an object that has them as its fields, and callers must send the same."""
    label: Text | None = None
    """The column that holds each case's right label. The default is "label"."""
    id: Text | None = None
    """The column that identifies each case. The default is "id", if there is such a column."""
    group: Text | None = None
    """A column such as a customer, whose rows are related. The default is any ticket, thread or
    conversation id. "none" takes no column."""
    time: Text | None = None
    """The column of dates that says when each case came. The default is the likeliest one. "none"
    takes no column."""

    @property
    def named(self) -> dict[str, Any]:
        """The heading of each column that is named, and not turned off."""
        given = self.model_dump(exclude_none=True)
        return {key: it for key, it in given.items() if it != NONE or key not in ("group", "time")}


class Cases(Strict):
    """Where a decision's labelled cases are, and how to read them."""

    source: Text
    """A table, such as a CSV, JSON Lines or xlsx file, beside this one, or an s3:// address."""
    sha256: values.Sha256 | None = None
    """The checksum of a private file, which stands for it wherever the file is not at hand."""
    columns: Columns = Field(default_factory=Columns)
    sheet: Text | None = None
    """The workbook's sheet to read. The default is the one sheet that has the columns."""
    encoding: Text | None = None
    """The encoding of a text file that is not UTF-8, such as cp1252."""
    cache: bool = False
    """Whether the features of a file in S3 may be kept on this machine's disk, as others are."""
    older: bool = False
    """Whether these examples are no newer than the cases. The cases then need not have each of
    their labels."""

    @property
    def remote(self) -> bool:
        return "://" in self.source

    @property
    def private(self) -> bool:
        """Whether it is kept out of git. `source` must start from the folder of all decisions."""
        apart = posixpath.normpath(self.source).startswith(f"../{PRIVATE_FOLDER}/")
        return self.remote or apart or self.sha256 is not None


_SHORT_FORM = BeforeValidator(
    lambda value: {"source": value} if isinstance(value, str) else value,
    json_schema_input_type=str | Cases,
)


class DecisionOption(Strict):
    """One of the answers that a decision can give."""

    id: Annotated[Text, Field(max_length=MAX_ID_CHARS)]
    """The name that callers get as the choice, and that cases give as their label."""
    description: Text
    """The text that the model reads for this option."""
    abstain: bool = False
    """Whether this choice means that no option fits. It is never automated."""
    max_miss: Bound | None = None
    """The largest share of this option's cases that may be automated as another option."""
    cases: Annotated[Cases | None, _SHORT_FORM] = None
    """A random sample of this option alone, which counts toward its max_miss and nothing else."""
    labels: tuple[Text, ...] = ()
    """Other labels in the files that mean this option. "*" stands for all that mean no other."""


class MustPass(Strict):
    """A case that the model must never get wrong."""

    state: CaseState
    """The text that is decided on, or each of the decision's fields with its text."""
    label: Text
    """The id of the right option."""


class Decision(Strict):
    """A named decision: a question, its options, and the terms on which it may be automated."""

    version: values.Version = values.FORMAT_VERSION
    """The file's format, which is 1."""
    question: Text
    """The question that the model answers about each state."""
    options: tuple[DecisionOption, ...] = Field(min_length=2, max_length=MAX_OPTIONS)
    """The possible answers. Their order is part of the prompt."""
    layout: Annotated[Layout, BeforeValidator(_layout)] = Layout.STATE_FIRST
    """The prompt's order. question-first reuses the question and options between states."""
    cases: Annotated[Cases | None, _SHORT_FORM] = None
    """Labelled cases, drawn from real traffic. Without them, nothing is ever automated."""
    columns: Columns = Field(default_factory=Columns)
    """The headings in its exports while it has no cases. They move into `cases` with the first."""
    hash_key: Annotated[str | None, Field(pattern=f"^[0-9a-f]{{{KEY_ID_DIGITS}}}$")] = None
    """The id of the key under which its private cases are hashed. logitgate writes this."""
    share_to: Text | None = None
    """The s3:// folder in which `logitgate share` puts its cases, if it is given none."""
    max_error: Bound = 0.05
    """The share of automated answers that may be wrong."""
    max_rare_miss: BoundOrNone | None = None
    """The share of the rarer options' cases that may be automated as another option. The default
    is 10% if one option has 85% of the cases, and otherwise no bound. "none" declines it."""
    min_coverage: Share = 0
    """The least share of cases that must be automated for the gate to pass."""
    max_regression: Bound = 0.05
    """How much accuracy a release may lose against the baseline."""
    spot_check: Share = 0.02
    """The share of automated answers that is marked for a person to check."""
    traffic_guard: bool = True
    """Whether the server raises the threshold while live traffic is less sure than the cases."""
    must_pass: tuple[MustPass, ...] = ()
    """Cases that must never be wrong."""
    learn: bool = False
    """Whether certify learns a head from the labels, in place of relying on the prompt alone."""
    examples: tuple[Annotated[Cases, _SHORT_FORM], ...] = ()
    """More files of labelled rows, chosen in any way. They teach the head, and never certify."""
    advisory: bool = False
    """Whether it is served without ever being automated. The gate then asks no evidence of it."""

    @property
    def files(self) -> list[Cases]:
        """Every file of labelled rows: the cases, the options' own samples, and the examples."""
        return list(self.files_by_location.values())

    @property
    def files_by_location(self) -> dict[Location, Cases]:
        files: dict[Location, Cases | None] = {("cases",): self.cases}
        files |= {("options", at, "cases"): it.cases for at, it in enumerate(self.options)}
        files |= {("examples", at): it for at, it in enumerate(self.examples)}
        return {location: it for location, it in files.items() if it}

    @property
    def reading(self) -> Columns:
        """The headings of its cases, which its other files and its exports may share."""
        return self.cases.columns if self.cases else self.columns

    @property
    def fields(self) -> tuple[str, ...]:
        """The keys of its states, if they are made of several columns."""
        return state if isinstance(state := self.reading.state, tuple) else ()

    @property
    def private(self) -> bool:
        """Whether its cases' text is kept out of all that is committed or logged."""
        return bool(self.hash_key) or any(it.private for it in self.files)

    @property
    def folded_labels(self) -> dict[str, str]:
        """The option that each of the options' `labels` means, by the label's folded spelling."""
        return {fold_label(label): option.id for option in self.options for label in option.labels}

    def named(self, name: str) -> NamedDecision:
        """Returns the decision in the form that a release ships, but without policies."""
        return NamedDecision(
            name=name,
            question=self.question,
            options=tuple(Option(option.id, option.description) for option in self.options),
            layout=self.layout,
            abstain=tuple(option.id for option in self.options if option.abstain),
            spot_check=float(self.spot_check),
            advisory=self.advisory,
            fields=self.fields,
        )
