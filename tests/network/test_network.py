import re
from collections import Counter
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import cntklite
from cntklite import CntkError, Network, nodes
from cntklite.matrix.instructions import Op
from tests.support import DEVICES, FAST_DEVICES, build, write


@pytest.mark.parametrize(
    ("description", "shapes"),
    [
        ("W = Parameter (5, 0) ; y = W * Input {3}", {"W": (5, 3), "y": (5,)}),
        ("W = Parameter (5, 12) ; y = W * Input {3:4:2}", {"y": (5, 2)}),
        ("y = LinearLayer {5:6} (Input {3:4})", {"y.W": (5, 6, 3, 4), "y": (5, 6)}),
        ("y = LinearLayer {5, mapRank = 1} (Input {3:4})", {"y.W": (5, 3), "y": (5, 4)}),
        ("y = LinearLayer {5, inputRank = 2} (Input {3:4:2})", {"y.W": (5, 3, 4), "y": (5, 2)}),
        ("b = ParameterTensor {0} ; y = Input {3:4} + b", {"b": (3, 4)}),
        ("y = Input {3} + Parameter (1, 4)", {"y": (3, 4)}),
        ("R = Parameter (4, 0) ; p = PastValue (0, h) ; h = Tanh (R * p + Input {4})", {"R": (4, 4), "p": (4,)}),
    ],
)
def test_shapes_are_inferred(description, shapes):
    network = build(description)
    assert {name: network[name].shape for name in shapes} == shapes


@pytest.mark.parametrize(
    ("description", "message"),
    [
        ("a = Input {3}\ny = a + Input {4}", "line 3: node 'y' (Plus): the shapes of 'a' [3] and 'y.PlusArgs[1]' [4]"),
        ("W = Parameter (3, 17) ; x = Input {2} ; y = W * x", "cannot multiply 'W' [3 x 17] and 'x' [2]"),
        ("W = Parameter (0, 3) ; y = W * Input {3}", "'W' (LearnableParameter): its shape [0 x 3] cannot be inferred"),
        ("ce = CrossEntropyWithSoftmax (Input {1}, Input {3})", "expected samples of one shape"),
        ("m = Mean (Parameter (2, 1))", "must be minibatch data"),
        ("y = Slice (2, 9, Input {3})", "positions 2 up to 9"),
        ("y = Slice (2, 1, Input {3})", "positions 2 up to 1"),
        ("y = NewReshape (Input {6}, 4:0)", "cannot turn [6] into [4 x 0]"),
        ("h = Splice (Input {2} : PastValue (2, h))", "grows with each step"),
        ("y = Input {100000 : 100000}", "past the limit"),
        ("z = Input {1} ; Z = Input {1}", "names ignore case"),
    ],
)
def test_validation_errors_name_the_node(description, message):
    with pytest.raises(CntkError, match=re.escape(message)):
        build(description)


def test_a_cycle_needs_a_delay():
    x, first = nodes.Input(1), nodes.Exp(name="first")
    first.attach_inputs(nodes.Plus(first, x))
    with pytest.raises(CntkError, match="depends on itself"):
        Network(first)


def test_a_graph_deeper_than_pythons_stack_runs():
    x = y = nodes.Input(1)
    for _ in range(1500):
        y = nodes.Negate(y)
    assert Network(y).gradients(y, {x: [3]}, [x])[x.name] == 1


@DEVICES
def test_a_recurrence_restarts_with_each_sequence(device):
    network = build("x = Input {1} ; sum = x + PastValue (1, sum, defaultHiddenActivation = 100)").CopyTo(device=device)
    sums = network.evaluate({"x": [[[1]], [[1], [2], [3]], [[5], [5]]]}, "sum")["sum"]
    assert [part.ravel().tolist() for part in sums] == [[101], [101, 103, 106], [105, 110]]


@pytest.mark.parametrize(
    ("inputs", "message"),
    [
        ({"a": np.ones((1, 2))}, "'b' (InputValue): no data"),
        ({"a": np.ones((1, 2)), "b": np.ones((1, 3))}, "has shape (1, 3); expected (samples, 2)"),
        ({"a": np.ones((1, 2)), "b": np.ones((2, 2))}, "differ in number or length"),
        ({"a": np.ones((0, 2)), "b": np.ones((0, 2))}, "at least one"),
        ({"a": [["x", "y"]], "b": np.ones((1, 2))}, "not an array of numbers"),
        ({"aa": np.ones((1, 2))}, "no node called 'aa'"),
        ({"y": np.ones((1, 2))}, "not an input"),
    ],
)
def test_bad_data_is_explained(inputs, message):
    with pytest.raises(CntkError, match=re.escape(message)):
        build("a = Input {2} ; b = Input {2} ; y = a + b").evaluate(inputs, "y")


def test_inputs_and_outputs_have_numpys_order_and_need_no_labels():
    network = build(
        """x = Input {2:3} ; y = Input {4} ; z = LinearLayer {4} (x) ; ce = CrossEntropyWithSoftmax (y, z)
        outputNodes = (z)"""
    )
    assert (network.inputs, network.outputs) == ({"x": (3, 2)}, {"z": (4,)})
    assert network.evaluate({"X": np.ones((5, 3, 2))})["z"].shape == (5, 4)


@FAST_DEVICES
def test_threads_get_the_answers_that_one_gets(device):
    network = build("x = Input {64} ; z = Sequential (DenseLayer {300, activation = Tanh} : LinearLayer {3}) (x)")
    network = network.CopyTo(device=device)
    batches = [np.random.default_rng(count).normal(size=(count, 64)) for count in range(1, 100)]
    with ThreadPoolExecutor(8) as pool:
        results = list(pool.map(lambda x: network.evaluate({"x": x}, "z")["z"], batches))
    for x, result in zip(batches, results, strict=True):
        np.testing.assert_array_equal(result, network.evaluate({"x": x}, "z")["z"])


def test_a_parameter_cannot_serve_two_precisions():
    weight = nodes.Parameter(3)
    Network(weight)
    with pytest.raises(CntkError, match="CopyTo"):
        Network(weight, precision="double")


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda x: nodes.OneHot(x), "numClass is required"),
        (lambda x: nodes.OneHot(x, 2.5), "numClass is 2.5; expected an integer from 1"),
        (lambda x: nodes.ClassificationError(x, x, topn=2), "Did you mean 'topN'?"),
        (lambda x: nodes.Plus(x), "it has 1 inputs; expected 2"),
        (lambda x: nodes.Plus(x, 1), "inputs as nodes"),
        (lambda _: nodes.Parameter(3, init="glorotUnifrom"), "Did you mean 'glorotUniform'?"),
    ],
)
def test_bad_arguments_are_explained(make, message):
    with pytest.raises(CntkError, match=re.escape(message)):
        make(nodes.Input(2))


def test_a_graph_ten_thousand_nodes_deep_builds_trains_and_saves():
    write("data.txt", "1 2\n-1 0\n")
    cntklite.run(
        """command = deep ; deviceId = -1 ; modelPath = deep.dnn
        deep = [ action = train ; SGD = [ maxEpochs = 1 ; learningRatesPerSample = 0.25 ; momentumPerMB = 0 ]
            reader = [ readerType = UCIFastReader ; file = data.txt ; x = [ start = 0 ; dim = 1 ]
                       y = [ start = 1 ; dim = 1 ; labelType = regression ] ]
            BrainScriptNetworkBuilder = {
                x = Input {1} ; y = Input {1} ; b = ParameterTensor {1, initValue = 0}
                h[i:0..10000] = if i == 0 then x + b else Negate (h[i - 1])
                loss = SquareError (y, h[10000], tag = "criterion") } ]"""
    )
    model = cntklite.load_model("deep.dnn")
    assert len(model.nodes) > 10_000
    assert model["b"].value == 1  # the errors are 1 and 1, so the gradient is -4


@pytest.mark.parametrize(
    ("cell", "products"),
    [
        ("RecurrentLSTMLayer {8} (x)", 1),
        (
            """{ last = PastValue (8, out)
                 gates = Sigmoid (LinearLayer {16} (x) + LinearLayer {16, bias = false} (last))
                 keep = Slice (0, 8, gates) ; reset = Slice (8, 16, gates)
                 fresh = Tanh (LinearLayer {8} (x) + LinearLayer {8, bias = false} (reset .* last))
                 out = keep .* last + (1 - keep) .* fresh }.out""",
            2,
        ),
    ],
    ids=["lstm", "own-gru"],
)
def test_any_cell_is_fused_and_keeps_only_its_recurrent_products_in_the_loop(cell, products):
    network = build(f"x = Input {{5}} ; h = {cell} ; loss = SumElements (h .* h)")
    instructions = network.query(network.learnable_parameters("loss"), network["loss"]).plan.executable.instructions
    loops = [Counter(member.op for member in item.body) for item in instructions if item.op is Op.LOOP]
    assert [loop[Op.MATMUL] for loop in loops] == [products, products]
    assert all(loop[Op.MAP] <= 2 * products for loop in loops)
