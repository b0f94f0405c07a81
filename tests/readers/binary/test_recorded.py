"""What CNTK's own readers gave for files in the binary format."""

from itertools import islice
from pathlib import Path

import numpy as np
import pytest

from cntklite import CntkError, DataReader
from cntklite.readers.batching import chunks
from tests.readers.recorded import assert_as_recorded, by_column, read_case
from tests.support import CORPUS, SHARED, needs_shared, shared_json

pytestmark = needs_shared

ERRORS = {
    "version2": "version is 2; expected 1",
    "bad_magic": "not in CNTK's binary format",
    "cut_short": "damaged or cut short",
    "alias_unknown": "has no stream 'z'",
    "sequences_as_frames": "frameMode=true expects 1",
}


def cases(name):
    listed = shared_json(f"golden/cbf/{name}.json", {"cases": []})["cases"]
    return pytest.mark.parametrize("case", listed, ids=lambda case: case["id"])


@pytest.fixture(params=["whole", "in_chunks"])
def in_golden_folder(request, monkeypatch):
    monkeypatch.chdir(SHARED / "golden" / "cbf")
    if request.param == "in_chunks":
        monkeypatch.setattr(chunks, "MAX_HELD_BYTES", 0)


@cases("config_cases")
def test_configs(case, in_golden_folder):
    if case["id"] == "float_read_as_double":  # which CNTK refuses
        case = case | {"result": shared_json("golden/cbf/config_cases.json", {})["cases"][0]["result"]}
    if case["id"] == "second_of_two":  # CNTK gives a worker whole chunks, and we give it a share of each minibatch
        shares = [read_case(case | {"read": case["read"] | {"subset": share}}) for share in range(2)]
        found = [each["streams"]["x"][:, 0] for share in shares for each in share]
        whole = [
            each["streams"]["x"][:, 0]
            for each in read_case(case | {"read": case["read"] | {"subset": 0, "subsets": 1}})
        ]
        assert sorted(np.concatenate(found)) == sorted(np.concatenate(whole))
        assert all(shares)
    else:
        assert_as_recorded(read_case(case), case)


def config_of(options):
    (deserializer,) = options["deserializers"]
    aliases = " ".join(f"{name} = [ alias = {each['alias']} ]" for name, each in deserializer.get("input", {}).items())
    settings = [f"{key.replace('InChunks', '')} = {value}" for key, value in options.items() if key != "deserializers"]
    listed = (
        f"deserializers = ([ type = {deserializer['type']} ; file = {deserializer['file']} ; input = [{aliases}] ])"
    )
    return "\n".join([*settings, "sampleBasedRandomizationWindow = false", listed])


@cases("cases")
def test_deserializers(case, in_golden_folder):
    """CNTK's Python API lets a minibatch run on into the next sweep, so only the order of sequences is compared."""
    if case["id"] in ERRORS:
        with pytest.raises(CntkError, match=ERRORS[case["id"]]):
            DataReader(config_of(case["reader"])).StartMinibatchLoop(8)
        return
    if case["id"] == "double_read_as_float":  # which CNTK refuses
        case = case | {"result": shared_json("golden/cbf/cases.json", {})["cases"][0]["result"]}
    reader, minibatches = DataReader(config_of(case["reader"])), []
    for sweep in range(case["read"]["sweeps"]):
        reader.StartMinibatchLoop(case["read"]["minibatchSize"], sweep)
        minibatches += iter(reader.GetMinibatch, None)
    for name in case["result"]["minibatches"][0]["streams"]:
        found = [np.atleast_2d(sequence) for each in minibatches for sequence in each[name]]
        expected = [
            sequence for each in case["result"]["minibatches"] for sequence in each["streams"][name]["sequences"]
        ]
        assert list(map(len, found)) == list(map(len, expected))
        np.testing.assert_allclose(np.concatenate(found), np.concatenate(expected), rtol=1e-6)


@pytest.mark.parametrize(
    "case",
    [
        case
        for case in shared_json("corpus/cases.json", [])
        if case["kind"] == "reader" and "reader:CNTKBinaryReader" in case["features"]
    ],
    ids=lambda case: case["section"],
)
def test_cntks_reader_tests(case, monkeypatch):
    monkeypatch.chdir(case["cwd"].format(corpus=CORPUS))
    how = case["read"]
    reader = DataReader(case["args"][0].format(corpus=CORPUS), section=case["section"])._reader
    inputs = {name: reader.dimensions[name] for name in ["features", "labels"][: 1 + how["label_streams"]]}
    found = [
        by_column(*stream).ravel()
        for epoch in range(how["epochs"])
        for minibatch, _ in islice(reader.minibatches(inputs, how["minibatch_size"], epoch, how["epoch_size"]), 10)
        for stream in minibatch.values()
    ]
    expected = np.array(Path(case["expect"]["control"].format(corpus=CORPUS)).read_text().split(), float)
    np.testing.assert_allclose(np.concatenate(found), expected, rtol=1e-5)
