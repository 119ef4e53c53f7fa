"""Changes pytest's options where a run is not the whole of what the user asked for.

Plugins write reports, enforce thresholds and delete unused snapshots as if they had seen every
test. An option whose plugin is not installed is passed over.
"""

import os
from collections.abc import Generator, Mapping
from typing import Any

import pytest

from .events import EventWriter
from .protocol import PytestPlan, SessionFacts

_NO_THRESHOLD = {"cov_fail_under": 0}
_FILES_LEFT_OUT = {**_NO_THRESHOLD, "update_snapshots": False, "warn_unused_snapshots": True}
# Each of these would erase, at its start, what the first try has left.
_SECOND_TRY = {
    **_FILES_LEFT_OUT,
    **dict.fromkeys(("basetemp", "htmlpath", "report_log")),
    **dict.fromkeys(("cacheclear", "lf", "stepwise"), False),
    "no_cov": True,
    "log_file": os.devnull,
}
_ONE_PROCESS = ("stepwise", "usepdb", "trace")
# Options that a plugin fills with a random number when the user does not.
_SEEDS = {"randomly_seed": "--randomly-seed", "random_order_seed": "--random-order-seed"}


class OptionOverrides:
    def __init__(self, plan: PytestPlan, events: EventWriter, config: pytest.Config) -> None:
        self._events = events
        # A listing of the files must leave no report either.
        is_listing = bool(plan.file and not plan.file["runs_tests"])
        self._is_second_try = plan.only is not None or is_listing
        self._changes: dict[str, object] = {}
        if plan.appends_coverage or plan.done:
            self._changes |= {"cov_append": True}
        if plan.ignores_coverage_threshold:
            self._changes |= _NO_THRESHOLD
        if plan.only_marked_files or config.known_args_namespace.jaxci_only:
            self._changes |= _FILES_LEFT_OUT
        if self._is_second_try:
            self._changes |= _SECOND_TRY
        _apply(self._changes, config.known_args_namespace)

    @pytest.hookimpl(hookwrapper=True, tryfirst=True)
    def pytest_cmdline_main(self, config: pytest.Config) -> Generator[None, Any, None]:
        _apply(self._changes, config.option)
        yield

    def pytest_sessionstart(self, session: pytest.Session) -> None:
        options = vars(session.config.option)
        seeds = [f"{flag}={options[name]}" for name, flag in _SEEDS.items() if options.get(name)]
        if seeds and not hasattr(session.config, "workerinput"):
            self._events.send(SessionFacts(seeds=tuple(seeds)))
        if limits_warnings(session.config):
            self._events.send(SessionFacts(judges_the_whole=True))

    @pytest.hookimpl(hookwrapper=True, tryfirst=True)
    def pytest_sessionfinish(
        self, session: pytest.Session, exitstatus: int
    ) -> Generator[None, Any, None]:
        """Ends a second try early, so that no plugin replaces its report of the whole run."""
        if self._is_second_try and not hasattr(session.config, "workerinput"):
            manager = session.config.pluginmanager
            for each in reversed(session.config.hook.pytest_sessionfinish.get_hookimpls()):
                name = manager.get_name(each.plugin) or ""
                cleans_up = name in ("runner", "dsession") or name.startswith("jaxci-")
                if cleans_up and each.plugin is not self:
                    each.function(*[session][: len(each.argnames)])
            raise SystemExit(int(exitstatus))
        yield


def can_run_in_parts(config: pytest.Config) -> bool:
    """Not if a part would change what the next selects, or could pass where the whole would not."""
    options = vars(config.option)
    has_syrupy = "update_snapshots" in options
    return not (
        options.get("lf") or options.get("stepwise") or has_syrupy or limits_warnings(config)
    )


def end_as_a_part(config: pytest.Config) -> None:
    """For a pytest that leaves some of its tests to another."""
    for options in (config.known_args_namespace, config.option):
        _apply(_NO_THRESHOLD, options)


def _apply(changes: Mapping[str, object], options: object) -> None:
    known = vars(options)
    known.update({name: value for name, value in changes.items() if name in known})


def limits_warnings(config: pytest.Config) -> bool:
    # Pytest has the option from 9.1 on.
    if not hasattr(config.option, "max_warnings"):
        return False
    return config.option.max_warnings is not None or config.getini("max_warnings") is not None


def limits_coverage(config: pytest.Config) -> bool:
    options = vars(config.known_args_namespace)
    if not options.get("cov_source") or options.get("no_cov"):
        return False
    if options["cov_fail_under"] is not None:
        return bool(options["cov_fail_under"])
    import coverage

    configured = coverage.Coverage(config_file=options["cov_config"])
    return bool(configured.get_option("report:fail_under"))


def yield_workers(
    plan: PytestPlan, config: pytest.Config, parser: pytest.Parser, args: list[str]
) -> bool:
    """Takes jaxci's `-n` out of `args` if the project's own configuration says otherwise."""
    options = config.known_args_namespace
    if not hasattr(options, "numprocesses"):  # It has switched xdist off.
        args[:] = _without(args, plan.xdist_args)
        return True
    if not (plan.are_workers_optional and plan.workers) or plan.slots:
        return False
    rest = _without(args, plan.xdist_args[:1])
    theirs = vars(parser.parse_known_args(rest))
    needs_one = theirs.get("capture") in ("no", "tee-sys") or any(map(theirs.get, _ONE_PROCESS))
    if theirs["numprocesses"] is None and not needs_one:
        return False
    args[:] = rest
    options.numprocesses = theirs["numprocesses"]
    return True


def _without(args: list[str], ours: list[str]) -> list[str]:
    """The project's own arguments come first, and can be the same words."""
    backwards = args[::-1]
    for arg in ours:
        backwards.remove(arg)
    return backwards[::-1]
