"""Writes the kernel for a map, or for a product and its epilogue.

Sizes and strides are arguments, so the same formulas on other shapes share a kernel, here and in the cache.
"""

from collections.abc import Mapping
from typing import NamedTuple

from cntklite.matrix.instructions import Map, Step
from cntklite.matrix.tensor import Tensor


class Tiling(NamedTuple):
    tile: int
    depth: int


LARGE_TILES, SMALL_TILES = Tiling(64, 16), Tiling(16, 128)


def _operand_parameters(count: int, rank: int) -> str:
    strides = [[f"Index x{number}_stride{dimension}" for dimension in range(rank)] for number in range(count)]
    return ",\n    ".join(", ".join([f"real *x{number}", *strides[number]]) for number in range(count))


def _statements(item: Map, loads: list[Tensor], rank: int, given: Mapping[Tensor, str]) -> str:
    """The map at the position (at0, at1, ...). Its operands are `loads` and then its outputs."""

    def element(number: int) -> str:
        offset = " + ".join(f"at{dimension} * x{number}_stride{dimension}" for dimension in range(rank))
        return f"x{number}[{offset}]"

    names: dict[Step | Tensor, str] = dict(given.items())
    lines = []
    for number, load in enumerate(loads):
        names[load] = f"load{number}"
        lines.append(f"real load{number} = {element(number)};")
    for number, step in enumerate(item.steps):
        names[step] = f"step{number}"
        arguments = ", ".join(names[term] for term in step.arguments)
        lines.append(f"real step{number} = formula_{step.formula}({arguments});")
    lines += [f"{element(number)} = {names[step]};" for number, step in enumerate(item.stores.values(), len(loads))]
    return "\n        ".join(lines)


def map_source(item: Map, rank: int) -> str:
    """It takes the elements in a frame, all sizes but the last, and each operand with its strides."""
    sizes = "".join(f" Index size{dimension}," for dimension in range(rank - 1))
    position = "".join(f"Index at{k} = rest % size{k}; rest /= size{k};\n        " for k in range(rank - 1))
    return f"""#include "map.cuh"

extern "C" __global__ void map(const Range *frames, Index frame_size,{sizes}
    {_operand_parameters(len(item.inputs) + len(item.outputs), rank)})
{{
    FOR_EACH(element, frames->begin * frame_size, frames->end * frame_size) {{
        Index rest = element;
        {position}Index at{rank - 1} = rest;
        {_statements(item, item.inputs, rank, {})}
    }}
}}
"""


def product_source(epilogue: Map, product: Tensor, loads: list[Tensor], tiling: Tiling) -> str:
    """`product` is the epilogue's view of the product, and `loads` are its other inputs."""
    return f"""#define TILE {tiling.tile}
#define DEPTH {tiling.depth}
#include "gemm.cuh"

extern "C" __global__ void product(const Range *frames, Index rows, Index columns, Index terms, Index sums_frames,
    const real *left, Index left_line_stride, Index left_term_stride,
    const real *right, Index right_line_stride, Index right_term_stride,
    {_operand_parameters(len(loads) + len(epilogue.outputs), 2)})
{{
    Range wanted = sums_frames ? Range{{0, columns}} : Range{{frames->begin * columns, frames->end * columns}};
    multiply({{left, left_line_stride, left_term_stride}}, {{right, right_line_stride, right_term_stride}},
             rows, wanted, sums_frames ? terms * frames->end : terms, [=](Index at0, Index at1, real value) {{
        {_statements(epilogue, loads, 2, {product: "value"})}
    }});
}}
"""
