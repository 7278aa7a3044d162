"""The flags that several commands share, each declared once.

A command takes one flag by its type, such as `Json`, or a whole group by its class.
"""

import inspect
import re
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, fields, is_dataclass
from datetime import UTC, datetime, timedelta
from functools import wraps
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import Option

from logitgate.errors import InputError, LogitgateError
from logitgate.files.columns import FileOptions, fold
from logitgate_adapter.contract.wire import Layout

if TYPE_CHECKING:
    from logitgate.cli.targets import CommandTarget
    from logitgate.operations.instances import InstanceInfo
    from logitgate.traffic.log import LogSource

SECTIONS = TARGET, WORDING, READING, COST, LOGS, OUTPUT, COMMON = (
    "Target",
    "Question",
    "Reading a file",
    "Load and cost",
    "Logs",
    "Output",
    "Common",
)
"""The sections of the help in which shared flags are listed."""
_UNITS = {"m": "minutes", "h": "hours", "d": "days", "w": "weeks"}


def _flag(section: str, metavar: str, help: str, *names: str, **limits: Any) -> Any:
    return Option(*names, metavar=metavar or None, help=help, rich_help_panel=section, **limits)


def _column(what: str) -> Any:
    return _flag(READING, "NAME", f"The column, or a path such as a.0.b, that holds {what}.")


Manifests = Annotated[Path, _flag(COMMON, "DIR", "The manifest folder.")]
Json = Annotated[bool, _flag(COMMON, "", "Report as JSON.", "--json")]
Model = Annotated[str | None, _flag(TARGET, "NAME", "Run this model of the manifest here.")]
Gguf = Annotated[Path | None, _flag(TARGET, "FILE", "Run this GGUF here, without a pin.")]
Prompt = Annotated[
    str | None, _flag(TARGET, "VERSION", "The prompt version for --gguf. [default: as pin chooses]")
]
Url = Annotated[str | None, _flag(TARGET, "URL", "Ask the server at this address.", "--url")]
Endpoint = Annotated[
    str | None, _flag(TARGET, "ENV/NAME", "Ask this endpoint, or one by its SageMaker name.")
]
Threads = Annotated[
    int | None,
    _flag(TARGET, "N", "CPU threads for a model that runs here. [default: one per core]", min=1),
]
Decision = Annotated[
    str | None, _flag(WORDING, "NAME", "A decision of the manifest.", "--decision")
]
Question = Annotated[str | None, _flag(WORDING, "TEXT", "What to decide.")]
Concurrency = Annotated[int, _flag(COST, "N", "Requests in flight.", min=1, max=256)]
FlipCases = Annotated[
    int, Option(min=0, metavar="N", help="Also score this many cases with their options rotated.")
]
Log = Annotated[list[Path] | None, _flag(LOGS, "FILE", "Read a saved log; give any number.")]
Since = Annotated[
    str | None, _flag(LOGS, "TIME", "Like 12h, 30d or 2026-01-31. [default: 7d, or all of a --log]")
]
Out = Annotated[Path | None, _flag(OUTPUT, "FILE", "Save the run, for compare.")]
Report = Annotated[Path | None, _flag(OUTPUT, "FILE", "Write an HTML report.")]
NoText = Annotated[bool, _flag(OUTPUT, "", "Leave the cases' text out of all output.", "--no-text")]
ShowText = Annotated[
    bool,
    _flag(OUTPUT, "", "Put the text of private cases in reports, runs and logs.", "--show-text"),
]


@dataclass(frozen=True, kw_only=True)
class TargetFlags:
    model: Model = None
    gguf: Gguf = None
    prompt: Prompt = None
    url: Url = None
    endpoint: Endpoint = None
    threads: Threads = None

    def within(self, manifests: Path) -> "CommandTarget":
        from logitgate.cli.targets import CommandTarget

        return CommandTarget(manifests=manifests, **vars(self))


@dataclass(frozen=True, kw_only=True)
class WordingFlags:
    decision: Decision = None
    question: Question = None
    option: Annotated[list[str] | None, _flag(WORDING, "ID=TEXT", "An option; give 2 to 255.")] = (
        None
    )
    layout: Annotated[
        Layout | None, _flag(WORDING, "", "The order of the prompt's parts. [default: state-first]")
    ] = None

    def own_fields(self) -> dict[str, Any]:
        """Returns the question, options and layout of a row, as far as the flags give them."""
        own = {"question": self.question, "options": _options(self.option), "layout": self.layout}
        return {key: value for key, value in own.items() if value is not None}

    def row_fields(self) -> dict[str, Any]:
        """Returns those, or else the name of a decision."""
        if self.decision is None:
            return self.own_fields()
        if own := self.own_fields():
            raise InputError(f"a named decision has its own {min(own)}", "leave that flag out")
        return {"name": self.decision}


@dataclass(frozen=True, kw_only=True)
class _FileFlags:
    sheet: Annotated[str | None, _flag(READING, "NAME", "The sheet of a workbook.")] = None
    encoding: Annotated[
        str | None,
        _flag(READING, "NAME", "The file's encoding if it is not UTF-8, such as cp1252."),
    ] = None
    id_column: Annotated[str | None, _column("the id")] = None

    def options(self) -> FileOptions:
        flags = {key: _one_or_several(it) for key, it in vars(self).items()}
        said: dict[str, Any] = {key: it for key, it in flags.items() if it}
        sheet, encoding = said.pop("sheet", None), said.pop("encoding", None)
        columns = {key.removesuffix("_column"): it for key, it in said.items()}
        return FileOptions(columns=columns, sheet=sheet, encoding=encoding)


@dataclass(frozen=True, kw_only=True)
class RowFileFlags(_FileFlags):
    state_column: Annotated[
        list[str] | None, _column("the state; give several for a state with those fields")
    ] = None

    def options_of(self, file: object, manifests: Path, decision: str | None) -> FileOptions:
        """A decision of the manifest that has fields is read from the columns of those names."""
        if not file and given(self):
            raise InputError(
                "a column, a sheet or an encoding goes with a file of rows", "give the file"
            )
        if not (file and decision):
            return self.options()
        from logitgate.manifest import load_decision

        with suppress(LogitgateError):  # A server may have decisions that this machine lacks.
            return self.options().for_fields(load_decision(manifests, decision).fields)
        return self.options()


@dataclass(frozen=True, kw_only=True)
class OutcomeFileFlags(_FileFlags):
    label_column: Annotated[str | None, _column("the right option")] = None


_GroupColumn = Annotated[str | None, _column("what relates rows, such as a customer; or none")]
_TimeColumn = Annotated[str | None, _column("each row's date; or none")]


@dataclass(frozen=True, kw_only=True)
class TrafficFileFlags(RowFileFlags):
    group_column: _GroupColumn = None
    time_column: _TimeColumn = None


@dataclass(frozen=True, kw_only=True)
class CaseFileFlags(OutcomeFileFlags, RowFileFlags):
    group_column: _GroupColumn = None


@dataclass(frozen=True, kw_only=True)
class DatedCaseFileFlags(CaseFileFlags):
    time_column: _TimeColumn = None


@dataclass(frozen=True, kw_only=True)
class LogFlags:
    endpoint: Annotated[
        str | None, _flag(LOGS, "ENV/NAME", "Read this endpoint's log in CloudWatch.")
    ] = None
    log: Log = None
    since: Since = None

    def source(self, manifests: Path) -> "LogSource":
        if bool(self.endpoint) == bool(self.log):
            raise InputError("give one of --endpoint ENV/NAME and --log FILE")
        start = log_start(self.since, saved=bool(self.log))
        from logitgate.traffic.log import LogSource

        files, endpoint = self.log or (), self.endpoint or ""
        return LogSource(files=files, endpoint=endpoint, manifests=manifests, since=start)


@dataclass(frozen=True, kw_only=True)
class PricingFlags:
    instance_type: Annotated[
        str | None, _flag(COST, "TYPE", "The target's instance type. An endpoint reports its own.")
    ] = None
    hourly_price: Annotated[
        float | None,
        _flag(COST, "USD", "One instance's price, instead of the one on record.", min=0, max=1e6),
    ] = None

    def stated(self) -> "InstanceInfo":
        from logitgate.operations.instances import InstanceInfo

        return InstanceInfo.stated(self.instance_type, self.hourly_price)


def _one_or_several(flag: str | list[str] | None) -> str | tuple[str, ...]:
    """A flag that holds only spaces counts as absent."""
    names = tuple(it for it in (flag if isinstance(flag, list) else [flag]) if it and it.strip())
    if len(set(map(fold, names))) < len(names):
        raise InputError("--state-column names a column twice", "name each once")
    return tuple(it.strip() for it in names) if names[1:] else "".join(names)


def given(group: object) -> bool:
    """Says whether any flag of a group was given."""
    return any(it not in (None, "", []) for it in vars(group).values())


def with_groups(command: Callable[..., None]) -> Callable[..., None]:
    """Returns a command as typer needs it, with a parameter for each flag of each group."""
    own = inspect.signature(command).parameters.values()
    groups: dict[str, Any] = {it.name: it.annotation for it in own if is_dataclass(it.annotation)}
    flags = [
        flag
        for it in own
        for flag in (
            inspect.signature(it.annotation).parameters.values() if it.name in groups else [it]
        )
    ]

    @wraps(command)
    def run(**values: Any) -> None:
        filled = {
            name: group(**{it.name: values.pop(it.name) for it in fields(group)})
            for name, group in groups.items()
        }
        command(**values, **filled)

    vars(run)["__signature__"] = inspect.Signature(flags)
    run.__annotations__ = {it.name: it.annotation for it in flags}
    return run


def log_start(since: str | None, *, saved: bool) -> datetime:
    """Parses --since. A date or time without a zone is taken to be in UTC, as the log is."""
    text = since or ("1970-01-01" if saved else "7d")
    try:
        if span := re.fullmatch(r"(\d+) ?([mhdw])", text.strip()):
            return datetime.now(UTC) - timedelta(**{_UNITS[span[2]]: int(span[1])})
        moment = datetime.fromisoformat(text.strip())
    except (ValueError, OverflowError):
        raise InputError(
            f'"{text}" is not a time', "write one like 12h, 7d or 2026-01-31"
        ) from None
    return moment if moment.tzinfo else moment.replace(tzinfo=UTC)


def _options(flags: list[str] | None) -> list[dict[str, str]] | None:
    """Parses each --option as ID=TEXT. One that is not in that form is both the id and the text."""
    pairs = [re.fullmatch(r"([\w .:/-]+)=(.+)", flag, re.DOTALL) or flag for flag in flags or []]
    named = [(pair, pair) if isinstance(pair, str) else pair.groups() for pair in pairs]
    return [{"id": name, "description": text} for name, text in named] or None
