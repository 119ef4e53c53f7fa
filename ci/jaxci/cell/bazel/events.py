"""Reads Bazel's build event file. It holds headers and the whole environment, so only these facts
are ever taken from it, and it is never kept."""

import json
from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any
from urllib.parse import unquote, urlsplit

from jaxci.results.record import BazelRecord

# Bazel's bookkeeping, which is not work that could have run anywhere else.
_NOT_ACTIONS = ("total", "internal")


@dataclass(frozen=True)
class TestAttempt:
    __test__ = False

    label: str
    part: tuple[int, int]
    """Which run and which shard."""
    number: int
    status: str
    seconds: float
    outputs: dict[str, Path]


@dataclass
class BuildEvents:
    runners: Counter[str] = field(default_factory=Counter)
    executor: str = ""
    wheels: list[Path] = field(default_factory=list)
    tests: list[TestAttempt] = field(default_factory=list)
    commands: int = 0
    exit_code: int = 0

    def counts(self, name: str) -> BazelRecord:
        """Where the actions ran, by runner: Bazel itself counts a disk hit as remote."""
        runners = Counter({k: n for k, n in self.runners.items() if k not in _NOT_ACTIONS})
        remote = runners.pop("remote", 0)
        hits = runners.pop("remote cache hit", 0)
        disk = runners.pop("disk cache hit", 0)
        return BazelRecord(name, remote, hits, disk, runners.total())


def read(paths: Iterable[Path]) -> BuildEvents:
    events = BuildEvents()
    for path in paths:
        events.commands += 1
        with path.open("rb") as file:
            # The last line is cut short when Bazel is interrupted.
            for line in file:
                if line.endswith(b"\n"):
                    _take(events, json.loads(line))
    return events


def _take(events: BuildEvents, event: dict[str, Any]) -> None:
    if metrics := event.get("buildMetrics"):
        for runner in metrics.get("actionSummary", {}).get("runnerCount", []):
            events.runners[runner["name"]] += runner.get("count", 0)
    elif options := event.get("optionsParsed"):
        for option in options.get("cmdLine", []):
            if option.startswith("--remote_executor="):
                events.executor = option.partition("=")[2]
    elif finished := event.get("finished"):
        events.exit_code = finished.get("exitCode", {}).get("code", 0)
    elif outputs := event.get("namedSetOfFiles"):
        found = _local_files(outputs.get("files", [])).values()
        events.wheels += [path for path in found if path.suffix == ".whl"]
    elif result := event.get("testResult"):
        which = event["id"]["testResult"]
        events.tests.append(
            TestAttempt(
                which["label"],
                (which.get("run", 1), which.get("shard", 1)),
                which.get("attempt", 1),
                result.get("status", "NO_STATUS"),
                int(result.get("testAttemptDurationMillis", 0)) / 1000,
                _local_files(result.get("testActionOutput", [])),
            )
        )


def _local_files(listed: list[dict[str, str]]) -> dict[str, Path]:
    return {
        file["name"]: Path(unquote(urlsplit(file["uri"]).path))
        for file in listed
        if file.get("uri", "").startswith("file:")
    }
