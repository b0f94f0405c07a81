"""Work that is done ahead on other threads. They end when the iterator is exhausted, closed or dropped, or fails."""

from collections import deque
from collections.abc import Callable, Generator, Iterable, Iterator, Sequence
from itertools import repeat, takewhile
from typing import TypeVar

T = TypeVar("T")
U = TypeVar("U")

_AHEAD_PER_THREAD = 3


def in_order(work: Callable[[T], U], items: Sequence[T], threads: int) -> Iterator[U]:
    """Does what `map` does, on several threads."""
    threads = min(threads, len(items))
    return _ahead(work, items, threads, threads * _AHEAD_PER_THREAD) if threads > 1 else map(work, items)


def prefetched(items: Iterator[T], ahead: int = _AHEAD_PER_THREAD) -> Iterator[T]:
    """Yields the items, none of them None, while another thread makes the next. An error comes in its turn."""
    results = _ahead(lambda source: next(source, None), repeat(items), 1, ahead)
    try:
        yield from takewhile(lambda item: item is not None, results)
    finally:
        results.close()


def _ahead(work: Callable[[T], U], items: Iterable[T], threads: int, ahead: int) -> Generator[U, None, None]:
    from concurrent.futures import Future, ThreadPoolExecutor  # slow to import, and small files do without

    pool = ThreadPoolExecutor(threads, "cntklite-reader")
    pending: deque[Future[U]] = deque()
    try:
        for item in items:
            pending.append(pool.submit(work, item))
            if len(pending) > ahead:
                yield pending.popleft().result()
        while pending:
            yield pending.popleft().result()
    finally:
        pool.shutdown(cancel_futures=True)
