"""Cuts the Mersenne Twister's output into streams that a GPU can draw at once.

Each bit of the generator's words follows one linear recurrence. So the words that lie `n` ahead are the XOR of some of
the next 19937, and the remainder of t^n by the recurrence's polynomial says which. A polynomial here is an array of
bits, lowest power first.
"""

import math
from functools import cache

import numpy as np

from cntklite.backends.cuda.device import Device, Memory
from cntklite.core.random import LOW_BITS, MIDDLE, TWIST, WORDS
from cntklite.core.types import Array

DEGREE = 64 * WORDS - int(LOW_BITS).bit_count()
_JUMP_COST = 1024  # about the refills that one multiprocessor makes in the time that it takes for a jump
_SHORTEST_STREAM = 128  # in refills; below that, launching the jumps costs more than they save
_MASK_BYTES = 40  # for the bits of one refill, in whole 32-bit words


def stream_refills(refills: int, multiprocessors: int) -> int:
    """Returns the length of each stream: the power of two at which jumping and drawing take about equally long."""
    balanced = math.isqrt(refills * _JUMP_COST // multiprocessors)
    return max(_SHORTEST_STREAM, 1 << balanced.bit_length())


@cache
def jump_masks(device: Device, refills: int, streams: int) -> Memory:
    """Returns random.cu's Jump to the start of each stream, on the device."""
    bits = np.zeros((streams, 64 * WORDS), np.uint8)
    for stream in range(streams):
        bits[stream, :DEGREE] = jump(stream * refills * WORDS, refills * WORDS)
    masks = np.zeros((streams, 64, _MASK_BYTES), np.uint8)
    masks[..., : WORDS // 8] = np.packbits(bits.reshape(streams, 64, WORDS), axis=-1, bitorder="little")
    memory = Memory(device, masks.nbytes)
    memory.upload(masks)
    return memory


@cache
def jump(distance: int, step: int) -> Array:
    """Returns the remainder of t^distance. It is quickest if those of the smaller multiples of `step` are known."""
    if distance < DEGREE:
        return _as_bits(1 << distance, DEGREE)
    first = step if distance > step else distance // 2
    product = _product(jump(first, step), jump(distance - first, step))
    polynomial, reciprocal = _recurrence()
    quotient = _product(product[DEGREE:], reciprocal)[DEGREE:]  # Barrett's method, which is exact for polynomials
    remainder: Array = product[:DEGREE] ^ _product(quotient, polynomial)[:DEGREE]
    return remainder


@cache
def _recurrence() -> tuple[Array, Array]:
    """Returns the polynomial, by Matsumoto and Nishimura's formula, and t^(2 DEGREE) divided by it."""
    polynomial = 1
    for bit in range(64):
        lag = int(LOW_BITS) >> bit & 1
        polynomial = polynomial << WORDS - lag ^ polynomial << MIDDLE - lag ^ int(TWIST) >> bit & 1
    quotient, rest = 0, 1 << 2 * DEGREE
    while (shift := rest.bit_length() - 1 - DEGREE) >= 0:
        quotient |= 1 << shift
        rest ^= polynomial << shift
    return _as_bits(polynomial, DEGREE + 1), _as_bits(quotient, DEGREE + 1)


def _as_bits(number: int, count: int) -> Array:
    packed = np.frombuffer(number.to_bytes(count // 8 + 1, "little"), np.uint8)
    return np.unpackbits(packed, count=count, bitorder="little")


def _product(first: Array, second: Array) -> Array:
    """The sums in this convolution are small whole numbers, so rounding undoes the transform's errors."""
    length = len(first) + len(second) - 1
    size = 1 << length.bit_length()
    sums = np.fft.irfft(np.fft.rfft(first, size) * np.fft.rfft(second, size))[:length]
    return (np.rint(sums).astype(np.int32) & 1).astype(np.uint8)
