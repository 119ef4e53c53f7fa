"""Runs one phase to its end: starts pytest again after a crash, and retries where asked to."""

from collections import Counter
from dataclasses import dataclass, field, replace

import msgspec

from jaxci.results import cases
from jaxci.results.cases import Case
from jaxci.system.errors import JaxciError, TestsFailedError
from jaxci.system.runner import Finished
from jaxci.testing import arguments
from jaxci.testing.launcher import Launch, Launcher
from jaxci.testing.monitor import Monitor

# All passed; and none collected, which is judged over all the phases together.
_GOOD_STATUSES = (0, 5)
_USAGE_ERROR = 4
# So few tests are not worth starting workers for.
FEW = 8


@dataclass
class PhaseResult:
    cases: dict[str, Case] = field(default_factory=dict)
    problems: list[JaxciError] = field(default_factory=list)
    not_run: int = 0
    narrowed: bool = False
    maxfail: int = 0
    compiled: Counter[str] = field(default_factory=Counter)
    compiling: dict[str, float] = field(default_factory=dict)
    """For each test, the seconds that went into programs which are now cached."""
    words: dict[str, object] = field(default_factory=dict)

    @property
    def bad(self) -> list[str]:
        return [case.id for case in self.cases.values() if case.is_bad]


def run(launcher: Launcher, launch: Launch, retries: int, result: PhaseResult) -> None:
    """Fills in `result` as it goes."""
    plain = replace(launch, shortcuts={})
    while True:
        known = len(result.cases)
        _complete(launcher, launch, None, result)
        suspects = [c.id for c in result.cases.values() if c.with_cache or c.out_of_order]
        was_stopped = 0 < result.maxfail <= len(result.bad)
        if suspects and not arguments.is_interactive(launch.args):
            _try_again(launcher, plain, suspects, result)
        # Failures that were a shortcut's doing must not have ended the run under -x.
        may_go_on = was_stopped and len(result.bad) < result.maxfail and not result.problems
        if not (result.not_run and may_go_on and len(result.cases) > known):
            break
    for _ in range(retries):
        # A file that could not be imported has no tests to try.
        failing = [name for name in result.bad if "::" in name]
        if failing and not (result.not_run or result.problems):
            _try_again(launcher, plain, failing, result)


def _try_again(launcher: Launcher, launch: Launch, names: list[str], result: PhaseResult) -> None:
    again = PhaseResult()
    workers = launch.workers if len(names) > FEW else 0
    # --no-cov, or the coverage of these few tests would replace that of the run.
    more = ["--maxfail=0", *["--no-cov"] * ("pytest-cov" in launcher.venv.distributions())]
    _complete(launcher, replace(launch, workers=workers, args=[*launch.args, *more]), names, again)
    result.problems += again.problems
    for name in names:
        # A test that skips itself the second time has not passed.
        if name in again.cases and again.cases[name].outcome != "skipped":
            result.cases[name] = _after(result.cases[name], again.cases[name])


def _after(before: Case, latest: Case) -> Case:
    tries = (*before.earlier, msgspec.structs.replace(before, earlier=()), *latest.earlier)
    return msgspec.structs.replace(latest, earlier=tries)


def _complete(
    launcher: Launcher, launch: Launch, only: list[str] | None, result: PhaseResult
) -> None:
    losses = 0
    while True:
        watched: list[Monitor] = []
        known = len(result.cases)
        try:
            finished = launcher.run(launch, watched, done=result.cases, only=only)
        finally:
            for monitor in watched:
                for case in monitor.cases.values():
                    cases.add(result.cases, case)
        [monitor] = watched
        losses += monitor.losses
        result.narrowed, result.maxfail = monitor.narrowed, monitor.maxfail
        result.compiled.update(monitor.compiled)
        result.compiling |= monitor.compiling
        result.words |= monitor.words
        result.problems += map(_problem, monitor.problems)
        result.not_run = max((monitor.selected or 0) - monitor.ran, 0)
        if finished.status not in _GOOD_STATUSES and not _is_explained(finished, monitor):
            result.problems.append(_unexplained(finished, launch))
        unfinished = monitor.selected is None or result.not_run
        stopped = 0 < monitor.maxfail <= len(result.bad)
        if not (monitor.losses and unfinished) or stopped or len(result.cases) == known:
            return
        if losses > launcher.max_crashes:
            message = f"pytest was not started again after {losses} crashes and timeouts"
            result.problems.append(
                TestsFailedError(message, hint="JAXCI_MAX_CRASHES is the limit.")
            )
            return


def _problem(text: str) -> JaxciError:
    message, _, output = text.partition("\n")
    return TestsFailedError(message, output=output)


def _is_explained(finished: Finished, monitor: Monitor) -> bool:
    failing = any(case.is_bad for case in monitor.cases.values())
    # 1 is for failed tests, and 2 for stopping early because of them.
    return bool(monitor.losses or monitor.problems or (failing and finished.status in (1, 2)))


def _unexplained(finished: Finished, launch: Launch) -> JaxciError:
    hint = ""
    if "Different tests were collected" in finished.tail and launch.workers:
        hint = "The tests' names or order differ between processes. JAXCI_WORKERS=1 uses only one."
    if finished.status == _USAGE_ERROR:
        return JaxciError("pytest could not start on these arguments", output=finished.tail)
    message = f"pytest ended with {finished.ending}, and no test accounts for it"
    return TestsFailedError(message, hint=hint, output=finished.tail)
