"""Writes the kernel for a phase of a time step. Sizes and strides are arguments, so layers of any size share it."""

import math
from dataclasses import replace
from typing import NamedTuple

from cntklite.backends.cuda.codegen import formula_lines
from cntklite.backends.cuda.phases import Phase
from cntklite.matrix.instructions import Map, Step
from cntklite.matrix.tensor import Tensor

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
        self._parameters: list[str] = []
        self.arguments: list[Tensor | int] = []
        self._lines: list[str] = []
        units = self._argument("Index ", phase.size)
        if phase.predecessors is not None:
            self._lines.append(f"is_real = is_real && {self._table(phase.predecessors)}[frame] == NO_FRAME;")
        # All loads come first, so that they are on their way while the products are made.
        names, names_ahead = self._loads(), self._loads_ahead()
        names |= self._products()
        self._store("is_real", phase.work, "frame", names)
        if phase.ahead:
            stores = phase.work.stores
            names_ahead |= {view: names[stores[source]] for view, source in phase.carried.items() if source in stores}
            self._store("next != NO_FRAME", phase.ahead.work, "next", names_ahead)
        parameters, body = ",\n    ".join(self._parameters), "\n        ".join(self._lines)
        self.source = f"""{self._definitions(tile) if tile else ""}#include "recurrent.cuh"

extern "C" __global__ void __launch_bounds__(THREADS, sizeof(real) == 4 ? 2 : 1) {KERNEL_NAME}(const Range *frames,
    {parameters})
{{
    for_each_element(*frames, {units}, [&](Index unit, Index frame, bool is_real{", Tile tile" if tile else ""}) {{
        {body}
    }});
}}
"""

    def _argument(self, kind: str, value: Tensor | int) -> str:
        name = f"x{len(self.arguments)}"
        self._parameters.append(kind + name)
        self.arguments.append(value)
        return name

    def _element(self, view: Tensor, frame: str) -> str:
        data = self._argument("real *", view)
        stride, frame_stride = (self._argument("Index ", each) for each in (view.strides[0], view.frame_stride))
        return f"{data}[unit * {stride} + {frame} * {frame_stride}]"

    def _vectors(self, view: Tensor) -> str:
        """Returns recurrent.cuh's Vectors for a view, which may be of a shift."""
        if shift := self._unstored.shifts.get(view.buffer):
            boundary = replace(shift.boundary, offset=view.offset)
            values = self._unstored.before_shift(view), view.frame_stride, shift.neighbours, boundary
            fields: list[Tensor | int] = [*values, boundary.frame_stride]
        else:
            fields = [view, view.frame_stride, 0, 0, 0]
        kinds = "const real *", "Index ", "const Index *", "const real *", "Index "
        return f"Vectors{{{', '.join(map(self._argument, kinds, fields))}}}"

    def _table(self, table: Tensor) -> str:
        return self._argument("const Index *", table)

    def _load(self, condition: str, element: str) -> str:
        name = f"load{len(self._lines)}"
        self._lines.append(f"real {name} = {condition} ? {element} : 0;")
        return name

    def _loads(self) -> Names:
        names: Names = {}
        for view in self._phase.work.inputs:
            if view.buffer in self._unstored.shifts:
                vectors, stride = self._vectors(view), self._argument("Index ", view.strides[0])
                names[view] = self._load("is_real", f"{vectors}.of(frame)[unit * {stride}]")
            elif view.buffer not in self._unstored.products:
                names[view] = self._load("is_real", self._element(view, "frame"))
        return names

    def _loads_ahead(self) -> Names:
        """Loads the lookahead's inputs, but for those that this phase makes."""
        phase = self._phase
        if not phase.ahead:
            return {}
        self._lines.append(f"Index next = is_real ? {self._table(phase.ahead.successors)}[frame] : NO_FRAME;")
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
        self._lines.append("Product product = {};")
        for number, view in enumerate(self._phase.products):
            weights, vector = self._unstored.products[view.buffer]
            rows = self._argument("const real *", replace(weights, offset=view.offset * vector.size))
            fields = f"{rows}, {self._argument('Index ', vector.size)}, {self._vectors(vector)}"
            self._lines += [f"if (own_product() == {number})", f"    product = {{{fields}}};"]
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
