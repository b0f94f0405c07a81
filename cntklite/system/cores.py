"""How many threads to use."""

import os

_sharers = 1


def usable_cores() -> list[int]:
    return sorted(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else list(range(os.cpu_count() or 1))


def share_cores_among(processes: int) -> None:
    global _sharers
    _sharers = processes


def thread_count(asked: int) -> int:
    """As CNTK's numCPUThreads: 0 is every core, and -n all but n. Ranks on the same cores divide those."""
    return asked if asked > 0 else max(1, (len(usable_cores()) + asked) // _sharers)
