"""A protobuf model works wherever a model does."""

import json
import os
import pickle
import re
from pathlib import Path

import numpy as np
import pytest

import cntklite
from cntklite import CntkError
from cntklite.formats.protobuf.dictionary import Shape
from tests.formats.protobuf.writing import MODELS, function, model, parameter, variable
from tests.support import ROOT, write
from tests.terminal import command
from tools.checks.check_protobuf import read_side

GUIDE = ROOT / "docs/guides/protobuf-models.md"
ZOO = MODELS / "zoo"
CLASSIFIER = ZOO / "dense_classifier.model"
ROWS = np.random.default_rng(0).uniform(-200, 200, (30, 4)).round()
LABELS = np.eye(3)[ROWS[:, :3].argmax(1)]
SGD = "SGD = [ maxEpochs = 3 ; minibatchSize = 10 ; learningRatesPerSample = 0.05 ; momentumPerMB = 0 ]"


def reader(**streams):
    """A reader of these arrays' rows."""
    lines = zip(
        *([f"|{name} {' '.join(map(str, row.ravel()))}" for row in rows] for name, rows in streams.items()), strict=True
    )
    write("data.ctf", "".join(" ".join(line) + "\n" for line in lines))
    inputs = " ; ".join(f"{name} = [ dim = {rows[0].size} ; format = dense ]" for name, rows in streams.items())
    return (
        f"reader = [ readerType = CNTKTextFormatReader ; file = data.ctf ; randomize = false ; input = [ {inputs} ] ]"
    )


def run(action, *options):
    body = "\n".join(options)
    config = write("job.cntk", f"command = job\ndeviceId = -1\njob = [\naction = {action}\n{body}\n]")
    return cntklite.run(f"configFile={config}")[0]


def loss(path):
    return cntklite.load_model(path).evaluate({"features": ROWS, "labels": LABELS})["ce"].mean()


def names(nodes):
    return [node.name for node in nodes]


def test_names():
    network = cntklite.load_model(ZOO / "awkward_names.model")
    assert set(network.inputs) == {"in put/0:é", "Input4", "Input5"}
    assert list(network.outputs) == ["outer", "again", "layer", "W"]
    assert all(name in network for name in ("inner", "inner.b", "layer1", "layer1.W", "layer2.W"))


def test_names_that_differ_only_in_case_give_way_to_uids():
    inputs = [variable("Input1", (1,), name="x"), variable("Input2", (1,), name="X")]
    network = cntklite.load_model(model(inputs, function("z", "Minus", "Input1", "Input2")))
    assert network.evaluate({"Input1": [[5]], "Input2": [[3]]})["z"].item() == 2


def test_an_input_with_the_name_of_an_output():
    network = cntklite.load_model(model([variable("Input1", (1,), name="z")], function("z", "Negate", "Input1")))
    assert list(network.inputs) == ["z_input"]
    assert [network.evaluate({name: [[2]]})["z"].item() for name in ("z", "z_input")] == [-2, -2]


@pytest.mark.parametrize(
    ("path", "roles"),
    [
        (CLASSIFIER, [["features"], ["labels"], ["ce"], ["errs"]]),
        (ZOO / "trainer_checkpoint.model", [["x"], ["y"], ["Block158_Output_0"], ["Block173_Output_0"]]),
        (ZOO / "small_convnet.model", [["image"], [], [], []]),
    ],
    ids=["losses", "checkpoint", "neither"],
)
def test_labels_and_criteria_are_recognised(path, roles):
    groups = cntklite.load_model(path).groups
    assert [names(groups[group]) for group in ("features", "labels", "criteria", "evaluations")] == roles


def test_saving_keeps_what_cntks_binary_format_has_no_field_for():
    cntklite.load_model(ZOO / "dense_with_dropout.model").save("saved.dnn")
    dropouts = [node for node in cntklite.load_model("saved.dnn").nodes if node.operation == "Dropout"]
    assert [node.own_rate for node in dropouts] == [0.25, 0.5]


def test_global_pooling_of_a_vector_leaves_it_alone():
    window = {"poolingWindowShape": Shape(), "strides": Shape([1]), "lowerPad": Shape([0]), "upperPad": Shape([0])}
    path = model([variable("x", (2,))], function("z", "Pooling", "x", poolingType=0, autoPadding=[False], **window))
    assert cntklite.load_model(path).evaluate([[1.0, 2.0]])["z"].tolist() == [[1, 2]]


def test_a_model_from_a_pipe():
    source, sink = os.pipe()
    os.write(sink, CLASSIFIER.read_bytes())
    os.close(sink)
    assert loss(f"/dev/fd/{source}") == loss(CLASSIFIER)
    os.close(source)


def test_eval_and_pickle():
    network, evaluator, outputs = cntklite.load_model(CLASSIFIER), cntklite.Eval(""), {"z": None}
    evaluator.LoadModel(CLASSIFIER)
    evaluator.Evaluate({"features": ROWS.ravel()}, outputs)
    np.testing.assert_array_equal(outputs["z"], pickle.loads(pickle.dumps(network)).evaluate(ROWS, "z")["z"].ravel())


def test_test_and_write():
    data = reader(features=ROWS, labels=LABELS)
    figures = run("test", f"modelPath = {CLASSIFIER}", data).figures
    assert (list(figures), figures["ce"].mean) == (["errs", "ce"], pytest.approx(loss(CLASSIFIER)))
    run("write", f"modelPath = {CLASSIFIER}", data, "outputPath = out", "outputNodeNames = z")
    np.testing.assert_allclose(np.loadtxt("out.z"), cntklite.load_model(CLASSIFIER).evaluate(ROWS, "z")["z"], atol=1e-5)


@pytest.mark.parametrize(
    ("action", "start"),
    [
        ("train", f'BrainScriptNetworkBuilder = (BS.Network.Load ("{CLASSIFIER}"))'),
        ("adapt", f"origModelFileName = {CLASSIFIER}"),
    ],
    ids=["train", "adapt"],
)
def test_training_on(action, start):
    run(action, start, "modelPath = new.dnn", SGD, reader(features=ROWS, labels=LABELS))
    assert loss("new.dnn") < loss(CLASSIFIER) - 0.01


def test_training_on_from_a_trainers_checkpoint():
    path, data = ZOO / "trainer_checkpoint.model", {"x": ROWS / 200, "y": LABELS[:, :2]}
    run(
        "train", f'BrainScriptNetworkBuilder = (BS.Network.Load ("{path}"))', "modelPath = new.dnn", SGD, reader(**data)
    )
    before, after = (cntklite.load_model(each).evaluate(data)["aggregateLoss"] for each in (path, "new.dnn"))
    assert after < 0.8 * before


@pytest.mark.parametrize("is_cloned", [False, True], ids=["loaded", "cloned"])
def test_training_a_classifier_of_sequences(is_cloned):
    path, texts = ZOO / "text_classifier.model", [[3, 0], [4, 4, 5, 1], [2], [8, 7, 0]]
    lines = [
        f"{n} |text {word}:1" + (f" |label {text[-1]}:1" if k == 0 else "")
        for n, text in enumerate(texts)
        for k, word in enumerate(text)
    ]
    write("data.ctf", "\n".join(lines) + "\n")
    streams = "text = [ dim = 9 ; format = sparse ] ; label = [ dim = 3 ; format = sparse ]"
    clone = f"""{{ old = BS.Network.Load ("{path}") ; steps = DynamicAxis ()
        text = Input {{9, sparse = true, dynamicAxis = steps}} ; label = Input {{3}}
        ce = BS.Network.CloneFunction ((old.text : old.label), old.ce) (text, label) ; criterionNodes = (ce) }}"""
    builder = clone if is_cloned else f'(BS.Network.Load ("{path}"))'
    data = f"reader = [ readerType = CNTKTextFormatReader ; file = data.ctf ; input = [ {streams} ] ]"
    run("train", f"BrainScriptNetworkBuilder = {builder}", "modelPath = new.dnn", SGD, data)
    inputs = {"text": [np.eye(9)[text] for text in texts], "label": np.eye(3)[[text[-1] for text in texts]]}
    before, after = (
        model.evaluate(inputs, model.groups["criteria"]).popitem()[1]
        for model in map(cntklite.load_model, (path, "new.dnn"))
    )
    assert (after.shape, after.sum() < before.sum()) == ((4, 1), True)


def test_editing():
    write("edit.mel", f'm = LoadModel("{CLASSIFIER}")\nSetProperty(m.Dense2, output, true)\nSaveModel(m, "edited.dnn")')
    run("edit", "editPath = edit.mel")
    assert (list(cntklite.load_model("edited.dnn").outputs), loss("edited.dnn")) == (
        ["z", "ce", "errs", "Dense2"],
        loss(CLASSIFIER),
    )


class TestFreeDimensions:
    PATH = ZOO / "images_of_any_size.model"

    def test_each_size_uses_the_same_weights(self):
        network = cntklite.load_model(self.PATH)
        name = next(iter(network.outputs))
        for side in range(6, 18):
            network["Dense1.W"].value, network["b"].value = 0, side
            assert network.evaluate(np.ones((1, 3, side, 7)), name)[name].tolist() == [[side] * 3]

    def test_fixed_dimensions_stay_fixed(self):
        with pytest.raises(CntkError, match=re.escape("the shape (2, 8, 8); expected (3, any, any)")):
            cntklite.load_model(self.PATH).evaluate(np.ones((1, 2, 8, 8)))

    def test_an_input_that_is_not_needed_may_have_another_size(self):
        steps = function("z", "Negate", "x"), function("sum", "Plus", "z_Output_0", "y")
        network = cntklite.load_model(model([variable("x", (-3,)), variable("y", (-3,))], *steps))
        assert network.evaluate({"x": [[1.0, 2.0]]}, "z")["z"].tolist() == [[-1, -2]]

    def test_eval_takes_the_shape_of_its_array(self):
        with np.load(self.PATH.with_suffix(".npz")) as recorded:
            inputs, expected = read_side(recorded, "input"), read_side(recorded, "output")
        evaluator, outputs = cntklite.Eval(""), {}
        evaluator.LoadModel(self.PATH)
        evaluator.Evaluate(inputs, outputs)
        assert all(np.allclose(outputs[name], value.ravel(), atol=1e-5) for name, value in expected.items())
        with pytest.raises(CntkError, match="any, any"):
            evaluator.Evaluate({"image": np.ones(3 * 64 * 64)}, {})

    def test_a_reader_fixes_one(self):
        product = function("z", "Times", "W", "x", outputRank=1)
        path = model([variable("x", (2, -3)), parameter("W", [[1], [10]])], product)
        run("write", f"modelPath = {path}", reader(x=np.array([[1, 2, 3, 4, 5, 6]])), "outputPath = out")
        assert np.loadtxt("out.z").tolist() == [21, 43, 65]

    def test_a_flat_stream_cannot_fix_two(self):
        with pytest.raises(CntkError, match="2 free dimensions, and the reader's 192 numbers do not tell their sizes"):
            run("write", f"modelPath = {self.PATH}", reader(image=np.ones((1, 192))), "outputPath = out")

    def test_inspect_shows_them(self):
        assert "[any x any x 3 x *]  as an array (samples, 3, any, any)" in command("inspect", self.PATH).out
        summary = json.loads(command("inspect", self.PATH, "--json").out)
        assert summary["format"] == "protobuf"
        assert [port["array_shape"] for port in summary["outputs"]] == [[3], [4, 1, 1], [2, None, None], [4, None]]


def test_what_the_guide_shows():
    Path("configs").symlink_to(ROOT / "configs")
    blocks = dict(re.findall(r"^```(\w+)\n(.*?)^```", GUIDE.read_text(), re.MULTILINE | re.DOTALL))
    listing = command("inspect", "configs/data/five-digits.model").out
    shown, printed = ({" ".join(line.split()) for line in text.splitlines()} for text in (blocks["text"], listing))
    assert shown - printed == {"..."}
    _, tested = cntklite.run(f"configFile={write('fine-tune.cntk', blocks['cntk'])}")
    assert tested.figures["errs"].mean < 0.1
