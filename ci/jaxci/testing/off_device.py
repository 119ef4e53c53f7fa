"""The `check` job: load the plugin and compile for its target, and say what that leaves open."""

import json
import re
from collections.abc import Sequence
from pathlib import Path

import msgspec

from jaxci import guest
from jaxci.backends.model import Backend
from jaxci.results.recording import Recording
from jaxci.system import console, files
from jaxci.system.errors import DeviceError, SettingsError, TestsFailedError
from jaxci.testing import arguments, guest_files, planning, proof, suite, variables
from jaxci.testing.bench import Bench, Variables
from jaxci.testing.launcher import Launch
from jaxci.testing.suite import SuiteResult
from jaxci.wheels import policy


class Loading(msgspec.Struct):
    """What `jaxci.guest.loading` reports."""

    loaded: str = ""
    missing: list[str] = []
    devices: str = ""
    problem: str = ""
    is_runtimes: bool = False
    """The problem could lie with the vendor's libraries, not with the wheels."""


def describe_target(backend: Backend, home: Path) -> dict[str, str]:
    check, config = backend.check, ""
    if check.config and check.target in check.figures:
        config = check.config.replace("{figures}", check.figures[check.target])
    elif check.config and (home / check.target).is_file():
        config = files.read_text(home / check.target, SettingsError)
    elif check.config:
        raise SettingsError(
            f"{check.target} is not a {backend.name} target",
            hint=f"Give {', '.join(check.figures)}, or a file with an XLA GPU target config.",
        )
    return {
        "platform": backend.platform,
        "library": check.library,
        "name": check.target,
        "config": config,
        "needs_device": check.needs_device,
    }


def run(bench: Bench, target: dict[str, str], args: Sequence[str], recording: Recording) -> None:
    project, backend, record = bench.project, bench.backend, recording.record
    changes = variables.for_tests(project, backend, bench.settings, "cpu")
    record.test_env = variables.worth_recording(bench.settings.environ, changes)
    record.proved.append("the wheels install together, and their versions match")
    record.unproved.append(f"anything that runs on {backend.hardware}: a check only compiles")
    if not _load(bench, target, changes, recording):
        record.unproved.append("compiling for the device, so no compile-only test has run")
        return

    def plan(env: Variables) -> list[Launch]:
        builtin = bench.venv.site / guest_files.PACKAGE / "checks"
        env = {**env, **changes}
        shard, folder = (
            planning.shard_of(bench.settings),
            planning.folder_of(project, bench.settings),
        )
        return [
            Launch(
                "compile",
                builtin,
                builtin,
                ["."],
                ["-c", "/dev/null"],
                0,
                env | {"PYTEST_ADDOPTS": None},
                shard=shard,
            ),
            Launch(
                "compile tests",
                project.root,
                folder,
                planning.default_tests([], project),
                [*arguments.anchored(project.config.pytest_args, project.root, folder), *args],
                0,
                env,
                guest.COMPILE_MARKER,
                quick=True,
                shard=shard,
            ),
        ]

    result = bench.run(plan, proof.expectation(backend, "cpu"), target, recording)
    if not recording.journal.dry_run:
        _claim(result, target["name"], recording)
        suite.judge(result, recording)
        narrowed = result.phases[1].narrowed or arguments.parse(args).filters_tests
        if narrowed and not result.phases[1].cases and not record.shard:
            raise TestsFailedError(f"the arguments select no test marked {guest.COMPILE_MARKER}")


def _load(bench: Bench, target: dict[str, str], changes: Variables, recording: Recording) -> bool:
    """Whether there is a target to compile for."""
    backend, record = bench.backend, recording.record
    with recording.journal.step("load plugin") as step:
        env = {**bench.venv_env, **changes}
        found, tail = proof.ask(
            "loading", json.dumps(target), Loading, bench.venv, env, bench.runner
        )
        if found is None:
            return True
        if found.loaded:
            record.proved.append(f"{found.loaded} loads")
        step.detail = ", ".join(filter(None, (found.loaded, found.devices)))
        stray = [
            name for name in found.missing if not policy.is_listed(name, backend.vendor_libraries)
        ]
        excused = backend.check.needs_runtime and found.is_runtimes and not stray
        if found.problem and not excused:
            raise DeviceError(found.problem, output=tail)
        if found.problem:
            step.detail = step.detail or "not loaded, for want of the vendor's runtime"
            record.unproved.append(found.problem)
        return bool(found.devices)


def _claim(result: SuiteResult, target: str, recording: Recording) -> None:
    record = recording.record
    builtin, own = result.phases
    for case in builtin.cases.values():
        what = re.sub(r".*::test_", "", case.id).replace("_", " ")
        if case.outcome == "passed":
            record.proved.append(f"{what} compiles for {target}")
        elif case.outcome == "skipped":
            record.unproved.append(f"{what}: {case.message}")
    record.unproved += [
        f"{c.id}: {c.message}" for c in own.cases.values() if c.outcome == "skipped"
    ]
    if passed := sum(case.outcome == "passed" for case in own.cases.values()):
        record.proved.append(f"{console.plural(passed, 'compile-only test')} of the project passed")
