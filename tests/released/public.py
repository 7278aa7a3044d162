"""Reads public.txt, and describes today's code in the same terms."""

import inspect
import re
import typing
from pathlib import Path

import typer
import yaml

from logitgate import cli
from logitgate.bulk import results
from logitgate.manifest import Decision, Environment
from logitgate.manifest.models import ModelsFile, RuntimesFile
from logitgate.manifest.pipeline import Pipeline
from logitgate_adapter.contract.decisions import Reason
from logitgate_adapter.contract.errors import Code
from logitgate_adapter.http.routes import ROUTES
from logitgate_build import layout
from tests.support.processes import ROOT

P = inspect.Parameter
COMMANDS = typer.main.get_command(cli.app).commands
MANIFEST_FILES = {
    "models.yaml": ModelsFile,
    "runtimes.yaml": RuntimesFile,
    "an environment's file": Environment,
    "a decision's file": Decision,
    "pipeline.yaml": Pipeline,
}


def listed():
    """Maps the title of each section of public.txt to its lines."""
    text = Path(__file__).with_name("public.txt").read_text()
    sections = re.findall(r"^# (.+)\n((?:.+\n)+)", text, re.MULTILINE)
    return {title: lines.splitlines() for title, lines in sections}


def words():
    """What today's code has for each section that is a plain list."""
    schemas = yaml.safe_load((ROOT / "docs/openapi.yaml").read_text())["components"]["schemas"]
    return {
        "routes": {f"{verb} {path}" for path, it in ROUTES.items() for verb in it.methods},
        # The tests of the adapter hold it to this file.
        "fields of the server": {key for name, it in schemas.items() for key in _fields(it, name)},
        "error codes of the server": set(Code),
        "reasons and their actions": {f"{it} {it.action}" for it in Reason},
        **{f"keys of {name}": set(_keys(kind)) for name, kind in MANIFEST_FILES.items()},
        "columns of a results file": set(results.COLUMNS),
        "the bucket": {
            layout.model_key("CHECKSUM"),
            *layout.release_keys("ID"),
            *(layout.SERVED, layout.LOCK),
        },
    }


def usage(command):
    """Maps each of a command's arguments and flags to whether it is required."""
    parameters = COMMANDS[command].params
    arguments = [it for it in parameters if it.param_type_name == "argument"]
    found = {
        f"ARG{number}{'...' if it.nargs < 0 else ''}": it.required
        for number, it in enumerate(arguments, start=1)
    }
    for it in (it for it in parameters if it not in arguments):
        for flag in (*it.opts, *it.secondary_opts):
            found[flag if it.is_flag else f"{flag}="] = it.required
    return found


def parse_signature(arguments):
    return inspect.signature(eval(f"lambda {arguments}: None"))


def breaks(old, new):
    """The ways in which a call that suited the old signature could fail with the new one."""
    faults = []
    positions = [it.name for it in new.parameters.values() if it.kind <= P.POSITIONAL_OR_KEYWORD]
    for index, before in enumerate(old.parameters.values()):
        if not (after := new.parameters.get(before.name)):  # A ** would hide a lost keyword.
            faults.append(f"{before.name} is not a named parameter")
        elif before.kind is not P.KEYWORD_ONLY and before.name not in positions[index : index + 1]:
            faults.append(f"{before.name} has lost its position")
        elif after.kind is P.POSITIONAL_ONLY:
            faults.append(f"{before.name} is no longer a keyword")
    required = {name for name, it in old.parameters.items() if it.default is P.empty}
    return faults + [
        f"{name} is now required"
        for name, it in new.parameters.items()
        if it.default is P.empty
        and it.kind not in (P.VAR_POSITIONAL, P.VAR_KEYWORD)
        and name not in required
    ]


def _fields(schema, path):
    """Yields the dotted path of each property in a schema of the OpenAPI file."""
    for name, inner in schema.get("properties", {}).items():
        yield f"{path}.{name}"
        yield from _fields(inner, f"{path}.{name}")
    for inner in (*schema.get("allOf", ()), *filter(None, [schema.get("items")])):
        yield from _fields(inner, path)


def _keys(kind, prefix=""):
    """Yields the dotted path of each key in a record, and in the records within it."""
    if typing.get_origin(kind):
        for inner in typing.get_args(kind):
            yield from _keys(inner, prefix)
    elif inspect.isclass(kind):
        for name, field in getattr(kind, "model_fields", {}).items():
            yield prefix + name
            yield from _keys(field.annotation, f"{prefix}{name}.")
