"""Lays out `--help`, and says how to write a number when a flag is given something else."""

from typing import Any, get_args, get_type_hints

from typer import BadParameter
from typer.core import TyperCommand, TyperGroup

from logitgate.cli.options import SECTIONS

TASKS = {
    "Set up": {
        "init": "Write a new deployment repository.",
        "upgrade": "Move a repository's pinned tools to this version.",
        "pin": "Add or update a model or an image in the manifest.",
        "validate": "Check the manifest and its cases, offline.",
        "mirror": "Copy to S3 what builds without internet access need.",
        "image-context": "Write the image's build context for your own CI.",
    },
    "Run a model": {
        "fetch": "Download and verify a model.",
        "serve": "Run the container's server on this machine.",
        "decide": "Make one decision, or a file of them.",
        "batch": "Run a file through SageMaker Batch Transform.",
        "chat": "Stream an answer from a chat endpoint.",
        "bench": "Find the highest rate of calls that a target holds.",
    },
    "Measure and certify": {
        "new": "Draft, learn and certify a decision from a labelled file.",
        "eval": "Measure a model on labelled cases.",
        "certify": "Find the threshold above which a decision is automated.",
        "share": "Put a decision's private cases in S3, for CI.",
        "compare": "Choose a model, or test whether a run or a shadow is worse.",
    },
    "Keep the bound": {
        "audit": "Check a certificate against what really happened.",
        "sample": "Draw rows of traffic into a sheet, for a person to label.",
        "learn": "Take the labels back, learn from them, and certify again.",
    },
    "Release": {
        "gate": "Check that an environment has the evidence that it needs.",
        "promote": "Check, deploy and verify an environment.",
        "rollback": "Put an environment's previous releases back.",
        "history": "Show who released what, and on which evidence.",
        "workflows": "Write the CI workflows.",
        "diff": "Summarize what a change would do.",
    },
    "Operate": {
        "doctor": "Find what would fail the next deploy, and say what it costs.",
        "smoke": "Check that the live endpoints are what they should be.",
        "wake": "Wake the endpoints that have scaled to zero.",
        "status": "Show what each endpoint is running.",
    },
}


class ByTask(TyperGroup):
    def format_commands(self, ctx: Any, formatter: Any) -> None:
        width = max(map(len, self.commands))
        for task, lines in TASKS.items():
            with formatter.section(task):
                formatter.write_dl([(name.ljust(width), line) for name, line in lines.items()])


class Command(TyperCommand):
    def format_options(self, ctx: Any, formatter: Any) -> None:
        for title, rows in self.sections(ctx).items():
            with formatter.section(title):
                formatter.write_dl(rows)

    def sections(self, ctx: Any) -> dict[str, list[tuple[str, str]]]:
        """Returns each argument and flag with its help: the command's own, and then shared ones."""
        found: dict[str, list[tuple[str, str]]] = {
            it: [] for it in ("Arguments", "Options", *SECTIONS)
        }
        for it in self.params:
            own = "Arguments" if it.param_type_name == "argument" else "Options"
            if row := it.get_help_record(ctx):
                found[getattr(it, "rich_help_panel", None) or own].append(row)
        return {title: rows for title, rows in found.items() if rows}

    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        given = list(args)  # Parsing uses the list up.
        try:
            return super().parse_args(ctx, args)
        except BadParameter as error:
            name = getattr(error.param, "name", "")
            if kind := self.number_type(name):
                text = str(self.make_parser(ctx).parse_args(given)[0].get(name, 0))
                try:
                    kind(text)
                except ValueError:
                    from logitgate.manifest.explain import number_fault

                    error.message = number_fault(text, whole=kind is int)
            raise

    def number_type(self, name: str) -> type[int] | type[float] | None:
        """Reads the command's own annotation, since typer's versions describe types differently."""
        hint = get_type_hints(self.callback).get(name)
        return next((kind for kind in (int, float) if kind in (hint, *get_args(hint))), None)
