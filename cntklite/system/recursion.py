"""Room for the recursive parsers and the lazy evaluator, which go deeper than Python allows by default."""

import gc
import sys
import threading
from collections.abc import Callable
from contextvars import copy_context
from typing import TypeVar

from cntklite.system.host import host

T = TypeVar("T")

_FRAMES = 400_000
# CPython keeps frames in blocks of 16 KiB, and maps or unmaps one each time that a call crosses a block's end, which
# doubles the time of a deep recursion. A first frame just past a power of two gets a block with as much again to spare.
_RESERVED_SLOTS = 1 << 20
# What outlives one collection here nearly always stays, and searching it again and again takes half the time.
_YOUNG_GARBAGE_ONLY = (20_000, 1_000_000, 1_000_000)
_THREAD_NAME = "cntklite-deep"
_limit_lock = threading.Lock()  # these settings belong to the whole process


def with_deep_stack(work: Callable[[], T]) -> T:
    """Does the work on a thread with a large stack, which sees the caller's context variables."""
    if threading.current_thread().name == _THREAD_NAME:
        return work()
    results: list[T] = []
    errors: list[BaseException] = []

    def run() -> None:
        try:
            results.append(work())
        except BaseException as error:
            errors.append(error)

    run.__code__ = run.__code__.replace(co_stacksize=_RESERVED_SLOTS)
    with _limit_lock:
        frames, stack = sys.getrecursionlimit(), threading.stack_size(host.DEEP_STACK_BYTES)
        sys.setrecursionlimit(max(frames, _FRAMES))
        thresholds = gc.get_threshold()
        gc.set_threshold(*_YOUNG_GARBAGE_ONLY)
        try:
            thread = threading.Thread(target=copy_context().run, args=(run,), name=_THREAD_NAME, daemon=True)
            thread.start()
            thread.join()  # or under load the stacks of many that are ending could use up the address space
            if errors:
                raise errors.pop()
            return results[0]
        finally:
            gc.set_threshold(*thresholds)
            threading.stack_size(stack)
            sys.setrecursionlimit(frames)
