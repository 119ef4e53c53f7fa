"""The limits that a pytest process must stay within, and whether one has ended it."""

import re
import signal
from pathlib import Path

from jaxci.config import Settings, declared
from jaxci.guest.protocol import MemoryPlan
from jaxci.results.cases import Case
from jaxci.results.usage import Usage
from jaxci.system import console, files, resources

_FILES_NAMED = 3
# The ways in which XLA, LLVM and Python say that `mmap` has failed.
_CANNOT_MAP = re.compile(r"Cannot allocate memory|Unable to allocate section memory")


def total(settings: Settings) -> int:
    stated = settings[declared.MEMORY_LIMIT]
    return resources.measure().memory if stated is None else stated


def plan(settings: Settings) -> MemoryPlan:
    """Processes that JAX has joined cannot be started again one by one."""
    limit, processes = total(settings), max(settings[declared.PROCESSES], 1)
    return MemoryPlan(
        limit=limit // processes,
        mappings=_most_mappings() if limit else 0,
        may_restart=processes == 1,
    )


def kills_so_far() -> int:
    """How many processes the kernel has killed for lack of memory, in any control group."""
    counted = re.search(r"(?m)^oom_kill (\d+)", files.read_or_empty(Path("/proc/vmstat")))
    return int(counted[1]) if counted else 0


def diagnose(case: Case, status: int | None, has_kernel_killed: bool, usage: Usage) -> str:
    """Which limit a test that did not pass has hit, with the files that came nearest to it."""
    if has_kernel_killed and status == -signal.SIGKILL:
        limit = console.size(resources.measure().memory)
        cause = f"the kernel killed it at the limit of {limit} of memory"
        costs = {name: file.growth for name, file in usage.files.items()}
        title, in_words = "grew most", console.size
    elif _CANNOT_MAP.search(case.output):
        cause = "it could map no more memory"
        if most := _most_mappings():
            cause += f": each program holds mappings, and vm.max_map_count allows {most:,}"
        costs = {name: file.compilations for name, file in usage.files.items()}
        title, in_words = "compiled most", "{:,} programs".format
    else:
        return ""
    largest = sorted(costs, key=costs.__getitem__, reverse=True)[:_FILES_NAMED]
    named = [f"{name} ({in_words(costs[name])})" for name in largest if costs[name] > 0]
    return f"{cause}. Of the files before, these {title}: {', '.join(named)}" if named else cause


def _most_mappings() -> int:
    return int(files.read_or_empty(Path("/proc/sys/vm/max_map_count")) or 0)
