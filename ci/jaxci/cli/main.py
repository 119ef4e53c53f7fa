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

    import jaxci
    from jaxci.system import console

    typed = sys.argv[1:]
    if not noxfile and typed == ["--version"]:
        print(f"jaxci {jaxci.__version__}")
        return
    os.environ.setdefault(console.PROGRAM_VARIABLE, "jaxci")
    sys.argv[1:1] = ["--noxfile", noxfile or str(Path(__file__).with_name("noxfile.py"))]
    try:
        nox.main()
    except BrokenPipeError:
        # Nox's listing, under `| head`.
        os._exit(128 + signal.SIGPIPE)
    except SystemExit as ending:
        if ending.code in _REFUSALS and (meant := with_separator(typed)):
            hint = f"Arguments for pytest and for the session go after `--`: nox -s {meant}"
            console.say(f"hint:    {console.as_typed(hint)}", sys.stderr)
        raise


def with_separator(typed: list[str]) -> str:
    """What should follow `-s`, where Nox has been given arguments that are not its own."""
    end = typed.index("--") if "--" in typed else len(typed)
    session = "test"
    misplaced = typed[:end]
    if "-s" in misplaced[:-1]:
        session, *misplaced = misplaced[misplaced.index("-s") + 1 :]
    if not any(map(_FOR_PYTEST.fullmatch, misplaced)):
        return ""
    return shlex.join([session, "--", *misplaced, *typed[end + 1 :]])
