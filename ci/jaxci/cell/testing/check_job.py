"""The `check` job: load the plugin and compile for its target, and say what that leaves open."""

import json
import re
from collections.abc import Sequence
from pathlib import Path

from jaxci import guest
from jaxci.cell.wheels import audit_policy
from jaxci.config import Backend
from jaxci.guest.protocol import PluginReport, TargetSpec
from jaxci.results.record import Claims
from jaxci.system import DeviceError, SettingsError, TestsFailedError, console, files
from . import arguments, device_proof, guest_files, phase_planner, suite
from .environment import TestEnvironment
from .pytest_command import PytestCall
from .suite import SuiteResult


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


def load_plugin(tests: TestEnvironment, target: TargetSpec) -> tuple[Claims, bool]:
    """What loading the plugin has shown, and whether it can compile for the target."""
    venv, runner = tests.installation.venv, tests.context.runner
    env = {**tests.installation.env, **tests.variables}
    with runner.journal.step("load plugin") as step:
        argument = json.dumps(target)
        found, tail = device_proof.ask("plugin_check", argument, PluginReport, venv, env, runner)
        claims = Claims([], [])
        if found is None:
            return claims, True
        step.detail = ", ".join(filter(None, (found.loaded, found.devices)))
        if found.problem and not _lacks_only_runtime(found, tests.backend):
            raise DeviceError(found.problem, output=tail)
        if found.loaded:
            claims.proved.append(f"{found.loaded} loads")
        if found.problem:
            step.detail = step.detail or "not loaded, for want of the vendor's runtime"
            claims.unproved.append(found.problem)
        if not found.devices:
            claims.unproved.append("compiling for the device, so no compile-only test has run")
        return claims, bool(found.devices)


def _lacks_only_runtime(found: PluginReport, backend: Backend) -> bool:
    listed = backend.vendor_libraries
    are_vendors = all(audit_policy.is_listed(name, listed) for name in found.missing)
    return backend.check.needs_runtime and found.may_be_runtime and are_vendors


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
    suite.judge(result, args)
    narrowed = result.phases[1].narrowed or arguments.parse(args).filters_tests
    if narrowed and not result.phases[1].cases and not result.shard:
        raise TestsFailedError(f"the arguments select no test marked {guest.COMPILE_MARKER}")
