"""The `run` job: a command of the user's in the cell's venv, in place of pytest."""

import shlex
import shutil
import time
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from jaxci.config import Project, declared
from jaxci.guest import coverage_report
from jaxci.results import coverage
from jaxci.results.coverage import Coverage
from jaxci.results.record import Claims
from jaxci.system import Command, Finished, SettingsError, TestsFailedError, console
from . import distributed, missing_packages, phase_planner
from .environment import TestEnvironment
from .guest_files import PACKAGE

# A file's time comes from a coarser clock than Python's.
_CLOCK_SECONDS = 0.02


@dataclass(frozen=True)
class CommandResult:
    finished: Finished
    process: str
    """Which of several has ended so, in words."""
    claims: Claims
    coverage: Coverage | None


def argv_of(project: Project, args: Sequence[str]) -> list[str]:
    """The suite's command with `args` after it, or else `args` alone."""
    command = project.suite.command
    if isinstance(command, str):
        script = f"{command.strip()} {shlex.join(args)}".strip()
        return ["bash", "-euo", "pipefail", "-c", script]
    if not command and not args:
        raise SettingsError(
            "there is no command to run",
            hint="Give one, as in `nox -s run -- mypy src`, or a --suite that has a `command`.",
        )
    return [*command, *args]


def run(tests: TestEnvironment, argv: Sequence[str]) -> CommandResult:
    runner = tests.context.runner
    folder = phase_planner.folder_of(tests.project, tests.context.settings)
    name = tests.project.suite_name or Path(argv[0]).name
    with runner.journal.step(f"run {name}") as step, tests.guarded() as (of_venv, marks):
        env = {**of_venv, **tests.variables, "PYTHONUNBUFFERED": "1"}
        command = Command(argv, folder, env)
        began = time.time() - _CLOCK_SECONDS
        unproved = [] if runner.dry_run else _check_program(tests, command)
        if tests.context.settings[declared.PROCESSES] > 1:
            finished, process = distributed.run_command(tests, command)
        elif console.has_keyboard():
            finished, process = runner.converse(command), ""
        else:
            piped = replace(command, takes_input=console.has_piped_input())
            finished, process = runner.run(piped, echo=True, reap=True), ""
        if finished.status:
            step.outcome, step.detail = "failed", f"{finished.ending} {process}".strip()
        imported = ", ".join(sorted(name for name, mark in marks.items() if mark.exists()))
        proved = [f"the command imported {imported} from the venv"] if imported else []
        measured = _coverage(tests, command, began)
    return CommandResult(finished, process, Claims(proved, unproved), measured)


def judge(tests: TestEnvironment, result: CommandResult) -> None:
    if result.finished.status:
        for note in missing_packages.notes(tests.installation, [result.finished.tail]):
            tests.context.journal.note(note)
        where = f" {result.process}" if result.process else ""
        raise TestsFailedError(f"the command failed{where} ({result.finished.ending})")


def _check_program(tests: TestEnvironment, command: Command) -> list[str]:
    """Refuses a missing program. One of another Python would not see the wheels."""
    program, venv = str(command.argv[0]), tests.installation.venv
    if "/" in program:
        return []
    found = shutil.which(program, path=command.env["PATH"])
    if found and Path(found).is_relative_to(venv.path):
        return []
    offered = next(missing_packages.about(tests.installation, [program.partition("-")[0]]), "")
    if not found or offered:
        hint = offered[:1].upper() + offered[1:] or "`test-requires` under [tool.jaxci] adds one."
        raise SettingsError(f"the cell's venv has no program {program}", hint=hint)
    with Path(found).open("rb") as file:
        is_python = file.read(2) == b"#!" and b"python" in file.readline(500)
    return [f"that {program} saw the wheels: {found} is of another Python"] if is_python else []


def _coverage(tests: TestEnvironment, command: Command, since: float) -> Coverage | None:
    context, installation = tests.context, tests.installation
    if context.runner.dry_run or "coverage" not in installation.provenance.packages:
        return None
    with context.cache.scratch("coverage") as scratch:
        path = scratch / coverage_report.NAME
        argv: list[str | Path] = [installation.venv.python, "-m", f"{PACKAGE}.coverage_report"]
        context.runner.run(Command([*argv, path, str(since)], command.cwd, command.env))
        if not path.exists():
            return None
        return coverage.of_report(path.read_bytes(), command.cwd, tests.project.root)
