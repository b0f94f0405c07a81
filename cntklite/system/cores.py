"""How many threads to use."""

import math
import os
import sys
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

OWN_GROUPS, GROUPS_FOLDER = Path("/proc/self/cgroup"), Path("/sys/fs/cgroup")
_UNLIMITED = sys.maxsize

_sharers = 1


def usable_cores() -> list[int]:
    return sorted(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else list(range(os.cpu_count() or 1))


def share_cores_among(processes: int) -> None:
    global _sharers
    _sharers = processes


def thread_count(asked: int) -> int:
    """The threads for CNTK's numCPUThreads: 0 is every core that the process may use, and -n all but n.

    Ranks on the same cores divide those. OMP_NUM_THREADS caps the result, unless a positive count is asked for.
    """
    if asked > 0:
        return asked
    cores = min(len(usable_cores()), _cores_in_quota())
    return max(1, min((cores + asked) // _sharers, _openmp_limit()))


def _openmp_limit() -> int:
    outermost = os.environ.get("OMP_NUM_THREADS", "").partition(",")[0].strip()
    return int(outermost) if outermost.isdecimal() and int(outermost) > 0 else _UNLIMITED


def _cores_in_quota() -> int:
    """The cores that a container's CPU quota pays for. Threads beyond those would only be made to wait."""
    limit = _UNLIMITED
    for folder in _control_groups():
        for names in (["cpu.max"], ["cpu.cfs_quota_us", "cpu.cfs_period_us"]):  # cgroup versions 2 and 1
            with suppress(OSError, ValueError):  # no quota is "max"
                quota, period = map(int, " ".join((folder / name).read_text() for name in names).split())
                if quota > 0:
                    limit = min(limit, math.ceil(quota / period))
    return limit


def _control_groups() -> Iterator[Path]:
    """The folders of this process's control groups, and of those above them, whose quotas bind it too."""
    with suppress(OSError):
        for line in OWN_GROUPS.read_text().splitlines():
            _, controllers, name = line.split(":", 2)
            if not controllers or "cpu" in controllers.split(","):
                group = Path(name.lstrip("/"))
                yield from (GROUPS_FOLDER / controllers / each for each in (group, *group.parents))
