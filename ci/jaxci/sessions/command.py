"""The `jaxci` command: Nox, with jaxci's sessions, on the current folder."""

import os
import signal
import sys
from pathlib import Path

from jaxci.sessions import start
from jaxci.system import invocation


def main() -> None:
    start.open_closed_streams()
    start.hasten()
    import nox
    import nox.virtualenv

    import jaxci

    if sys.argv[1:] == ["--version"]:
        print(f"jaxci {jaxci.__version__}")
        return
    os.environ.setdefault(invocation.VARIABLE, "jaxci")
    sys.argv[1:1] = ["--noxfile", str(Path(__file__).with_name("noxfile.py"))]
    # Or Nox would run uv before each session, to choose the maker of a venv that it never makes.
    nox.virtualenv.OPTIONAL_VENVS = {}
    try:
        nox.main()
    except BrokenPipeError:
        # Nox's listing, under `| head`.
        os._exit(128 + signal.SIGPIPE)
