"""The real command line and the real server, as a rule in processes of their own."""

import json
import subprocess
import sys
import threading
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any
from unittest.mock import patch

from logitgate import cli

ROOT = Path(__file__).parents[2]
LOGITGATE = [sys.executable, "-m", "logitgate"]


def logitgate(*arguments: object, **options: Any) -> "subprocess.CompletedProcess[str]":
    command = [*LOGITGATE, *map(str, arguments)]
    return subprocess.run(command, capture_output=True, text=True, **{"cwd": ROOT, **options})


def logitgate_here(capsys: Any, *arguments: object) -> "subprocess.CompletedProcess[str]":
    """In this process, which spares each call the imports of scipy and boto3."""
    command, status = ["logitgate", *map(str, arguments)], 0
    with patch.object(sys, "argv", command):
        try:
            cli.main()
        except SystemExit as ended:
            status = int(ended.code or 0)
    return subprocess.CompletedProcess(command, status, *capsys.readouterr())


@dataclass(frozen=True)
class ServerProcess:
    process: "subprocess.Popen[str]"
    url: str
    model: dict[str, Any]


@contextmanager
def server_process(
    *command: object, env: Mapping[str, str] | None = None, log: list[str] | None = None
) -> Iterator[ServerProcess]:
    """Runs a command that serves on a port of its choice, from when it is ready."""
    arguments = list(map(str, command))
    with subprocess.Popen(arguments, cwd=ROOT, env=env, stdout=subprocess.PIPE, text=True) as child:
        assert child.stdout
        # A full pipe would block the server, so its log is read, and dropped unless it is wanted.
        drain = threading.Thread(target=all if log is None else log.extend, args=[child.stdout])
        try:
            ready = json.loads(child.stdout.readline() or "{}")
            assert ready.get("event") == "ready", f"the server did not start: {ready}"
            drain.start()
            yield ServerProcess(child, ready["url"], ready["model"])
        finally:
            child.terminate()
            if drain.ident:
                drain.join()


@contextmanager
def serve(*options: object, log: list[str] | None = None) -> Iterator[ServerProcess]:
    with server_process(*LOGITGATE, "serve", "--port", 0, *options, log=log) as server:
        yield server


def resident_mb(pid: int) -> float:
    """0 for a process that has ended."""
    listed = subprocess.run(["ps", "-o", "rss=", "-p", str(pid)], capture_output=True)
    return int(listed.stdout or 0) / 1024
