"""Runs a project's app.py for the CDK's command line, in one process that stays alive.

Nine tenths of a synthesis is loading the CDK and its validator, and this pays for that once.
"""

import shlex
import socket
import subprocess
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

_HERE = Path(__file__).parent


@contextmanager
def warm_app() -> Iterator[str]:
    """Gives the command that stands for `python app.py` in cdk.json."""
    with socket.create_server(("127.0.0.1", 0)) as listener:
        port, handle = listener.getsockname()[1], listener.fileno()
        command = [sys.executable, str(_HERE / "server.py"), str(handle)]
        server = subprocess.Popen(command, pass_fds=[handle], stdin=subprocess.DEVNULL)
    with server:
        try:
            yield shlex.join([sys.executable, "-I", str(_HERE / "client.py"), str(port)])
        finally:
            server.terminate()
