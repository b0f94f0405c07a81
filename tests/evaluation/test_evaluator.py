"""CNTK's Eval interface."""

import array
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest

import cntklite
from cntklite import CntkError, Eval, nodes
from cntklite.network.plan import CompiledNetwork
from tests.support import CORPUS, DEVICES, PRECISIONS, build, needs_shared, write

RECURRENT = """
    x = Input {3} ; other = Input {2} ; labels = Input {2, tag = "label"}
    h = RecurrentLSTMLayer {4} (x + PastValue (3, x, timeStep = 3))
    z = Pass (LinearLayer {2} (h), tag = "output") ; doubled = Plus (other, other, tag = "output")
    ahead = FutureValue (3, x) ; last = BS.Sequences.Last (x) ; constant = Constant (3) .* Constant (4)
    ce = CrossEntropyWithSoftmax (labels, z, tag = "criterion")
"""
WORDS = np.random.default_rng(0).normal(size=(9, 3)).round(3)


@pytest.fixture
def model():
    build(RECURRENT).Save("model.dnn")
    with Eval("deviceId = -1") as loaded:
        loaded.LoadModel("model.dnn")
        yield loaded


def z_of(model, *parts):
    model.ResetState()
    return np.concatenate([model.Evaluate({"x": part.ravel()}, {"z": None})["z"] for part in parts])


@DEVICES
@PRECISIONS
def test_word_by_word_equals_whole_and_the_write_action(device, precision, capfd):
    build(RECURRENT).Save("model.dnn")
    model = Eval(f"deviceId = {device} ; precision = {precision}")
    model.CreateNetwork("modelPath = model.dnn")
    model.StartEvaluateMinibatchLoop("z")
    whole = z_of(model, WORDS)
    assert whole.dtype == {"float": np.float32, "double": np.float64}[precision]
    for parts in (WORDS, np.split(WORDS, [2, 7])):
        np.testing.assert_allclose(z_of(model, *parts), whole, atol=1e-6 if precision == "float" else 1e-14)
    assert capfd.readouterr() == ("", "")

    write("words.ctf", "".join(f"0 |x {a} {b} {c}\n" for a, b, c in WORDS))
    reader = "readerType = CNTKTextFormatReader ; file = words.ctf ; input = [ x = [ dim = 3 ; format = dense ] ]"
    action = "action = write ; modelPath = model.dnn ; outputPath = out ; outputNodeNames = z"
    cntklite.run("command = w", f"w = [ {action} ; reader = [ {reader} ] ]")
    np.testing.assert_allclose(np.loadtxt("out.z").ravel(), whole, atol=2e-6)


@needs_shared
def test_cntks_saved_tagger_takes_a_sentence_word_by_word():
    path, sentence = CORPUS / "Tutorials/SLUHandsOn/slu.forward.cmf", [178, 444, 272, 851, 770, 179]
    with Eval() as tagger:
        tagger.LoadModel(path)
        ((name, size),) = tagger.GetNodeDimensions({}, "input").items()
        scores = [tagger.Evaluate({name: np.eye(size)[word]}, {"z": None})["z"] for word in sentence]
    np.testing.assert_allclose(scores, cntklite.load_model(path).evaluate({name: [sentence]})["z"][0], atol=1e-4)


def test_the_sequence_goes_on_until_it_is_reset_however_often(model):
    first = model.Evaluate({"x": WORDS[0]}, {"z": []})
    assert model.Evaluate({"x": WORDS[0]}, {"z": []}) != first
    model.ResetState()
    model.ResetState()
    assert model.Evaluate({"x": WORDS[0]}, {"z": []}) == first


def test_eight_threads_get_the_answers_that_one_gets(model):
    network = cntklite.load_model("model.dnn", "cpu")

    def answers(seed):
        words = np.random.default_rng(seed).normal(size=(20, 3))
        singly = [network.evaluate({"x": word[None]}, "z")["z"] for word in words]
        return (
            z_of(model, *words).tolist(),
            network.evaluate({"x": [words]}, "z")["z"][0].tolist(),
            np.ravel(singly).tolist(),
        )

    with ThreadPoolExecutor(8) as pool:
        assert list(pool.map(answers, range(32))) == list(map(answers, range(32)))


def test_dimensions_cover_every_output_and_need_no_labels(model):
    assert model.GetNodeDimensions({}, "input") == {"x": 3, "other": 2}
    assert model.GetNodeDimensions({}, Eval.NodeGroup.nodeOutput) == {"z": 2, "doubled": 2}
    assert model.GetNodeDimensions({"H": 0}, "specified") == {"H": 4}
    assert Eval().GetNodeDimensions({"h": 5}, "specified") == {"h": 0}


def test_outputs_are_filled_in_place(model):
    targets = [np.zeros((2, 2)), np.zeros(8, np.float32)[::2], [9.0] * 7, array.array("f")]
    for target in targets:
        assert model.Evaluate({"other": [1, 2, 3, 4]}, {"doubled": target})["doubled"] is target
        assert np.ravel(target).tolist() == [2, 4, 6, 8]
    assert model.Evaluate({"x": WORDS[0], "other": [1, 2]}, {}).keys() == {"z", "doubled"}
    assert model.Evaluate({"constant": []}) == {"constant": [12]}


def test_a_refused_call_leaves_the_sequence_where_it_was(model):
    expected = z_of(model, WORDS[:2])
    z_of(model, WORDS[0])
    for inputs, outputs, message in [
        ({"x": WORDS[1]}, {"z": np.zeros(3)}, "room for 3 numbers; expected 2"),
        ({"x": WORDS[1]}, {"z": np.zeros(2, int)}, "writeable array of floating-point numbers"),
        ({"x": WORDS[1]}, {"z": (0, 0)}, "is a tuple"),
        ({"x": [1, 2]}, {"z": None}, "has 2 numbers; expected 3 for each"),
        ({"x": "abc"}, {"z": None}, "not an array of numbers"),
        ({"y": [1]}, {"z": None}, "no node called 'y'"),
        ({}, {"z": None}, "no data was given"),
        ({"x": WORDS[1]}, {"h": None}, "the sequence began without this output"),
    ]:
        with pytest.raises(CntkError, match=message):
            model.Evaluate(inputs, outputs)
    np.testing.assert_allclose(model.Evaluate({"x": WORDS[1]}, {"z": None})["z"], expected[2:], atol=1e-6)


@pytest.mark.parametrize(("name", "expected"), [("ahead", [*WORDS[1], 0.1, 0.1, 0.1]), ("last", WORDS[1])])
def test_a_network_that_looks_ahead_takes_one_whole_sequence_at_a_time(model, name, expected):
    for _ in range(2):
        np.testing.assert_allclose(model.Evaluate({"x": WORDS[:2]}, {name: None})[name], expected, atol=1e-6)
        with pytest.raises(CntkError, match="needs a whole sequence in one call; call ResetState"):
            model.Evaluate({"x": WORDS[:2]}, {name: None})
        model.ResetState()


@pytest.mark.parametrize(
    "description",
    [
        "BrainScriptNetworkBuilder = { i = Input {1} ; o = Constant (3) * i } \n outputNodeNames = o",
        "run = NDLNetworkBuilder \n NDLNetworkBuilder = [ i = Input(1) \n o = Times(Constant(3), i, tag=output) ]",
    ],
)
def test_a_network_is_made_from_a_description(description):
    model = Eval()
    model.CreateNetwork(description)
    assert model.Evaluate({"i": [2, 5]}, {})["o"].tolist() == [6, 15]


def test_mistakes_are_named(model):
    with pytest.raises(CntkError, match="no network yet"):
        Eval().Evaluate({}, {})
    with pytest.raises(CntkError, match="expected input, output or specified"):
        model.GetNodeDimensions({}, "inputs")
    with pytest.raises(CntkError, match=r"absent\.dnn"):
        model.LoadModel("absent.dnn")
    with pytest.raises(CntkError, match="'precision'"):
        model.CreateNetwork("modelPath = model.dnn ; precison = double")
    model.Destroy()
    model.Destroy()
    with pytest.raises(CntkError, match="has been destroyed"):
        model.ResetState()


def test_another_evaluator_is_found_by_its_entry_point(monkeypatch):
    write("site/mine-1.dist-info/METADATA", "Name: mine\nVersion: 1\n")
    write("site/mine-1.dist-info/entry_points.txt", "[cntklite.evaluators]\nsevens = sevens:Sevens\n")
    write(
        "site/sevens.py",
        "class Sevens:\n"
        "    def __init__(self, config): self.config = config\n"
        "    def Evaluate(self, inputs, outputs): outputs['config'] = self.config\n",
    )
    monkeypatch.syspath_prepend(Path("site").resolve())
    assert Eval("a = 1\nevaluator=sevens").Evaluate({}) == {"config": "a = 1\nevaluator=sevens"}
    for own in ("myevaluator=sevens", "evaluator=CNTKEval.dll"):
        assert Eval(own).GetNodeDimensions({"x": 1}, "specified") == {"x": 0}
    with pytest.raises(CntkError, match="evaluator is 'seven'; expected cntklite or sevens"):
        Eval("evaluator = seven")


@pytest.fixture
def weighted():
    """A saved model whose `y` is the first input number plus ten times the second."""
    x = nodes.Input(2, name="x")
    y = nodes.Times(nodes.Parameter(value=[[1], [10]]), x, name="y")
    cntklite.Network(
        y, nodes.SumElements(y, name="sum"), nodes.Negate(nodes.Input((2, 3), name="image"), name="dark")
    ).save("w.dnn")
    return np.array([[1.0, 2], [3, 4], [5, 6]])


def test_a_model_path_in_the_config_is_loaded(weighted):
    assert Eval("modelPath = w.dnn").GetNodeDimensions({}, "input")["x"] == 2
    assert Eval("modelPath = w.dnn").Evaluate({"x": weighted}, {"y": []})["y"] == [21, 43, 65]
    builder = "BrainScriptNetworkBuilder = { x = Input {2} ; y = ParameterTensor {1:2} * x }"
    assert Eval(f"modelPath = w.dnn\n{builder}").Evaluate({"x": [1, 2]}, {"y": []})["y"] == [21]
    other = Eval("modelPath = absent.dnn")
    with pytest.raises(CntkError, match=r"absent\.dnn"):
        other.Evaluate({"x": [1, 2]}, {})
    other.LoadModel("w.dnn")
    assert other.Evaluate({"x": [1, 2]}, {"y": []})["y"] == [21]


def test_arrays_that_would_mix_samples_up_are_refused(weighted):
    model, images = Eval("modelPath = w.dnn"), np.arange(24.0).reshape(4, 3, 2)
    for data in (weighted, weighted.ravel(), weighted.reshape(6, 1), weighted[None], np.asfortranarray(weighted)):
        assert model.Evaluate({"x": data}, {"y": []})["y"] == [21, 43, 65]
    for data in (images, images.reshape(4, 6)):
        assert model.Evaluate({"image": data}, {"dark": []})["dark"] == (-images).ravel().tolist()
    for inputs, outputs, problem in [
        ({"x": weighted.T}, {"y": None}, r"shape \(2, 3\); expected \(samples, 2\)"),
        ({"image": images.transpose(0, 2, 1)}, {"dark": None}, r"expected \(samples, 3, 2\)"),
        ({"image": images}, {"dark": np.zeros((6, 4))}, r"its output has shape \(6, 4\)"),
        ({"x": np.ma.masked_equal(weighted, 3)}, {"y": None}, "masked values"),
        ({"x": weighted * 1j}, {"y": None}, "complex numbers"),
        ({"x": [1e300, 1]}, {"y": None}, "too large for float"),
    ]:
        with pytest.raises(CntkError, match=problem):
            model.Evaluate(inputs, outputs)


def test_minibatch_size_bounds_each_run_and_changes_no_result(weighted, model, monkeypatch):
    whole, sizes, run = z_of(model, WORDS), [], CompiledNetwork.run

    def counted(plan, minibatch):
        sizes.append(minibatch["x"].layout.frame_count)
        return run(plan, minibatch)

    monkeypatch.setattr(CompiledNetwork, "run", counted)
    in_twos = Eval("modelPath = w.dnn ; minibatchSize = 2")
    assert in_twos.Evaluate({"x": weighted}, {"y": []})["y"] == [21, 43, 65]
    assert in_twos.Evaluate({"x": weighted}, {"sum": []})["sum"] == [129]  # which needs them all at once
    np.testing.assert_allclose(z_of(Eval("modelPath = model.dnn ; minibatchSize = 4"), WORDS), whole, atol=1e-6)
    assert sizes == [2, 1, 3, 4, 4, 1]


def test_edit_distance_takes_the_samples_of_a_call_as_a_sequence():
    model = Eval()
    model.CreateNetwork("BrainScriptNetworkBuilder = { a = Input {4} ; b = Input {4} ; d = EditDistanceError (a, b) }")
    assert model.Evaluate({"a": np.eye(4), "b": np.eye(4)[[1, 2, 3, 3]]}, {"d": []})["d"] == [2]


def test_a_callers_slips_are_cntk_errors(model):
    for slip in (
        lambda: Eval(Path("a.cntk")),
        lambda: model.LoadModel(None),
        lambda: model.CreateNetwork(None),
        lambda: model.Evaluate(WORDS, {}),
        lambda: model.Evaluate({"x": WORDS}, ["z"]),
        lambda: model.Evaluate(WORDS),
        lambda: model.GetNodeDimensions(None, "input"),
    ):
        with pytest.raises(CntkError):
            slip()
