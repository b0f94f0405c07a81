"""How many threads to use."""

import os


def thread_count(asked: int) -> int:
    """As CNTK's numCPUThreads: 0 is every core, and -n all but n."""
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    return asked if asked > 0 else max(1, cores + asked)
