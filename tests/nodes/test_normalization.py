import math
import struct
from pathlib import Path

import numpy as np
import pytest

import cntklite
from cntklite import CntkError, MBLayout, Network, nodes
from cntklite.core.binary import BinaryReader, encode_string
from cntklite.core.minibatch import Stream
from cntklite.nodes.normalization import BatchNormalization
from cntklite.training.options import EpochSettings, UpdateRule
from cntklite.training.trainer import Trainer
from tests.nodes.goldens import cases
from tests.support import CORPUS, DEVICES, FAST_DEVICES, build, flat, golden_value, needs_shared, tensor, write

STATISTICS = ("running_mean", "running_variance", "running_count")


def weighted_loss(node, device="cpu"):
    """Its gradient with respect to the node is the input `seed`."""
    Network(node, precision="double")
    loss = nodes.SumElements(nodes.ElementTimes(node, nodes.Input(node.shape, name="seed")), name="loss")
    return Network(loss, device=device)


def train_step(network, data, lengths=None):
    """With a learning rate of 0, only the statistics move. Returns the loss."""
    trainer = Trainer(network, network["loss"], [], UpdateRule())
    trainer.start_epoch(0, EpochSettings(1, 0, 0, 0))
    layout = MBLayout(lengths or [1] * len(data["x"]))
    trainer.step({name: Stream(layout.interleave(rows.reshape(len(rows), -1)), layout) for name, rows in data.items()})
    return trainer.sums.figures()["loss"].total


def parameters(size, count=10):
    values = {"scale": 2, "bias": 1, "running_mean": 0.5, "running_variance": 3}
    made = [nodes.Parameter(value=np.full(size, value), name=name) for name, value in values.items()]
    return [*made, nodes.Constant(count, name="running_count")]


@DEVICES
@cases("batch_normalization")
def test_goldens(case, device):
    (x, *others), attrs, result = case["inputs"], case["attrs"], case["result"]
    data = {"x": golden_value(x)}
    node = BatchNormalization(
        nodes.Input(data["x"].shape[:0:-1], name="x"),
        *(nodes.Parameter(value=golden_value(item), name=item["name"]) for item in others),
        name="y",
        **attrs | ({"blend_time_constant": 0} if "caveat" in case else {}),  # which that recording ignored
    )
    network, expected = weighted_loss(node, device), golden_value(result["output"])
    if case["training"]:
        data["seed"] = golden_value(result["output_gradient"])
        network.evaluate(data)  # neither this nor the gradients may move the statistics
        for name, gradient in network.gradients("loss", data, list(result["gradients"])).items():
            np.testing.assert_allclose(flat(gradient), flat(golden_value(result["gradients"][name])), atol=1e-6)
        np.testing.assert_allclose(network.gradients("loss", data, ["seed"])["seed"], expected, atol=1e-6)
        train_step(network, data)
    else:
        np.testing.assert_allclose(network.evaluate(data, "y")["y"], expected, atol=1e-6)
    for name, value in result["state_after"].items():
        np.testing.assert_allclose(flat(network[name].value), flat(tensor(value)), atol=1e-6)


@FAST_DEVICES
@pytest.mark.parametrize(("shape", "spatial"), [((3,), False), ((2, 3), False), ((2, 3, 2), True), ((3,), True)])
def test_the_training_gradient_over_ragged_sequences_matches_finite_differences(shape, spatial, device):
    rng, size = np.random.default_rng(0), shape[-1] if spatial else math.prod(shape)
    node = BatchNormalization(nodes.Input(shape, name="x"), *parameters(size), spatial=spatial)
    network = weighted_loss(node, device)
    x, seed, direction = rng.normal(size=(3, 7, *shape[::-1]))

    def gradients(x):
        return network.gradients("loss", {"x": np.split(x, [4, 5]), "seed": np.split(seed, [4, 5])}, ["x", "seed"])

    above, below = (flat(gradients(x + step * direction)["seed"]) @ seed.ravel() for step in (1e-6, -1e-6))
    assert (above - below) / 2e-6 == pytest.approx(flat(gradients(x)["x"]) @ direction.ravel(), rel=1e-6)
    train_step(network, {"x": x, "seed": seed}, [4, 1, 2])
    by_channel = np.moveaxis(x.reshape(7, size, -1), 1, 0).reshape(size, -1)
    np.testing.assert_allclose(network["running_mean"].value, by_channel.mean(1))
    np.testing.assert_allclose(network["running_variance"].value, by_channel.var(1, ddof=1))


@pytest.mark.parametrize(("blend", "count", "weight"), [(12, 10, 0.75), (math.inf, 10, 1), (12, 0, 0)])
def test_blending_mixes_in_the_advanced_statistics(blend, count, weight):
    x, seed = np.random.default_rng(0).normal(size=(2, 4, 2))
    node = BatchNormalization(
        nodes.Input(2, name="x"), *parameters(2, count), normalizationTimeConstant=8, blendTimeConstant=blend, epsilon=0
    )
    found = weighted_loss(node).gradients("loss", {"x": x, "seed": seed}, ["x", "seed"])
    kept = math.exp(-0.5)
    mean = weight * (kept * 0.5 + (1 - kept) * x.mean(0)) + (1 - weight) * x.mean(0)
    inverse = weight / np.sqrt(kept * 3 + (1 - kept) * x.var(0, ddof=1)) + (1 - weight) / x.std(0)
    standard = (x - mean) * inverse
    np.testing.assert_allclose(found["seed"], 2 * standard + 1)
    through_statistics = (1 - weight) * (standard * (seed * standard).mean(0) + seed.mean(0))
    np.testing.assert_allclose(found["x"], 2 * inverse * (seed - through_statistics))


@pytest.mark.parametrize(("count", "expected"), [(10, [0.5, 3, 10]), (0, [2, 2, 2])])
def test_frozen_statistics_stay_unless_they_have_seen_nothing(count, expected):
    node = BatchNormalization(nodes.Input(1, name="x"), *parameters(1, count))
    node.freeze()
    network = weighted_loss(node)
    train_step(network, {"x": np.array([1.0, 3]), "seed": np.ones(2)})
    assert [network[name].value.item() for name in STATISTICS] == expected


@FAST_DEVICES
def test_nodes_that_share_statistics_both_count(device):
    shared, data = parameters(1, 0), {"x": np.array([1.0, 3]), "z": np.array([5.0, 11]), "seed": np.ones(2)}
    both = [BatchNormalization(nodes.Input(1, name=name), *shared, normalizationTimeConstant=-1) for name in "xz"]
    network = weighted_loss(nodes.Plus(*both), device)
    train_step(network, data)
    assert [network[name].value.item() for name in STATISTICS] == [5, 10, 4]


def test_one_sample_and_a_large_mean_stay_finite_and_exact():
    network = weighted_loss(BatchNormalization(nodes.Input(1, name="x"), *parameters(1))).CopyTo(precision="float")
    assert train_step(network, {"x": np.array([7.0]), "seed": np.ones(1)}) == 1
    assert network["running_variance"].value == 0
    train_step(network, {"x": np.array([1e6, 1e6 + 2]), "seed": np.ones(2)})
    assert network["running_variance"].value == 2


def test_a_node_with_five_inputs_gets_a_count_of_its_own():
    node = BatchNormalization(nodes.Input(1, name="x"), *parameters(1)[:4], normalizationTimeConstant=-1)
    network = weighted_loss(node)
    train_step(network, {"x": np.array([1.0, 3, 5]), "seed": np.ones(3)})
    network.CopyTo().Save("model")
    network = Network.Load("model")
    train_step(network, {"x": np.array([7.0]), "seed": np.ones(1)})
    assert network["running_mean"].value == 4


@pytest.mark.parametrize(
    ("version", "payload", "expected"),
    [
        (1, ("ii??d", 0x10001, 0x10001, False, True, 0.1), (0, 0, 0, 0)),
        (2, ("ii??diQ", 0x10002, 0x10002, False, True, 0.1, 1, 3), (0, 0, 0, 48)),
        (3, ("ii??diQd?", 0x10003, 0x10003, False, True, 0.1, 1, 3, 0.5, True), (0, 0, 0.5, 48)),
        (5, ("ii??diQd?", 0x10004, 0x10004, False, True, 9, 1, 3, 0.5, True), (9, 0, 0.5, 48)),
        (12, ("?ddiQd?", True, 9, 7, 1, 3, 0.5, True), (9, 7, 0.5, 48)),
        (13, ("?ddiQd?", True, 9, 7, 1, 3, 0.5, True), (9, 7, 0.5, 3)),
        (19, ("?ddi?d?", True, 9, 7, 1, True, 0.5, True), (9, 7, 0.5, 0)),
        (19, ("?ddi?d?", True, 9, 7, 1, False, 0.5, True), (9, 7, 0.5, 2**63)),
    ],
)
def test_old_payloads_load(version, payload, expected):
    reader, node = BinaryReader(struct.pack(f"<{payload[0]}", *payload[1:]), "old"), BatchNormalization.blank()
    node.Load(reader, version)
    assert reader.position == len(reader.data)
    assert node.spatial
    assert (
        node.normalization_time_constant,
        node.blend_time_constant,
        node.epsilon,
        node._loaded_count,
    ) == expected


@needs_shared
def test_an_old_model_keeps_its_count_so_that_freezing_it_holds():
    model = Network.Load(CORPUS / "Tutorials/SLUHandsOn/slu.forward.cmf")
    found = [node for node in model.nodes if isinstance(node, BatchNormalization)]
    for node in found:
        node.freeze()
    assert [node.is_frozen and f"{node.name}.run_sample_count" in model for node in found] == [True, True]


def test_an_old_models_inverse_deviation_becomes_a_variance_once():
    shared = parameters(1)[:4]
    both = [BatchNormalization(nodes.Input(1), *shared, epsilon=0.5) for _ in range(2)]
    Network(*both, precision="double").Save("model")
    with Path("model").open("r+b") as file:
        file.seek(len(encode_string("BCN") + encode_string("BVersion")))
        file.write(struct.pack("<Q", 12))
        file.truncate(Path("model").read_bytes().index(encode_string("ECN")) + 8)  # old files have no checksum
    assert Network.Load("model")["running_variance"].value == pytest.approx(1 / 9 + 0.5)


def test_the_layer_has_cntks_parameter_names_and_shapes():
    network = build("x = Input {4:5:3} ; bn = BatchNormalizationLayer {spatialRank = 2} ; y = bn (x)")
    shapes = {node.name: node.shape for node in network["y"].inputs[1:]}
    assert shapes == {f"bn.{name}": (3, 1) for name in ("scale", "bias", "runMean", "runVariance")} | {
        "bn.runCount": (1,)
    }


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("p, p, p, Parameter (2, 1)", r"'y.runVariance' \[2 x 1\]; expected the second to have 3 values"),
        ("x, p, p, p", "'x' is minibatch data"),
        ("p, p, p, -p", "running statistics are parameters"),
        ("p, p, p, p, runCount = p", "expected one number"),
        ("p, p, p, p, blendTimeConstant = -1", "blendTimeConstant is -1; expected 0 or more"),
        ("p, p, p, p, spatial = true, imageLayout = 'HWC'", "imageLayout is 'HWC'; expected CHW or cudnn"),
    ],
)
def test_bad_arguments_are_named(arguments, message):
    with pytest.raises(CntkError, match=message):
        build(f"x = Input {{3}} ; p = Parameter (3, 1) ; y = BatchNormalization (x, {arguments})")


def train(sgd, layer=""):
    write("data.txt", "1 1\n3 1\n")
    cntklite.run(
        f"""modelPath = model ; deviceId = -1 ; precision = double ; makeMode = false
        BrainScriptNetworkBuilder = {{ x = Input {{1}} ; bn = BatchNormalizationLayer {{{layer}}} ; y = bn (x)
            criterionNodes = SumElements (Constant (0) .* y) }}
        reader = [ readerType = UCIFastReader ; file = data.txt ; x = [ dim = 1 ] ]
        train = [ SGD = [ maxEpochs = 3 ; minibatchSize = 2 ; learningRatesPerSample = 0.25 ; {sgd} ] ]"""
    )
    return [cntklite.load_model(name) for name in ("model.1", "model.2", "model")]


def test_sgd_overrides_the_time_constants_from_its_first_that_is_not_zero(capsys):
    models = train("batchNormalizationTimeConstant = 0:-1:0 ; batchNormalizationBlendTimeConstant = 0:0:1#INF")
    found = [(model["y"].normalization_time_constant, model["y"].blend_time_constant) for model in models]
    assert found == [(5000, 0), (-1, 0), (0, math.inf)]
    assert capsys.readouterr().err.count("Setting batch normalization") == 3


@pytest.mark.parametrize(
    ("sgd", "layer", "scale"),
    [("", "", 0.125), ("disableRegInBatchNormalization = true", "", 1), ("", "disableRegularization = true", 1)],
)
def test_regularisation_can_spare_scale_and_bias(sgd, layer, scale):
    assert train(f"L2RegWeight = 1 ; momentumPerMB = 0 ; {sgd}", layer)[-1]["bn.scale"].value == scale
