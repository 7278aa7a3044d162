"""The list of commands in `logitgate --help`."""

from typing import Any

from typer.core import TyperGroup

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
        "audit": "Check a certificate against what really happened.",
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
