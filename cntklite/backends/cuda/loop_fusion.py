"""The pass that turns the body of each loop into as few launches as its products allow.

A launch costs a time step more than its arithmetic does. So shifts and products become part of the maps that read
them, a product whose slices are gates is cut into those gates, and the map that starts a step ends the step before.
An LSTM is then one launch forwards and one backwards.
"""

from collections import defaultdict
from collections.abc import Callable, Iterable
from dataclasses import replace

from cntklite.backends.cuda.phases import Factors, Lookahead, OpenedLoop, Phase, Shift, Unstored
from cntklite.backends.shared.geometry import collapse
from cntklite.matrix.instructions import Instruction, Loop, Map, MatMul, Op, Step, readers_by_buffer
from cntklite.matrix.program import Program
from cntklite.matrix.tensor import Buffer, Tensor

MOST_PRODUCTS = 8  # of a phase: each needs a warp at least
_MOST_OPERANDS = 48  # whose values wait in registers
_MOST_STEPS = 200


def with_loops_fused(program: Program, instructions: list[Instruction]) -> list[Instruction]:
    readers = readers_by_buffer(instructions)
    fused: list[Instruction] = []
    for item in instructions:
        if isinstance(item, Loop):
            results = {tensor.buffer for tensor in item.outputs}
            wanted = {buffer for buffer in results if buffer in program.kept or readers[buffer] - {item}}
            fused += _LoopFusion(program, item).instructions(wanted)
        else:
            fused.append(item)
    return fused


def _with_views(item: Map, changed: Callable[[Tensor], Tensor]) -> Map:
    stores = item.with_loads_replaced(changed)
    return Map({changed(target): step for target, step in stores.items()}, item.origin)


def _line(view: Tensor, size: int, stride: int, start: int = 0) -> Tensor:
    """Returns so many elements of a view as a vector. The same elements always give an equal tensor."""
    return replace(view, shape=(size,), strides=(stride if size > 1 else 0,), offset=view.offset + start * stride)


def _slices(item: Map, size: int) -> list[Map]:
    return [
        _with_views(item, lambda view, start=start: _line(view, size, view.strides[0], start))  # type: ignore[misc]
        for start in range(0, item.shape[0], size)
    ]


class _LoopFusion:
    """Rewrites one loop. The work that can be fused is kept as maps over vectors, and all else as it is."""

    def __init__(self, program: Program, loop: Loop) -> None:
        self._program, self._loop = program, loop
        self._unstored = Unstored({}, {})
        self._written = {tensor.buffer for tensor in loop.outputs}
        self._transposes: dict[Tensor, Map] = {}
        self._vectors: set[Instruction] = set()  # the maps over vectors
        self._launches: list[Instruction] = []
        self._place_of_view: dict[Tensor, int] = {}  # the launch that stores it
        self._last_writer: dict[Buffer, int] = {}

    def instructions(self, wanted: set[Buffer]) -> list[Instruction]:
        """Returns the loop with what must run before and after it. Later instructions read the `wanted` buffers."""
        body = [self._over_vectors(item) or item for item in self._loop.body]
        shifts = self._absorb_shifts(body)
        for item in self._cut_into_gates([item for item in body if item not in shifts]):
            self._place(item)
        # A shift that others need is made for all frames at once.
        after = [shift for shift in shifts if shift.outputs[0].buffer in wanted]
        # Whatever is loaded from memory must be stored, but what is loaded does not depend on what is stored.
        loaded = {tensor.buffer for item in [self._built(set()), *after] for tensor in item.inputs}
        return [*self._transposes.values(), self._built(wanted | loaded), *after]

    def _over_vectors(self, item: Instruction) -> Map | None:
        """Returns a map, or a product with a vector, as a map over vectors if it can be one."""
        if isinstance(item, MatMul) and item.product.shape[1] == 1:
            product = self._program.temporary(item.product.shape, item.product.axis)
            epilogue, view, _ = item.as_epilogue()
            stores = epilogue.with_loads_replaced(lambda x: replace(x, buffer=product.buffer) if x == view else x)
            if flat := self._flattened(Map(stores, item.origin)):
                self._unstored.products[product.buffer] = Factors(self._by_rows(item), item.factors[1])
            return flat
        return self._flattened(item) if isinstance(item, Map) else None

    def _flattened(self, item: Map) -> Map | None:
        views = item.inputs + item.outputs
        space = collapse(views, has_frames=False, least_rank=1)
        if len(space.sizes) > 1:
            return None
        strides = dict(zip(views, space.strides, strict=True))
        flat = _with_views(item, lambda view: _line(self._program.adopt(view), space.sizes[0], strides[view][0]))
        self._vectors.add(flat)
        return flat

    def _by_rows(self, item: MatMul) -> Tensor:
        """Returns a product's weights with each row contiguous, which may take a copy before the loop."""
        weights = item.factors[0]
        if item.transposed[0] or 1 in weights.shape:
            return weights
        if weights not in self._transposes:
            copy = self._program.temporary(weights.shape[::-1], None)
            copy.buffer.name = item.origin
            self._transposes[weights] = Map({copy: Step("copy", (weights.transpose((1, 0)),))}, item.origin)
        return self._transposes[weights].outputs[0]

    def _absorb_shifts(self, body: list[Instruction]) -> list[Instruction]:
        """Returns the shifts that their readers will do for themselves."""
        needed_in_memory = {tensor.buffer for item in body if item not in self._vectors for tensor in item.inputs}
        shifts = [
            item
            for item in body
            if item.op is Op.SHIFT
            and item.outputs[0].buffer not in needed_in_memory
            and Shift(*item.inputs).boundary.buffer not in self._written
        ]
        self._unstored.shifts.update({item.outputs[0].buffer: Shift(*item.inputs) for item in shifts})
        return shifts

    def _cut_into_gates(self, body: list[Instruction]) -> list[Instruction]:
        """Cuts each map into slices of the size in which others read or write its buffers, so that all can merge."""
        while True:
            sizes: dict[Buffer, set[int]] = defaultdict(set)
            for item in body:
                for view in self._exchanged(item):
                    sizes[view.buffer].add(view.size)
            pieces = [piece for item in body for piece in self._cut(item, sizes)]
            if len(pieces) == len(body):
                return body
            body = pieces

    def _exchanged(self, item: Instruction) -> list[Tensor]:
        """Returns the views through which a map over vectors passes elements to or from others in the same step."""
        views = item.inputs + item.outputs if item in self._vectors else []
        passed = (view for view in views if view.buffer in self._written and view.buffer not in self._unstored.shifts)
        return [view for view in passed if view.strides[0]]

    def _cut(self, item: Instruction, sizes: dict[Buffer, set[int]]) -> list[Instruction]:
        whole = item.outputs[0].size
        found = {size for view in self._exchanged(item) for size in sizes[view.buffer]}
        fitting = [size for size in found if whole % size == 0 and 1 < whole // size <= MOST_PRODUCTS]
        if not (fitting and isinstance(item, Map)):
            return [item]
        pieces = _slices(item, min(fitting))
        self._vectors.update(pieces)
        return [*pieces]

    def _place(self, item: Instruction) -> None:
        """Merges a map over vectors into the first launch that can take it. Anything else is a further launch."""
        place = len(self._launches)
        if isinstance(item, Map) and item in self._vectors:
            for candidate in range(self._earliest(item.inputs), place):
                if merged := self._merged(self._launches[candidate], item):
                    place, self._launches[candidate] = candidate, merged
                    break
            self._place_of_view.update(dict.fromkeys(item.outputs, place))
        if place == len(self._launches):
            self._launches.append(item)
        for view in item.outputs:
            self._last_writer[view.buffer] = max(place, self._last_writer.get(view.buffer, 0))

    def _earliest(self, views: Iterable[Tensor]) -> int:
        """Returns the first launch that can read the views. In the one that stores a view, a thread has its element."""
        earliest = 0
        for view in views:
            if view in self._place_of_view:
                earliest = max(earliest, self._place_of_view[view])
            else:
                factors = self._unstored.products.get(view.buffer)
                earliest = max(earliest, self._last_writer.get((factors.vector if factors else view).buffer, -1) + 1)
        return earliest

    def _merged(self, first: Instruction, second: Map) -> Map | None:
        if not (isinstance(first, Map) and first in self._vectors and first.shape == second.shape):
            return None
        merged = Map(first.stores | second.with_loads_replaced(lambda view: first.stores.get(view, view)), first.origin)
        if (
            len(self._unstored.products_in(merged)) > MOST_PRODUCTS
            or len(merged.inputs + merged.outputs) > _MOST_OPERANDS
            or len(merged.steps) > _MOST_STEPS
        ):
            return None
        self._vectors.add(merged)
        return merged

    def _host_of_first(self) -> tuple[int, Instruction] | None:
        """Returns the launch that can do the first one's work for the next step, and the shift that leads there."""
        first = self._launches[0]
        if not (isinstance(first, Map) and first in self._vectors) or self._unstored.products_in(first):
            return None
        shifted = [view for view in first.inputs if view.buffer in self._unstored.shifts]
        buffers = {view.buffer for view in shifted}
        shifts = [item for item in self._loop.body if item.outputs[0].buffer in buffers]
        if len({shift.settings["offset"] for shift in shifts}) != 1:
            return None
        earliest = max(1, self._earliest(map(self._unstored.before_shift, shifted)))
        for place, host in enumerate(self._launches[earliest:], earliest):
            if host in self._vectors and host.outputs[0].shape == first.shape:
                return place, shifts[0]
        return None

    def _built(self, wanted: set[Buffer]) -> Loop:
        loop, unstored = self._loop, self._unstored
        body = [
            Phase(item, unstored, wanted) if isinstance(item, Map) and item in self._vectors else item
            for item in self._launches
        ]
        if not (found := self._host_of_first()):
            return Loop(body, loop.step_starts, forwards=loop.forwards)
        place, shift = found
        first, host = body[0], body[place]
        assert isinstance(first, Phase)
        assert isinstance(host, Phase)
        assert shift.axis is not None
        successors = self._program.table(shift.axis, "neighbours", -shift.settings["offset"])
        body[place] = Phase(host.work, unstored, wanted, ahead=Lookahead(first.work, successors))
        at_boundary = Map(first.work.with_loads_replaced(unstored.at_boundary), first.origin)
        opening = Phase(at_boundary, unstored, wanted, predecessors=Shift(*shift.inputs).neighbours)
        return OpenedLoop(opening, body[1:], loop.step_starts, forwards=loop.forwards)
