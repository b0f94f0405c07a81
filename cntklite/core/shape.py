"""Sample shapes in CNTK's convention: the first dimension varies fastest, and 0 means "to be inferred"."""

from itertools import zip_longest

TensorShape = tuple[int, ...]

UNKNOWN_SHAPE: TensorShape = (0,)
MAX_RANK = 12
MAX_ELEMENTS = 2**32 - 1


def is_known(shape: TensorShape) -> bool:
    return 0 not in shape


def describe(shape: TensorShape, axis: str | None = None) -> str:
    """A shape as logs show it, with the dynamic axis last if there is one."""
    return "[" + " x ".join(map(str, (*shape, axis) if axis else shape)) + "]"


def padded(shape: TensorShape, rank: int) -> TensorShape:
    return shape + (1,) * (rank - len(shape))


def broadcast(*shapes: TensorShape) -> TensorShape:
    """The shape that covers all of `shapes`. Unlike NumPy, CNTK aligns the first dimensions."""
    return tuple(max(sizes) for sizes in zip_longest(*shapes, fillvalue=0))


def can_broadcast(*shapes: TensorShape) -> bool:
    return all(len(set(sizes) - {1}) <= 1 for sizes in zip_longest(*shapes, fillvalue=1))


def covers(shape: TensorShape, smaller: TensorShape) -> bool:
    """Whether `smaller` broadcasts to `shape`."""
    return all(size in (1, target) for target, size in zip_longest(shape, smaller, fillvalue=1))


def dense_strides(shape: TensorShape) -> tuple[int, ...]:
    strides, stride = [], 1
    for size in shape:
        strides.append(stride)
        stride *= size
    return tuple(strides)
