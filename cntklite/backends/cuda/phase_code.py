"""Writes the kernel for a phase of a time step. Sizes and strides are compiled in, and only addresses are arguments."""

import math
from dataclasses import replace
from typing import NamedTuple

from cntklite.backends.cuda.codegen import formula_lines
from cntklite.backends.cuda.phases import Phase
from cntklite.core.types import INDEX
from cntklite.matrix.instructions import Map, Step
from cntklite.matrix.tensor import Buffer, Tensor

Names = dict[Step | Tensor, str]  # of values in the code

KERNEL_NAME = "phase"
_WIDEST_PACK_BYTES = 16


class Tile(NamedTuple):
    """The part of a step's vectors that a block makes at a time."""

    units: int
    frames: int

    def needed_for(self, units: int, frames: int) -> int:
        return math.ceil(units / self.units) * math.ceil(frames / self.frames)


TILES = Tile(16, 16), Tile(8, 16), Tile(4, 8), Tile(4, 4)


def tile_for(units: int, frames: int, multiprocessors: int) -> Tile:
    """Returns the largest tile that leaves few multiprocessors idle, since larger ones load each factor less often."""
    for tile in TILES:
        if tile.frames <= frames and 4 * tile.needed_for(units, frames) >= 3 * multiprocessors:
            return tile
    return TILES[-1]


class PhaseCode:
    """The `source` of a phase's kernel, and its `arguments` after the frames. A phase without products has no tile."""

    def __init__(self, phase: Phase, tile: Tile | None) -> None:
        self._phase, self._unstored = phase, phase.unstored
        self._pointers: dict[Buffer, str] = {}
        self.arguments: list[Tensor] = []
        self._lines: list[str] = []
        if phase.predecessors is not None:
            self._lines.append(f"is_real = is_real && {self._pointer(phase.predecessors)}[frame] == NO_FRAME;")
        # All loads come first, so that they are on their way while the products are made.
        names, names_ahead = self._loads(), self._loads_ahead()
        names |= self._products()
        self._store("is_real", phase.work, "frame", names)
        if phase.ahead:
            stores = phase.work.stores
            names_ahead |= {view: names[stores[source]] for view, source in phase.carried.items() if source in stores}
            self._store("next != NO_FRAME", phase.ahead.work, "next", names_ahead)
        parameters = ", ".join(map(self._parameter, self._pointers))
        body = "\n        ".join(self._lines)
        self.source = f"""{self._definitions(tile) if tile else ""}#include "recurrent.cuh"

extern "C" __global__ void __launch_bounds__(THREADS, sizeof(real) == 4 ? 2 : 1) {KERNEL_NAME}(const Range *frames,
    {parameters})
{{
    for_each_element(*frames, {phase.size}, [&](int unit, int frame, bool is_real{", Tile tile" if tile else ""}) {{
        {body}
    }});
}}
"""

    def _pointer(self, tensor: Tensor) -> str:
        """Returns the name of the parameter that points to the start of a tensor's buffer."""
        if tensor.buffer not in self._pointers:
            self._pointers[tensor.buffer] = f"x{len(self._pointers)}"
            self.arguments.append(replace(tensor, offset=0))
        return self._pointers[tensor.buffer]

    def _parameter(self, buffer: Buffer) -> str:
        return f"{'const Index' if buffer.dtype == INDEX else 'real'} *{self._pointers[buffer]}"

    def _vectors(self, view: Tensor) -> str:
        """Returns recurrent.cuh's Vectors for the buffer of a view, which may be that of a shift."""
        if shift := self._unstored.shifts.get(view.buffer):
            source, neighbours, boundary = map(self._pointer, shift)
            fields = f"{source}, {view.frame_stride}, true, {neighbours}, {boundary}, {shift.boundary.frame_stride}"
            return f"Vectors{{{fields}}}"
        return f"Vectors{{{self._pointer(view)}, {view.frame_stride}}}"

    def _element(self, view: Tensor, frame: str) -> str:
        return f"{self._vectors(view)}.of({frame})[{view.offset} + unit * {view.strides[0]}LL]"

    def _load(self, condition: str, element: str) -> str:
        name = f"load{len(self._lines)}"
        self._lines.append(f"real {name} = {condition} ? {element} : 0;")
        return name

    def _loads(self) -> Names:
        views = (view for view in self._phase.work.inputs if view.buffer not in self._unstored.products)
        return {view: self._load("is_real", self._element(view, "frame")) for view in views}

    def _loads_ahead(self) -> Names:
        """Loads the lookahead's inputs, but for those that this phase makes."""
        phase = self._phase
        if not phase.ahead:
            return {}
        self._lines.append(f"int next = is_real ? {self._pointer(phase.ahead.successors)}[frame] : NO_FRAME;")
        names: Names = {}
        for view in phase.ahead.work.inputs:
            if view not in phase.carried:
                names[view] = self._load("next != NO_FRAME", self._element(view, "next"))
            elif phase.carried[view] not in phase.work.stores:
                names[view] = self._load("is_real", self._element(phase.carried[view], "frame"))
        return names

    def _products(self) -> Names:
        if not self._phase.products:
            return {}
        for number, view in enumerate(self._phase.products):
            weights, vector = self._unstored.products[view.buffer]
            fields = f"{self._pointer(weights)} + {view.offset * vector.size}, {vector.size}, {self._vectors(vector)}"
            start = f"if (own_product() == {number})" if number else "Product"
            self._lines.append(f"{start} product = {{{fields}}};")
        self._lines += ["real products[PRODUCTS] = {};", "multiply(tile, product, products);"]
        return {view: f"products[{number}]" for number, view in enumerate(self._phase.products)}

    def _store(self, condition: str, work: Map, frame: str, names: Names) -> None:
        """Works out a map and stores what is wanted of it. A thread that fails the condition is done."""
        self._lines += [f"if (!({condition}))", "    return;", *formula_lines(work, names, f"{frame}_step")]
        for view, step in work.stores.items():
            if view in self._phase.outputs:
                self._lines.append(f"{self._element(view, frame)} = {names[step]};")

    def _definitions(self, tile: Tile) -> str:
        vectors = [self._unstored.products[view.buffer].vector for view in self._phase.products]
        widest = _WIDEST_PACK_BYTES // vectors[0].buffer.dtype.itemsize
        pack = widest if all(vector.size % widest == 0 for vector in vectors) else 1
        sizes = {"PRODUCTS": len(vectors), "UNITS": tile.units, "FRAMES": tile.frames, "PACK": pack}
        return "".join(f"#define {name} {size}\n" for name, size in sizes.items())
