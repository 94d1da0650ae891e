"""How many cores this process may keep busy."""

from __future__ import annotations

import math
import os
from collections.abc import Iterator
from pathlib import Path

from ..errors import FrontendError

_CGROUPS, _MEMBERSHIPS = Path("/sys/fs/cgroup"), Path("/proc/self/cgroup")


def thread_count(threads: int | None) -> int:
    """Return what `threads=` stands for."""
    if threads is not None and threads < 1:
        raise FrontendError(f"threads= is {threads}, but must be at least 1")
    return threads or usable_cores()


def usable_cores() -> int:
    """Threads beyond a container's CPU quota would be stopped in the middle of a loop."""
    allowed = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    return min([allowed or 1, *(max(math.floor(quota), 1) for quota in _quotas())])


def _quotas() -> Iterator[float]:
    """Yield the quota, in cores, of each control group that the process is in."""
    for line in _read(_MEMBERSHIPS).splitlines():
        _, controllers, group = line.split(":", 2)
        if controllers and "cpu" not in controllers.split(","):
            continue
        root, own = _CGROUPS / "cpu" if controllers else _CGROUPS, Path(group.lstrip("/"))
        names = ["cpu.cfs_quota_us", "cpu.cfs_period_us"] if controllers else ["cpu.max"]
        for folder in (own, *own.parents):
            match " ".join(_read(root / folder / name) for name in names).split():
                case [quota, period] if quota.isdecimal():
                    yield int(quota) / int(period)


def _read(path: Path) -> str:
    try:
        return path.read_text()
    except OSError:
        return ""
