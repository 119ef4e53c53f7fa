"""Each measure prints its figures, and returns whether every run had bare pytest's outcomes."""

import re
from collections import defaultdict
from pathlib import Path
from statistics import median

from jaxci.cell.testing import history
from jaxci.guest.shards import shard

_SHARDS = 8


def speed(arena, tests, options):
    """The first run with an empty compilation cache, and a rerun after a one-line edit."""
    runs = defaultdict(list)
    _warm_up(arena, tests)
    for _ in range(options.rounds):
        arena.forget()
        arena.edit()
        runs["jaxci, first run"].append(arena.jaxci(*tests))
        for peer in ("pytest", *_runners(arena)):
            arena.edit()
            runs[peer].append(arena.peer(peer, *tests))
        runs["pytest+cache, first run"].append(arena.peer("pytest+cache", *tests))
        arena.edit()
        runs["jaxci, after an edit"].append(arena.jaxci(*tests))
        runs["pytest+cache, after it"].append(arena.peer("pytest+cache", *tests))
    return _table(runs)


def pythons(arena, tests, options):
    """A run on each Python in turn, from an empty compilation cache that they all share."""
    runs = defaultdict(list)
    for python in options.pythons:
        arena.use_python(python)
        _warm_up(arena, tests)
    arena.forget()
    for python in options.pythons:
        arena.use_python(python)
        runs["pytest+cache"].append(arena.peer("pytest+cache", *tests))
        runs["jaxci"].append(arena.jaxci(*tests))
    base = sum(run.seconds for run in runs["pytest+cache"])
    for name, results in runs.items():
        total = sum(run.seconds for run in results)
        each = " + ".join(f"{run.seconds:.1f}" for run in results)
        print(f"{name:<16}{each} = {total:.1f} s  {base / total:.2f} ×  {results[-1].counts}")
    return all(
        ours.outcomes == theirs.outcomes for ours, theirs in zip(*runs.values(), strict=True)
    )


def overhead(arena, tests, options):
    """What a command takes beyond its pytest process, on one test, with nothing changed."""
    args = _warm_up(arena, tests)
    extra = defaultdict(list)
    for _ in range(max(options.rounds, 15)):
        run = arena.jaxci(*args, workers="0")
        extra["jaxci"].append(run.seconds - run.record["steps"][-1]["seconds"])
        extra["an empty Nox session"].append(arena.empty_session())
        # The process takes longer than pytest's own clock says, by as much under any runner.
        bare = arena.peer("pytest", *args, workers="0")
        unclocked = bare.seconds - bare.record["own"]
        for peer in _runners(arena):
            run = arena.peer(peer, *args, workers="0")
            extra[peer].append(run.seconds - run.record["own"] - unclocked)
    ours = median(extra["jaxci"])
    for name, seconds in extra.items():
        print(f"{name:<24}{median(seconds):7.2f} s  {median(seconds) / ours:5.1f} × jaxci's")
    return True


def observing(arena, tests, options):
    """The share of pytest's time that goes into watching for missing rules, memory and settings."""
    plugin = ["-o", f"pythonpath={Path(__file__).parent}", "-p", "observing_cost"]
    _warm_up(arena, tests)
    arena.forget()
    for name in ("first run", "programs cached"):
        arena.jaxci(*plugin, *tests, workers="0")
        print(f"{name:<18}{re.search(r'(?m)^observing: (.*)', arena.log())[1]}")
    return True


def shards(arena, tests, options):
    path = arena.project / ".test_durations"
    path.unlink(missing_ok=True)
    arena.jaxci("--save-durations", *tests)
    durations = history.read_shared(path)
    path.unlink()
    # No split can beat the longest test.
    ideal = max(sum(durations.values()) / _SHARDS, *durations.values())
    for name, known in (("with durations", durations), ("without", {})):
        parts = (shard(durations, known, n + 1, _SHARDS) for n in range(_SHARDS))
        slowest = max(sum(durations[test] for test in part) for part in parts)
        over = f"{slowest / ideal - 1:.1%} over the ideal"
        print(f"slowest of {_SHARDS}, {name:<16}{slowest:7.2f} s  {over}")
    return True


def _runners(arena):
    return [peer for peer in arena.peers if peer != "testmon"]


def _warm_up(arena, tests):
    """Has every runner make its venv and bytecode. Returns the arguments for one quick test."""
    arena.jaxci("--collect-only", "-q", *tests)
    one = [re.search(r"(?m)^\S+\.py::\S+$", arena.log())[0]]
    arena.jaxci(*one, workers="0")
    for peer in ("pytest", *_runners(arena)):
        arena.peer(peer, "--collect-only", *tests, workers="0")
    return one


def _table(runs):
    reference = runs["pytest"][0].outcomes
    base, agreed = median(run.seconds for run in runs["pytest"]), True
    for name, results in runs.items():
        seconds = sorted(run.seconds for run in results)
        spread = f"({seconds[0]:.1f} to {seconds[-1]:.1f})"
        ratio = f"{base / median(seconds):5.2f} ×"
        print(f"{name:<24}{median(seconds):7.1f} s {spread:<18}{ratio}  {results[-1].counts}")
        for run in results:
            for test in sorted({test for test, _ in run.outcomes.items() ^ reference.items()})[:10]:
                print(f"  {test}: {run.outcomes.get(test)}, and under pytest {reference.get(test)}")
                agreed = False
            for case in run.record.get("flaky", []):
                print(f"  {case['id']}: passed only in a new process, without the cache")
    return agreed
