"""Writes the kernels for a convolution with its epilogue, and for its weights' gradient."""

from cntklite.backends.cuda.codegen import Tiling, operand_parameters, statements
from cntklite.matrix.instructions import Map
from cntklite.matrix.tensor import Tensor

FLAT_TILES = Tiling(16, 64, 32)  # for convolutions, which have many places but may have few maps


def convolution_source(epilogue: Map, product: Tensor, loads: list[Tensor], tiling: Tiling, *, is_back: bool) -> str:
    """Returns a convolution's kernel, as a product whose rows are the result's channels and whose columns are its
    pixels.
    """
    return f"""{tiling.including("convolution.cuh")}

extern "C" __global__ void convolve(const Range *frames, const real *image, const real *weights, Convolution sizes,
    {operand_parameters(len(loads) + len(epilogue.outputs), 2)})
{{
    convolve_patches<{str(is_back).lower()}>(*frames, sizes, image, weights, [=](Index at0, Index at1, real value) {{
        {statements(epilogue, loads, 2, {product: "value"})}
    }});
}}
"""


def correlation_source(tiling: Tiling, *, has_parts: bool) -> str:
    """Returns the kernel for a convolution's weight gradient.

    Its partial sums are doubles, as `reduce_parts` takes them.
    """
    return f"""{tiling.including("convolution.cuh")}

extern "C" __global__ void correlate(const Range *frames, const real *image, const real *maps,
    {"double" if has_parts else "real"} *results, Convolution sizes, Index parts)
{{
    correlate_patches(*frames, sizes, image, maps, results, parts);
}}
"""
