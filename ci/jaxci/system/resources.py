"""The cores and the memory that this process may use, within a container's limits."""

import math
import os
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from . import files


@dataclass(frozen=True)
class Resources:
    cores: int
    memory: int


def measure(root: Path = Path("/")) -> Resources:
    if hasattr(os, "sched_getaffinity"):
        cores = len(os.sched_getaffinity(0))
    else:
        cores = os.cpu_count() or 1
    memory = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
    for group in _control_groups(root):
        quota = _numbers(group / "cpu.max") or _numbers(
            group / "cpu.cfs_quota_us", group / "cpu.cfs_period_us"
        )
        if len(quota) == 2 and min(quota) > 0:
            cores = min(cores, math.ceil(quota[0] / quota[1]))
        limits = _numbers(group / "memory.max") or _numbers(group / "memory.limit_in_bytes")
        memory = min([memory, *limits])
    return Resources(cores, memory)


def _control_groups(root: Path) -> Iterator[Path]:
    """This process's groups, version 1 or 2, with their ancestors: each one's limit applies."""
    for membership in files.read_or_empty(root / "proc/self/cgroup").splitlines():
        _, controllers, name = membership.split(":", 2)
        group = Path(name.lstrip("/"))
        for level in (group, *group.parents):
            yield root / "sys/fs/cgroup" / controllers / level


def _numbers(*paths: Path) -> list[int]:
    """Empty where a file is missing, or says "max"."""
    with suppress(OSError, ValueError):
        return [int(word) for path in paths for word in path.read_text().split()]
    return []
