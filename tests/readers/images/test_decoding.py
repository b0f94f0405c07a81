"""The kinds of image that people have, and those that cannot be read."""

import base64
import struct
import sys
import zipfile
import zlib

import numpy as np
import pytest
from PIL import Image, ImageOps

import cntklite
from cntklite import CntkError
from cntklite.readers.images import sources
from tests.readers.images.support import (
    assert_images,
    composite,
    deserializer,
    encoded,
    noise,
    read,
    scale,
    transformed,
    write_images,
)
from tests.support import job_for, write

IMAGE = noise(6, 8)
COLOURS = Image.fromarray(IMAGE[..., ::-1])
GREYS, ALPHA = IMAGE[..., 0], noise(6, 8, 1)[..., 0]
GREYS_AS_COLOURS = IMAGE[..., [0, 0, 0]]


def with_alpha(image):
    image = image.copy()
    image.putalpha(Image.fromarray(ALPHA))
    return image


def with_palette():
    image = Image.fromarray(np.arange(48, dtype=np.uint8).reshape(6, 8))
    image.putpalette(IMAGE[..., ::-1].tobytes())
    return image


def png(width, height, depth, colour_type, rows, metadata=()):
    def chunk(data):
        return struct.pack(">I", len(data) - 4) + data + struct.pack(">I", zlib.crc32(data))

    header = b"IHDR" + struct.pack(">2I5B", width, height, depth, colour_type, 0, 0, 0)
    data = b"IDAT" + zlib.compress(b"".join(b"\0" + row for row in rows))
    return b"\x89PNG\r\n\x1a\n" + b"".join(map(chunk, [header, *metadata, data])) + chunk(b"IEND")


def sixteen_bits(pixels):
    return pixels.astype(np.uint16) << 8 | 0xC0


LARGE = zlib.compress(bytes(2 << 20))
KINDS = {
    **{kind: (encoded(IMAGE, kind), IMAGE) for kind in ("BMP", "TIFF", "PPM", "JPEG2000")},
    "WebP": (encoded(IMAGE, "WebP", lossless=True), IMAGE),
    "GIF": (encoded(with_palette(), "GIF"), IMAGE),
    "grey": (encoded(Image.fromarray(GREYS)), GREYS_AS_COLOURS),
    "one bit": (encoded(Image.fromarray(GREYS > 127)), (GREYS_AS_COLOURS > 127) * 255),
    "palette": (encoded(with_palette()), IMAGE),
    "transparent palette": (encoded(with_palette(), transparency=ALPHA.tobytes()), IMAGE),
    "alpha": (encoded(with_alpha(COLOURS)), IMAGE),
    "grey with alpha": (encoded(with_alpha(Image.fromarray(GREYS))), GREYS_AS_COLOURS),
    "16-bit grey": (encoded(Image.fromarray(sixteen_bits(GREYS))), GREYS_AS_COLOURS),
    "16-bit TIFF": (encoded(Image.fromarray(sixteen_bits(GREYS)), "TIFF"), GREYS_AS_COLOURS),
    "16-bit colour": (png(8, 6, 16, 2, map(bytes, sixteen_bits(IMAGE[..., ::-1]).astype(">u2"))), IMAGE),
    "large metadata": (
        png(8, 6, 8, 0, map(bytes, GREYS), [b"zTXtnote\0\0" + LARGE, b"iCCPp\0\0" + LARGE]),
        GREYS_AS_COLOURS,
    ),
    "CMYK": (encoded(COLOURS.convert("CMYK"), "TIFF"), IMAGE),
}


@pytest.mark.parametrize("kind", KINDS)
def test_an_image_is_known_by_its_content_and_gives_its_colours_or_its_luma(kind):
    data, expected = KINDS[kind]
    assert_images(transformed([data]), [expected])
    assert_images(transformed([data], options="grayscale = true"), [expected @ [0.114, 0.587, 0.299]], 1.01)


@pytest.mark.parametrize("mode", ["RGB", "CMYK", "L"])
def test_jpeg(mode):
    data = encoded(COLOURS.convert(mode), "JPEG", quality=100, subsampling=0, progressive=True)
    luma = IMAGE @ [0.114, 0.587, 0.299]
    assert_images(transformed([data]), [luma.repeat(3) if mode == "L" else IMAGE], 4)
    assert_images(transformed([data], scale(8, 6, channels=1)), [luma], 2)


@pytest.mark.parametrize("orientation", range(1, 9))
def test_a_photo_is_turned_upright(orientation):
    exif = Image.Exif()
    exif[0x112] = orientation
    found = transformed([encoded(IMAGE, "JPEG", exif=exif)])
    with Image.open("pictures/0.png") as photo:
        assert_images(found, [np.asarray(ImageOps.exif_transpose(photo))[..., ::-1]])


def test_a_photo_in_a_zip_container_or_in_base64_is_not_turned():
    exif = Image.Exif()
    exif[0x112] = 3
    photo, expected = encoded(IMAGE, "JPEG", exif=exif), transformed([encoded(IMAGE, "JPEG")])
    with zipfile.ZipFile("photos.zip", "w") as archive:
        archive.writestr("a.jpg", photo)
    write("map.txt", "photos.zip@/a.jpg\t0\n")
    np.testing.assert_array_equal(read(composite(deserializer()))[0], expected)
    write("map.txt", b"0\t" + base64.b64encode(photo))
    np.testing.assert_array_equal(read(composite(deserializer(kind="Base64ImageDeserializer")))[0], expected)


@pytest.mark.parametrize(
    ("data", "expected"),
    [
        (b"P5\n# 12 bits\n3 1\n4095\n" + struct.pack(">3H", 255, 1000, 4095), [0, 3, 15]),
        (b"P6 3 1 4095\n" + np.repeat([255, 1000, 4095], 3).astype(">u2").tobytes(), [0, 3, 15]),
        (b"P2 3 1 4095\n255 1000 4095\n", [0, 3, 15]),
        (b"P5 3 1 100\n" + bytes([7, 50, 100]), [7, 50, 100]),
        (b"P2 3 1 100\n7 50 100\n", [17, 127, 255]),
    ],
)
def test_a_pnm_with_another_range_has_the_values_recorded_from_opencv(data, expected):
    assert_images(transformed([data], options="grayscale = true"), [np.array(expected)])


def test_a_reader_names_each_image_file_and_container_once():
    write_images([IMAGE])
    with zipfile.ZipFile("more.zip", "w") as archive:
        archive.write("pictures/0.png", "a.png")
    write("map.txt", "pictures/0.png\t0\nmore.zip@/a.png\t0\n" * 2)
    job = job_for(f"reader = [ deserializers = ( {deserializer()} ) ]")
    assert [path.as_posix() for path in job.reader(job.root, "train").named_files()] == ["pictures/0.png", "more.zip"]


def test_a_photo_with_broken_tags_is_left_as_it_is():
    broken, plain = transformed([encoded(IMAGE, "JPEG", exif=b"Exif\0\0II*\0\xff\xff"), encoded(IMAGE, "JPEG")])
    np.testing.assert_array_equal(broken, plain)


def claiming(data, offset, layout, side):
    """A small file that says that it has many pixels."""
    data = bytearray(data)
    struct.pack_into(layout, data, offset, side, side)
    return bytes(data)


JPEG = encoded(noise(32, 32), "JPEG")
BAD = {
    "empty": (b"", "is empty"),
    "web page": (b"<html>404</html>", "is not JPEG, PNG"),
    "short PNG": (encoded(IMAGE)[:100], "is damaged"),
    "short JPEG": (JPEG[:-200], "is damaged"),
    "sound": (b"RIFF\x24\0\0\0WAVEfmt ", "is damaged"),
    "floats": (encoded(Image.fromarray(GREYS / np.float32(255)), "TIFF"), "not whole numbers of 8 or 16 bits"),
    "32 bits": (encoded(Image.fromarray(GREYS.astype(np.int32) << 20), "TIFF"), "not whole numbers of 8 or 16 bits"),
    "PNG bomb": (png(100_000, 100_000, 1, 0, [bytes(12_500)]), "is 100000 x 100000, which is past the limit"),
    "JPEG bomb": (claiming(JPEG, JPEG.index(b"\xff\xc0") + 5, ">2H", 60_000), "is 60000 x 60000, which is past"),
    "BMP bomb": (claiming(encoded(IMAGE, "BMP"), 18, "<2I", 9000), "is 9000 x 9000, which is past the limit"),
    "GIF bomb": (claiming(encoded(IMAGE, "GIF"), 6, "<2H", 60_000), "is 60000 x 60000, which is past the limit"),
}


@pytest.mark.parametrize("kind", BAD)
def test_a_bad_image_is_named_with_its_line(kind):
    data, problem = BAD[kind]
    with pytest.raises(CntkError, match=f"map.txt, line 2: the image 'pictures/1.png' .*{problem}"):
        transformed([IMAGE, data, IMAGE], scale(2, 2))


def test_a_file_past_the_limit_is_not_read(monkeypatch):
    monkeypatch.setattr(sources, "MAX_IMAGE_BYTES", 50)
    with pytest.raises(CntkError, match=r"line 1: the image 'pictures/0\.png' is past the limit"):
        transformed([IMAGE])


def test_without_pillow_a_config_is_checked_and_reading_says_what_to_install(monkeypatch, capsys):
    write_images([IMAGE])
    monkeypatch.setitem(sys.modules, "PIL.Image", None)
    with pytest.raises(CntkError, match=r"needs Pillow.*pip install Pillow"):
        read(composite(deserializer(scale(2, 2))))
    network = "BrainScriptNetworkBuilder = { x = Input {3:2:2} ; z = ReduceSum (x, tag = 'output') }"
    reader = f"reader = [ deserializers = ( {deserializer(scale(2, 2))} ) ]"
    cntklite.run("check", f"command = go ; go = [ action = write ; outputPath = out ; {network} ; {reader} ]")
    assert capsys.readouterr().err.endswith("COMPLETED.\n")
