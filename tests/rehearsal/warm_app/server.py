"""Runs app.py for each client in turn. Runs as a script, on a socket that it inherits."""

import json
import os
import runpy
import socket
import sys
import traceback
from contextlib import chdir, suppress
from functools import partial
from pathlib import Path
from unittest.mock import patch

import aws_cdk as cdk


def synthesize(folder, variables):
    """Returns what the app would hand to `sys.exit`."""
    # Node keeps the variables that it started with, so the app gets these two as arguments.
    outdir, context = Path(folder, variables["CDK_OUTDIR"]), variables["CDK_CONTEXT_JSON"]
    app = partial(cdk.App, outdir=str(outdir), context=json.loads(context))
    with chdir(folder), patch.dict(os.environ, variables), patch.object(cdk, "App", app):
        try:
            runpy.run_path("app.py", run_name="__main__")
        except SystemExit as ended:
            return ended.code
        except Exception:
            return traceback.format_exc()
    return 0


if __name__ == "__main__":
    listener = socket.socket(fileno=int(sys.argv[1]))
    while True:
        with listener.accept()[0] as client, suppress(OSError, ValueError):  # Tests kill clients.
            status = synthesize(*json.loads(client.makefile().readline()))
            client.sendall(json.dumps(status).encode())
