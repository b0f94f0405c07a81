"""Whole models, through the command."""

import json
import re
import sys
from collections import Counter
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
import pytest

import cntklite
from cntklite import Network, nodes
from cntklite.export import onnx_file
from cntklite.export.model import export
from cntklite.nodes import ops
from tests.export.running import LENGTHS, operators, random_inputs, run, session_for
from tests.formats.legacy import every_legacy_model, recorded_inputs, recorded_outputs
from tests.support import CORPUS, DATA, ROOT, assert_close, build, flat, needs_shared
from tests.terminal import command


def exported(model, *options):
    assert command("export", model, "out.onnx", *options).status == 0
    return onnx.load("out.onnx")


def ports(values):
    return {v.name: [size.dim_param or size.dim_value for size in v.type.tensor_type.shape.dim] for v in values}


def test_the_digits_net():
    Path("configs").symlink_to(ROOT / "configs")
    cntklite.run("configFile=configs/digits.cntk", "command=train", "numCPUThreads=1", "train=[SGD=[maxEpochs=2]]")
    (path,) = Path().glob("output/**/*.dnn")
    model, network = exported(path), cntklite.load_model(path)
    assert ports(model.graph.input) == {"features": ["batch", 64]}
    assert ports(model.graph.output) == {name: ["batch", 10] for name in network.outputs}
    images = np.loadtxt("configs/data/digits-test.txt", usecols=range(1, 65))
    for name, values in run(session_for(model), {"features": [images]}).items():
        np.testing.assert_allclose(values, network.evaluate({"features": images})[name], rtol=0, atol=1e-4)


@needs_shared
@every_legacy_model
def test_cntks_own_models(case):
    is_tagger = "query" in case["result"]["inputs"]
    model, inputs = exported(CORPUS / case["id"], *(["--lengths"] if is_tagger else [])), recorded_inputs(case)
    ((name, values),) = run(session_for(model), inputs).items()
    ours = cntklite.load_model(CORPUS / case["id"]).evaluate(inputs, name)[name]
    np.testing.assert_allclose(flat(values), flat(ours), rtol=0, atol=1e-4)
    np.testing.assert_allclose(flat(values), flat(recorded_outputs(case)[name]), rtol=1e-4, atol=1e-4)
    assert list(ports(model.graph.input)) == (["query", "query_lengths"] if is_tagger else ["features"])
    stored, counts = Counter(case["node_types"]), operators(model)
    assert (counts["Conv"], counts["Relu"]) == (stored["Convolution"], stored["RectifiedLinear"])
    assert counts["BatchNormalization"] == stored["BatchNormalization"]
    assert counts["Scan"] == 0


def test_a_convolutional_net_is_made_of_the_usual_operators():
    maps = nodes.Convolution(nodes.Parameter((3, 3, 3, 4)), nodes.Input((8, 8, 3)), (3, 3), mapCount=4)
    maps = nodes.Plus(maps, nodes.Parameter((1, 1, 4)))
    maps = nodes.BatchNormalization(maps, *(nodes.Constant(np.ones(4)) for _ in range(4)), spatial=True)
    maps = nodes.Dropout(nodes.Pooling(nodes.RectifiedLinear(maps), (2, 2), strideShape=(2, 2)))
    z = nodes.Plus(nodes.Times(nodes.Parameter((5, 4, 4, 4)), maps), nodes.Parameter(5))
    network = Network(nodes.Softmax(z, name="p"))
    kinds = [node.op_type for node in export(network, [network["p"]]).model.graph.node]
    assert " ".join(kinds) == "Conv BatchNormalization Relu MaxPool Reshape Gemm Softmax"


SEQUENCE_MODELS = {
    "both ways": "y = Splice (RecurrentLSTMLayer {3} (x) : RecurrentLSTMLayer {2, goBackwards = true} (x))",
    "last": "y = DenseLayer {2} (BS.Sequences.Last (RecurrentLSTMLayer {3, usePeepholes = true} (x)))",
    "first": "y = BS.Sequences.First (RecurrentLSTMLayer {3, goBackwards = true, trainInitialState = true} (x))",
    "two delays": "y = Tanh (x + PastValue (3, y, timeStep = 2) .* PastValue (3, Softmax (y), timeStep = 1000000))",
    "looks at the end": "y = Tanh (x + FutureValue (1, ReconcileDynamicAxis (Constant (0), y)) + PastValue (3, y))",
    "broadcast": "y = x - BS.Sequences.BroadcastSequenceAs (x, BS.Sequences.Last (x))",
    "reversed": "y = TimeReverse (x)",
    "selected": "y = BS.Sequences.Gather (BS.Boolean.Or (BS.Loop.IsFirst (x), Greater (Slice (0, 1, x), 0)), x)",
    "gru stack": "y = OptimizedRNNStack (ParameterTensor {0:0}, x, 2, recurrentOp = 'gru')",
    "gru": "y = BS.RNNs.RecurrentGRU (2, x, previousHook = BS.RNNs.NextHC).h",
    "stack": "y = OptimizedRNNStack (ParameterTensor {0:0}, x, 2, numLayers = 3, bidirectional = true)",
}


@pytest.mark.parametrize("description", SEQUENCE_MODELS.values(), ids=SEQUENCE_MODELS)
def test_sequence_models(description):
    (network := build(f"x = Input {{3}} ; {description} ; outputNodes = (y)")).save("model.dnn")
    for lengths, options in ((LENGTHS, ["--lengths"]), ((5, 5), [])):
        model, inputs = exported("model.dnn", *options), random_inputs(network, lengths)
        assert ports(model.graph.input)["x"] == ["batch", "time", 3]
        session = session_for(model)
        assert_close(run(session, inputs), network.evaluate(inputs), 1e-5)
        for batch, steps in ((0, 3), (2, 0), (0, 0)):
            feed = {"x": np.zeros((batch, steps, 3), np.float32)}
            (y,) = session.run(["y"], feed | ({"x_lengths": np.full(batch, steps)} if options else {}))
            assert len(y) == batch
            assert not y.any()
        if options:
            with_empty = run(session, {"x": [np.zeros((0, 3)), *inputs["x"]]})
            assert_close(with_empty, network.evaluate(inputs), 1e-5)


@pytest.mark.parametrize("length", [-1, 4])
def test_lengths_that_do_not_fit_stop_the_run(length):
    network = Network(nodes.FutureValue(nodes.Input(1, name="x"), name="y"))
    session = session_for(export(network, [network["y"]], with_lengths=True).model)
    with pytest.raises(Exception, match="x_lengths must be from 0 to the number of steps of x"):
        session.run(None, {"x": np.ones((2, 3, 1), np.float32), "x_lengths": np.array([3, length])})


def test_weights_past_the_size_of_one_file_go_to_a_second(monkeypatch):
    network = build("x = Input {150} ; y = RecurrentLSTMLayer {9} (DenseLayer {150} (x)) ; outputNodes = (y)")
    network.save("model.dnn")
    monkeypatch.setattr(onnx_file, "MAX_FILE_BYTES", 50_000)
    assert "Wrote out/m.onnx and out/m.onnx.data." in command("export", "model.dnn", "out/m.onnx", "--lengths").err
    assert Path("out/m.onnx").stat().st_size < 50_000
    inputs = random_inputs(network)
    assert_close(run(onnxruntime.InferenceSession("out/m.onnx"), inputs), network.evaluate(inputs), 1e-5)


def test_negative_samples_of_independent_rows():
    network = build(
        "a = Input {3} ; b = Input {3} ; outputNodes = (y)\n"
        "y = CosDistanceWithNegativeSamples (a, b, Constant (2), Constant (4))"
    )
    inputs = random_inputs(network, [1] * 5)
    assert_close(run(session_for(export(network, [network["y"]]).model), inputs), network.evaluate(inputs), 1e-5)


def test_indices_are_looked_up_and_checked():
    indices, table = nodes.Input(2, name="i"), nodes.Constant(np.arange(12).reshape(4, 3))
    network = Network(nodes.Gather(indices, table, name="y"))
    session = session_for(model := export(network, [network["y"]]).model)
    assert not operators(model).keys() & {"Gemm", "MatMul", "Range"}, "no one-hot vectors are built"
    assert run(session, {"i": [[[3, 0]]]})["y"].tolist() == [[[9, 10, 11], [0, 1, 2]]]
    with pytest.raises(Exception, match=r"y \(Gather\) was given data that it does not accept"):
        run(session, {"i": [[[3, -1]]]})


def test_a_nan_score_has_no_winner():
    network = Network(nodes.ReduceElements(nodes.Input(3, name="x"), "Argmax", name="y"))
    y = run(session_for(export(network, [network["y"]]).model), {"x": [[[1, np.nan, 2], [1, 3, 2]]]})["y"]
    np.testing.assert_array_equal(y, [[np.nan], [1]])


def test_initial_states_from_another_axis():
    x, state = nodes.Input(2, name="x"), nodes.Input(2, name="state", dynamicAxis="other")
    delays = [delay(name=delay.operation, timeStep=2) for delay in (nodes.PastValue, nodes.FutureValue)]
    for delay in delays:
        delay.attach_inputs(nodes.Tanh(nodes.Plus(x, delay)), state)
    network = Network(*delays)
    inputs = random_inputs(network) | {"state": random_inputs(network, (3, 2, 1, 5))["state"]}
    model = export(network, delays, with_lengths=True).model
    assert ports(model.graph.input)["state"] == ["batch", "time_state", 2]
    assert_close(run(session_for(model), inputs), network.evaluate(inputs), 1e-5)


def test_a_users_own_node_exports_its_own_arithmetic():
    class Folded(nodes.Softmax):
        def ForwardProp(self, program, inputs):
            (x,) = inputs
            halves = [x.slice(0, 3, -1, -2), ops.select(x > 0, x, 0.1 * x).slice(0, 0, 2)]
            return ops.join(halves, x.shape, 0) - ops.reduce("max", x, (1, 3)) * super().ForwardProp(program, inputs)

    network = Network(Folded(nodes.Input((4, 3), name="x"), name="y"))
    inputs = random_inputs(network)
    assert_close(run(session_for(export(network, [network["y"]]).model), inputs), network.evaluate(inputs), 1e-5)


@pytest.mark.parametrize(
    "description",
    [
        "ce = CrossEntropyWithSoftmax (labels, z)",
        "ce = CrossEntropyWithSoftmax (labels, z) ; residual = labels - z ; outputNodes = (ce : z : residual)",
        "ce = ReduceLogSum (z) - TransposeTimes (labels, z)",
    ],
)
def test_criteria_and_labels_are_left_out(description):
    start = "x = Input {3} ; labels = Input {2} ; z = LinearLayer {2} (x) ; labelNodes = (labels)"
    build(f"{start} ; {description} ; criterionNodes = (ce)").save("model.dnn")
    graph = exported("model.dnn").graph
    assert (ports(graph.input), ports(graph.output)) == ({"x": ["batch", 3]}, {"z": ["batch", 2]})


def test_chosen_outputs_and_precision():
    graph = exported(DATA / "recurrent-float.dnn", "--output", "H", "--output", "ce", "--precision", "double").graph
    assert ports(graph.output) == {"h": ["batch", "time", 4], "ce": [1]}
    assert {value.type.tensor_type.elem_type for value in graph.input} == {onnx.TensorProto.DOUBLE}


def test_the_command_tells_the_interface_and_what_is_narrowed():
    Network(nodes.Sinh(nodes.PastValue(nodes.Input(2, name="x")), name="y"), precision="double").save("model.dnn")
    log = command("export", "model.dnn", "out.onnx").err
    assert "Input x: (batch, time, 2)\nOutput y: (batch, time, 2)\nThe sequences of a batch must be equally" in log
    assert "no double form of Sinh" in log


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["out.onnx", "--output", "edits"], r"node 'edits' \(EditDistanceError\): it cannot be exported"),
        (["out.onnx", "--output", "gridd"], "no node called 'gridd'. Did you mean 'grid'"),
        (["out.onnx", "--length"], "unrecognized arguments: --length; see cntklite export --help"),
        (["model.dnn"], "would destroy the job's model"),
        (["model.dnn/out.onnx"], "cannot write"),
        ([], "required: OUT.onnx"),
    ],
)
def test_errors(arguments, message):
    Path("model.dnn").write_bytes(data := (DATA / "recurrent-float.dnn").read_bytes())
    status, _, log = command("export", "model.dnn", *arguments)
    assert status == 1
    assert re.fullmatch(f"EXCEPTION occurred: .*{message}.*\n", log)
    assert [path.read_bytes() for path in Path().iterdir()] == [data]


def test_a_private_model_gives_a_private_file():
    (model := Path("model.dnn")).write_bytes((DATA / "simple-double.dnn").read_bytes())
    model.chmod(0o600)
    exported(model)
    assert Path("out.onnx").stat().st_mode & 0o777 == 0o600


def test_a_tables_encoding_travels_with_the_graph():
    network = Network(nodes.Tanh(nodes.Input(2)))
    network.records["table"] = {"columns": ["a", "b"]}
    network.save("model.dnn")
    (entry,) = exported("model.dnn").metadata_props
    assert (entry.key, json.loads(entry.value)) == ("cntklite.table", network.records["table"])


def test_a_missing_package_is_named(monkeypatch):
    monkeypatch.setitem(sys.modules, "onnx", None)
    assert "pip install onnx" in command("export", DATA / "simple-double.dnn", "out.onnx").err


def test_an_exported_file_is_no_model():
    exported(DATA / "simple-double.dnn")
    assert "this is an ONNX model" in command("inspect", "out.onnx").err
