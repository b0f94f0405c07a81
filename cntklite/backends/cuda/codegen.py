"""Writes the code of a map's formulas, and the kernel for a product and its epilogue.

Sizes and strides are arguments, so the same formulas on other shapes share a kernel, here and in the cache.
"""

import math
from collections.abc import Mapping
from typing import NamedTuple

from cntklite.matrix.instructions import Map, Step
from cntklite.matrix.tensor import Tensor

MOST_SHARED_TILES = 1024  # whose sums several blocks share; each needs a counter


class Tiling(NamedTuple):
    """How a matrix product is cut into tiles for blocks and threads. gemm.cuh explains each field."""

    rows: int
    columns: int
    depth: int

    def tiles(self, rows: int, columns: int) -> int:
        return math.ceil(rows / self.rows) * math.ceil(columns / self.columns)

    def including(self, header: str) -> str:
        constants = self._asdict() | {"most_shared_tiles": MOST_SHARED_TILES}
        sizes = "".join(f"#define {name.upper()} {size}\n" for name, size in constants.items())
        return f'{sizes}#include "{header}"'


LARGE_TILES, SMALL_TILES = Tiling(64, 64, 16), Tiling(16, 16, 128)


def operand_parameters(count: int, rank: int) -> str:
    strides = [[f"Index x{number}_stride{dimension}" for dimension in range(rank)] for number in range(count)]
    return ",\n    ".join(", ".join([f"real *x{number}", *strides[number]]) for number in range(count))


def formula_lines(item: Map, names: dict[Step | Tensor, str], prefix: str = "step") -> list[str]:
    """Returns the code of a map's steps, given the `names` of its inputs. It adds the steps' own names to those."""
    lines = []
    for number, step in enumerate(item.steps):
        names[step] = f"{prefix}{number}"
        arguments = ", ".join(names[term] for term in step.arguments)
        lines.append(f"real {names[step]} = formula_{step.formula}({arguments});")
    return lines


def statements(item: Map, loads: list[Tensor], rank: int, given: Mapping[Tensor, str]) -> str:
    """Returns the code of a map at the position (at0, at1, ...). Its operands are `loads` and then its outputs."""

    def element(number: int) -> str:
        offset = " + ".join(f"at{dimension} * x{number}_stride{dimension}" for dimension in range(rank))
        return f"x{number}[{offset}]"

    names: dict[Step | Tensor, str] = dict(given.items())
    lines = []
    for number, load in enumerate(loads):
        names[load] = f"load{number}"
        lines.append(f"real load{number} = {element(number)};")
    lines += formula_lines(item, names)
    lines += [f"{element(number)} = {names[step]};" for number, step in enumerate(item.stores.values(), len(loads))]
    return "\n        ".join(lines)


def product_source(epilogue: Map, product: Tensor, loads: list[Tensor], tiling: Tiling) -> str:
    """Returns a product's kernel. `product` is the epilogue's view of the product, and `loads` are its other inputs."""
    return f"""{tiling.including("gemm.cuh")}

extern "C" __global__ void product(const Range *frames, Index rows, Index columns, Index terms, Index sums_frames,
    Parts parts,
    const real *left, Index left_line_stride, Index left_term_stride,
    const real *right, Index right_line_stride, Index right_term_stride,
    {operand_parameters(len(loads) + len(epilogue.outputs), 2)})
{{
    Range wanted = sums_frames ? Range{{0, columns}} : Range{{frames->begin * columns, frames->end * columns}};
    multiply({{left, left_line_stride, left_term_stride}}, {{right, right_line_stride, right_term_stride}},
             rows, wanted, sums_frames ? terms * frames->end : terms, parts, [=](Index at0, Index at1, real value) {{
        {statements(epilogue, loads, 2, {product: "value"})}
    }});
}}
"""
