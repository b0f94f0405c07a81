"""Numbers that are converted a vector at a time, and those that are held as bytes."""

import numpy as np
import pytest

from cntklite import DataReader
from cntklite.core.types import PRECISIONS as DTYPES
from cntklite.readers.batching import chunks
from cntklite.readers.native import library as native
from cntklite.readers.text import text_file as text
from cntklite.readers.text.numbers import narrowed
from tests.support import PRECISIONS, write


def readers(words, options):
    """Of the same rows, in both of CNTK's formats."""
    write("table", "".join(f"{' '.join(row)}\n" for row in words))
    write("ctf", "".join(f"|x {' '.join(row)}\n" for row in words))
    stream = f"x = [ dim = {len(words[0])} ; format = dense ]"
    yield DataReader(f"readerType = UCIFastReader ; file = table ; {stream}", options)
    yield DataReader(f"readerType = CNTKTextFormatReader ; file = ctf ; input = [ {stream} ]", options)


@PRECISIONS
@pytest.mark.parametrize("width", [7, 13, 100])
@pytest.mark.parametrize("build", native.usable_builds())
def test_each_build_gives_the_numbers_of_float(build, width, precision, monkeypatch):
    monkeypatch.setattr(native, "parser_library", lambda: native.load_build(build))
    random = np.random.default_rng(width)
    sizes = random.uniform(-1, 1, (60, width)) * 10.0 ** random.integers(0, 4, (60, width))
    words = [[f"{size:.{random.integers(1, 9)}f}" for size in row] for row in sizes[:30]]
    words += [[f"{abs(size) * 9:.0f}" for size in row] for row in sizes[30:]]
    expected = np.array([[float(word) for word in row] for row in words], DTYPES[precision])
    for reader in readers(words, f"precision = {precision}"):
        assert reader.GetData("x").tobytes() == expected.tobytes()


@pytest.mark.usefixtures("parser")
@PRECISIONS
@pytest.mark.parametrize("other", [256, -1, -0.0, 0.5, 254.99998, 1e-40, 2**23, 2**52, 3e38])
def test_only_whole_numbers_from_0_to_255_are_held_as_bytes(other, precision):
    numbers = np.tile(np.arange(256, dtype=DTYPES[precision]), (9, 1))
    assert narrowed(numbers).tobytes() == bytes(range(256)) * 9
    numbers[-1, -1] = other
    assert narrowed(numbers) is numbers


@PRECISIONS
@pytest.mark.parametrize("is_streamed", [False, True])
@pytest.mark.parametrize("odd_row", [None, 0, 20, 39])
def test_minibatches_do_not_show_which_rows_are_held_as_bytes(odd_row, is_streamed, precision, monkeypatch):
    monkeypatch.setattr(text, "BLOCK_BYTES", 32)
    if is_streamed:
        monkeypatch.setattr(chunks, "MAX_HELD_BYTES", 0)
        monkeypatch.setattr(chunks, "CHUNK_BYTES", 100)
    rows = [[row, 1000.5 if row == odd_row else 255] for row in range(40)]
    for reader in readers([list(map(str, row)) for row in rows], f"precision = {precision} ; randomize = none"):
        reader.StartMinibatchLoop(16)
        found = [minibatch["x"] for minibatch in iter(reader.GetMinibatch, None)]
        assert {part.dtype for part in found} == {DTYPES[precision]}
        assert np.concatenate(found).tolist() == rows


@PRECISIONS
@pytest.mark.parametrize("last", ["255", "256", "0.5", "-0", '"7"'])
def test_wide_rows_are_parsed_into_bytes_only_if_all_fit(last, precision):
    words = [[str((row * column) % 256) for column in range(70)] for row in range(20)]
    words[-1][-1] = last
    expected = np.array([[float(word.strip('"')) for word in row] for row in words], DTYPES[precision])
    assert next(readers(words, f"precision = {precision}")).GetData("x").tobytes() == expected.tobytes()
