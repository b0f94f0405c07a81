import numpy as np
import pytest

from cntklite.core.minibatch import SparseRows
from cntklite.core.random import MersenneTwister64
from cntklite.readers.batching.corpus import Corpus
from cntklite.readers.batching.sequences import OneHot, StoredStream
from cntklite.readers.batching.shuffling import shuffle_in_blocks
from cntklite.readers.batching.timeline import Epoch
from cntklite.readers.native import library as native
from cntklite.readers.text.numbers import widened

FLOAT = np.dtype(np.float32)


def shuffled_corpus(streams, count, **options):
    return Corpus(
        streams, np.ones(count, int), np.arange(count) + 7, lambda s: shuffle_in_blocks(count, count, s), **options
    )


@pytest.mark.parametrize("size", [1, 3, 50, 101, 300])
@pytest.mark.parametrize("subset", [(0, 1), (3, 4)])
def test_minibatches_that_are_gathered_together_hold_their_own_samples(size, subset):
    generator, count = np.random.default_rng(0), 101
    pixels, classes = generator.integers(0, 256, (count, 5), np.uint8), generator.integers(0, 300, count)
    streams = {
        "bytes": StoredStream(pixels, dtype=FLOAT, byte_scale=0.25),
        "floats": StoredStream(pixels * FLOAT.type(0.25)),
        "sparse": StoredStream(SparseRows.from_dense(pixels * FLOAT.type(0.25))),
        "classes": StoredStream(classes, one_hot=OneHot(300, FLOAT)),
    }
    corpus, epoch = shuffled_corpus(streams, count), Epoch(1, 150, size, subset)
    order = np.concatenate([corpus.shuffle(sweep) for sweep in range(3)])[150:300]
    batches = corpus.epoch_batches(corpus.selections(size, 1, 150), streams, epoch)
    for batch, whole in zip(batches, np.split(order, range(size, 150, size)), strict=True):
        own = whole[epoch.share(len(whole))]
        assert (batch.numbers.tolist(), batch.keys.tolist()) == (own.tolist(), (own + 7).tolist())
        assert list(batch.streams) == (list(streams) if len(own) else [])
        for name, (rows, layout) in batch.streams.items():
            expected = np.eye(300)[classes[own]] if name == "classes" else pixels[own] / 4
            assert np.array_equal(rows.to_dense() if isinstance(rows, SparseRows) else rows, expected)
            assert layout.frame_count == len(own)


def test_large_minibatches_are_not_gathered_ahead():
    corpus = shuffled_corpus({"x": StoredStream(np.zeros((8, 1 << 18), np.uint8), dtype=FLOAT)}, 8)
    selections = corpus.selections(2, 0, 0)
    next(corpus.batches(selections, ["x"]))
    assert len(list(selections)) == 3


@pytest.mark.parametrize("build", [None, *native.usable_builds()])
@pytest.mark.parametrize("dtype", [FLOAT, np.dtype(np.float64)])
def test_bytes_are_widened_as_numpy_would(monkeypatch, build, dtype):
    monkeypatch.setattr(native, "parser_library", lambda: build and native.load_build(build))
    whole = np.random.default_rng(0).integers(0, 256, (9, 1100), np.uint8)
    for small in (whole, whole[:, 3:70], whole[::-2], whole[:, ::2]):
        for chosen in (np.array([4, 0, 4, 2, 1], np.int32), np.array([-1]), np.empty(0, int), slice(1, 99)):
            found = widened(small, chosen, dtype, 0.1)
            assert found.dtype == dtype
            assert np.array_equal(found, small[chosen].astype(dtype) * dtype.type(0.1))
    with pytest.raises(IndexError):
        widened(whole, np.array([9]), dtype, 1)


@pytest.mark.parametrize("block", [7, 100, 1000])
def test_each_block_is_ordered_by_the_generators_words(block):
    words = MersenneTwister64.seeded(5).words(100).tolist()
    assert shuffle_in_blocks(100, block, 5).tolist() == sorted(
        range(100), key=lambda item: (item // block, words[item])
    )
