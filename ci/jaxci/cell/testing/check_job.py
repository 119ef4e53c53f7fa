"""The `check` job: load the plugin and compile for its target, and say what that leaves open."""

import json
import re
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from jaxci import guest
from jaxci.cell.wheels import audit_policy
from jaxci.config import Backend
from jaxci.guest.protocol import PluginReport, TargetSpec
from jaxci.results.record import Claims
from jaxci.system import DeviceError, SettingsError, TestsFailedError, console, files
from . import arguments, device_proof, guest_files, phase_planner, stub_libraries, suite
from .environment import TestEnvironment
from .pytest_command import PytestCall
from .suite import SuiteResult

_TOO_OLD = (
    "An old plugin may not work without its device. If a lock file or a bound holds JAX back, try "
    "JAXCI_RESOLUTION=highest."
)


def target_of(backend: Backend, home: Path) -> TargetSpec:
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


def of_installing(backend: Backend) -> Claims:
    proved = "the wheels install together, and their versions match"
    return Claims([proved], [f"anything that runs on {backend.hardware}: a check only compiles"])


def load_plugin(tests: TestEnvironment, target: TargetSpec) -> tuple[Claims, TestEnvironment]:
    """What loading the plugin has shown, and the environment in which it loads."""
    claims, backend = Claims([], []), tests.backend
    with tests.context.journal.step("load plugin") as step:
        found, tail = _ask(tests, target)
        if found and backend.check.needs_runtime and _lacks_only_runtime(found, backend):
            stubs = stub_libraries.of_wheels(tests.installation, backend, found)
            tests = replace(tests, stubs=stub_libraries.make(stubs, tests.context))
            claims.unproved.append(
                f"that it loads beside the real libraries for {backend.hardware}: "
                f"{len(stubs)} of them were absent, and empty ones stood in"
            )
            found, tail = _ask(tests, target)
        if found is None:
            return claims, tests
        step.detail = ", ".join(filter(None, (found.loaded, found.devices)))
        if found.problem:
            hint = backend.check.hint if found.may_be_runtime else ""
            raise DeviceError(found.problem, hint=hint, output=tail)
    if not (found.loaded or found.devices):
        raise SettingsError(
            f"the backend {backend.name} has no plugin to load and no target to compile for",
            hint=f"Give `library` or `target` under [tool.jaxci.backend.{backend.name}.check].",
        )
    if found.loaded:
        claims.proved.append(f"{found.loaded} loads")
    if not found.devices:
        claims.unproved.append("compiling for the device, so no compile-only test has run")
    return claims, tests


def _ask(tests: TestEnvironment, target: TargetSpec) -> tuple[PluginReport | None, str]:
    venv, runner = tests.installation.venv, tests.context.runner
    env = {**tests.installation.env, **tests.variables}
    try:
        return device_proof.ask("plugin_check", json.dumps(target), PluginReport, venv, env, runner)
    except DeviceError as error:
        error.hint = _TOO_OLD
        raise


def _lacks_only_runtime(found: PluginReport, backend: Backend) -> bool:
    listed = backend.vendor_libraries
    return bool(found.missing) and all(audit_policy.is_listed(n, listed) for n in found.missing)


def run(tests: TestEnvironment, args: Sequence[str]) -> SuiteResult:
    """Runs jaxci's own compile-only tests, and then the project's."""
    project, settings = tests.project, tests.context.settings
    checks = tests.installation.venv.site / guest_files.PACKAGE / "checks"
    folder = phase_planner.folder_of(project, settings)
    shard = phase_planner.shard_of(settings)
    plain = tests.variables | {"PYTEST_ADDOPTS": None}
    builtin = PytestCall("compile", checks, checks, ["."], ["-c", "/dev/null"], plain, shard=shard)
    own = PytestCall(
        name="compile tests",
        root=project.root,
        folder=folder,
        tests=phase_planner.default_tests([], project),
        args=[*arguments.anchored(project.config.pytest_args, project.root, folder), *args],
        env=tests.variables,
        marker=guest.COMPILE_MARKER,
        only_marked_files=True,
        shard=shard,
    )
    return tests.run([builtin, own])


def of_compiling(result: SuiteResult, target: str) -> Claims:
    builtin, own = (phase.cases.values() for phase in result.phases)
    claims = Claims([], [])
    for case in builtin:
        what = re.sub(r".*::test_", "", case.id).replace("_", " ")
        if case.outcome == "passed":
            claims.proved.append(f"{what} compiles for {target}")
        elif case.outcome == "skipped":
            claims.unproved.append(f"{what}: {case.message}")
    claims.unproved.extend(f"{c.id}: {c.message}" for c in own if c.outcome == "skipped")
    if passed := sum(case.outcome == "passed" for case in own):
        claims.proved.append(f"{console.plural(passed, 'compile-only test')} of the project passed")
    return claims


def judge(result: SuiteResult, args: Sequence[str]) -> None:
    try:
        suite.judge(result, args)
    except TestsFailedError as error:
        if result.phases[0].bad:
            error.hint = _TOO_OLD
        raise
    narrowed = result.phases[1].narrowed or arguments.parse(args).filters_tests
    if narrowed and not result.phases[1].cases and not result.shard:
        raise TestsFailedError(f"the arguments select no test marked {guest.COMPILE_MARKER}")
