"""Runs the CDK's command line on the user's own CDK app."""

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
    """A CDK command failed, and has already printed the reason on standard error."""

    code = "cdk_failed"


def stack_templates(assembly: Path) -> dict[str, Path]:
    """Returns the path of each template in a synthesized app, by stack name (dev/Storage)."""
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
    """The CDK app, synthesized once so that the same templates are checked and deployed."""

    def __init__(self, manifests: Path, folder: Path, context: Mapping[str, str] = {}) -> None:
        manifests = manifests.resolve()
        self._project, self._folder = _project(manifests), folder
        pairs = {"manifests": str(manifests), **context}
        settings = [f"--context={key}={value}" for key, value in pairs.items()]
        with tempfile.TemporaryFile() as said:  # The output is shown only if synthesis fails.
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
        """Deploys one stack, without the stacks that it depends on.

        If `stop` returns true, the CDK is terminated, but CloudFormation carries on with its work.
        """
        given = [f"--parameters={key}={value}" for key, value in parameters.items()]
        quietly = ["--require-approval=never", "--progress=events"]
        arguments = ["deploy", stack, "--exclusively", f"--app={self._folder}", *quietly, *given]
        if self._run(arguments, sys.stderr, stop):
            raise CdkError(f"cdk deploy {stack} failed", "see its output for the reason")

    def _run(
        self, arguments: Sequence[str], output: IO[Any], stop: Callable[[], bool] = lambda: False
    ) -> int:
        # Put this Python first on PATH, so that "python app.py" can import logitgate.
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
    """Returns the folder with cdk.json: the current one, or else a parent of the manifests."""
    for folder in (Path.cwd(), *manifests.parents):
        if (folder / "cdk.json").is_file():
            return folder
    raise InputError("there is no cdk.json here", "run this in your deployment repository")


def _command(project: Path) -> list[str]:
    """Returns the command that starts the CDK.

    It avoids npx, which would leave the CDK running after a signal.
    """
    local = (folder / "node_modules/aws-cdk/bin/cdk" for folder in (project, *project.parents))
    found = next(filter(os.path.isfile, local), None)
    return ["node", str(found)] if found else ["cdk"]
