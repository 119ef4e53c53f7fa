"""Starts xdist's work stealing from queues of equal time, and not of equal length."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import pytest

from . import ordering


class Dealing:
    def __init__(self, durations: Mapping[str, float], failed: list[str]) -> None:
        self._durations = durations
        self._failed = set(failed)

    @pytest.hookimpl(optionalhook=True, trylast=True)
    def pytest_xdist_make_scheduler(self, config: pytest.Config, log: Any) -> object:
        """After any other plugin's, and before xdist's own."""
        if config.getvalue("dist") != "worksteal":
            return None
        from xdist.scheduler import WorkStealingScheduling  # type: ignore[import-untyped]

        durations, failed = self._durations, self._failed

        class Scheduling(WorkStealingScheduling):  # type: ignore[misc]
            has_dealt = False

            def check_schedule(self) -> None:
                if self.pending and not self.has_dealt:
                    self.has_dealt = True
                    self.pending.clear()
                    queues = ordering.deal(self.collection, durations, failed, len(self.nodes))
                    for node, queue in zip(self.nodes, queues, strict=True):
                        self.pending.extend(queue)
                        self._send_tests(node, len(queue))
                super().check_schedule()

        return Scheduling(config, log)
