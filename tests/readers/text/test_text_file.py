"""What holds for any text file: its numbers, its compression and the limit on its lines."""

import gzip
import os
import threading

import numpy as np
import pytest
from hypothesis import example, given
from hypothesis import strategies as st

from cntklite import CntkError
from cntklite.readers.api.data_reader import DataReader
from cntklite.readers.text import text_file as text
from tests.support import PRECISIONS, needs_posix, write

pytestmark = pytest.mark.usefixtures("parser")


def digits(fewest, most):
    return st.text("0123456789", min_size=fewest, max_size=most)


def joined(*parts):
    return st.tuples(*(st.sampled_from(part) if isinstance(part, list) else part for part in parts)).map("".join)


FORMS = [
    digits(1, 4),
    digits(1, 5),
    joined(["", "-"], digits(1, 3), ["."], digits(1, 8)),
    joined(["", "-", "+"], digits(0, 4), ["."], digits(1, 9)),
    joined(["", "-"], digits(1, 12), ["", "."], digits(0, 12), ["e", "E"], st.integers(-330, 14).map(str)),
]
ROWS = st.sampled_from(FORMS).flatmap(lambda form: st.lists(form, min_size=1, max_size=6))
BETWEEN_FLOATS = [f"{1 + 2**-24 + step * 2**-52:.18e}" for step in range(-3, 4)]


def table(dimension, *options):
    return DataReader(f"readerType = UCIFastReader ; file = data ; x = [ dim = {dimension} ]", *options).GetData("x")


@PRECISIONS
@given(words=ROWS)
@example(words=BETWEEN_FLOATS)
@example(words=["-0.0", "0.00000001", "-999.99999999", "0.1"])
@example(words=["9007199254740993", "1e23", "1e-45", "3.4028234e38", "0." + "0" * 80 + "1e80"])
def test_numbers_in_wide_rows_are_those_of_float(precision, words):
    words = (words * 50)[:50]
    expected = np.array([float(word) for word in words]).astype(np.float32 if precision == "float" else np.float64)
    write("data", ";".join(words).replace(".", ","))
    assert table(50, f"precision = {precision}").tobytes() == expected.tobytes()
    write("data", f"|x {' '.join(words)}")
    stream = "input = [ x = [ dim = 50 ; format = dense ] ]"
    reader = DataReader(f"readerType = CNTKTextFormatReader ; file = data ; precision = {precision} ; {stream}")
    assert reader.GetData("x").tobytes() == expected.tobytes()


@pytest.mark.parametrize("usual", ["12", "-1.25"])
@pytest.mark.parametrize("bad", ["", "1.2.3", "1-2", "--1.5", "-", ".", "1.5-", "1 2", "1e", "0x1"])
def test_a_bad_number_in_the_middle_of_a_wide_row_is_found(usual, bad):
    write("data", f"{','.join([usual] * 60)}\n{','.join([usual] * 30 + [bad] + [usual] * 29)}\n")
    with pytest.raises(CntkError, match=f"line 2: found '{bad}' in column 31"):
        table(60)


@pytest.mark.parametrize("data", [b"\xef\xbb\xbfa,b\r\n1,2\r\n3,4", b"1 2\r3 4\n", b"\n" * 500 + b"a;b\n1;2\n3;4\n"])
@pytest.mark.parametrize("pack", [bytes, gzip.compress])
def test_a_file_may_be_compressed_whatever_its_name(data, pack):
    write("data", pack(data))
    assert table(2).tolist() == [[1, 2], [3, 4]]


@needs_posix
def test_a_pipe_is_read():
    os.mkfifo("data")
    writer = threading.Thread(target=write, args=("data", "1 2\n3 4\n"))
    writer.start()
    assert table(2).tolist() == [[1, 2], [3, 4]]
    writer.join()


@pytest.mark.parametrize(
    "damage", [lambda data: data[:-9], lambda data: data[:-8] + bytes(8), lambda data: data[:12] * 9]
)
def test_a_damaged_gzip_file_is_named(damage):
    write("data", damage(gzip.compress(b"1 2\n" * 100)))
    with pytest.raises(CntkError, match="data: the gzip file is damaged or cut short"):
        table(2)


def test_a_line_may_span_blocks_up_to_the_limit(monkeypatch):
    monkeypatch.setattr(text, "BLOCK_BYTES", 16)
    monkeypatch.setattr(text, "MAX_LINE_BYTES", 100)
    write("data", f"1\n{'2':>100}\n3\n")
    assert table(1).tolist() == [[1], [2], [3]]
    for end in ("\n3\n", ""):
        write("data", f"1\n{'2':>101}{end}")
        with pytest.raises(CntkError, match="data, line 2: the line is past the limit"):
            table(1)


@pytest.mark.parametrize("ending", ["", "\n", "\n\n"])
def test_a_table_is_read_in_one_pass_unless_a_line_must_be_named(ending, monkeypatch):
    monkeypatch.setattr(text, "BLOCK_BYTES", 32)
    rows = [[row, row + 0.5] for row in range(200)]
    content = "a b\n" + "\n".join(f"{a} {b}" for a, b in rows) + ending
    write("data", content)
    with monkeypatch.context() as patch:
        patch.delattr(text.TextFile, "marks")
        assert table(2).tolist() == rows
    write("data", content.replace("150 ", "150" + " " * 100))
    assert table(2).tolist() == rows
    write("data", content.replace("150.5", "x"))
    with pytest.raises(CntkError, match="data, line 152: found 'x'"):
        table(2)
