"""The gradients of weights that only sparse data multiplies, as an embedding's are."""

import math
from collections.abc import Sequence
from functools import partial
from typing import NamedTuple

import numpy as np

from cntklite.core.layout import NO_FRAME, MBLayout
from cntklite.core.minibatch import SparseRows
from cntklite.core.routes import gather_table
from cntklite.core.types import INDEX, Array
from cntklite.matrix import ops, routing
from cntklite.matrix.program import Result
from cntklite.matrix.tensor import Tensor
from cntklite.network.recording import Recording
from cntklite.nodes.linear_algebra import Times
from cntklite.nodes.node import ComputationNode

MIN_WEIGHTS_WORTH_SELECTING = 1 << 16  # finding the columns costs as much as updating so many


def sparse_products(nodes: Sequence[ComputationNode]) -> dict[ComputationNode, list[Times]]:
    """Finds the nodes whose gradient CNTK holds as a sparse matrix, each with the products that it is a factor of."""
    products: dict[ComputationNode, list[Times]] = {}
    dense: set[ComputationNode] = set()
    for node in nodes:
        if type(node) is Times and node.inputs[1].is_sparse:
            products.setdefault(node.inputs[0], []).append(node)
            dense.add(node.inputs[1])
        else:
            dense.update(node.inputs)
    return {weights: users for weights, users in products.items() if weights not in dense}


def touched_mask(recording: Recording, products: Sequence[Times], gradient: Tensor) -> Tensor:
    """Records a row that is not 0 for the columns that the sparse inputs name. Their sum or their gradient may be 0."""
    touched = ops.reduce("sum", ops.apply("abs", gradient), (1, *gradient.shape[1:]))
    for node in products:
        touched += ops.apply("abs", node.column_sums([recording.values[source] for source in node.operands]))
    return touched


class TouchedColumns(NamedTuple):
    """A minibatch's columns of the weights, as the frames of an axis of their own."""

    gradient: Tensor
    numbers: Tensor
    table: Tensor
    ones: Tensor

    def of(self, state: Tensor) -> Tensor:
        assert self.gradient.axis is not None
        return routing.gather(state, self.table, self.ones, self.gradient.axis, self.gradient.size)

    def assign(self, state: Tensor, value: Tensor) -> None:
        routing.put(state, self.numbers, value)


def touched_columns(
    recording: Recording, products: Sequence[Times], output_gradients: Sequence[Tensor]
) -> TouchedColumns | None:
    """Selects the columns to update, so that a step's cost ignores the vocabulary. None means that all are as cheap."""
    weights, program = products[0].inputs[0], recording.program
    factors = [recording.values[node.inputs[1]] for node in products]
    parts = [part for factor in factors if factor.is_whole for part in factor.buffer.sparse or ()]
    heights = {math.prod(node.shape[: node.output_rank]) for node in products}
    size = math.prod(weights.shape)
    if size < MIN_WEIGHTS_WORTH_SELECTING or len(parts) < 3 * len(products) or len(heights) > 1:
        return None
    rows, axis = heights.pop(), f"columns of {weights.name}"
    table_and_weights = [Result((), None, INDEX), Result((), None)]
    results = [Result((1,), axis, INDEX), *table_and_weights * (1 + len(products))]
    compute = partial(_select, axis, size // rows, [factor.size for factor in factors])
    numbers, table, ones, *tables = program.on_host(weights, parts, results, compute, has_effects=True)
    terms = [
        routing.gather(gradient, own_table, values, axis, rows)
        for gradient, own_table, values in zip(output_gradients, tables[::2], tables[1::2], strict=True)
    ]
    return TouchedColumns(ops.add_up(terms), numbers, table, ones)


def _select(axis: str, columns: int, widths: list[int], layouts: dict[str, MBLayout], *parts: Array) -> list[Array]:
    """Finds the columns that a minibatch names. A frame that is wider than the weights counts as several vectors."""
    entries = []
    for width, spans, indices, values in zip(widths, parts[::3], parts[1::3], parts[2::3], strict=True):
        frames, positions, values = SparseRows(spans.reshape(-1, 2), indices.ravel(), values.ravel(), width).entries()
        kept = values.nonzero()
        entries.append((*divmod((frames * width + positions)[kept], columns), values[kept]))
    named = np.concatenate([[NO_FRAME], *(column for _, column, _ in entries)])
    named.sort()
    touched = named[1:][named[1:] != named[:-1]]  # np.unique takes several times as long on so few
    count = max(len(touched), 1)  # an axis cannot be empty
    layouts[axis] = MBLayout.of_samples(count)
    table, _ = gather_table((touched, np.arange(len(touched))), count)
    results = [touched if len(touched) else named, table, np.ones(len(touched))]
    for vector, column, values in entries:
        table, order = gather_table((vector, touched.searchsorted(column)), count)
        results += [table, values[order]]
    return results
