"""Python and the kernels agree on every structure and constant that they share."""

import re
from importlib import import_module

import pytest

from cntklite.backends.cpu.step_products import MAX_GATES
from cntklite.backends.cpu.structures import OPERAND
from cntklite.backends.cuda.compiler import KERNELS
from cntklite.backends.cuda.tasks import TASK_OPS
from cntklite.backends.shared import structures
from cntklite.backends.shared.geometry import SETTINGS
from cntklite.backends.shared.structures import SETTINGS_STRUCTURES, Structure
from cntklite.core.shape import MAX_RANK
from cntklite.core.types import CACHE_LINE
from cntklite.matrix.instructions import CONVOLUTIONS, MAX_MAP_OPERANDS, MAX_MAP_STEPS, Op
from cntklite.matrix.ops import REDUCTIONS
from tests.c_declarations import SOURCES, code, constant, fields, kernel_parameters
from tests.support import ROOT

PLANNERS = [
    import_module(f"cntklite.backends.cpu.{path.stem}") for path in ROOT.glob("cntklite/backends/cpu/[a-z]*.py")
]
NAMED = [value for module in (structures, *PLANNERS) for value in vars(module).values() if isinstance(value, Structure)]
WORDS = {"int64_t", "Index", "unsigned long long", "pointer"}
# The launches of these give each kernel its own choice of the settings.
OWN_CUDA_ARGUMENTS = {Op.GATHER, Op.LAMBDA_RANK, Op.SPARSE_OUTER, Op.UNIFORM, *TASK_OPS}


@pytest.mark.parametrize("structure", dict.fromkeys([*NAMED, *SETTINGS_STRUCTURES.values()]), ids=lambda s: s.name)
def test_a_structure_has_the_fields_that_its_source_declares(structure):
    kinds, names = zip(*fields(SOURCES[structure.file], structure.name), strict=True)
    assert names == structure.fields
    assert set(kinds) <= WORDS


def test_every_op_with_settings_has_a_structure():
    assert SETTINGS.keys() == {*SETTINGS_STRUCTURES, *CONVOLUTIONS}


def test_cuda_kernels_take_the_settings_in_the_same_order():
    kernels = {name: names for path in KERNELS.glob("*.cu") for name, names in kernel_parameters(path).items()}
    for op in SETTINGS_STRUCTURES.keys() - OWN_CUDA_ARGUMENTS:
        assert " ".join(SETTINGS_STRUCTURES[op].fields) in " ".join(kernels[op]), op


def test_values_go_by_name_and_none_may_be_missing_or_extra():
    assert OPERAND.words({"frame_stride": 3, "buffer": 1, "offset": 2}) == [1, 2, 3]
    with pytest.raises(KeyError):
        OPERAND.words({"length": 3, "buffer": 1, "offset": 2})
    with pytest.raises(TypeError):
        OPERAND.words({"frame_stride": 3, "buffer": 1, "offset": 2, "more": 4})


@pytest.mark.parametrize(
    ("file", "name", "value"),
    [
        ("kernels.h", "MAX_OPERANDS", MAX_MAP_OPERANDS + 2),
        ("kernels.h", "MAX_REGISTERS", MAX_MAP_STEPS + MAX_MAP_OPERANDS),
        ("kernels.h", "MAX_RANK", MAX_RANK + 1),
        ("kernels.h", "CACHE_LINE", CACHE_LINE),
        ("step_product.c", "MAX_GATES", MAX_GATES),
    ],
)
def test_a_constant_is_the_same(file, name, value):
    assert constant(SOURCES[file], name) == value


def test_reductions_are_numbered_alike():
    members = re.search(r"enum \{(.*?)\}", code(SOURCES["reductions.h"]))[1].lower().replace("product", "prod")
    assert tuple(re.findall(r"\w+", members)) == REDUCTIONS
