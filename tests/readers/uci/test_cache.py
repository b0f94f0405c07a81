import json
import os
import shutil
import struct
import zlib
from pathlib import Path

import numpy as np
import pytest

from cntklite import CntkError
from cntklite.readers.api.data_reader import DataReader
from cntklite.readers.uci import cache
from cntklite.readers.uci import reader as uci
from cntklite.system.host import host
from tests.support import DATA, needs_posix, write

CONFIG = """
readerType = UCIFastReader ; file = trees.txt ; writerType = BinaryReader
features = [ start = 1 ; dim = 2 ]
labels = [ start = 0 ; dim = 1 ; labelMappingFile = labels.txt ]
"""
ONE_FILE = "wfile = trees.cache"
EXPECTED = ([[1.5, -2], [30, 0.25], [0, 7]], [1, 0, 1])
CACHE = Path("trees.cache")


@pytest.fixture(autouse=True)
def files(in_scratch_folder):
    write("trees.txt", "elm 1.5 -2\noak 30 .25\nelm 0 7\n")
    write("labels.txt", "oak\nelm\n")


def read(*options):
    reader = DataReader(CONFIG, *options)
    reader.StartMinibatchLoop(9)
    return reader.GetData("features").tolist(), reader.GetData("labels").argmax(1).tolist()


def read_without_parsing(*options):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(uci, "TextFile", None)
        return read(*options)


def test_the_second_run_parses_nothing():
    assert read(ONE_FILE) == read_without_parsing(ONE_FILE) == EXPECTED
    assert sorted(map(str, Path().iterdir())) == ["labels.txt", "trees.cache", "trees.txt"]


def test_a_cache_of_version_1_is_checked_once_and_read(capsys):
    shutil.copy(DATA / "trees-v1.cache", CACHE)
    assert read(ONE_FILE) == EXPECTED
    assert "matches the data, and is now in version 2.\nReading the cache" in capsys.readouterr().err
    assert read_without_parsing(ONE_FILE) == EXPECTED


def test_a_cache_of_version_1_does_not_bring_back_a_shifted_row(capsys):
    write("trees.txt", "elm,Broadway,1.5,-2\noak,Route 66,30,.25\nelm,Highway,0,7\n")
    shutil.copy(DATA / "trees-v1-shifted.cache", CACHE)
    assert np.frombuffer(CACHE.read_bytes(), "<f4", 6, 64)[2:4].tolist() == [66, 30]
    assert read(ONE_FILE, 'customDelimiter = ","', "features = [ start = 2 ]") == EXPECTED
    assert "misread the data, so it is rebuilt" in capsys.readouterr().err


def test_a_cache_of_version_2_is_read():
    shutil.copy(DATA / "trees-v2.cache", CACHE)
    assert read_without_parsing(ONE_FILE) == EXPECTED


@needs_posix
def test_a_cache_and_a_label_map_are_as_private_as_the_data():
    Path("trees.txt").chmod(0o600)
    Path("labels.txt").unlink()
    read(ONE_FILE, "allowMapCreation = true")
    assert [Path(name).stat().st_mode & 0o077 for name in (CACHE, "labels.txt")] == [0, 0]


def test_a_hard_link_to_the_data_is_no_cache():
    CACHE.hardlink_to("trees.txt")
    with pytest.raises(CntkError, match="expected a file that the cache may replace"):
        read(ONE_FILE)


def test_the_format_is_as_documented():
    read(ONE_FILE)
    data = CACHE.read_bytes()
    magic, version, checksum, start = struct.unpack_from("<16sIIQ", data)
    assert (magic, version, checksum) == (b"CNTKLITECACHE\r\n\0", 2, zlib.crc32(data[start:]))
    streams = json.loads(data[start:])["streams"]
    assert np.frombuffer(data, "<f4", 6, streams["features"]["offset"]).reshape(3, 2).tolist() == EXPECTED[0]
    assert np.frombuffer(data, "<i8", 3, streams["labels"]["offset"]).tolist() == EXPECTED[1]


def test_streams_may_have_files_of_their_own_and_cntks_layout_options(capsys):
    options = (
        "wsize = 1 ; wrecords = 3 ; features = [ wfile = x.bin ; sectionType = data ]",
        "labels = [ wfile = y/y.bin ; mapping = [ wrecords = 2 ; sectionType = labelMapping ] ]",
    )
    assert read(*options) == read_without_parsing(*options) == EXPECTED
    Path("y/y.bin").unlink()
    assert read(*options) == read_without_parsing(*options) == EXPECTED
    assert read(options[0]) == read_without_parsing(options[0]) == EXPECTED
    assert "WARNING" not in capsys.readouterr().err


def test_changed_data_is_noticed_even_with_the_same_size_and_date():
    read(ONE_FILE)
    status = Path("trees.txt").stat()
    write("trees.txt", "elm 1.5 -2\noak 31 .25\nelm 0 7\n")
    os.utime("trees.txt", ns=(status.st_atime_ns, status.st_mtime_ns))
    assert read(ONE_FILE)[0][1] == read_without_parsing(ONE_FILE)[0][1] == [31, 0.25]


def test_a_file_that_was_not_touched_is_not_even_read(monkeypatch):
    monkeypatch.setattr(cache, "_COARSEST_FILE_CLOCK_NS", -(10**12))
    read(ONE_FILE)
    with monkeypatch.context() as patch:
        patch.setattr(cache.hashlib, "file_digest", None)
        assert read_without_parsing(ONE_FILE) == EXPECTED
    write("new.txt", "oak 1.5 -2\noak 30 .25\nelm 0 7\n").replace("trees.txt")
    assert read(ONE_FILE)[1] == [0, 0, 1]


@pytest.mark.parametrize(
    "change",
    ["precision = double", "features = [ dim = 1 ]", "features = [ start = 2 ; dim = 1 ]", 'customDelimiter = ","',
     "labels = [ labelMappingFile = reversed.txt ]"],
)  # fmt: skip
def test_other_options_rebuild_it(change, capsys):
    write("reversed.txt", "elm\noak\n")
    read(ONE_FILE)
    assert read(ONE_FILE, change) == read("wfile = fresh.cache", change)
    assert "was written for other options, so it is rebuilt" in capsys.readouterr().err


def test_no_damage_changes_the_result():
    read(ONE_FILE)
    good, reader = CACHE.read_bytes(), DataReader(CONFIG, ONE_FILE)
    flipped = [good[:at] + bytes([good[at] ^ 0x40]) + good[at + 1 :] for at in [*range(0, 160, 3), -40]]
    for damaged in [*flipped, *(good[:size] for size in (0, 10, 70, -1)), good + b"\0"]:
        host.replace_file(write("damaged", damaged), CACHE)  # the reader has the old one open
        reader.SetLabelMapping("labels", {0: "oak", 1: "elm"})  # which makes it load again
        reader.StartMinibatchLoop(9)
        assert (reader.GetData("features").tolist(), reader.GetData("labels").argmax(1).tolist()) == EXPECTED
    assert read_without_parsing(ONE_FILE) == EXPECTED


def test_a_reader_outlives_the_replacing_of_its_cache():
    reader = DataReader(CONFIG, ONE_FILE)
    reader.StartMinibatchLoop(9)
    read(ONE_FILE, "features = [ dim = 1 ]")
    assert reader.GetData("features").tolist() == EXPECTED[0]


def test_a_cache_that_cannot_be_written_is_a_warning(capsys):
    assert read("wfile = labels.txt/cache") == EXPECTED
    assert "WARNING: cannot write" in capsys.readouterr().err


def test_bad_data_leaves_the_old_cache():
    read(ONE_FILE)
    before = CACHE.read_bytes()
    write("trees.txt", "elm 1 2\nelm 1\n")
    with pytest.raises(CntkError, match="line 2"):
        read(ONE_FILE)
    assert CACHE.read_bytes() == before


@pytest.mark.parametrize(
    ("option", "message"),
    [
        ("wfile = ./trees.txt", "expected a file that the cache may replace"),
        ("wfile = labels.txt", "expected a file that the cache may replace"),
        ("wfile = .", "expected a file that the cache may replace"),
        ("", "writerType needs a wfile"),
        ("writerType = Other", "expected one of BinaryReader"),
    ],
)
def test_wrong_options_are_named(option, message):
    with pytest.raises(CntkError, match=message):
        read(option)
