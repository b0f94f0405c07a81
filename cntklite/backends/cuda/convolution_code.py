"""Writes the kernels for a convolution with its epilogue, and for its weights' gradient."""

from cntklite.backends.cuda.codegen import MOST_SHARED_TILES, formula_lines, operand_parameters
from cntklite.backends.cuda.convolution_plan import Problem, Tiling
from cntklite.matrix.instructions import Map, Step
from cntklite.matrix.tensor import Tensor

# A launch with this many multiply-adds gets a kernel of its own, with its sizes as constants. Smaller ones share
# kernels, since constants save only a tenth of the instructions, and compiling takes half a second.
OWN_KERNEL_WORK = 2**25


def _heading(problem: Problem, tiling: Tiling, header: str, **more: int) -> str:
    offset = "int" if problem.geometry.is_narrow(problem.frames, problem.dtype) else "long long"
    constants = {**tiling._asdict(), "rank": len(problem.geometry.axes), "channel_run": problem.channel_run, **more}
    declarations = "".join(f"const unsigned {name.upper()} = {value};\n" for name, value in constants.items())
    return f'{declarations}typedef unsigned {offset} Offset;\ntypedef {offset} SignedOffset;\n#include "{header}"'


def _sizes(problem: Problem) -> str:
    geometry = problem.geometry
    if problem.frames * geometry.places * geometry.entries * geometry.rows * geometry.groups < OWN_KERNEL_WORK:
        return "given_sizes"
    return f"Convolution{{{', '.join(map(str, geometry.words))}}}"


def convolution_source(problem: Problem, tiling: Tiling, epilogue: Map, product: Tensor, loads: list[Tensor]) -> str:
    """Returns a convolution's kernel. The epilogue's inputs are `product`, its view of the result, and `loads`."""

    def element(number: int) -> str:
        return f"x{number}[channel * x{number}_stride0 + pixel * x{number}_stride1]"

    names: dict[Step | Tensor, str] = {load: f"loaded[{number}]" for number, load in enumerate(loads)}
    names[product] = "value"
    loading = [f"{names[load]} = {element(number)};" for number, load in enumerate(loads)]
    finishing = formula_lines(epilogue, names)
    finishing += [f"{element(at)} = {names[step]};" for at, step in enumerate(epilogue.stores.values(), len(loads))]
    return f"""{_heading(problem, tiling, "convolution.cuh")}

extern "C" __global__ void __launch_bounds__(THREADS) convolve(const Range *frames, const real *image,
    const real *weights, Convolution given_sizes, {operand_parameters(len(loads) + len(epilogue.outputs), 2)})
{{
    auto load = [=](Index channel, Index pixel, real *loaded) {{ {" ".join(loading)} }};
    auto finish = [=](Index channel, Index pixel, real value, const real *loaded) {{ {" ".join(finishing)} }};
    convolve_patches<{len(loads)}>(*frames, {_sizes(problem)}, image, weights, load, finish);
}}
"""


def correlation_source(problem: Problem, tiling: Tiling) -> str:
    """Returns the kernel for the gradient of a convolution's weights."""
    heading = _heading(problem, tiling, "correlation.cuh", map_run=problem.map_run, most_shared_tiles=MOST_SHARED_TILES)
    return f"""{heading}

extern "C" __global__ void __launch_bounds__(THREADS) correlate(const Range *frames, const real *image,
    const real *maps, real *gradient, real *partial, Convolution given_sizes, Index parts)
{{
    correlate_patches(*frames, {_sizes(problem)}, image, maps, gradient, partial, parts);
}}
"""
