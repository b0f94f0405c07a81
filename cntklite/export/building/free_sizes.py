"""Dimensions that only the data fixes, such as an image's size or the length of an unpacked sequence.

Nodes have fixed shapes. So such a network is exported twice, with different stand-ins for the free sizes. The first
time is a rehearsal, which notes every number that enters the graph. The second time, an integer that differs from
the rehearsal's is a size, and the graph reads it from a tensor's shape. Any other difference cannot be exported.
"""

import math
from collections.abc import Iterator, Sequence
from fractions import Fraction
from itertools import combinations
from typing import Any, NamedTuple

_MAX_FACTORS, _MAX_CANDIDATES = 3, 8  # a size is made from so many of the dimensions that were seen last

Pair = tuple[int, int]  # a size now, and in the rehearsal


class DependsOnSize(Exception):
    """A node's operators would differ with a free size, by more than their shapes."""


class Rehearsal:
    """Notes what one export does, and then follows a second export step by step."""

    def __init__(self) -> None:
        self._notes: list[Any] = []
        self._replay: Iterator[Any] | None = None

    def finish(self) -> None:
        self._replay = iter(self._notes)

    def require_same(self, note: object) -> None:
        if self._counterpart(note) != note:
            raise DependsOnSize

    def paired(self, integers: Sequence[int]) -> list[Pair]:
        """Pairs each integer with the rehearsal's. During the rehearsal, that is the integer itself."""
        self.require_same(len(integers))
        return list(zip(integers, self._counterpart(list(integers)), strict=True))

    def _counterpart(self, note: Any) -> Any:
        if self._replay is not None:
            return next(self._replay, None)
        self._notes.append(note)
        return note


class Dimension(NamedTuple):
    tensor: str
    position: int


class Formula(NamedTuple):
    """A size, as the product of some dimensions, times `scale`, plus `offset`."""

    factors: list[Dimension]
    scale: Fraction = Fraction(1)
    offset: int = 0


class SeenDimensions:
    """The free dimensions of the tensors that a graph has used, the latest first."""

    def __init__(self, outer: "SeenDimensions | None") -> None:
        self._seen: dict[Pair, Dimension] = dict(outer._seen) if outer else {}

    def add(self, tensor: str, sample: Sequence[Pair]) -> None:
        for position, pair in enumerate(sample, 1):
            if pair[0] != pair[1]:
                self._seen.pop(pair, None)
                self._seen[pair] = Dimension(tensor, position)

    def formula_for(self, size: Pair) -> Formula:
        """Finds the simplest way to make a size from the dimensions that were seen last."""
        (now, before), latest = size, list(self._seen)[::-1][:_MAX_CANDIDATES]
        if size in self._seen:
            return Formula([self._seen[size]])
        for pair in latest:
            if now - pair[0] == before - pair[1]:
                return Formula([self._seen[pair]], offset=now - pair[0])
        for count in range(1, _MAX_FACTORS + 1):
            for pairs in combinations(latest, count):
                product, product_before = map(math.prod, zip(*pairs, strict=True))
                if now * product_before == before * product:
                    return Formula([self._seen[pair] for pair in pairs], Fraction(now, product))
        raise DependsOnSize
