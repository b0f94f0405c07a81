import zlib
from pathlib import Path

import pytest

import cntklite
from cntklite import CntkError, formats, nodes
from cntklite.formats.binary import model_file, trailer
from tests.support import DATA, write

RECORDS = {"notes": {"text": "größe \udcff", "numbers": [1, 2.5, None]}}


@pytest.fixture
def saved():
    network = cntklite.Network(
        nodes.Times(nodes.Parameter(value=[[1.5]], name="w"), nodes.Input(1, name="x"), name="y")
    )
    stored = model_file.StoredModel(network.nodes, network.groups, network.dtype, records=RECORDS)
    model_file.save(Path("model.dnn"), stored)
    return Path("model.dnn").read_bytes()


def test_records_come_back_as_they_were_saved(saved):
    assert formats.load(Path("model.dnn")).records == RECORDS
    assert formats.load(DATA / "simple-double.dnn").records == {}


def test_a_flipped_bit_in_any_byte_is_refused(saved):
    for index, byte in enumerate(saved):
        damaged = saved[:index] + bytes([byte ^ 1 << index % 8]) + saved[index + 1 :]
        with pytest.raises(CntkError, match=r"damaged|not a CNTK model"):
            formats.load(Path(write("damaged.dnn", damaged)))


def test_a_file_cut_anywhere_is_refused_even_where_only_the_trailer_is_lost(saved):
    for length in range(len(saved)):
        with pytest.raises(CntkError, match="truncated"):
            formats.load(Path(write("cut.dnn", saved[:length])))


@pytest.mark.parametrize("records", [b"[]", b"{", b"[" * 100_000], ids=["list", "open", "deep"])
def test_records_that_are_no_json_object_are_refused_whatever_the_checksum(saved, records):
    data = saved[: saved.index(b'{"notes"')] + records
    data += zlib.crc32(data).to_bytes(4, "little") + saved[4 - trailer.CHECKSUM_AND_END_SIZE :]
    with pytest.raises(CntkError, match="expected its records"):
        formats.load(Path(write("odd.dnn", data)))


def test_a_setting_without_a_field_in_cntks_format_is_kept():
    parameters = [nodes.Parameter(2) for _ in range(4)]
    node = nodes.BatchNormalization(nodes.Input(2), *parameters, disableRegularization=True, name="normalised")
    cntklite.Network(node).save("model.dnn")
    loaded = cntklite.load_model("model.dnn")
    assert (loaded["normalised"].disable_regularization, loaded.records) == (True, {})
