"""What CNTK's readers returned for small HTK files, and CNTK's own tests of those readers."""

import bz2
import re
import shutil
import tarfile
from functools import cache
from itertools import chain, islice
from pathlib import Path

import numpy as np
import pytest

from cntklite import CntkError
from cntklite.config.command_line import parse_in_place
from cntklite.core.minibatch import SparseRows
from cntklite.readers import create_reader
from cntklite.system.log import Log
from tests.readers.test_cntk_cases import READER_CASES, section_of
from tests.support import CORPUS, SHARED, needs_shared, shared_json

pytestmark = needs_shared


def cases(file):
    found = shared_json(f"golden/htk/{file}.json", {"cases": []})["cases"]
    return {case["id"]: case for case in found}


LIST_CASES, CONFIG_CASES = cases("cases"), cases("config_cases")
CORPUS_CASES = {case["id"].rpartition("/")[2]: case for case in READER_CASES if "/HTK" in case["id"]}

# Our wording, where CNTK fails too or where it goes on with damaged data.
ERRORS = {
    "file_lpc": "lpc.scp, line 1: the feature file 'lpc.htk' has the kind 1",
    "file_cut_short": "cut_short.scp, line 1: the feature file 'cut_short.htk' is cut short",
    "scp_past_end": "'big.htk' has 32 frames; expected",
    "scp_backwards": "where first is not past last",
    "scp_absent_file": "line 1: the file 'absent.htk' does not exist",
    "context_even_dim": "expected 3, or an odd multiple",
    "context_odd_dim": "expected 3, or an odd multiple",
    "context_even": "contextWindow is '4'; expected an odd number",
    "mlf_longer": "The first is 'spk0/utt0', with 10 frames there instead of 9",
    "mlf_longer_frames": "1 of the 6 utterances in 'big.scp' have another length",
    "mlf_hole": "with no hole or overlap",
    "mlf_no_header": "line 1: found '\"spk0/utt0.lab\"'; expected #!MLF!# first",
    "mlf_unknown_state": "line 3: in the utterance 'spk0/utt0', the state 'b_s3' is not in the labelMappingFile",
    "mlf_dim_too_small": "is class 4; expected a class from 0 to 1",
    "phone_boundaries_frames": "phoneBoundaries needs frameMode=false",
    "truncated_frames": "truncated=true needs whole utterances",
}
# CNTK skips utterances here without being asked. We do so only with maxErrors.
SKIPPED = {"scp_duplicate": 2, "mlf_part2": 2, "old_mlf_longer": 1, "old_mlf_part": 2, "new_mlf_part": 2}
SKIPPED["new_mlf_mostly_absent"] = 4
# CNTK refuses these, or gets them wrong. We give the result of the other case.
SAME_AS = {
    "scp_blank_line": "file_big",
    "mlf_tabs": "mlf_times",
    "new_mlf_tabs": "old_mlf_tabs",
    "old_mlf_mostly_absent": "new_mlf_mostly_absent",
    "old_utterances_large_minibatch": "old_utterances",
}
# These have tests of their own below.
WHOLE_FILES = {"scp_no_range": 32, "scp_bare": 32, "scp_no_logical_name": 4}
IN_OTHER_ORDER = {
    "old_randomize_none": "old_frames",
    "new_randomize_none": "old_frames",
    "old_rand_frames": "old_rand_frames",
    "old_rand_utterances": "old_rand_utterances",
    "old_rolling_shuffled": "old_rolling_shuffled",
    "old_whole_files_block": "old_whole_files",
}


@pytest.fixture
def in_golden_folder(monkeypatch):
    monkeypatch.chdir(SHARED / "golden" / "htk")


def reader_of(text, *overrides):
    log = Log()
    root = parse_in_place([text, *overrides], log).root
    dtype = np.dtype("f8" if root.text("precision", "float") == "double" else "f4")
    return create_reader(root.section("reader"), dtype, log, root.text("action", "train"))


def dense(rows):
    return rows.to_dense() if isinstance(rows, SparseRows) else rows


def in_columns(stream):
    return dense(stream.rows)[np.argsort(stream.layout.columns)]


def list_config(options, folder):
    def written(key, value):
        if key == "mlfFiles":
            (folder / "mlfs.txt").write_text("\n".join(value))
            return f"mlfFileList = {folder / 'mlfs.txt'}"
        key = "randomizationWindow" if key == "randomizationWindowInSamples" else key
        return f"{key} = {':'.join(map(str, value)) if isinstance(value, list) else value}"

    def settings(values):
        return "\n".join(written(*item) for item in values.items() if item[0] not in ("name", "type", "deserializers"))

    listed = (
        f"[ type = {each['type']} ; input = [ {each['name']} = [ {settings(each)} ] ] ]"
        for each in options["deserializers"]
    )
    return f"reader = [ {settings(options)}\ndeserializers = ( {' : '.join(listed)} ) ]"


def read_list_case(case, folder, *overrides):
    """Each minibatch's sequences, by stream."""
    reader, how = reader_of(list_config(case["reader"], folder), *overrides), case["read"]
    epochs = (reader.batches(reader.dimensions, how["minibatchSize"], sweep) for sweep in range(how["sweeps"]))
    return [
        {name: stream.layout.split(dense(stream.rows)) for name, stream in batch.streams.items()}
        for batch in islice(chain.from_iterable(epochs), how.get("mostMinibatches"))
    ]


def allowing_skips(name, read):
    name = SAME_AS.get(name, name)
    if name not in SKIPPED:
        return read()
    with pytest.raises(CntkError, match=f"set maxErrors={SKIPPED[name]} or more"):
        read(f"maxErrors={SKIPPED[name] - 1}")
    return read(f"maxErrors={SKIPPED[name]}")


@pytest.mark.parametrize("name", LIST_CASES)
def test_lists_of_deserializers(name, tmp_path, in_golden_folder):
    case = LIST_CASES[name]
    if name in ERRORS:
        with pytest.raises(CntkError, match=re.escape(ERRORS[name])):
            read_list_case(case, tmp_path)
        return
    found = allowing_skips(name, lambda *overrides: read_list_case(case, tmp_path, *overrides))
    if name in WHOLE_FILES:
        assert [rows[:, 0].tolist() for rows in found[0]["features"]] == [list(range(WHOLE_FILES[name]))]
        return
    expected = [each["streams"] for each in LIST_CASES[SAME_AS.get(name, name)]["result"]["minibatches"]]
    steps = 1 if case["read"].get("firstFramesOnly") else None
    for stream in expected[0]:
        sequences = [rows[:steps] for minibatch in found for rows in minibatch[stream]]
        recorded = [rows for minibatch in expected for rows in minibatch[stream]["sequences"]]
        assert [len(rows) for rows in sequences] == [len(rows) for rows in recorded]
        np.testing.assert_allclose(np.concatenate(sequences), np.concatenate(recorded), rtol=1e-6, atol=1e-6)
        if case["read"]["sweeps"] == 1:  # otherwise the recorded minibatches run on into the next sweep
            assert [len(each[stream]) for each in found] == [len(each[stream]["sequences"]) for each in expected]


def read_config_case(case, *overrides):
    reader, how = reader_of(case["config"], *overrides), case["read"]
    inputs, subset = {name: reader.dimensions[name] for name in how["streams"]}, (0, 1)
    if "subset" in how:
        subset = how["subset"], how["subsets"]
    return [
        (epoch, batch.streams)
        for epoch in range(how["epochs"])
        for batch in reader.batches(inputs, how["minibatchSize"], epoch, how["epochSize"], subset)
    ]


def placements(layout):
    slots, steps, slot, begin = layout._grid
    end = begin + layout.lengths
    if layout.window:
        begin, end = begin - layout.window.steps_before, end + layout.window.steps_after
    return slots, steps, sorted(map(list, zip(slot.tolist(), begin.tolist(), end.tolist(), strict=True)))


@pytest.mark.parametrize("name", [name for name in CONFIG_CASES if name not in (*IN_OTHER_ORDER, "old_targets")])
def test_reader_sections(name, in_golden_folder):
    case = CONFIG_CASES[name]
    if name not in SKIPPED and (error := ERRORS.get(name.partition("_")[2])):
        with pytest.raises(CntkError, match=re.escape(error)):
            read_config_case(case)
        return
    found = allowing_skips(name, lambda *overrides: read_config_case(case, *overrides))
    expected = CONFIG_CASES[SAME_AS.get(name, name)]["result"]["minibatches"]
    expected = [each for each in expected if each["epoch"] < case["read"]["epochs"]]
    assert [epoch for epoch, _ in found] == [each["epoch"] for each in expected]
    for (_, streams), recorded in zip(found, expected, strict=True):
        places = recorded["sequences"]
        places = [[slot, 0, 1] for slot in range(recorded["slots"])] if places == "frames" else sorted(places)
        for stream, rows in recorded["streams"].items():
            assert placements(streams[stream].layout) == (recorded["slots"], recorded["steps"], places)
            np.testing.assert_allclose(in_columns(streams[stream]), rows, rtol=1e-5, atol=1e-6)


@pytest.mark.parametrize("name", IN_OTHER_ORDER)
def test_an_epoch_has_cntks_frames_where_the_order_is_ours(name, in_golden_folder):
    found = [streams for epoch, streams in read_config_case(CONFIG_CASES[name]) if epoch == 0]
    recorded = [
        each["streams"] for each in CONFIG_CASES[IN_OTHER_ORDER[name]]["result"]["minibatches"] if not each["epoch"]
    ]
    rows = np.vstack([np.hstack([each["features"].rows, each["labels"].rows]) for each in found])
    expected = np.vstack([np.hstack([each["features"], each["labels"]]) for each in recorded])
    assert sorted(rows.tolist()) == sorted(expected.tolist())
    if name.endswith("randomize_none"):
        assert rows[:, 0].tolist() == list(range(32))


def test_each_frame_gets_its_states_targets(in_golden_folder):
    targets = np.array([[0, 0, 0], [1, 0, 1], [1, 0, 0], [0, 1, 1], [0, 1, 0]])
    found = np.vstack([streams["labels"].rows for _, streams in read_config_case(CONFIG_CASES["old_targets"])])
    one_hot = np.vstack([each["streams"]["labels"] for each in CONFIG_CASES["old_context"]["result"]["minibatches"]])
    assert found.tolist() == (one_hot @ targets).tolist()


@pytest.fixture(scope="module")
def an4(tmp_path_factory):
    folder = tmp_path_factory.mktemp("an4")
    for step in next(iter(CORPUS_CASES.values()))["setup"]:
        if "unpack" in step:
            with tarfile.open(step["unpack"].format(corpus=CORPUS)) as archive:
                archive.extractall(step["to"].format(out=folder), filter="data")
        else:
            shutil.copy(step["copy"].format(corpus=CORPUS), step["to"].format(out=folder))
    return folder


@cache
def control(name):
    path = Path(name.format(corpus=CORPUS))
    return np.fromstring(bz2.decompress(path.read_bytes()) if path.suffix == ".bz2" else path.read_bytes(), sep=" ")


@pytest.mark.parametrize("name", CORPUS_CASES)
def test_cntks_reader_tests(name, an4, monkeypatch):
    case = CORPUS_CASES[name]
    how, expect = case["read"], case["expect"]
    monkeypatch.chdir(case["cwd"].format(out=an4))

    def read():
        job, config = section_of(
            {**case, "args": [text.replace("{out}", str(an4)) for text in case["args"]]}, case["section"]
        )
        reader, subset = job.reader(config, "train"), (how.get("subset", 0), how.get("subsets", 1))
        inputs = {stream: reader.dimensions[stream] for stream in ("features", "labels")}
        return [
            in_columns(stream).ravel()
            for epoch in range(how["epochs"])
            for batch in islice(reader.batches(inputs, how["minibatch_size"], epoch, how["epoch_size"], subset), 10)
            for stream in batch.streams.values()
        ]

    if "error" in expect:
        with pytest.raises(
            CntkError, match=r"NonExistingScpFile' does not exist|truncated=true needs whole utterances"
        ):
            read()
    else:
        np.testing.assert_allclose(np.concatenate(read()), control(expect["control"]), rtol=1e-5)
