"""Every kernel compiles with the real NVRTC, which needs no GPU."""

import itertools
from functools import reduce

import pytest

from cntklite.backends.cuda import codegen
from cntklite.backends.cuda.compiler import KERNELS, CompileError, Compiler, kernel_file
from cntklite.core.shape import MAX_RANK
from cntklite.core.types import PRECISIONS as DTYPES
from cntklite.matrix.instructions import FORMULAS, MAX_MAP_OPERANDS, Map, Step
from cntklite.matrix.program import Program
from tests.support import PRECISIONS

pytestmark = pytest.mark.gpu_tools


def sources():
    program = Program(DTYPES["float"])
    result, *loads = (program.temporary((2,), None) for _ in range(MAX_MAP_OPERANDS))
    every_formula = reduce(lambda x, name: Step(name, (x, *loads[1 : FORMULAS[name]])), FORMULAS, loads[0])
    formulas = Map({result: every_formula}, "")
    widest = Map({result: reduce(lambda a, b: Step("add", (a, b)), loads)}, "")
    yield from ((path.name, kernel_file(path.name)) for path in sorted(KERNELS.glob("*.cu")))
    yield "every-formula", codegen.map_source(formulas, 1)
    yield "largest-map", codegen.map_source(widest, MAX_RANK + 1)
    for tiling in (codegen.LARGE_TILES, codegen.SMALL_TILES):
        for name, epilogue in (("every-formula", formulas), ("largest", widest)):
            product, *others = epilogue.inputs
            yield f"product-{tiling.rows}-{name}", codegen.product_source(epilogue, product, others, tiling)
    for tiling, flag in itertools.product((codegen.LARGE_TILES, codegen.FLAT_TILES), (False, True)):
        product, *others = widest.inputs
        convolution = codegen.convolution_source(widest, product, others, tiling, is_back=flag)
        yield f"convolve-{tiling.rows}{'-back' * flag}", convolution
        yield f"correlate-{tiling.rows}{'-parts' * flag}", codegen.correlation_source(tiling, has_parts=flag)


@pytest.fixture(autouse=True)
def empty_cache(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))


@PRECISIONS
@pytest.mark.parametrize("architecture", ["sm_80", "sm_90"])
@pytest.mark.parametrize("source", [pytest.param(text, id=name) for name, text in sources()])
def test_it_compiles(source, architecture, precision):
    cubin, elf_machine_of_cuda = Compiler(architecture).cubin(source, precision), 190
    assert (cubin[:4], cubin[18]) == (b"\x7fELF", elf_machine_of_cuda)


def test_a_card_that_is_too_old_is_named():
    with pytest.raises(CompileError, match="cannot compile for sm_35"):
        Compiler("sm_35").cubin(kernel_file("frames.cu"), "float")
