"""Turns an image file's bytes into pixels, as OpenCV would. Pillow is imported on first use."""

import io
import re
import struct
from collections.abc import Callable
from functools import cache
from importlib import import_module
from typing import TYPE_CHECKING

import numpy as np

from cntklite.core.errors import CntkError, Location
from cntklite.core.types import Array

if TYPE_CHECKING:
    from PIL.Image import Image

MAX_PIXELS = 80_000_000

# Each format's first bytes, and its name in Pillow. Others are left out, since some of them start programs.
_FORMATS = (
    (b"\xff\xd8\xff", "Jpeg"),
    (b"\x89PNG", "Png"),
    (b"BM", "Bmp"),
    ((b"II*\0", b"MM\0*"), "Tiff"),
    (b"RIFF", "WebP"),
    (b"GIF8", "Gif"),
    ((b"P1", b"P2", b"P3", b"P4", b"P5", b"P6"), "Ppm"),
    ((b"\0\0\0\x0cjP  ", b"\xff\x4f\xff\x51"), "Jpeg2K"),
)
_PNG_GRAY_WEIGHTS = np.array([3737, 19234, 9797], np.uint32)  # libpng's, in 15 bits, which it rounds down
_EXIF_ORIENTATION = 0x112
_PNG_SIGNATURE_BYTES, _PNG_CHUNK_FRAME_BYTES = 8, 12
_PNG_PIXEL_CHUNKS = (b"IHDR", b"PLTE", b"IDAT", b"IEND")
_PNM_HEADER = re.compile(rb"P[2356](?:(?:\s|#[^\r\n]*+)++(\d++)){3}\s")  # the group keeps the last: the largest value


class BadImage(Exception):
    """Says why an image cannot be used. Its text completes a sentence that starts with the image's name."""


def require_pillow(named_at: Location) -> None:
    try:
        import_module("PIL.Image")
    except ImportError:
        raise CntkError("reading images needs Pillow. Install it with: pip install Pillow", named_at) from None


@cache
def _opener(name: str) -> Callable[[io.BytesIO], "Image"]:
    opener: Callable[[io.BytesIO], Image] = getattr(import_module(f"PIL.{name}ImagePlugin"), f"{name}ImageFile")
    return opener


def _format(data: bytes) -> str:
    for starts, name in _FORMATS:
        if data.startswith(starts):
            return name
    raise BadImage("is not JPEG, PNG, BMP, TIFF, WebP, GIF, PNM or JPEG 2000" if data else "is empty")


def decoded(data: bytes, channels: int, *, obeys_exif: bool) -> Array:
    """Returns an image's bytes as planes of blue, green and red, or as one plane of gray."""
    name = _format(data)
    try:
        image = _opener(name)(io.BytesIO(_with_opencv_range(data) if name == "Ppm" else data))
        if image.width * image.height > MAX_PIXELS:
            raise BadImage(f"is {image.width} x {image.height}, which is past the limit of {MAX_PIXELS} pixels")
        if channels == 1:
            image.draft("L", None)  # a JPEG holds its gray values as they are
        image.load()
        pixels = _pixels(image, channels, is_png=name == "Png")
    except BadImage:
        raise
    except Exception as error:  # Pillow's plugins raise many kinds on damaged files
        if name == "Png" and len(bare := _without_metadata(data)) < len(data):
            return decoded(bare, channels, obeys_exif=obeys_exif)
        raise BadImage(f"is damaged: {str(error).rstrip('.') or type(error).__name__}") from None
    return _upright(pixels, image.info["exif"]) if obeys_exif and name == "Jpeg" and "exif" in image.info else pixels


def _without_metadata(png: bytes) -> bytes:
    """Returns a PNG with only the chunks that decide its pixels. Pillow refuses large texts and colour profiles."""
    pieces, view, start = [], memoryview(png), 0
    position = _PNG_SIGNATURE_BYTES
    while position + _PNG_CHUNK_FRAME_BYTES <= len(png):
        size, kind = struct.unpack_from(">I4s", png, position)
        end = position + size + _PNG_CHUNK_FRAME_BYTES
        if kind not in _PNG_PIXEL_CHUNKS:
            pieces.append(view[start:position])
            start = end
        position = end
    return b"".join([*pieces, view[start:]]) if pieces else png


def _with_opencv_range(pnm: bytes) -> bytes:
    """Returns a PGM or PPM as one of 8 bits with OpenCV's values. Pillow would stretch them to the full range."""
    header = _PNM_HEADER.match(pnm)
    if not header or (largest := int(header[1])) == 255 or not 0 < largest < 2**16:
        return pnm
    body, is_text = pnm[header.end() :], pnm[1:2] in b"23"
    if is_text:
        words = re.sub(rb"#[^\r\n]*", b"", body).split()
        values = np.fromiter(map(int, words), np.int64, len(words)).clip(0, largest)
        values = values >> 8 if largest > 255 else values * 255 // largest
        body = values.astype(np.uint8).tobytes()
    elif largest > 255:
        body = body[::2]  # the high bytes
    kind = b"P5" if pnm[1:2] in b"25" else b"P6"
    return kind + pnm[2 : header.start(1)] + b"255\n" + body


def _pixels(image: "Image", channels: int, *, is_png: bool) -> Array:
    """Returns the planes of a loaded image. Alpha is dropped, and 16 bits lose their low byte."""
    if image.mode.startswith(("I", "F")):
        values = np.asarray(image)[None]
        if image.mode == "F" or not 0 <= values.min() <= values.max() < 2**16:
            raise BadImage("has pixels that are not whole numbers of 8 or 16 bits, so their scale is unknown")
        gray: Array = (values >> 8).astype(np.uint8)
        return gray.repeat(channels, axis=0)
    image.info.pop("transparency", None)
    if channels == 1 and (image.mode == "L" or not is_png):
        return np.asarray(image if image.mode == "L" else image.convert("L"))[None]
    image = image if image.mode == "RGB" else image.convert("RGB")
    # Pillow holds 4 bytes a pixel, so this is a plain copy.
    (width, height), data = image.size, image.tobytes("raw", "RGBX")
    pixels: Array = np.ndarray((3, height, width), np.uint8, data, 2, (-1, 4 * width, 4))
    if channels == 1:
        pixels = (np.einsum("c,cyx->yx", _PNG_GRAY_WEIGHTS, pixels)[None] >> 15).astype(np.uint8)
    return pixels


def _upright(pixels: Array, exif: bytes) -> Array:
    orientation = _orientation(exif.removeprefix(b"Exif\0\0"))
    pixels = pixels.transpose(0, 2, 1) if orientation in (5, 6, 7, 8) else pixels
    return pixels[:, :: -1 if orientation in (3, 4, 7, 8) else 1, :: -1 if orientation in (2, 3, 6, 7) else 1]


def _orientation(exif: bytes) -> int:
    """Returns the orientation tag. Pillow's own reading warns of the many photos whose other tags are broken."""
    order = "<" if exif.startswith(b"II") else ">"
    try:
        (start,) = struct.unpack_from(f"{order}I", exif, 4)
        for index in range(*struct.unpack_from(f"{order}H", exif, start)):
            tag, _, _, value = struct.unpack_from(f"{order}HHIH", exif, start + 2 + 12 * index)
            if tag == _EXIF_ORIENTATION:
                return int(value)
    except struct.error:
        pass
    return 1
