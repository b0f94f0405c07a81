"""What cannot be loaded is refused by name, quickly and cleanly."""

import os
import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import cntklite
from cntklite import CntkError
from cntklite.formats.protobuf import dictionary
from cntklite.formats.protobuf.dictionary import Shape
from tests.formats.protobuf.writing import MODELS, encoded, function, model, parameter, variable
from tests.support import DATA, write
from tools.fuzz.damage_protobuf import check

X = variable("x", (2,))
VAST_PADDING = {"paddingHead": [2**30], "paddingFoot": [0], "paddingMode": 0, "paddingConstantValue": 0.0}


def refused(path, message):
    with pytest.raises(CntkError, match=re.escape(message)) as caught:
        cntklite.load_model(path)
    assert str(caught.value).startswith(f"{path}: ")


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("user_function.model", "node 'signs' is the user-defined function 'Binarize'"),
        ("coverage/saved_as_onnx.onnx", "an ONNX model, not one in CNTK's formats. ONNX Runtime"),
        ("coverage/double_checkpoint.model.ckp", "a Trainer's state, not a model"),
    ],
)
def test_files_that_cntk_saved(name, message):
    refused(MODELS / name, message)


def block(uid, root, **arguments):
    inside = {"block_function_composite": {"root": root}, "block_function_op_name": "Layer"}
    keys = {"keys": list(arguments), "values": list(arguments.values())}
    return function(uid, "Block") | inside | {f"block_function_composite_arguments_map_{k}": v for k, v in keys.items()}


@pytest.mark.parametrize(
    ("variables", "functions", "message"),
    [
        ([X], [function("z", "LatticeSequenceWithSoftmax", "x")], "'z' (LatticeSequenceWithSoftmax): this operation"),
        ([X], [function("z", 200, "x")], "node 'z' (number 200): this operation is not supported"),
        ([X], [function("z", "Tanh", "x", slope=2.0)], "node 'z' (Tanh): its attribute 'slope' is unknown"),
        ([X], [function("z", "Plus", "x")], "node 'z' (Plus): the model is truncated or damaged: it has 1 inputs"),
        ([X], [function("z", "Tanh", "y")], "a variable 'y' that it does not have"),
        ([X], [function("z", "Tanh", "z_Output_0")], "'z' depends on itself"),
        ([X], [block("z", "z")], "'z' depends on itself"),
        ([X, X], [function("z", "Tanh", "x")], "it lists 'x' twice"),
        ([X], [function("z", "Dropout", "x", dropoutRate="half")], "expected a number in the entry 'dropoutRate'"),
        ([variable("x", (-2,), 4)], [function("z", "Tanh", "x")], "'x' (Input): it is a placeholder that was saved"),
        ([variable("W", (3,), 2, value=np.zeros(3, np.int8))], [function("z", "Tanh", "W")], "int8 weights"),
        ([parameter("W", [1, 2]) | {"shape": Shape([2**30])}], [function("z", "Tanh", "W")], "that of its value [2]"),
        ([X], [function("z", "Pad", "x", **VAST_PADDING)], "past the limit"),
    ],
)  # fmt: skip
def test_graphs(variables, functions, message):
    refused(model(variables, *functions), message)


def test_a_newer_version():
    refused(model([X], function("z", "Tanh", "x"), version=4), "protobuf format version 4; expected at most 3")


def test_another_dictionary():
    refused(write("other", encoded({"epoch": 3})), "a dictionary that CNTK saved, but not a model")


def test_deep_nesting():
    def wrapped(tag, data):
        return bytes([tag, 0x80 | len(data) % 128, 0x80 | len(data) // 128 % 128, len(data) // 128**2]) + data

    data = b""
    for _ in range(1000):  # a dictionary in a value in an entry
        data = wrapped(0x12, wrapped(0x12, wrapped(0x62, data)))
    refused(write("deep.model", b"\x08\x02" + data), "nested too deeply")


def test_too_many_entries(monkeypatch):
    monkeypatch.setattr(dictionary, "MAX_VALUES", 100)
    refused(MODELS / "zoo/small_convnet.model", "past the limit of 100 entries")


def test_a_file_too_large_for_protobuf_is_not_read():
    os.truncate(path := write("vast.model", b"\x08\x02\x12"), 2**31)
    refused(path, "past protobuf's limit")


def test_the_form_of_files_over_2_gb():
    weights = [parameter("W", [[1, 2], [3, 4]]), X, parameter("b", [10, 20])]
    steps = function("product", "Times", "W", "x", outputRank=1), function("z", "Plus", "product_Output_0", "b")
    data = model(weights, *steps, is_large=True).read_bytes()
    assert cntklite.load_model("made.model").evaluate([[1.0, 1.0]])["z"].tolist() == [[14, 26]]
    refused(write("longer.model", data + b"\0"), "1 bytes follow its last array")
    for length in (4, 9, len(data) - 30, len(data) - 1):
        refused(write("cut.model", data[:length]), "truncated or damaged")


def test_damaged_copies_give_a_model_or_a_clean_error():
    names = "coverage/reshaping", "zoo/small_convnet", "coverage/older_operations", "zoo/rnn_stacks"
    outcomes, _ = check([MODELS / f"{name}.model" for name in names], range(80), Path("damaged"), measures=False)
    assert outcomes.keys() <= {"refused", "loaded", "evaluated"}
    assert min(outcomes["refused"], outcomes["evaluated"]) > 5


def test_only_a_protobuf_model_imports_the_library():
    code = "import sys, cntklite; cntklite.load_model(sys.argv[1]); sys.exit('google.protobuf' in sys.modules)"
    subprocess.run([sys.executable, "-c", code, DATA / "simple-double.dnn"], check=True)
