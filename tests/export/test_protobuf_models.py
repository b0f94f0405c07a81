"""Models that CNTK's Python API saved give, in ONNX Runtime, what CNTK computed."""

import json

import pytest

import cntklite
from cntklite.export.model import export
from cntklite.formats.protobuf.naming import INPUT_SUFFIX
from tests.export.running import operators, random_inputs, run, session_for
from tests.support import DATA, SHARED, assert_close, build, golden_value

FOLDERS = [DATA / "protobuf" / "coverage", *(SHARED / "golden").glob("v2_models")]
CASES = {
    case["id"]: (folder / case["file"], case)
    for folder in FOLDERS
    for case in json.loads((folder / "v2_models.json").read_text())["cases"]
    if case["file"].endswith(".model")
}
REFUSED = {
    "ranking_and_ctc": {"ctc", "rank", "edits", "ndcg"},
    "ranker": {"ndcg", "rank_loss"},
    "transcriber": {"edits"},
    "sampling": {"normal", "uniform", "gumbel", "bernoulli", "sampled", "nce"},
}
CELLS = {"bare_lstm": {"LSTM": 1}, "folds": {"LSTM": 1, "GRU": 2, "Scan": 2}, "lstm_tagger": {"LSTM": 2}}


def as_sequences(value):
    return value if isinstance(value, list) else [value]


@pytest.mark.parametrize("name", CASES)
def test_onnx_runtime_gives_cntks_values(name):
    path, case = CASES[name]
    network, refused = cntklite.load_model(path), REFUSED.get(name, set())
    for output in refused:
        with pytest.raises(cntklite.CntkError, match="cannot be exported"):
            export(network, [network[output]])
    expected = {key: golden_value(value) for key, value in case["result"]["outputs"].items() if key not in refused}
    if not expected:
        return
    has_sequences = any(spec["kind"] == "sequence" for spec in case["inputs"])
    exported = export(network, [network[key] for key in expected], with_lengths=has_sequences)
    inputs = {spec["name"]: as_sequences(golden_value(spec)) for spec in case["inputs"]}
    inputs = {key + INPUT_SUFFIX if key in expected else key: value for key, value in inputs.items()}
    results = run(session_for(exported.model), inputs)
    assert_close(results, expected, 1e-4 if case["dtype"] == "float32" or exported.narrowed else 1e-9)
    for key, value in expected.items():
        assert isinstance(results[key], list) == isinstance(value, list), f"only {key}'s sequences have a time axis"
    if name in CELLS:
        counts = operators(exported.model)
        assert {kind: counts[kind] for kind in ("LSTM", "GRU", "RNN", "Scan") if counts[kind]} == CELLS[name]


def test_a_running_sum_of_another_loop():
    network = build("""x = Input {2} ; h = Tanh (PastValue (2, h) .* x) + x
        total = PastValue (2, total) + h ; outputNodes = (total)""")
    inputs = random_inputs(network)
    session = session_for(export(network, [network["total"]], with_lengths=True).model)
    assert_close(run(session, inputs), network.evaluate(inputs), 1e-5)
