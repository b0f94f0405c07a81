"""The rows of a query reach the network together, from every reader."""

from itertools import groupby

import numpy as np
import pytest

from cntklite import CntkError
from cntklite.readers.batching import chunks, queries, shuffling
from cntklite.readers.text import text_file
from tests.readers.images.support import deserializer, noise, write_images
from tests.support import job_for, write

IDS = np.repeat(np.arange(30) * 7 % 31, [1, 4, 2, 9, 3] * 6).tolist()
QUERIES = sorted([row for row, _ in rows] for _, rows in groupby(enumerate(IDS), lambda pair: pair[1]))

UCI = "readerType = UCIFastReader ; file = data.txt ; x = [ dim = 2 ]"
CTF = "file = data.ctf ; input = [ x = [ dim = 2 ; format = dense ] ]"
TEXT = f"readerType = CNTKTextFormatReader ; {CTF}"
READERS = {
    "uci": UCI,
    "uci in file order": f"{UCI} ; randomize = none",
    "uci window": f"{UCI} ; randomize = 10",
    "uci cache": f"{UCI} ; randomize = 10 ; writerType = BinaryReader ; wfile = data.cache",
    "text": TEXT,
    "text window": f"{TEXT} ; chunkSizeInBytes = 70 ; randomizationWindow = 2",
    "text sequences": TEXT.replace("data.ctf", "pairs.ctf"),
    "csv": "readerType = CSVIter ; data_csv = data.txt ; data_shape = 2",
    "libsvm": "readerType = LibSVMIter ; data_libsvm = data.svm ; data_shape = 2",
}


def write_files(ids):
    write("data.txt", "".join(f"{row} {query}\n" for row, query in enumerate(ids)))
    write("data.ctf", "".join(f"|x {row} {query}\n" for row, query in enumerate(ids)))
    write("pairs.ctf", "".join(f"{query * 99 + row // 2} |x {row} {query}\n" for row, query in enumerate(ids)))
    write("data.svm", "".join(f"0 0:{row} 1:{query}\n" for row, query in enumerate(ids)))


def reader_for(options, *arguments):
    """Returns a reader, and the name of its stream of row numbers and query ids."""
    job = job_for(f"reader = [ {options} ]", *arguments)
    reader, name = job.reader(job.root, "train"), "features" if "Iter" in options else "x"
    reader.keep_queries_together([(name, 1)])
    return reader, name


def queries_in(batches, name):
    found = []
    for batch in batches:
        if batch.streams:
            rows, layout = batch.streams[name]
            rows = (rows if isinstance(rows, np.ndarray) else rows.to_dense())[layout.frames_by_sequence]
            found += [[row for row, _ in run] for _, run in groupby(rows.tolist(), lambda row: row[1])]
    return found


@pytest.mark.parametrize("is_streamed", [False, True], ids=["held", "streamed"])
@pytest.mark.parametrize("kind", READERS)
def test_no_minibatch_epoch_or_rank_cuts_a_query(kind, is_streamed, monkeypatch):
    write_files(IDS)
    monkeypatch.setattr(queries, "_SEQUENCES_AT_ONCE", 11)
    if is_streamed:
        for name, value in {"MAX_HELD_BYTES": 1, "CHUNK_BYTES": 70, "CHUNK_ROWS": 7}.items():
            monkeypatch.setattr(chunks, name, value)
        monkeypatch.setattr(text_file, "BLOCK_BYTES", 40)
        monkeypatch.setattr(shuffling, "PART_SIZE", 5)
    reader, name = reader_for(READERS[kind])
    first, second = (queries_in(reader.batches({name: 2}, 8, epoch), name) for epoch in (0, 1))
    assert sorted(first) == sorted(second) == QUERIES
    assert (first == second) == ("none" in READERS[kind])

    thirds = [queries_in(reader.batches({name: 2}, 8, epoch, len(IDS) // 3), name) for epoch in range(3)]
    assert [query for third in thirds for query in third] == first
    ranks = [list(reader.batches({name: 2}, 20, subset=(rank, 3))) for rank in range(3)]
    assert queries_in((share for shares in zip(*ranks, strict=True) for share in shares), name) == first


def test_images_stay_with_their_queries():
    write_files(IDS[:7])
    write_images([noise(2, 2)] * 7)
    images = deserializer().replace(" x = ", " image = ")
    reader, name = reader_for(f"deserializers = ( {images} : [ type = CNTKTextFormatDeserializer ; {CTF} ] )")
    batches = [batch for rank in (0, 1) for batch in reader.batches({name: 2, "image": 12}, 5, subset=(rank, 2))]
    assert sorted(queries_in(batches, name)) == QUERIES[:3]


def test_queries_that_are_sequences_keep_cntks_order():
    write("data.ctf", "".join(f"{query} |x {row} {query}\n" for row, query in enumerate(IDS)))
    reader, name = reader_for(TEXT)
    grouped = queries_in(reader.batches({name: 2}, 8), name)
    reader.keep_queries_together([])
    assert queries_in(reader.batches({name: 2}, 8), name) == grouped


@pytest.mark.parametrize("kind", ["uci", "text", "csv"])
def test_ids_that_a_float_would_merge_need_double(kind):
    write_files([2**24, 2**24, 2**24 + 1])
    reader, name = reader_for(READERS[kind])
    with pytest.raises(CntkError, match=r"data\.\w+: .* expected ids below 2\^24.*precision=double"):
        reader.load({name: 2})
    reader, name = reader_for(READERS[kind], "precision=double")
    assert sorted(queries_in(reader.batches({name: 2}, 1), name)) == [[0, 1], [2]]


def test_a_query_whose_rows_are_scattered_is_refused():
    write_files([5, 5, 6, 5])
    reader, name = reader_for(UCI)
    with pytest.raises(CntkError, match=r"data\.txt: the query id 5 in 'x' comes back in row 4"):
        reader.load({name: 2})
