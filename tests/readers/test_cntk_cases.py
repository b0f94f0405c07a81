"""CNTK's own reader tests, of tiers 1 to 3.

Where the reference material lacks a case's data file, a stand-in is written. That still tests the case's config, its
values and its epochs, but neither CNTK's shuffling nor its packing of sequences.
"""

import re
from itertools import islice, zip_longest
from pathlib import Path

import numpy as np
import pytest

from cntklite import CntkError
from cntklite.actions.job import Job
from cntklite.config.command_line import parse_command_line
from cntklite.core.minibatch import SparseRows
from cntklite.system.log import Log
from tests.support import CORPUS, needs_shared, shared_json, write

READER_CASES = [case for case in shared_json("corpus/cases.json", []) if case["kind"] == "reader"]
CASES = [case for case in READER_CASES if case["tier"] <= 2]
IMAGE_CASES = [case for case in READER_CASES if case["tier"] == 3]

# Our wording of the errors that CNTK's cases expect.
IMAGE_ERRORS = {
    "ImageAndImageTwoStreamsSameName": "two deserializers have the stream 'feature'",
    "ImageReaderBadLabel": "_map.txt, line 2: the label is 'blah'",
    "ImageReaderBadMap": "_map.txt, line 3: found 'images/green.jpg'; expected an optional key",
    "ImageReaderInvalidEmptyTransforms": "_map.txt, line 2: the image 'images/multi.png' comes out as 4 x 4",
    "ImageReaderLabelOutOfRange": "_map.txt, line 4: the label is '10'; expected a class from 0 to 3",
    "ImageReaderMissingImage": "_map.txt, line 1: the image 'imageDoesNotExists/black.jpg' does not exist",
    "ImageReaderMissingScaleTransforms": "_map.txt, line 2: the image 'images/multi.png' comes out as 4 x 4",
    "ImageReaderNoMatchingIds": "Another_map.txt: no sequence has the id of one in",
    "ImageReaderZipMissingFile": "_map.txt, line 4: the image 'images/simple.zip@/missing.jpg' is not in its zip",
}


def section_of(case, section, *overrides):
    arguments, log = [text.format(corpus=CORPUS) for text in case["args"]], Log()
    job = Job(parse_command_line([*arguments, f"precision={case['read']['precision']}", *overrides], log), log)
    return job, job.root.section(section)


def stream_names(case):
    counts = {"features": case["read"]["feature_streams"], "labels": case["read"]["label_streams"]}
    return [f"{kind}{index + 1 if count > 1 else ''}" for kind, count in counts.items() for index in range(count)]


def read(case, section, *overrides):
    """The samples of each stream of each minibatch of each epoch, in the order in which CNTK's tests print them."""
    job, config = section_of(case, section, *overrides)
    how, reader = case["read"], job.reader(config, "train")
    names = ["features1"] if case["id"].endswith("NoMatchingIds") else stream_names(case)  # it has no "features"
    inputs = {name: reader.dimensions[name] for name in names}
    return [
        (rows.to_dense() if isinstance(rows, SparseRows) else rows)[np.argsort(layout.columns)]
        for epoch in range(how["epochs"])
        for minibatch, _ in islice(reader.minibatches(inputs, how["minibatch_size"], epoch, how["epoch_size"]), 10)
        for rows, layout in minibatch.values()
    ]


def write_control_as_data(case, config):
    """A line for each sample of the control file, in its order."""
    how, lines = case["read"], []
    streams = [config.section("input").section(name) for name in stream_names(case)]
    samples = iter(Path(case["expect"]["control"].format(corpus=CORPUS)).read_text().splitlines())

    def written(stream, sample):
        if stream.text("format") == "sparse":
            sample = " ".join(f"{index}:{value}" for index, value in enumerate(sample.split()) if float(value))
        return f"|{stream.text('alias')} {sample}"

    for start in [*range(0, how["epoch_size"], how["minibatch_size"])] * how["epochs"]:
        size = min(how["minibatch_size"], how["epoch_size"] - start)
        columns = [[written(stream, sample) for sample in islice(samples, size)] for stream in streams]
        lines += map(" ".join, zip(*columns, strict=True))
    write(config.text("file"), "\n".join(lines))


def write_jagged_files():
    first = [[f"|F0 {f'{key}.{step} ' * 10}" for step in range(length)] for key, length in enumerate([3, 7, 1, 10, 4])]
    second = [[f"|F1 {f'-{key}.{step} ' * 5}" for step in range(length)] for key, length in enumerate([5, 2, 1, 3, 5])]
    both = [map(" ".join, zip_longest(*pair, fillvalue="")) for pair in zip(first, second, strict=True)]
    for name, sequences in {"5x10": first, "5x5": second, "5x10_and_5x5": both}.items():
        write(f"{name}_jagged.txt", "".join(f"{key} {line}\n" for key, lines in enumerate(sequences) for line in lines))


def go_to_data(case, monkeypatch):
    """Returns the arguments that a stand-in needs."""
    folder, config = Path(case["cwd"].format(corpus=CORPUS)), section_of(case, case["section"])[1].section("reader")
    if (folder / config.text("file", "5x10_jagged.txt")).exists():
        monkeypatch.chdir(folder)
        return []
    if config.has("deserializers"):
        write_jagged_files()
        return []
    write_control_as_data(case, config)
    return [f"{case['section']}=[reader=[randomize=false]]"]


def numbers(parts):
    return np.concatenate([part.ravel() for part in parts])


def control(case):
    return np.array(Path(case["expect"]["control"].format(corpus=CORPUS)).read_text().split(), float)


def assert_same_epochs_as_sets(case):
    """CNTK shuffles within each epoch's share of the file, with a generator that differs between systems."""
    parts = read(case, case["section"], f"{case['section']}=[reader=[randomize=none]]")
    expected = np.split(control(case), np.cumsum([part.size for part in parts])[:-1])
    expected = [values.reshape(part.shape) for values, part in zip(expected, parts, strict=True)]

    def epochs(parts):
        rows = np.vstack([np.hstack(pair) for pair in zip(parts[::2], parts[1::2], strict=True)])
        return [sorted(epoch.tolist()) for epoch in np.split(rows, case["read"]["epochs"])]

    np.testing.assert_allclose(epochs(parts), epochs(expected), rtol=1e-5)


@needs_shared
@pytest.mark.parametrize("case", CASES, ids=lambda case: case["id"].rpartition("/")[2])
def test_cntks_reader_tests(case, monkeypatch):
    expect, section, arguments = case["expect"], case["section"], go_to_data(case, monkeypatch)
    if case["id"].startswith("uci-era/"):
        assert_same_epochs_as_sets(case)
    elif section == "blank_lines":  # which CNTK refuses
        assert numbers(read(case, section)).tolist() == [1, 2]
    elif section == "blank_lines_ignored":
        # CNTK counts the blank line as a sample, so its epoch of three ends with the file. Ours goes on.
        assert numbers(read(case, section)).tolist() == [*control(case), 1]
    elif section == "empty_samples":  # whose short dense samples a job pads only if asked, and a DataReader by default
        for overrides in [[], *case["also_with"]]:
            found = read(case, section, "padDenseSamples=true", *overrides)
            np.testing.assert_allclose(numbers(found), control(case), rtol=1e-5)
        with pytest.raises(CntkError, match="line 1: found 0 numbers in 'F0'"):
            read(case, section)
    elif "error" in expect:
        with pytest.raises(CntkError, match=rf"{section}\.txt, line 1: "):
            read(case, section)
    elif "same_as_section" in expect:
        found, expected = (read(case, name) for name in (section, expect["same_as_section"]))
        assert [part.tolist() for part in found] == [part.tolist() for part in expected] != []
    else:
        for overrides in [[], *case.get("also_with", [])]:
            np.testing.assert_allclose(numbers(read(case, section, *arguments, *overrides)), control(case), rtol=1e-5)


@needs_shared
@pytest.mark.parametrize("case", IMAGE_CASES, ids=lambda case: case["id"].rpartition("/")[2])
def test_cntks_image_reader_tests(case, monkeypatch, capsys):
    """Decoding and scaling agree with OpenCV's here, so the tolerance is only that of the control files' 6 digits."""
    expect, section = case["expect"], case["section"]
    monkeypatch.chdir(case["cwd"].format(corpus=CORPUS))
    if "error" in expect:
        with pytest.raises(CntkError, match=re.escape(IMAGE_ERRORS[case["id"].rpartition("/")[2]])):
            read(case, section)
    elif "control" in expect:
        for overrides in [[], *case.get("also_with", [])]:
            np.testing.assert_allclose(numbers(read(case, section, *overrides)), control(case), rtol=1e-5)
    else:
        assert read(case, section) == []
        assert "line 1: the image is not JPEG" in capsys.readouterr().err
