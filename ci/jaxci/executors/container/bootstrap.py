"""The first thing to run in a container: makes a venv for jaxci, once, and starts the cell in it.

It has the standard library only, since jaxci's dependencies are what it installs.
"""

import fcntl
import hashlib
import json
import os
import signal
import subprocess
import sys
import venv
from contextlib import suppress
from pathlib import Path
from typing import Any

PLAN = "plan.json"
HOST_LOCK = "host.lock"
NO_DEPENDENCIES = 87


def main(run: Path) -> None:
    _end_with_the_host(run / HOST_LOCK)
    text = (run / PLAN).read_text()
    plan = json.loads(text)
    tools = Path(plan["tools"])
    folder = tools / hashlib.sha256(f"{sys.version} {text}".encode()).hexdigest()[:16]
    tools.mkdir(exist_ok=True)
    with (tools / "lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not (folder / "ready").exists():
            print("  installing jaxci's dependencies, once for this image", flush=True)
            _install(folder, plan)
            (folder / "ready").touch()
    python = str(folder / "bin/python")
    # jaxci's own files are read-only, so their bytecode needs another place.
    flags = ["-I", "-X", f"pycache_prefix={folder}/bytecode"]
    os.execv(python, [python, *flags, "-m", "jaxci.executors"])


def _install(folder: Path, plan: dict[str, Any]) -> None:
    venv.create(folder, clear=True, symlinks=True)
    python = str(folder / "bin/python")
    next(folder.glob("lib/python*/site-packages")).joinpath("jaxci.pth").write_text(plan["source"])
    (folder / "pins.txt").write_text("\n".join(plan["pins"]))
    wanted = ["--quiet", "--constraint", str(folder / "pins.txt"), *plan["requirements"]]
    # The host's uv does not run in an image for another processor or C library.
    uv = next((uv for uv in (plan["uv"], "uv") if _succeeds([uv, "--version"])), None)
    if uv:
        command = [uv, "pip", "install", "--python", python]
    elif _succeeds([python, "-m", "ensurepip"]):
        command = [python, "-m", "pip", "install"]
    else:
        command = [sys.executable, "-m", "pip", "--python", python, "install"]
    # The project's own overrides and constraints are not meant for jaxci.
    env = {k: v for k, v in os.environ.items() if not k.endswith(("_CONSTRAINT", "_OVERRIDE"))}
    if subprocess.run([*command, *wanted], cwd="/", env=env).returncode:
        sys.exit(NO_DEPENDENCIES)


def _succeeds(argv: list[str]) -> bool:
    with suppress(OSError):
        return subprocess.run(argv, capture_output=True).returncode == 0
    return False


def _end_with_the_host(path: Path) -> None:
    """A jaxci that is killed outright cannot remove its container, but its lock comes free."""
    with path.open() as lock:
        try:
            fcntl.flock(lock, fcntl.LOCK_SH | fcntl.LOCK_NB)
        except BlockingIOError:
            cell = os.getpid()
            if os.fork() == 0:
                signal.signal(signal.SIGINT, signal.SIG_IGN)
                fcntl.flock(lock, fcntl.LOCK_SH)
                os.kill(cell, signal.SIGTERM)
                os._exit(0)
        except OSError:
            # Locks do not reach into the virtual machine that some engines run in.
            return


if __name__ == "__main__":
    main(Path(sys.argv[1]))
