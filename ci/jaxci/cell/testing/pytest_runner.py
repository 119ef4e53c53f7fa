"""Starts one pytest, follows it to its end, and says what its exit status leaves unexplained."""

import json
from contextlib import suppress
from dataclasses import dataclass, field, replace

from jaxci import guest
from jaxci.cell.context import Context
from jaxci.config import declared
from jaxci.guest import coverage_report, events
from jaxci.results import coverage
from jaxci.system import Command, Finished, JaxciError, TestsFailedError
from . import arguments, pytest_command
from .known_failures import Marker
from .monitor import Monitor
from .phase import PhaseResult
from .pytest_command import PytestCall, PytestSetup

# All passed; and none collected, which is judged over all the phases together.
_GOOD_STATUSES = (0, 5)
# Tests failed; and pytest stopped early because of them.
_FAILURE_STATUSES = (1, 2)
_USAGE_ERROR = 4
_PLUGINS = {
    "--cov": "pytest-cov",
    "--no-cov": "pytest-cov",
    "--benchmark": "pytest-benchmark",
    "--forked": "pytest-forked",
    "--html": "pytest-html",
    "--reruns": "pytest-rerunfailures",
    "--splits": "pytest-split",
    "--timeout": "pytest-timeout",
}


@dataclass
class PytestRunner:
    setup: PytestSetup
    context: Context
    is_quiet: bool = False
    """Its output goes to the log alone, whatever the arguments ask for."""
    monitors: list[Monitor] = field(default_factory=list)
    """One for each pytest that it has started. Other threads may look at them."""

    def command(self, call: PytestCall) -> Command:
        return pytest_command.command(self.setup, call)

    def argv(self, call: PytestCall) -> list[str]:
        return [str(word) for word in self.command(call).argv]

    def run(self, call: PytestCall, result: PhaseResult) -> Finished:
        """Adds what one pytest finds to `result`, even if it is interrupted."""
        earlier = len(self.monitors)
        try:
            finished = self._follow(call, self.command(call))
        finally:
            for monitor in self.monitors[earlier:]:
                result.add(monitor.result)
            result.narrowed |= call.folder != call.root
            result.command = self.argv(
                replace(call, workers=None) if result.facts.yielded else call
            )
        result.problems += problems_of(self.monitors[-1], finished)
        return finished

    def _follow(self, call: PytestCall, command: Command) -> Finished:
        runner = self.context.runner
        parsed = arguments.parse(call.args)
        timeout = 0 if parsed.is_interactive else self.context.settings[declared.TEST_TIMEOUT]
        echo = parsed.wants_output and call.only is None and not self.is_quiet
        with self.context.cache.scratch("pytest") as folder:
            plan = pytest_command.plugin_plan(self.setup, call, folder)
            path = runner.write(folder / "plan.json", json.dumps(vars(plan)))
            runner.write(folder / events.LOST, "")
            command = replace(command, env={**command.env, guest.PLAN_VARIABLE: str(path)})
            monitor = Monitor(folder, timeout, Marker(call.known_failures, call.skipped_failures))
            self.monitors.append(monitor)
            finished = None
            try:
                if parsed.is_interactive:
                    finished = runner.interact(command, reap=True)
                else:
                    finished = runner.run(command, echo=echo, watch=monitor.poll, reap=True)
                return finished
            finally:
                monitor.close(finished)
                with suppress(FileNotFoundError):
                    if report := (folder / coverage_report.NAME).read_bytes():
                        monitor.result.coverage = coverage.of_report(report, call.folder, call.root)


def problems_of(monitor: Monitor, finished: Finished) -> list[JaxciError]:
    """Why this pytest is not green, apart from its tests."""
    problems: list[JaxciError] = []
    for text in monitor.problems:
        message, _, output = text.partition("\n")
        has_not_started = finished.status == _USAGE_ERROR
        problems.append(
            TestsFailedError(message, output=finished.tail if has_not_started else output)
        )
    if problems or finished.status in _GOOD_STATUSES or _is_explained(monitor, finished):
        return problems
    if finished.status == _USAGE_ERROR:
        message = "pytest could not start on these arguments"
        return [JaxciError(message, hint=_missing_plugin(finished.tail), output=finished.tail)]
    if reason := monitor.result.facts.stopped:
        return [TestsFailedError(f"pytest was stopped ({reason})", output=finished.tail)]
    hint = ""
    if monitor.workers_disagree:
        hint = "The tests' names or order differ between processes. `-n 0` uses only one."
    message = f"pytest ended with {finished.ending}, and no test accounts for it"
    return [TestsFailedError(message, hint=hint, output=finished.tail)]


def _missing_plugin(usage_error: str) -> str:
    unknown = usage_error.partition("unrecognized arguments:")[2].partition("\n")[0].split()
    for prefix, plugin in _PLUGINS.items():
        if option := next((word for word in unknown if word.startswith(prefix)), ""):
            return (
                f"{option.partition('=')[0]} needs {plugin}. Add `--with {plugin}` for one run, or "
                "put it among the tests' requirements."
            )
    return ""


def _is_explained(monitor: Monitor, finished: Finished) -> bool:
    result = monitor.result
    has_stopped_early = result.facts.stopped and result.has_failed
    is_for_failures = result.bad and finished.status in _FAILURE_STATUSES
    return bool(monitor.losses or is_for_failures or has_stopped_early)
