"""Generated images, and readers of them."""

import io

import numpy as np
from PIL import Image

from cntklite import DataReader
from tests.support import write

CLASSES = 50


def noise(height, width, seed=0):
    """Blue, green and red, as the readers give them."""
    return np.random.default_rng(seed).integers(0, 256, (height, width, 3), np.uint8)


def encoded(image, kind="PNG", **options):
    file = io.BytesIO()
    (Image.fromarray(image[..., ::-1]) if isinstance(image, np.ndarray) else image).save(file, kind, **options)
    return file.getvalue()


def write_images(images):
    """Each is pixels, or a file's bytes. Its class in map.txt is its number."""
    for index, image in enumerate(images):
        write(f"pictures/{index}.png", image if isinstance(image, bytes) else encoded(image))
    write("map.txt", "".join(f"pictures/{index}.png\t{index}\n" for index in range(len(images))))


def write_storage(name, **elements):
    """As OpenCV saves numbers and matrices."""

    def text(value):
        return f"<dt>f</dt><data>\n{' '.join(map(str, np.ravel(value)))}</data>" if np.ndim(value) else value

    body = "\n".join(f"<{key}>{text(value)}</{key}>" for key, value in elements.items())
    write(name, f'<?xml version="1.0"?>\n<opencv_storage>\n{body}\n</opencv_storage>\n')


def deserializer(*transforms, kind="ImageDeserializer", file="map.txt", options="", labels=f"labelDim = {CLASSES}"):
    listed = " : ".join(f"[ type = {transform} ]" for transform in transforms)
    streams = f"x = [ transforms = ( {listed} ) ] ; y = [ {labels} ]"
    return f'[ type = {kind} ; file = "{file}" ; {options} ; input = [ {streams} ] ]'


def composite(*deserializers, options="randomize = false"):
    return DataReader(f"{options} ; deserializers = ( {' : '.join(deserializers)} )")


def image_reader(features, options=""):
    streams = f"x = [ {features} ] ; y = [ labelDim = {CLASSES} ]"
    return DataReader(f'readerType = ImageReader ; file = "map.txt" ; {options} ; {streams}')


def scale(width, height, options="", channels=3):
    return f"Scale ; width = {width} ; height = {height} ; channels = {channels} ; {options}"


def minibatches(reader, size=CLASSES, epoch=0, epoch_size=0, subset=(0, 1)):
    reader.StartDistributedMinibatchLoop(size, epoch, *subset, epoch_size)
    return list(iter(reader.GetMinibatch, None))


def read(reader, *loop):
    """The images and the classes of an epoch."""
    every = minibatches(reader, *loop)
    images, labels = (np.concatenate([each[stream] for each in every]) for stream in "xy")
    return images, labels.argmax(axis=1).tolist()


def transformed(images, *transforms, size=CLASSES, **settings):
    write_images(images)
    return read(composite(deserializer(*transforms, **settings)), size)[0]


def assert_images(found, expected, tolerance=0):
    expected = np.array(expected, float)
    np.testing.assert_allclose(found, expected.reshape(len(expected), -1), rtol=0, atol=tolerance)
