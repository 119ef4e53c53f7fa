"""Decides the command line of one pytest, and the plan that it gives to jaxci's plugin."""

import shlex
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, fields, replace
from pathlib import Path

from jaxci.guest.protocol import Expected, PluginOptions, PytestPlan, TargetSpec
from jaxci.system import Command
from . import arguments
from .guest_files import PACKAGE


@dataclass(frozen=True)
class PytestSetup:
    """What is the same for every pytest of a cell."""

    venv: Path
    state: Path
    """Pytest's own cache, for `--lf` and the like."""
    expected: Expected
    target: TargetSpec | None = None
    core_dumps: bool = False
    retries: int = 0
    max_crashes: int = 0


@dataclass(frozen=True)
class PytestCall(PluginOptions):
    """One pytest: a phase, made definite for this machine."""

    name: str
    root: Path
    folder: Path
    """Where pytest runs: `root`, or a folder within it."""
    tests: Sequence[str]
    """The default selection, which a path among `args` replaces."""
    args: Sequence[str]
    env: Mapping[str, str | None] = field(default_factory=dict)


def command(setup: PytestSetup, call: PytestCall) -> Command:
    # The script, since `python -m pytest` would put the source tree on sys.path.
    argv = [str(setup.venv / "bin/pytest"), "-p", f"{PACKAGE}.plugin"]
    argv.append("--continue-on-collection-errors")
    if not arguments.parse(call.args).disables("cacheprovider"):
        argv += ["-o", f"cache_dir={setup.state}"]
    if call.tests:
        argv += ["--rootdir", str(call.root), "-o", f"testpaths={shlex.join(call.tests)}"]
    xdist = _xdist_args(setup, call)
    # The user's own arguments may overrule the others, and have gone into `-n` already.
    argv += [*xdist[1:], *arguments.extended(call.args, *xdist[:1])]
    return Command(argv, call.folder, call.env)


def plugin_plan(setup: PytestSetup, call: PytestCall, events: Path) -> PytestPlan:
    if call.workers == 0:
        # Only workers go by them, and a large suite has megabytes.
        call = replace(call, durations={})
    return PytestPlan(
        events=str(events),
        expected=setup.expected,
        target=setup.target,
        core_dumps=setup.core_dumps,
        retries=setup.retries,
        xdist_args=_xdist_args(setup, call),
        **{option.name: getattr(call, option.name) for option in fields(PluginOptions)},
    )


def _xdist_args(setup: PytestSetup, call: PytestCall) -> list[str]:
    if call.workers is None:
        return []
    if call.workers == 0:
        return ["-n0"]
    return [f"-n{call.workers}", f"--max-worker-restart={setup.max_crashes}"]
