"""The CDK's command line, run on the user's own app."""

import json
import os
import signal
import subprocess
import sys
import tempfile
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import IO, Any

from logitgate.aws.account import Json
from logitgate.errors import InputError, LogitgateError


class CdkError(LogitgateError):
    """The CDK has said why, on standard error."""

    code = "cdk_failed"


def stack_templates(assembly: Path) -> dict[str, Path]:
    """By the CDK's name for each stack, such as dev/Storage."""
    try:
        artifacts = json.loads((assembly / "manifest.json").read_bytes()).get("artifacts", {})
    except (OSError, ValueError):
        raise InputError(
            f"{assembly} holds no app", f"run npx cdk synth --output {assembly}"
        ) from None
    found: dict[str, Path] = {}
    for name, artifact in artifacts.items():
        properties = artifact.get("properties", {})
        if artifact["type"] == "cdk:cloud-assembly":
            found |= stack_templates(assembly / properties["directoryName"])
        elif artifact["type"] == "aws:cloudformation:stack":
            found[artifact.get("displayName", name)] = assembly / properties["templateFile"]
    return found


class Assembly:
    """Synthesized once, so that what is checked is what is deployed."""

    def __init__(self, manifests: Path, folder: Path, context: Mapping[str, str] = {}) -> None:
        manifests = manifests.resolve()
        self._project, self._folder = _project(manifests), folder
        pairs = {"manifests": str(manifests), **context}
        settings = [f"--context={key}={value}" for key, value in pairs.items()]
        with tempfile.TemporaryFile() as said:  # It is shown only if it matters.
            if self._run(["synth", "--quiet", f"--output={folder}", *settings], said):
                said.seek(0)
                raise LogitgateError(f"cdk synth failed:\n{said.read().decode(errors='replace')}")

    def template(self, stack: str) -> Json:
        if not (path := stack_templates(self._folder).get(stack)):
            raise InputError(f"the CDK app has no stack {stack}", "call add_environments in app.py")
        return dict(json.loads(path.read_bytes()))

    def deploy(
        self,
        stack: str,
        parameters: Mapping[str, str] = {},
        *,
        stop: Callable[[], bool] = lambda: False,
    ) -> None:
        """That stack alone. If `stop` says so, the CDK ends and CloudFormation carries on."""
        given = [f"--parameters={key}={value}" for key, value in parameters.items()]
        quietly = ["--require-approval=never", "--progress=events"]
        arguments = ["deploy", stack, "--exclusively", f"--app={self._folder}", *quietly, *given]
        if self._run(arguments, sys.stderr, stop):
            raise CdkError(f"cdk deploy {stack} failed", "its output says why")

    def _run(
        self, arguments: Sequence[str], output: IO[Any], stop: Callable[[], bool] = lambda: False
    ) -> int:
        # An app that is run as "python app.py" gets the Python that has logitgate.
        path = [os.path.dirname(sys.executable), *os.get_exec_path()]
        try:
            child = subprocess.Popen(
                [*_command(self._project), *arguments],
                cwd=self._project,
                env=os.environ | {"PATH": os.pathsep.join(path)},
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=output,
            )
        except FileNotFoundError:
            raise InputError("the CDK's command line is not installed", "run npm ci") from None
        try:
            while child.poll() is None and not stop():
                with suppress(subprocess.TimeoutExpired):
                    child.wait(1)
        finally:
            child.send_signal(signal.SIGTERM)
            child.wait()
        return child.returncode


def _project(manifests: Path) -> Path:
    for folder in (Path.cwd(), *manifests.parents):
        if (folder / "cdk.json").is_file():
            return folder
    raise InputError("there is no cdk.json here", "run this in your deployment repository")


def _command(project: Path) -> list[str]:
    """Not through npx, which would leave the CDK running after a signal."""
    local = (folder / "node_modules/aws-cdk/bin/cdk" for folder in (project, *project.parents))
    found = next(filter(os.path.isfile, local), None)
    return ["node", str(found)] if found else ["cdk"]
