import re
from pathlib import Path

import numpy as np
import pytest

import cntklite
from cntklite import CntkError, Network
from cntklite.network.factoring import kept_rank
from tests.support import CORPUS, assert_close, build, needs_shared, write

RNG = np.random.default_rng(0)
LAYERS = """
    x = Input {6} ; W0 = ParameterTensor {5:6} ; W1 = ParameterTensor {4:5} ; B = ParameterTensor {5:1}
    h = Tanh (W0 * x + B) ; z = W1 * h ; outputNodes = (z)
"""


def factor(options, *arguments):
    cntklite.run(*arguments, "deviceId=-1", "command=s", f"s=[action=SVD;modelPath=m;outputModelPath=n;{options}]")
    return Network.Load("n") if Path("n").exists() else None


@pytest.mark.parametrize(
    ("ratio", "alignment", "rank"), [(0, 1, 1), (0.39, 1, 1), (0.4, 1, 2), (0.4, 3, 3), (0.95, 3, 4), (1, 1, 4)]
)
def test_the_rank_goes_by_the_sum_of_the_singular_values(ratio, alignment, rank):
    assert kept_rank(np.array([4.0, 3, 2, 1]), ratio, alignment) == rank


def test_the_factors_share_the_largest_singular_values(capsys):
    old = build(LAYERS).CopyTo(precision="double")
    left, right = (np.linalg.qr(RNG.normal(size=(size, 4)))[0] for size in (5, 6))
    old["W0"].value = (left * [9, 4, 2, 1] @ right.T).T
    old["W0"].freeze()
    old.records["note"] = 1
    old.save("m")
    new = factor("NodeNameRegex=W0|B;KeepRatio=0.6;AlignedSize=1")
    u, v = new["W0_U"].value.T, new["W0_V"].value.T
    np.testing.assert_allclose(u @ v, left[:, :2] * [9, 4] @ right[:, :2].T, atol=1e-12)
    np.testing.assert_allclose([np.linalg.norm(u, axis=0), np.linalg.norm(v, axis=1)], [[3, 2], [3, 2]])
    assert ("W0" in new, "B" in new, "W1" in new, new.records) == (False, True, True, {"note": 1})
    assert [node.name for node in new.learnable_parameters("z") if "W0" in node.name] == []
    assert "keep 60.0% energy ===> keep     2 svd values (reduce to 73.3% parameters)" in capsys.readouterr().err


def test_at_full_rank_every_node_keeps_its_name_and_value():
    old = build("""
        x = Input {3:2} ; W = ParameterTensor {4:3:2} ; R = ParameterTensor {4:4}
        first = W * x ; h = Tanh (first + R * PastValue (4, h)) ; again = R * h ; tied = TransposeTimes (R, h)
        outputNodes = (first : again : tied)
    """)
    old.save("m")
    new, data = factor("NodeNameRegex=.*;KeepRatio=1"), [RNG.normal(size=(3, 2, 3))]
    assert_close(new.evaluate(data), old.evaluate(data), 1e-5)
    assert [node.name for node in new["first"].inputs] == ["W_U", "W_SVD"]
    assert [node.name for node in new["tied"].inputs[0].inputs] == ["R_U", "R_V"]


@pytest.mark.parametrize("text", ["W0 0.01\nW. 1", "\ufeffW.\t1 \r\n\r\n  W0  1e-2\r\n\r\n"])
def test_a_file_gives_each_matrix_its_ratio(text):
    build(LAYERS).save("m")
    write("ratios", text.replace("W.", "W[01]"))
    new = factor("SVDConfig=ratios;AlignedSize=1")
    assert (new["W0_U"].shape, new["W1_U"].shape) == ((5, 1), (4, 4))


@pytest.mark.parametrize("subcommand", [[], ["check"]])
@pytest.mark.parametrize(
    ("options", "text", "message"),
    [
        ("KeepRatio=0.5", "", "either a NodeNameRegex or an SVDConfig"),
        ("NodeNameRegex=W0;SVDConfig=ratios", "W0 1", "either a NodeNameRegex or an SVDConfig"),
        ("NodeNameRegex=W", "", "'W' matches the whole name of no matrix; the model has 'W0, W1'"),
        ("NodeNameRegex=*", "", "not a regular expression"),
        ("NodeNameRegex=W0;KeepRatio=40", "", "the ratio to keep is '40'"),
        ("SVDConfig=ratios", "W0 0.5\nW1 0,5", "line 2: the ratio to keep is '0,5'"),
        ("SVDConfig=ratios", "W0,0.5", "line 1: found 'W0,0.5'"),
        ("SVDConfig=ratios", "\n", "found no line"),
        ("SVDConfig=ratios;outputModelPath=ratios", "W0 1", "SVDConfig file"),
    ],
)
def test_errors(options, text, message, subcommand):
    build(LAYERS).save("m")
    write("ratios", text)
    with pytest.raises(CntkError, match=message):
        factor(options, *subcommand)
    assert not Path("n").exists()


def test_weights_that_are_no_matrix_of_numbers_are_refused():
    network = build(f"{LAYERS} ; c = ConvolutionalLayer {{2, (2:2)}} (Input {{3:3:2}}) ; evaluationNodes = (c)")
    network["W0"].value = np.nan
    network.save("m")
    for name, message in (("W0", "not finite"), ("c.W", "does not use it as a matrix")):
        with pytest.raises(CntkError, match=message):
            factor(f"NodeNameRegex={name}")


@needs_shared
@pytest.mark.parametrize(
    ("case", "options"),
    [
        ("Regex", "NodeNameRegex=W.*;KeepRatio=0.5"),
        ("RatioFile", f"SVDConfig={CORPUS}/derived/svd/ratios.txt;AlignedSize=3"),
    ],
)
def test_training_before_and_after_matches_cntks_log(case, options):
    """CNTK's mean has float32's error in 1 / n, which InvStdDev magnifies for constant pixels. So start from it."""
    folder = CORPUS / "Tests/EndToEndTests/Image/Data"
    arguments = f"configFile={CORPUS}/derived/svd/svd.cntk", f"DataDir={folder}", f"factor=[{options}]"
    cntklite.run(*arguments, "RunDir=plain", "command=train", "SGD=[maxEpochs=1]")
    start, mean = Network.Load("plain/full.dnn.0"), 0
    pixels = np.loadtxt(folder / "Train_cntk_text.txt", str, delimiter="|", usecols=2)
    for number, batch in enumerate(np.loadtxt(pixels, usecols=range(1, 785)).reshape(20, 50, 784)):
        mean = mean * number / (number + 1) + batch.sum(0) * float(1 / np.float32(50 * (number + 1)))
    start["MeanOfFeatures"].value = mean
    start.records.clear()
    start.save("full.dnn.0")
    epochs = [epoch for result in cntklite.run(*arguments, "RunDir=.") for epoch in result.epochs]
    logged = re.findall(r"Softmax = (\S+)", (CORPUS / f"recorded/SVD/{case}/baseline.results.txt").read_text())
    found = [epoch.training["CrossEntropyWithSoftmax"].mean for epoch in epochs]
    assert found == pytest.approx([float(text) for text in logged], rel=1e-5)
