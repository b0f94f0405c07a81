import json
import re
from pathlib import Path

import numpy as np
import pytest

import cntklite
from cntklite import CntkError
from tests.formats.legacy import every_legacy_model, recorded_inputs, recorded_outputs
from tests.formats.trailers import without_trailer
from tests.support import CORPUS, DATA, DEVICES, FAST_DEVICES, flat, needs_shared, write

INPUTS = {
    name: [np.array(part) for part in parts] for name, parts in json.loads((DATA / "inputs.json").read_text()).items()
}


@DEVICES
@pytest.mark.parametrize("name", ["simple-double", "recurrent-float"])
def test_released_models_give_what_real_cntk_gave_and_are_saved_alike(name, device):
    model, expected = cntklite.load_model(DATA / f"{name}.dnn", device), json.loads((DATA / f"{name}.json").read_text())
    for node, values in model.evaluate(INPUTS, list(expected)).items():
        np.testing.assert_allclose(flat(values), expected[node], rtol=1e-5, atol=1e-6)
    model.save("copy.dnn")
    assert without_trailer(Path("copy.dnn").read_bytes()) == (DATA / f"{name}.dnn").read_bytes()


def test_a_released_model_with_one_hot_opens():
    model = cntklite.load_model(DATA / "extensions.dnn")
    assert model["hot"].sparse
    assert model.evaluate({"ids": [[2, 0]]})["hot"].tolist() == [[[0, 0, 1], [1, 0, 0]]]


def test_a_released_model_with_a_ranker_and_a_decoder_gives_that_releases_values():
    model = cntklite.load_model(DATA / "ranking-and-decoding.dnn")
    query = {"gains": [2, 1, 0], "scores": [0, 1, 2], "queries": [7, 7, 7]}
    assert model.evaluate(query, ["rank"])["rank"] == pytest.approx([114.02813])
    sequence = {"labels": [np.eye(2)[[0, 0, 0, 1]]], "z": [np.array([[3, 0], [0, 0.5], [3, 0], [0, 3]])]}
    assert model.evaluate(sequence, ["path"])["path"][0].argmax(axis=1).tolist() == [0, 0, 0, 1]


@pytest.mark.parametrize(("state", "saved"), [(cntklite.nodes.Input, 0), (cntklite.nodes.Parameter, 0.25)])
def test_a_delay_whose_initial_states_are_data_is_saved_as_cntk_requires(state, saved):
    delay = cntklite.nodes.PastValue(cntklite.nodes.Input(2), state(2), defaultHiddenActivation=0.25, name="delay")
    cntklite.Network(delay).save("model.dnn")
    assert cntklite.load_model("model.dnn")["delay"].default_hidden_activation == saved


@needs_shared
@FAST_DEVICES
@every_legacy_model
def test_cntks_own_models_give_their_recorded_outputs(case, device):
    cntklite.load_model(CORPUS / case["id"]).save("copy.dnn")
    inputs, expected = recorded_inputs(case), recorded_outputs(case)
    for model in (cntklite.load_model(CORPUS / case["id"], device), cntklite.load_model("copy.dnn", "cpu")):
        for name, values in model.evaluate(inputs, list(expected)).items():
            np.testing.assert_allclose(flat(values), flat(expected[name]), rtol=1e-4, atol=1e-4)


def test_a_model_cut_anywhere_is_called_truncated():
    data = (DATA / "recurrent-float.dnn").read_bytes()
    for length in range(0, len(data), 23):
        with pytest.raises(CntkError, match=r"cut\.dnn: the model is truncated"):
            cntklite.load_model(write("cut.dnn", data[:length]))


@pytest.mark.parametrize(
    ("data", "message"),
    [
        ((DATA / "simple-double.dnn.ckp").read_bytes(), "this is a checkpoint"),
        ("BCKP\0".encode("utf-16-le"), "this is a checkpoint"),
        (b"version https://git-lfs.github.com/spec/v1\n", "Git LFS pointer"),
        (b"0.5 1 2", "not a CNTK model"),
        ((DATA / "extensions.dnn").read_bytes().replace(b"\x1e\0\0\0", b"\x20\0\0\0", 1), "format version 32"),
        ((DATA / "extensions.dnn").read_bytes().replace(b"O\0n\0e\0", b"T\0w\0o\0"), "the operation 'TwoHot'"),
    ],
    ids=["checkpoint", "CNTK checkpoint", "pointer", "text", "future", "operation"],
)
def test_other_files_are_named_for_what_they_are(data, message):
    with pytest.raises(CntkError, match=re.escape(message)):
        cntklite.load_model(write("file", data))
