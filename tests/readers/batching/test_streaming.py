"""A file that is streamed, cached, prefetched or compressed gives just what it gives when it is simply held."""

import gc
import gzip
import os
import random
import threading
import weakref
from contextlib import contextmanager, nullcontext
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import cntklite
from cntklite import CntkError
from cntklite.core.minibatch import SparseRows
from cntklite.readers.batching import chunks, shuffling
from cntklite.readers.batching.chunks import StreamedCorpus
from cntklite.readers.text import text_file as text
from cntklite.readers.text.threads import prefetched
from tests.support import job_for, write

TABLE = "readerType = UCIFastReader ; x = [ dim = 2 ] ; y = [ start = 2 ; dim = 1 ; labelMappingFile = labels.txt ]"
X, Y = "x = [ dim = 2 ; format = dense ]", "y = [ dim = 3 ; format = sparse ]"
TEXT_FORMAT = f"readerType = CNTKTextFormatReader ; input = [ {X} ; {Y} ]"
INPUTS = {"x": 2, "y": 3}


@contextmanager
def everything_is_large():
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(text, "BLOCK_BYTES", 50)
        patch.setattr(chunks, "MAX_HELD_BYTES", 0)
        patch.setattr(chunks, "CHUNK_BYTES", 90)
        patch.setattr(shuffling, "PART_SIZE", 5)
        yield


def write_table(rows):
    write("labels.txt", "a\nb\nc\n")
    write(
        "data.txt",
        "one two kind\n" + "".join(f"{n} {n / 4} {'abc'[n % 3]}\n" + "\n" * (n % 7 == 3) for n in range(rows)),
    )


def write_sequences(lengths, *, has_ids=True, faults=0.0):
    chance, lines = random.Random(len(lengths)), []
    for number, length in enumerate(lengths):
        for step in range(length if has_ids else 1):
            value = "?" if number and chance.random() < faults else step
            label = f" |y {number % 3}:{number}" * (step == length - 1 or not has_ids)
            lines += [
                f"{number + 5} " * has_ids + f"|x {number} {value}{label}",
                *["|# note"] * (chance.random() < 0.1),
            ]
    write("data.txt", "\n".join(lines))


def reader_for(*options):
    job = job_for("reader = [ file = data.txt\n" + "\n".join(options) + " ]", "numCPUThreads=2")
    return job.reader(job.root, "train")


def contents(reader, size, epochs, epoch_size, subset=(0, 1)):
    def plain(rows, layout):
        return [part.tolist() for part in layout.split(rows.to_dense() if isinstance(rows, SparseRows) else rows)]

    batches = [batch for epoch in epochs for batch in reader.batches(INPUTS, size, epoch, epoch_size, subset)]
    return [({name: plain(*s) for name, s in b.streams.items()}, b.numbers.tolist(), b.keys.tolist()) for b in batches]


def streamed(*options):
    reader = reader_for(*options)
    assert isinstance(reader.load(INPUTS), StreamedCorpus)
    return reader


READINGS = st.tuples(st.integers(1, 20), st.lists(st.integers(0, 4), min_size=1, max_size=2), st.integers(0, 70))
TABLE_ORDERS = st.sampled_from(["none", "1", "7", "25", "1000"]).map("randomize = {}".format)
TEXT_FORMAT_ORDERS = st.sampled_from(
    [
        "randomize = false",
        "chunkSizeInBytes = 60",
        "chunkSizeInBytes = 10 ; randomizationWindow = 4",
        "chunkSizeInBytes = 70 ; randomizationWindow = 1",
        "chunkSizeInBytes = 120 ; randomizationWindow = 3",
        "chunkSizeInBytes = 50 ; randomizationWindow = 17 ; sampleBasedRandomizationWindow = true",
    ]
)
LENGTHS = st.lists(st.integers(1, 4) | st.just(15), min_size=12, max_size=30)


@given(st.integers(1, 60), TABLE_ORDERS, st.sampled_from(["partial", "full"]), READINGS)
def test_a_table_is_the_same_however_it_is_read(rows, order, mode, reading):
    write_table(rows)
    options, cache = (TABLE, order, f"minibatchMode = {mode}"), "writerType = BinaryReader ; wfile = cache.bin"
    held = contents(reader_for(*options), *reading)
    assert all(streams["x"] == [[[n, n / 4]] for n in numbers] for streams, numbers, _ in held)
    assert contents(reader_for(*options, "prefetch = true"), *reading) == held
    for _ in ("writes", "reads"):
        assert contents(reader_for(*options, cache), *reading) == held
    Path("cache.bin").unlink()
    with everything_is_large():
        for more in ("", "prefetch = true", cache, cache):
            assert contents(streamed(*options, more), *reading) == held


@given(LENGTHS, st.booleans(), st.sampled_from([0, 0.15]), TEXT_FORMAT_ORDERS, READINGS)
def test_sequences_are_the_same_however_they_are_read(capsys, lengths, has_ids, faults, order, reading):
    write_sequences(lengths, has_ids=has_ids, faults=faults)
    options = (TEXT_FORMAT, order, "maxErrors = 1000")
    held, warnings = contents(reader_for(*options), *reading), capsys.readouterr().err
    assert all([x[0][0] + 5 * has_ids for x in streams["x"]] == keys for streams, _, keys in held)
    with everything_is_large():
        assert contents(streamed(*options, "prefetch = true"), *reading) == held
    assert sorted(capsys.readouterr().err.splitlines()) == sorted(warnings.splitlines())


@pytest.mark.parametrize("is_table", [True, False])
@given(lengths=LENGTHS, data=st.data(), size=st.integers(1, 20), workers=st.integers(1, 5), is_large=st.booleans())
def test_a_sweep_gives_every_sequence_once_and_subsets_partition_it(is_table, lengths, data, size, workers, is_large):
    write_table(len(lengths)) if is_table else write_sequences(lengths)
    options = (TABLE, data.draw(TABLE_ORDERS)) if is_table else (TEXT_FORMAT, data.draw(TEXT_FORMAT_ORDERS))
    with everything_is_large() if is_large else pytest.MonkeyPatch.context():
        reader, epoch = reader_for(*options), data.draw(st.integers(0, 1000))
        whole = contents(reader, size, [epoch], 0)
        shares = [contents(reader, size, [epoch], 0, (worker, workers)) for worker in range(workers)]
    assert sorted(x[0][0] for streams, _, _ in whole for x in streams["x"]) == list(range(len(lengths)))
    for (streams, _, _), *parts in zip(whole, *shares, strict=True):
        assert [x for part, _, _ in parts for x in part.get("x", [])] == streams["x"]
        assert np.ptp([len(numbers) for _, numbers, _ in parts]) <= 1


@pytest.mark.parametrize(
    ("options", "most_held"),
    [((TABLE, "randomize = 12"), 5), ((TEXT_FORMAT, "chunkSizeInBytes = 100 ; randomizationWindow = 3"), 4)],
)
def test_short_epochs_load_each_chunk_once_and_hold_only_the_window(options, most_held):
    write_table(200) if TABLE in options else write_sequences([2] * 100)
    with everything_is_large():
        reader = streamed(*options)
        source, loaded, alive = reader.load(INPUTS)._chunks, [], []
        load = source.load

        def watched(chunk):
            sequences = load(chunk)
            loaded.append(weakref.ref(sequences.keys))
            alive.append(sum(keys() is not None for keys in loaded))
            return sequences

        source.load = watched
        contents(reader, 4, range(10), 20)
    assert len(loaded) == len(source.lengths) > 20
    assert max(alive) <= most_held


@pytest.mark.parametrize(
    ("options", "data", "inputs"),
    [
        (TABLE, "1 2 a", INPUTS),
        (TEXT_FORMAT, "|x 1 2 |y 0:1", INPUTS),
        (f"deserializers = ([ type = CNTKTextFormatDeserializer ; input = [ {X} ] ])", "|x 1 2", {"x": 2}),
        ("readerType = CSVIter ; data_csv = data.txt ; data_shape = 2", "1,2", {"features": 2}),
        ("readerType = LibSVMIter ; data_libsvm = data.txt ; data_shape = 2", "1 0:2", {"features": 2}),
    ],
)
@pytest.mark.parametrize("sizes", [nullcontext, everything_is_large])
def test_a_dropped_reader_frees_its_data_at_once(options, data, inputs, sizes):
    write("labels.txt", "a\nb\nc\n")
    write("data.txt", data)
    gc.disable()
    try:
        with sizes():
            reader = reader_for(options, "randomize = 5" * (options == TABLE))
            gc.collect()  # pyparsing's exceptions leave garbage that refers to its callers
            assert len(list(reader.batches(inputs, 1))) == 1
        corpus = weakref.ref(reader.load(inputs))
        del reader
        assert corpus() is None
    finally:
        gc.enable()


def test_keep_data_in_memory_and_shuffling_a_whole_table_do_not_stream():
    with everything_is_large():
        write_table(30)
        assert not isinstance(reader_for(TABLE, "randomize = auto").load(INPUTS), StreamedCorpus)
        write_sequences([1] * 30)
        reader = reader_for(TEXT_FORMAT, "chunkSizeInBytes = 50 ; keepDataInMemory = true")
        assert not isinstance(reader.load(INPUTS), StreamedCorpus)


def test_a_streamed_file_is_checked_to_its_end_before_any_minibatch():
    write_table(50)
    write("data.txt", Path("data.txt").read_text() + "1 oops a\n2 oops a\n")
    with everything_is_large(), pytest.raises(CntkError, match="line 59: found 'oops' in column 2"):
        reader_for(TABLE, "randomize = none").load(INPUTS)


def test_streamed_training_and_writing_give_the_same_files():
    write_sequences([1] * 60)
    config = f"""
        command = fit:predict ; deviceId = -1 ; makeMode = false ; modelPath = model
        reader = [ file = data.txt ; {TEXT_FORMAT} ; chunkSizeInBytes = 100 ; randomizationWindow = 3 ]
        fit = [
            BrainScriptNetworkBuilder = {{
                x = Input {{2}} ; y = Input {{3}} ; z = LinearLayer {{3}} (x)
                loss = SquareError (y, z) ; criterionNodes = (loss) ; outputNodes = (z)
            }}
            SGD = [ epochSize = 25 ; minibatchSize = 8 ; maxEpochs = 4 ; learningRatesPerSample = 1e-5 ]
        ]
        predict = [ action = write ; outputPath = out ; minibatchSize = 7 ; format = [ sequencePrologue = "%k\\s" ] ]"""
    cntklite.run(config)
    held = Path("out.z").read_text()
    with everything_is_large():
        cntklite.run(config)
    assert Path("out.z").read_text() == held
    assert [int(line.split()[0]) for line in held.splitlines()] == list(range(5, 65))


def reader_threads():
    return [thread for thread in threading.enumerate() if thread.name.startswith("cntklite-reader")]


def test_prefetching_runs_on_a_thread_that_ends_with_an_abandoned_epoch():
    write_table(50)
    minibatches = reader_for(TABLE, "prefetch = true").minibatches(INPUTS, 2, 0, 10**12)
    next(minibatches)
    assert len(reader_threads()) == 1
    gc.disable()
    try:
        del minibatches
        assert not reader_threads()
    finally:
        gc.enable()


@pytest.mark.parametrize("keeps_status", [False, True])
def test_an_error_on_the_prefetching_thread_follows_the_minibatches_before_it(keeps_status):
    write_table(100)
    with everything_is_large():
        minibatches, seen = streamed(TABLE, "randomize = none ; prefetch = true").minibatches(INPUTS, 2), []
        seen.append(next(minibatches))
        data, status = Path("data.txt").read_bytes(), Path("data.txt").stat()
        with Path("data.txt").open("r+b") as file:
            file.seek(len(data) - 200)
            file.write(b"\n" * (200 if keeps_status else 201))
            file.flush()
            if keeps_status:
                os.utime("data.txt", ns=(status.st_atime_ns, status.st_mtime_ns))
        with pytest.raises(CntkError, match=r"data\.txt: the file changed while it was being read"):
            seen.extend(minibatches)
    assert np.concatenate([numbers for _, numbers in seen]).tolist() == list(range(2 * len(seen)))
    assert not reader_threads()


def test_prefetched_gives_every_item_before_it_raises():
    def items():
        yield from range(5)
        raise CntkError("the sixth")

    seen = []
    with pytest.raises(CntkError, match="the sixth"):
        seen.extend(prefetched(items()))
    assert (seen, reader_threads()) == (list(range(5)), [])


@pytest.mark.parametrize("options", [TABLE, TEXT_FORMAT])
def test_a_gzip_file_can_be_streamed_too(options):
    write_table(40) if options == TABLE else write_sequences([2] * 20)
    options += " ; randomize = 9" if options == TABLE else " ; chunkSizeInBytes = 50"
    plain, data = contents(reader_for(options), 6, [0], 0), Path("data.txt").read_bytes()
    write("data.txt", gzip.compress(data[:101]) + gzip.compress(data[101:]))
    with everything_is_large():
        assert contents(streamed(options), 6, [0], 0) == plain


def deserializers(first, second):
    parts = (
        f"[ type = CNTKTextFormatDeserializer ; file = {file} ; input = [ {stream} ] ]"
        for file, stream in (first, second)
    )
    return f"deserializers = ( {' : '.join(parts)} )"


@given(st.lists(st.integers(1, 3), min_size=12, max_size=16), TEXT_FORMAT_ORDERS, READINGS)
def test_joined_files_can_be_streamed_too(lengths, order, reading):
    write_sequences(lengths)
    write("y.txt", "".join(f"{n + 5} |y 1:{n}\n" * (n % 4) for n in reversed(range(len(lengths)))))
    options = deserializers(("data.txt", X), ("y.txt", Y)), f"{order} ; maxErrors = 1000"
    held = contents(reader_for(*options), *reading)
    assert all(
        y == [[0, key - 5, 0]] * ((key - 5) % 4) for s, _, keys in held for y, key in zip(s["y"], keys, strict=True)
    )
    with everything_is_large():
        assert contents(streamed(*options), *reading) == held
