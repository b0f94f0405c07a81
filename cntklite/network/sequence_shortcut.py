"""The quick way to evaluate one list of dense sequences after another, of any number and any lengths."""

from collections.abc import Callable, Mapping
from contextvars import copy_context
from operator import attrgetter
from typing import Any, NamedTuple

import numpy as np

from cntklite.core.layout import MBLayout
from cntklite.core.minibatch import Stream
from cntklite.core.shape import TensorShape
from cntklite.core.types import Array, DType, aligned_zeros
from cntklite.network.answers import Query, Results
from cntklite.nodes.inputs import STATIC_AXIS
from cntklite.nodes.node import ComputationNode

_MAX_PACKINGS = 64
_SHAPE = attrgetter("shape")


def are_dense_sequences(data: Any, node: ComputationNode) -> bool:
    is_list = type(data) is list and node.axis != STATIC_AXIS and bool(node.shape)
    return is_list and all(type(item) is np.ndarray and item.shape[1:] == node.shape[::-1] for item in data)


class _Packing(NamedTuple):
    """How sequences of certain lengths become frames and run."""

    layout: MBLayout
    places: list[Array]  # for each input
    rows: Array | None  # the frame of each row of the joined sequences, unless those are equally long
    repeat: Callable[[], dict[str, Array]]


class SequencePath:
    """Repeats a call that passed every check. All inputs must have sequences of the same lengths."""

    def __init__(self, query: Query, inputs: Mapping[Any, ComputationNode], dtype: DType) -> None:
        # NumPy keeps its error state in the context. Entering a saved one is much quicker than `errstate`.
        with np.errstate(over="raise"):
            self._run_strictly = copy_context().run
        self._query, self._inputs, self._dtype = query, dict(inputs), dtype
        self._room, self._memory = 0, list[Array]()
        self._packings: dict[tuple[TensorShape, ...], _Packing] = {}

    def answer(self, inputs: Mapping[Any, Any]) -> Results | None:
        """Returns None for data of any other form, which the full path must take or refuse."""
        if inputs.keys() != self._inputs.keys():
            return None
        lists = [inputs[key] for key in self._inputs]
        shapes: tuple[TensorShape, ...] = ()
        for data in lists:
            if type(data) is not list or set(map(type, data)) != {np.ndarray} or len(data) != len(lists[0]):
                return None
            shapes += tuple(map(_SHAPE, data))
        packing = self._packings.get(shapes) or self._new_packing(shapes)
        if not packing:
            return None
        try:
            self._run_strictly(_pack, packing, lists)
        except (FloatingPointError, TypeError):
            return None
        return {name: packing.layout.cut(rows) for name, rows in packing.repeat().items()}

    def _new_packing(self, shapes: tuple[TensorShape, ...]) -> _Packing | None:
        nodes = self._inputs.values()
        lengths = [shape[0] if shape else 0 for shape in shapes[: len(shapes) // len(nodes)]]
        if 0 in lengths or shapes != tuple((length, *node.shape[::-1]) for node in nodes for length in lengths):
            return None
        layout = MBLayout(lengths)
        count = layout.frame_count
        if count > self._room:
            self._packings.clear()
            self._memory = [aligned_zeros(2 * count * int(np.prod(node.shape)), self._dtype) for node in nodes]
            self._room = 2 * count
        elif len(self._packings) == _MAX_PACKINGS:
            del self._packings[next(iter(self._packings))]
        frames = [memory.reshape(self._room, -1)[:count] for memory in self._memory]
        minibatch = {node.name: Stream(rows, layout) for node, rows in zip(nodes, frames, strict=True)}
        results = {node.name: kept for node, kept in self._query.answers.items()}
        repeat = self._query.plan.repeater(minibatch, results, layout.frames_by_sequence if len(lengths) > 1 else None)
        is_even = len(set(lengths)) == 1
        places = [
            rows.reshape(lengths[0] if is_even else count, -1, *node.shape[-2::-1])
            for node, rows in zip(nodes, frames, strict=True)
        ]
        self._packings[shapes] = _Packing(layout, places, None if is_even else layout.frames_by_sequence, repeat)
        return self._packings[shapes]


def _pack(packing: _Packing, lists: list[list[Array]]) -> None:
    """Raises a TypeError for numbers that are not real."""
    for place, sequences in zip(packing.places, lists, strict=True):
        if packing.rows is None:
            np.concatenate(sequences, axis=1, out=place)
        else:
            place[packing.rows] = np.concatenate(sequences, dtype=place.dtype)
