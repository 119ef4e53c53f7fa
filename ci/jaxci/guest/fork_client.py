"""Has `fork_server` run a pytest, and ends as that does.

python -IS fork_client.py SOCKET ARGV…
"""

import json
import os
import signal
import socket
import sys
import time

UNFIT = 199
"""The exit status that asks for an ordinary pytest instead."""
OWN_VARIABLES = ("_JAXCI_", "COVERAGE_FILE")
"""They start the names of those that differ between pytests. The others are the server's too."""
LOADED = "loaded"
"""A file beside the socket, with the top-level names of the modules that the server holds."""
_START_SECONDS = 10


def _connect(address: str) -> socket.socket:
    deadline = time.monotonic() + _START_SECONDS
    while not os.path.exists(address) and time.monotonic() < deadline:  # noqa: PTH110
        time.sleep(0.005)
    server = socket.socket(socket.AF_UNIX)
    server.connect(address)
    return server


def main(address: str, *argv: str) -> int:
    env = {name: value for name, value in os.environ.items() if name.startswith(OWN_VARIABLES)}
    request = {"argv": argv, "folder": os.getcwd(), "env": env}  # noqa: PTH109
    try:
        server = _connect(address)
        socket.send_fds(server, [b"."], [0, 1, 2])
        server.sendall(json.dumps(request).encode() + b"\n")
        status = int(server.makefile("rb").read())
    except (OSError, ValueError):
        return UNFIT
    if status < 0:
        if status != -signal.SIGKILL:
            signal.signal(-status, signal.SIG_DFL)
        os.kill(os.getpid(), -status)
    return status


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
