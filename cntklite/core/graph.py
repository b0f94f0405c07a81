"""Ordering of graphs with cycles. It serves both nodes and instructions."""

from collections.abc import Callable, Hashable, Iterable, Iterator
from typing import TypeVar

T = TypeVar("T", bound=Hashable)


def ordered_components(roots: Iterable[T], inputs_of: Callable[[T], Iterable[T]]) -> list[list[T]]:
    """The strongly connected components that the roots reach, each after those that it depends on.

    This is Tarjan's algorithm with an explicit stack, since graphs can be deeper than Python's.
    """
    components: list[list[T]] = []
    seen: set[T] = set()
    unassigned: list[T] = []
    position: dict[T, int] = {}  # in `unassigned`
    lowest: dict[T, int] = {}
    path: list[tuple[T, Iterator[T]]] = []

    def enter(item: T) -> None:
        seen.add(item)
        position[item] = lowest[item] = len(unassigned)
        unassigned.append(item)
        path.append((item, iter(inputs_of(item))))

    for root in roots:
        if root not in seen:
            enter(root)
        while path:
            item, inputs = path[-1]
            for source in inputs:
                if source not in seen:
                    enter(source)
                    break
                if source in position:
                    lowest[item] = min(lowest[item], position[source])
            else:
                path.pop()
                if lowest[item] == position[item]:
                    components.append(unassigned[position[item] :])
                    del unassigned[position[item] :]
                    for member in components[-1]:
                        del position[member]
                else:
                    consumer = path[-1][0]
                    lowest[consumer] = min(lowest[consumer], lowest[item])
    return components


def order_within(members: list[T], inputs_of: Callable[[T], Iterable[T]]) -> list[list[T]]:
    """The strongly connected components of `members` in order, with all links to other items ignored."""
    inside = set(members)
    return ordered_components(members, lambda item: [source for source in inputs_of(item) if source in inside])
