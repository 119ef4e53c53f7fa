"""Registers the sessions with Nox, and is where every error is caught.

Listing sessions comes through here, so it evaluates no env file and imports little.
"""

import itertools
import logging
import os
import pkgutil
from collections.abc import Iterator, Sequence
from contextlib import chdir, contextmanager
from pathlib import Path

import nox
import nox.command
import nox.registry

from jaxci.config import loader
from jaxci.config.backends.registry import BUNDLED
from jaxci.config.projects import discovery
from jaxci.system import JaxciError, console, from_os_error, signals
from . import listing, startup
from .flags import HelpShown

_JOBS = {
    "test": "Build, audit and install the wheels, prove the device, and run pytest",
    "check": "Prove all that can be without the device: install, load the plugin, and compile",
    "build": "Build and audit the wheels, into JAXCI_OUTPUT_DIR",
    "bazel": "Run the Bazel tests, here or on RBE",
    "run": "Run any command in the cell's venv, on the installed wheels",
}
TOOLS = {
    "init": ("init", "Write a GitHub workflow for this project, and its matrix."),
    "watch": ("watch", "Run the tests that each save can reach, until Ctrl-C."),
    "venv": ("venv", "Make an editable .venv with a cell's packages, for an editor."),
    "settings": ("tools", "Show each setting, and where its value comes from."),
    "doctor": ("tools", "Show what this machine can run, and what it lacks."),
    "clean": ("tools", "Free jaxci's cache."),
    "matrix": ("matrix", "Print the CI matrix."),
    "report": ("report", "Merge the records of many jobs into one verdict and one page."),
    "reproduce": ("reproduce", "Replay a run from its record."),
    "bisect": ("bisect", "Find the commit, release, setting or image that made a run red."),
    "connect": ("tools", "Open a shell in a halted job."),
    "sources": ("sources", "Fetch, bump and patch the repositories that a manifest pins."),
    "images": ("images", "Build and smoke-test the chain of container images."),
    "perf": ("perf", "Run a training workload, and gate it against a baseline."),
    "publish": ("publish", "Publish the wheels and images that passing records name."),
}
"""Each session is the function of its name, in that module of this package.

It takes the session, the project's folder and the description, and returns whether it passed.
"""


def register(project_dir: str | os.PathLike[str] | None) -> None:
    startup.open_closed_streams()
    folder = Path(project_dir or ".").resolve()
    pythons: Sequence[str] = discovery.DEFAULT_PYTHONS
    backends: Sequence[str] = BUNDLED
    try:
        with chdir(startup.folder()):
            project = discovery.load(loader.project_dir(folder))
        pythons, backends = project.pythons, project.backends
    except JaxciError as error:
        # The noxfile's other sessions still work, and each of ours fails with the whole message.
        console.warn(error.message)

    for job in ("test", "run"):
        description = f"{_JOBS[job]}, for the running Python and the detected backend."
        _add(job, description, folder, "cells:run", job, "")
    for job, python, backend in itertools.product(_JOBS, pythons, backends):
        # A backend's tag is for the cells that need no arguments.
        tags = [job] if job == "run" else [job, backend]
        name = f"{job}-{python}-{backend}"
        _add(name, f"{_JOBS[job]}.", folder, "cells:run", job, backend, python=python, tags=tags)
    for name, (module, description) in TOOLS.items():
        _add(name, description, folder, f"{module}:{name}")
    listing.shorten(_JOBS, pythons, backends)


@contextmanager
def _no_library_logs() -> Iterator[None]:
    """Nox prints every library's debug log, and urllib3's has whole URLs, tokens included."""
    logging.disable()
    try:
        yield
    finally:
        logging.disable(logging.NOTSET)


def _add(
    name: str,
    description: str,
    folder: Path,
    function: str,
    *args: str,
    python: str | None = None,
    tags: Sequence[str] = (),
) -> None:
    """Adds a session that imports `function`, as `module:name` in this package, and calls it."""

    def session(session: nox.Session) -> None:
        passed = False
        try:
            with chdir(session.invoked_from), signals.as_interrupts(), _no_library_logs():
                body = pkgutil.resolve_name(f"jaxci.cli.{function}")
                passed = body(session, folder, description, *args)
        except HelpShown:
            return
        except JaxciError as error:
            console.show_error(error)
        except OSError as error:
            console.show_error(from_os_error(error))
        if not passed:
            raise nox.command.CommandFailed

    session.__doc__ = description
    if name not in nox.registry.get():
        # Nox would make its venv before jaxci could decide on a dry run, and reuses stale ones.
        nox.session(
            name=name,
            python=python,
            tags=tags,
            default=name == "test",
            venv_backend="none",
            allow_parallel=bool(python),
        )(session)
