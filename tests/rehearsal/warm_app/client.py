"""Hands the CDK's request to the server, and ends as the app did. Runs as a script."""

import json
import os
import socket
import sys

if __name__ == "__main__":
    variables = {name: value for name, value in os.environ.items() if name.startswith("CDK_")}
    with socket.create_connection(("127.0.0.1", int(sys.argv[1]))) as server:
        server.sendall(json.dumps([os.getcwd(), variables]).encode() + b"\n")
        sys.exit(json.load(server.makefile()))
