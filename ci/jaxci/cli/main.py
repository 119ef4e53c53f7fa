"""The `jaxci` command: Nox, with jaxci's sessions, on the current folder."""

import os
import re
import shlex
import signal
import sys
from pathlib import Path

from . import startup

# Nox's exit statuses for arguments that it does not know, and for a selection of no session.
_REFUSALS = (2, 3)
_FOR_PYTEST = re.compile(
    r"-[kmnqx].*|--(lf|ff|sw|pdb|tb|cov|maxfail|dry-run|env)\b.*|.*(/|\.py|::).*"
)


def main(noxfile: str = "") -> None:
    """Runs Nox, on `noxfile` or else on one that has jaxci's sessions alone."""
    startup.open_closed_streams()
    startup.speed_up_imports()
    import nox
    import nox.virtualenv

    import jaxci
    from jaxci.system import console

    typed = sys.argv[1:]
    if not noxfile:
        if typed == ["--version"]:
            print(f"jaxci {jaxci.__version__}")
            return
        # Or Nox would run uv before each session, for a venv that it never makes.
        nox.virtualenv.OPTIONAL_VENVS = {}
    os.environ.setdefault(console.PROGRAM_VARIABLE, "jaxci")
    sys.argv[1:1] = ["--noxfile", noxfile or str(Path(__file__).with_name("noxfile.py"))]
    try:
        nox.main()
    except BrokenPipeError:
        # Nox's listing, under `| head`.
        os._exit(128 + signal.SIGPIPE)
    except SystemExit as ending:
        if ending.code in _REFUSALS and (meant := _with_separator(typed)):
            hint = f"Arguments for pytest and for the session go after `--`: nox -s {meant}"
            console.say(f"hint:    {console.as_typed(hint)}", sys.stderr)
        raise


def _with_separator(typed: list[str]) -> str:
    """What should follow `-s`, where Nox has been given arguments that are not its own."""
    own = typed[: typed.index("--")] if "--" in typed else typed
    session = next((own[at + 1] for at, word in enumerate(own[:-1]) if word == "-s"), "")
    rest = own[own.index("-s") + 2 :] if session else own
    if not any(map(_FOR_PYTEST.fullmatch, rest)):
        return ""
    return shlex.join([session or "test", "--", *rest, *typed[len(own) + 1 :]])
