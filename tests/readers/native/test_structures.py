import ctypes
from pathlib import Path

import pytest

from cntklite.readers.native import structures
from tests import c_declarations

FOLDER = Path(structures.__file__).parent
STRUCTURES = {
    "Cursor": "text.h", "Labels": "table.c", "Table": "table.c", "TextStream": "text_format.c",
    "TextRows": "text_format.c", "LibSVMRows": "libsvm.c", "Swaps": "shuffle.c", "Resize": "resize.c",
}  # fmt: skip
CONSTANTS = {
    "OVERHANG": "text.h", "SPARE_VALUES": "lanes.h", "UNUSED": "table.c", "NO_DELIMITER": "table.c",
    "NO_ID": "text_format.c", "WEIGHT_BITS": "resize.c", "STATE_BYTES": "mlf.c", "FRAME_TIME": "mlf.c",
}  # fmt: skip
KINDS = {ctypes.c_int64: "int64_t", ctypes.c_char_p: "pointer", ctypes.c_void_p: "pointer"}


def test_everything_that_is_shared_is_compared():
    assert {name for name in vars(structures) if name[0].isupper()} == {"Structure", *STRUCTURES, *CONSTANTS}


@pytest.mark.parametrize("name", STRUCTURES)
def test_python_and_c_have_the_same_fields(name):
    structure = getattr(structures, name)
    declared = [(KINDS[kind], field) for field, kind in structure._fields_]
    assert declared == c_declarations.fields(FOLDER / STRUCTURES[name], name)
    with pytest.raises(AttributeError):
        structure(misspelt=1)


@pytest.mark.parametrize("name", CONSTANTS)
def test_python_and_c_have_the_same_constants(name):
    assert getattr(structures, name) == c_declarations.constant(FOLDER / CONSTANTS[name], name)
