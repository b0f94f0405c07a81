"""The operations that move frames between dynamic axes, or between an axis and the columns of state."""

import math
from collections.abc import Callable, Hashable
from typing import NamedTuple

import numpy as np

from cntklite.core.layout import MBLayout
from cntklite.core.routes import Pairs, gather_table
from cntklite.core.types import INDEX, Array
from cntklite.matrix import ops
from cntklite.matrix.instructions import Instruction, Op
from cntklite.matrix.program import Result
from cntklite.matrix.tensor import Role, SparseParts, Tensor

_TABLES = (Result((), None, INDEX), Result((), None))  # the table and the weights that `gather` takes


class Route(NamedTuple):
    """A way from the frames of one axis to those of another.

    For each minibatch, `pairs` gets both layouts, the `settings` and the values of the `inputs`.
    """

    pairs: Callable[..., Pairs]
    source_axis: str
    target_axis: str
    settings: tuple[Hashable, ...] = ()
    inputs: tuple[Tensor, ...] = ()
    is_reversed: bool = False

    def reversed(self) -> "Route":
        """The way back, which gradients take."""
        return self._replace(is_reversed=not self.is_reversed)

    @property
    def destination(self) -> str:
        return self.source_axis if self.is_reversed else self.target_axis

    def follow(self, layouts: dict[str, MBLayout], *values: Array) -> Pairs:
        sources, targets = self.pairs(layouts[self.source_axis], layouts[self.target_axis], *self.settings, *values)
        return (targets, sources) if self.is_reversed else (sources, targets)


def routed(x: Tensor, route: Route) -> Tensor:
    """For each frame at the route's end, the sum of the frames of `x` that lead there."""

    def tables(layouts: dict[str, MBLayout], *values: Array) -> tuple[Array, Array]:
        table, order = gather_table(route.follow(layouts, *values), layouts[route.destination].frame_count)
        return table, np.ones(len(order))

    table, weights = x.program.on_host(route, route.inputs, _TABLES, tables)
    return gather(x, table, weights, route.destination)


def selected(x: Tensor, route: Route) -> Tensor:
    """Moves frames as `routed` does, along a route where no two frames lead to one.

    A sparse input then stays sparse.
    """
    parts = x.buffer.sparse
    if not (parts and x.is_whole and parts.spans.buffer.role is Role.FED):
        return routed(x, route)

    def moved(layouts: dict[str, MBLayout], spans: Array, indices: Array, values: Array, *rest: Array) -> list[Array]:
        sources, targets = route.follow(layouts, *rest)
        new_spans = np.zeros((layouts[route.destination].frame_count, 2), INDEX)
        new_spans[targets] = spans[sources]
        return [new_spans, indices, values]

    results = [Result((2,), route.destination, INDEX), Result((), None, INDEX), Result((), None)]
    return ops.from_sparse(SparseParts(*x.program.on_host((x, route), parts + route.inputs, results, moved)), x.shape)


def gather(source: Tensor, table: Tensor, weights: Tensor, axis: str, rows: int = 0) -> Tensor:
    """For each frame of the axis, a weighted sum of the source's frames, or of its columns of so many `rows`.

    The table is as `routes.gather_table` makes it, with a weight for each source that it lists.
    """
    result = Result((rows,) if rows else source.shape, axis)
    return source.program.emit(Op.GATHER, [source.whole(), table, weights], [result], width=rows or source.size)[0]


def rearranged(x: Tensor, width: int, result: Result, pairs: Callable[..., Pairs], *settings: Hashable) -> Tensor:
    """Sees `x` and the result as columns of `width` elements, and copies columns from one to the other.

    `pairs(layouts, *settings)` lists the source and the target of each copy. The result's other columns are 0.
    """
    columns_per_frame = math.prod(result.shape) // width

    def tables(layouts: dict[str, MBLayout]) -> tuple[Array, Array]:
        frames = layouts[result.axis].frame_count if result.axis else 1
        table, order = gather_table(pairs(layouts, *settings), frames * columns_per_frame)
        return table, np.ones(len(order))

    table, weights = x.program.on_host((pairs, settings, result.axis, columns_per_frame), [], _TABLES, tables)
    return x.program.emit(Op.GATHER, [x.whole(), table, weights], [result], width=width)[0]


def put(state: Tensor, columns: Tensor, x: Tensor) -> None:
    """At the end of each run, each frame of `x` overwrites the column that it names, unless that is NO_FRAME.

    No two may name the same.
    """
    program = x.program
    program.assignments.append(Instruction(Op.PUT, [x.whole(), columns], [state], {}, program.origin))
