"""Files as each version of CNTK wrote them. The payloads are spelled out here, apart from the code that saves."""

import math
import struct

import numpy as np
import pytest

import cntklite
from cntklite import CntkError, formats
from tests.support import flat, write

EVERY_VERSION = pytest.mark.parametrize("version", range(1, 32))
CODES = {"half": "e", "float": "f", "double": "d"}


def text(*words):
    return "".join(f"{word}\0" for word in words).encode("utf-16-le")


def pack(codes, *values):
    return struct.pack(f"<{codes}", *values)


def shape(*sizes):
    return pack(f"{len(sizes) + 1}I", len(sizes), *sizes)


def names(members):
    return pack("Q", len(members)) + text(*members)


class OldFile:
    def __init__(self, version, precision="float"):
        self.version, self.precision, self.real = version, precision, CODES[precision]
        self.nodes, self.relations = [], []

    def since(self, version, new, old=b""):
        return new if self.version >= version else old

    def node(self, operation, name, inputs="", payload=b"", precision=None):
        self.nodes.append(self.since(7, text(precision or self.precision)) + text(operation, name) + payload)
        self.relations.append(text(name) + names(inputs.split()))

    def input(self, name, *sizes, layout=None, rows=0):
        axis = self.since(8, pack("I", 1) + text("")) + self.since(10, pack("f", 0))
        self.node("InputValue", name, payload=pack("QQ", rows, 0) + (layout or shape(*sizes)) + axis)

    def parameter(self, name, values, *sizes, matrix=None, precision=None):
        code, count = CODES[precision or self.precision], math.prod(sizes)
        header = text("BMAT") + pack("Q", struct.calcsize(code)) + text("unnamed")
        matrix = matrix or b"d" + header + pack(f"iQQ{count}{code}", 0, sizes[0], count // sizes[0], *values)
        old = pack("?QQ", True, *sizes) if len(sizes) == 2 else pack("?QQ", True, 0, 1) + shape(*sizes)
        payload = self.since(3, pack("f", 1) + shape(*sizes), old) + matrix + text("EMAT")
        self.node("LearnableParameter", name, payload=payload, precision=precision)

    def times(self, name, inputs):
        self.node("Times", name, inputs, self.since(3, pack("Q", 1)) + self.since(12, pack("i", -1)))

    def delay(self, operation, name, source, size, initial):
        sizes = self.since(4, shape(size), pack("QQ", size, 0))
        self.node(operation, name, source, pack("i", 1) + sizes + self.since(2, pack(self.real, initial)))

    def windows(self, kernel, maps, stride, kind):
        settings = shape(*kernel) + shape(maps) + shape(*stride) + pack("Q?Q?", 1, True, 1, False) + shape(0) * 2
        flags = self.since(9, b"\0") + self.since(20, shape(0)) + self.since(21, b"\0") + self.since(23, b"\0")
        return settings + pack("iiQ", kind, 1, 0) + flags

    def write(self, roots=b""):
        header = text("BCN") + self.since(2, text("BVersion") + pack("Q", self.version) + text("EVersion"))
        nodes = pack("Q", len(self.nodes)) + text("BNodeList") + b"".join(self.nodes) + text("ENodeList")
        relations = text("BRelation") + b"".join(self.relations) + text("ERelation")
        return write("old.dnn", header + nodes + relations + text("BRootNodes") + roots + text("ERootNodes", "ECN"))

    def results(self, inputs, *outputs):
        """They must be the same after the model is saved in today's format."""
        model = cntklite.load_model(self.write())
        model.save("new.dnn")
        old, new = (each.evaluate(inputs, outputs) for each in (model, cntklite.load_model("new.dnn")))
        assert all(np.array_equal(flat(old[name]), flat(new[name])) for name in outputs)
        return [flat(old[name]).tolist() for name in outputs]


@EVERY_VERSION
@pytest.mark.parametrize("precision", ["float", "double"])
def test_products_and_delays(version, precision):
    """The delay comes before any matrix, which is all that tells the precision before version 7."""
    file = OldFile(version, precision)
    file.delay("Delay", "d", "x", 2, 0.5)
    file.input("x", 2)
    file.parameter("W", [1, 2, 3, 4], 2, 2)
    file.times("t", "W x")
    file.node("Plus", "y", "t d")
    initial = 0.5 if version >= 2 else 0.1
    (y,) = file.results({"x": [np.array([[1.0, 10], [0, 0]])]}, "y")
    assert y == pytest.approx([31 + initial, 42 + initial, 1, 10])
    assert cntklite.load_model("old.dnn").precision == precision
    assert formats.load(file.write()).version == version


@EVERY_VERSION
def test_shape_nodes(version):
    file = OldFile(version)
    file.input("x", 2, 3)
    axes = file.since(25, pack("iiQQQ", 0, 0, 2, 1, 0), file.since(3, pack("ii", 1, 2)))
    file.node("Transpose", "swapped", "x", axes)
    cut = file.since(22, pack("i", 1)) + pack("qq", 1, 2) + file.since(3, pack("i", 1)) + file.since(27, pack("i", 1))
    file.node("RowSlice", "cut", "swapped", cut)
    file.node("RowStack", "stacked", "cut swapped", file.since(3, pack("i", 1)))
    total = file.since(27, pack("i", 1)) + pack("i", 2) + text("Plus") + file.since(24, pack("?", True))
    file.node("ReduceElements", "sums", "stacked", total)
    file.node("Reshape", "flat", "sums", pack("ii", 0, 0) + shape(0))
    file.node("RowRepeat", "twice", "flat", pack("Q", 2))
    file.node("LegacyReshape", "image", "twice", pack("Q", 10) + pack("QQQ", 5, 1, 2))
    file.node("Dropout", "y", "image", file.since(16, pack("QQ", 5, 6)))
    assert file.results({"x": np.arange(6.0).reshape(1, 3, 2)}, "y") == [[5, 9, 1, 5, 9] * 2]
    model = cntklite.load_model("old.dnn")
    assert (model["sums"].shape, model["y"].shape) == ((5, 1), (2, 5, 1))


@EVERY_VERSION
def test_image_nodes(version):
    file = OldFile(version)
    file.input("x", 3, 2, 1)
    file.parameter("W", [1, 10], 1, 2)
    new = file.windows((2, 1, 1), 1, (1, 1, 1), 0) + b"\0" + file.since(18, shape(1))
    file.node("Convolution", "c", "W x", file.since(5, new, pack("QQQQII?Q", 2, 1, 1, 1, 1, 1, False, 0)))
    file.node("MaxPooling", "largest", "c", pack("IIQQQ", 2, 1, 1, 1, 1))
    if version >= 5:
        file.node("Pooling", "mean", "c", file.windows((1, 2, 1), 1, (1, 1, 1), 2))
    else:
        file.node("AveragePooling", "mean", "c", pack("IIQQQ", 1, 1, 2, 1, 1))
    file.parameter("corners", [0, 0, 16, 0], 4, 1)
    file.node("ROIPooling", "region", "c corners", shape(1, 1) + file.since(26, pack("id", 1, 1 / 16)))
    results = file.results({"x": np.arange(6.0).reshape(1, 1, 2, 3)}, "c", "largest", "mean", "region")
    assert results == [[10, 21, 43, 54], [21, 54], [26.5, 37.5], [21]]


@EVERY_VERSION
def test_batch_normalization(version):
    """Before 13 the fifth input is 1 / the deviation, and before 19 there is no sixth."""
    file = OldFile(version)
    file.input("x", 1)
    for name, value in {"scale": 3, "bias": 1, "mean": 2, "spread": 4 if version >= 13 else 0.5, "count": 9}.items():
        file.parameter(name, [value], 1, 1)
    count = pack("?", False) if version == 19 else pack("Q", 9)
    start = file.since(6, pack("?dd", False, 0, 0), pack("ii??d", 0x10004, 0x10004, False, False, 0))
    inputs = "x scale bias mean spread" + " count" * (version >= 19)
    file.node("BatchNormalization", "y", inputs, start + pack("i", 1) + count + pack("d?", 0, True))
    assert file.results({"x": np.array([[8.0]])}, "y") == [[10]]


@EVERY_VERSION
def test_sequence_nodes(version):
    """Before 14 the stack takes its input first, and has other names for itself and its cells."""
    file = OldFile(version)
    file.input("x", 1)
    file.parameter("W", [2, 1, 0, 0], 1, 4)
    cell = file.since(14, text("rnnReLU") + pack("i", -1), text("RNN_RELU"))
    operation, inputs = ("OptimizedRNNStack", "W x") if version >= 14 else ("RNN", "x W")
    file.node(operation, "h", inputs, pack("QQQ", 0, 1, 1) + cell)
    file.node("ReconcileMBLayout", "aligned", "h x")
    file.node("Where", "steps", "x", file.since(11, text("chosen")))
    file.node("PackedIndex", "columns", "aligned steps")
    file.node("GatherPacked", "y", "columns aligned")
    assert file.results({"x": [np.array([[1.0], [0], [1]])]}, "y") == [[2, 4]]


@pytest.mark.parametrize("operation", ["Scale", "RowElementTimes", "ColumnElementTimes"])
def test_old_names_of_the_elementwise_product(operation):
    file = OldFile(1)
    file.input("x", 2)
    file.parameter("factor", [3], 1, 1)
    file.node(operation, "y", "factor x")
    assert file.results({"x": np.array([[1.0, 2]])}, "y") == [[3, 6]]


@pytest.mark.parametrize(("rows", "expected"), [(0, (2, 4, 3)), (24, (2, 4, 3)), (7, (7,))])
def test_an_input_with_the_image_layout_of_2015(rows, expected):
    file = OldFile(1)
    file.input("x", layout=pack("QQQ", 4, 3, 2), rows=rows)
    assert cntklite.load_model(file.write())["x"].shape == expected


@pytest.mark.parametrize("codes", ["IQ", "QQ"], ids=["Windows", "Linux"])
def test_the_dropout_seed_of_version_16_has_its_platforms_width(codes):
    file = OldFile(16)
    file.node("Dropout", "a", "x", pack(codes, 5, 6))
    file.input("x", 1)
    file.node("Dropout", "b", "a", pack(codes, 7, 8))
    model = cntklite.load_model(file.write())
    assert [(model[name].rng_seed, model[name].rng_offset) for name in "ab"] == [(5, 6), (7, 8)]


@pytest.mark.parametrize("end", ["ECriteriaNodes", "ECriterionNodes"])
def test_old_root_sections(end):
    file = OldFile(1)
    file.input("x", 2)
    file.node("ErrorPrediction", "e", "x x")
    criteria = text("BCriteriaNodes") + names(["e"]) + text(end)
    defunct = text("BNodesReqMultiSeqHandling") + names(["gone"]) + text("ENodesReqMultiSeqHandling")
    model = cntklite.load_model(file.write(criteria + defunct + text("BPairNodes") + names([]) + text("EPairNodes")))
    assert [node.operation for node in model.groups["criteria"]] == ["ClassificationError"]
    with pytest.raises(CntkError, match="PairNodes"):
        cntklite.load_model(file.write(text("BPairNodes") + names(["x"]) + text("EPairNodes")))


@pytest.mark.parametrize(("other", "expected"), [("half", "float"), ("float", "float"), ("double", "double")])
def test_half_precision_is_widened_and_the_widest_node_decides(other, expected):
    file = OldFile(31, "half")
    file.parameter("b", [0.25, 4], 2, precision=other)
    file.input("x", 2)
    file.parameter("W", [1.5, 2, 3, 4], 2, 2)
    file.times("t", "W x")
    file.delay("FutureValue", "d", "b_and_t", 2, -2)
    file.node("Plus", "b_and_t", "b t")
    assert file.results({"x": [np.array([[0.0, 0], [1, 1000]])]}, "d") == [[3001.75, 4006, -2, -2]]
    assert cntklite.load_model("old.dnn").precision == expected


def with_sparse_weights(layout, rows, positions, starts):
    file = OldFile(30)
    header = b"s" + text("BMAT") + pack("Q", 4) + text("nnmatrix") + pack("iQQQ", layout, 2, 3, rows)
    file.parameter("W", [], rows, 3, matrix=header + pack(f"2f{2 + len(starts)}q", 5, 7, *positions, *starts))
    return file


@pytest.mark.parametrize(("layout", "positions", "starts"), [(6, [0, 1], [0, 1, 1, 2]), (7, [0, 2], [0, 1, 2])])
def test_sparse_weights(layout, positions, starts):
    assert with_sparse_weights(layout, 2, positions, starts).results({}, "W") == [[5, 0, 0, 0, 0, 7]]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ((6, 2, [0, 2], [0, 1, 1, 2]), "indices outside"),
        ((6, 2, [-1, 1], [0, 1, 1, 2]), "indices outside"),
        ((6, 2, [0, 1], [0, 2, 1, 2]), "indices outside"),
        ((6, 2**30, [0, 1], [0, 1, 1, 2]), "1073741824 x 3; expected 1 to"),
        ((8, 2, [0, 1], [0, 1, 1, 2]), "found the format 8"),
    ],
)
def test_damaged_sparse_weights(arguments, message):
    with pytest.raises(CntkError, match=message):
        cntklite.load_model(with_sparse_weights(*arguments).write())


def test_a_node_whose_inputs_are_listed_twice():
    file = OldFile(30)
    file.input("x", 1)
    file.node("Tanh", "y", "x")
    file.relations[1] = file.relations[0]
    with pytest.raises(CntkError, match="lists the inputs of 'x' twice"):
        cntklite.load_model(file.write())


def test_settings_cannot_make_a_small_model_huge():
    file = OldFile(30)
    file.input("n0", 4)
    file.node("RowRepeat", "n1", "n0", pack("Q", 1000))
    assert cntklite.load_model(file.write())["n1"].shape == (4000,)
    for level in range(1, 19):
        file.node("RowStack", f"n{level + 1}", f"n{level} n{level}", pack("i", 1))
    with pytest.raises(CntkError, match=r"node 'n11' \(RowStack\): its shape \[4096000\] is past the limit"):
        cntklite.load_model(file.write())


def test_a_loop_whose_shape_grows_is_given_up_early():
    file = OldFile(30)
    file.input("x", 1)
    file.delay("PastValue", "d", "s", 1, 0)
    file.node("RowStack", "s", "x d", pack("i", 1))
    with pytest.raises(CntkError, match="changes with each step of its loop, so the model is damaged"):
        cntklite.load_model(file.write())
