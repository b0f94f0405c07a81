"""Which images each minibatch has, and that their random transforms depend on nothing but their place in the run."""

import threading
from pathlib import Path

import numpy as np
import pytest

import cntklite
from cntklite import CntkError
from cntklite.readers.images import image_stream
from tests.readers.images.support import (
    assert_images,
    composite,
    deserializer,
    image_reader,
    minibatches,
    noise,
    read,
    scale,
    write_images,
)
from tests.support import write

COUNT = 14
IMAGES = [noise(6, 8, seed) for seed in range(COUNT)]
SIZE = "width = 8 ; height = 6 ; channels = 3 ; mbFormat = nhwc"
AUGMENTED = f"{SIZE} ; cropType = randomSide ; sideRatio = 0.5:0.8 ; jitterType = uniRatio ; contrastRadius = 0.3"
RETRIED = f"{SIZE} ; cropType = randomArea ; areaRatio = 0.3:1 ; aspectRatio = 0.5:1 ; jitterType = uniRatio"


@pytest.fixture(autouse=True)
def images(monkeypatch):
    monkeypatch.setattr(image_stream, "MIN_SHARED_PIXELS", 0)
    write_images(IMAGES)


def as_lists(batches):
    return [{name: rows.tolist() for name, rows in each.items()} for each in batches]


def test_each_sweep_gives_every_image_once_with_its_label_in_a_new_order():
    orders = []
    for reader in (image_reader(SIZE), composite(deserializer(), options="randomize = true")):
        images, labels = zip(*(read(reader, 4, epoch, 6) for epoch in range(7)), strict=True)
        assert_images(np.concatenate(images), [IMAGES[label] for label in np.concatenate(labels)])
        orders.append(np.reshape(labels, (3, COUNT)).tolist())
    assert orders[0] == orders[1]
    assert [sorted(order) for order in orders[0]] == [list(range(COUNT))] * 3
    other = read(image_reader(SIZE, "randomSeed = 9"))[1]
    assert len({*map(tuple, orders[0]), tuple(other), tuple(range(COUNT))}) == 5


@pytest.mark.parametrize("features", [AUGMENTED, RETRIED], ids=["usual", "retried"])
def test_results_depend_neither_on_threads_nor_on_prefetch_nor_on_earlier_epochs(features):
    reader = image_reader(features, "numCPUThreads = 1 ; prefetch = false")
    expected = [as_lists(minibatches(reader, 4, epoch, 9)) for epoch in range(3)]
    for options in ("numCPUThreads = 1", "numCPUThreads = 3", "numCPUThreads = 2 ; prefetch = false"):
        reader = image_reader(features, options)
        for epoch in (2, 0, 1, 1):
            assert as_lists(minibatches(reader, 4, epoch, 9)) == expected[epoch]


def test_generators_run_on_from_one_epoch_to_the_next_as_in_cntk():
    reader = image_reader(AUGMENTED, "randomize = none")
    first, second = (read(reader, 7, epoch)[0] for epoch in range(2))
    assert_images(read(reader, 7, 0, 2 * COUNT)[0], [*first, *second])
    assert (first != second).any(axis=1).all()


def test_the_subsets_make_up_each_minibatch():
    whole = minibatches(image_reader(AUGMENTED), 6, 1)
    subsets = [minibatches(image_reader(AUGMENTED), 6, 1, 0, (subset, 3)) for subset in range(3)]
    assert [[len(each["x"]) for each in own] for own in subsets] == [[2, 2, 0], [2, 2, 1], [2, 2, 1]]
    for minibatch, *parts in zip(whole, *subsets, strict=True):
        for name, rows in minibatch.items():
            np.testing.assert_array_equal(np.concatenate([part[name] for part in parts]), rows)


def test_a_worker_decodes_only_its_own_images():
    write("pictures/0.png", "damaged")
    assert read(image_reader(SIZE, "randomize = none"), COUNT, 0, 0, (1, 2))[1] == list(range(7, COUNT))


@pytest.mark.parametrize("threads", [1, 3])
def test_max_errors_skips_bad_images_with_their_labels_and_counts_each_once(threads, capsys):
    write("pictures/3.png", "damaged")
    Path("pictures/8.png").unlink()
    reader = image_reader(SIZE, f"maxErrors = 2 ; numCPUThreads = {threads}")
    for epoch, size in enumerate([1, 5]):
        images, labels = read(reader, size, epoch)
        assert sorted(labels) == sorted({*range(COUNT)} - {3, 8})
        assert_images(images, [IMAGES[label] for label in labels])
    assert capsys.readouterr().err.count("It is skipped.") == 2
    with pytest.raises(CntkError, match=r"line 4: .* one error more than maxErrors=1"):
        read(image_reader(SIZE, "maxErrors = 1"))


def test_an_error_waits_for_its_minibatch_and_no_thread_outlives_an_epoch():
    before = set(threading.enumerate())
    write("pictures/9.png", "damaged")
    reader = image_reader(SIZE, "randomize = none ; numCPUThreads = 2")
    reader.StartMinibatchLoop(4)
    reader.GetMinibatch()
    reader.StartMinibatchLoop(4)
    assert [reader.GetMinibatch()["y"].argmax() for _ in range(2)] == [0, 4]
    with pytest.raises(CntkError, match="line 10"):
        reader.GetMinibatch()
    assert set(threading.enumerate()) <= before


def test_get_data():
    assert_images(image_reader(SIZE).GetData("x", 3, 5), IMAGES[5:8])


TEXT = '[ type = CNTKTextFormatDeserializer ; file = "boxes.ctf" ; input = [ box = [ dim = 2 ; format = dense ] ] ]'


@pytest.mark.parametrize("order", [1, -1], ids=["images first", "text first"])
def test_images_join_text_by_their_rows(order):
    write("boxes.ctf", "".join(f"|box {row} 1\n" for row in range(COUNT)))
    (minibatch,) = minibatches(composite(*[deserializer(), TEXT][::order], options="randomize = true"))
    rows = minibatch["y"].argmax(axis=1).tolist()
    assert minibatch["box"][:, 0].tolist() == rows != sorted(rows) == list(range(COUNT))
    assert_images(minibatch["x"], [IMAGES[row] for row in rows])


def test_images_join_sequences_and_other_images_by_their_keys(capsys):
    write("map.txt", "30\tpictures/3.png\t3\n10\tpictures/1.png\t1\n20\tpictures/2.png\t2\n")
    write("masks.txt", "20\tpictures/5.png\t0\n30\tpictures/6.png\t0\n10\tpictures/4.png\t0\n")
    write("boxes.ctf", "20 |box 2 0\n30 |box 3 0\n30 |box 3 1\n")
    masks = '[ type = ImageDeserializer ; file = "masks.txt" ; input = [ mask = [ transforms = () ] ] ]'
    (minibatch,) = minibatches(composite(deserializer(), TEXT, masks, options="randomize = false ; maxErrors = 1"))
    assert [boxes.tolist() for boxes in minibatch["box"]] == [[[3, 0], [3, 1]], [[2, 0]]]
    assert_images(np.concatenate(minibatch["x"]), [IMAGES[3], IMAGES[2]])
    assert_images(np.concatenate(minibatch["mask"]), [IMAGES[6], IMAGES[5]])
    assert "first that with the id 10" in capsys.readouterr().err


def test_a_network_learns_from_images_and_a_resumed_run_ends_the_same(capsys):
    write_images([np.roll([1, 0, 0], index).astype(np.uint8) * 128 + image // 2 for index, image in enumerate(IMAGES)])
    write("map.txt", "".join(f"pictures/{index}.png\t{index % 3}\n" for index in range(COUNT)))
    crop = "Crop ; cropType = randomSide ; sideRatio = 0.7"
    config = f"""deviceId = -1 ; command = fit:score ; numCPUThreads = 1
        reader = [ deserializers = ( {deserializer(crop, scale(2, 2), "Transpose", labels="labelDim = 3")} ) ]
        score = [ action = test ]
        fit = [ action = train ; SGD = [ minibatchSize = 4 ; learningRatesPerSample = 0.2 ; momentumPerMB = 0 ]
            BrainScriptNetworkBuilder = {{
                x = Input {{2:2:3}} ; y = Input {{3}} ; z = LinearLayer {{3}} (x .* Constant (0.004))
                ce = CrossEntropyWithSoftmax (y, z, tag = 'criterion')
                errs = ClassificationError (y, z, tag = 'evaluation')
            }} ]"""
    arguments = config, "modelPath = model", "maxEpochs = 4", "keepCheckPointFiles = true"
    whole = cntklite.run(*arguments)[1]
    for name in ("model", "model.ckp", "model.3", "model.3.ckp"):
        Path(name).unlink()
    assert cntklite.run(*arguments)[1] == whole
    assert whole.figures["errs"].total == 0
    assert capsys.readouterr().err.count("Finished Epoch") == 4 + 2
