"""Symbolic tensors: strided views of buffers whose contents exist only while a backend runs."""

from __future__ import annotations

import math
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from enum import Enum, auto
from typing import TYPE_CHECKING, Any, NamedTuple, NoReturn

from cntklite.core.resident import Resident
from cntklite.core.shape import TensorShape, covers, dense_strides, padded
from cntklite.core.types import Array, DType

if TYPE_CHECKING:
    from cntklite.matrix.program import Program


class Role(Enum):
    TEMPORARY = auto()  # written once in each run, at a place that the MatrixPool chooses
    FED = auto()  # supplied by the caller for each run
    STATE = auto()  # lasts from run to run: parameters, momentum, sums, constants


class SparseParts(NamedTuple):
    """The symbolic twin of `SparseRows`."""

    spans: Tensor
    indices: Tensor
    values: Tensor


class Unpooled(NamedTuple):
    """An image that is 0 but for the maxima of `cells`, which have the `values`. Work on those is less work."""

    values: Tensor
    cells: Tensor
    windows: tuple[Any, ...]


@dataclass(eq=False)
class Buffer:
    role: Role
    dtype: DType
    width: int  # elements in each frame, or in all if there is no axis
    axis: str | None
    name: str
    array: Array | None = None  # the contents of state, on the host
    resident: Resident | None = None  # set if they may stay on a device between runs
    constant: float | None = None  # set if the buffer is one number that never changes
    sparse: SparseParts | None = None  # the same contents in sparse form, for the ops that can use it
    hot_index: Tensor | None = None  # what it was made from, if each frame is one one-hot vector
    unpooled: Unpooled | None = None  # what it was made from, if it is the gradient of a max pooling's input
    propagates_layout: bool = (
        False  # whether results that are worked out from a transposed view of it are stored likewise
    )

    def count(self, frames: Mapping[str, int]) -> int:
        """Returns the buffer's number of elements, given the frames of each axis."""
        return self.width * (frames[self.axis] if self.axis else 1)


@dataclass(frozen=True)
class Tensor:
    """A sample `shape` for each frame of a dynamic `axis`, or just once if the axis is None.

    Arithmetic records instructions. It broadcasts as CNTK does: first dimensions align, and a tensor without an
    axis is repeated for every frame. Views (`reshape`, `slice`, `transpose`, `expand`) record nothing if they can
    avoid it.
    """

    program: Program = field(repr=False)
    buffer: Buffer
    shape: TensorShape
    strides: tuple[int, ...]
    axis: str | None
    frame_stride: int
    offset: int = 0

    @staticmethod
    def of(program: Program, buffer: Buffer, shape: TensorShape) -> Tensor:
        return Tensor(program, buffer, shape, dense_strides(shape), buffer.axis, buffer.width if buffer.axis else 0)

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def is_whole(self) -> bool:
        """Whether this is all of its buffer, in order."""
        return (
            self.size == self.buffer.width
            and (self.axis is None) == (self.buffer.axis is None)
            and self._has_dense_samples
        )

    @property
    def _has_dense_samples(self) -> bool:
        squeezed = self.squeeze()
        return squeezed.strides == dense_strides(squeezed.shape)

    @property
    def storage_order(self) -> tuple[int, ...]:
        """The tensor's dimensions, from the fastest in memory to the slowest."""
        return tuple(sorted(range(len(self.shape)), key=lambda dimension: abs(self.strides[dimension])))

    def lends_order_to(self, shape: TensorShape) -> bool:
        """Whether a result of this shape should be stored in this tensor's order."""
        return self.buffer.propagates_layout and self.shape == shape and 0 not in self.squeeze().strides

    def whole(self) -> Tensor:
        """The same values in a buffer of their own, copied only if need be."""
        return self if self.is_whole else self.program.apply("copy", self)

    def squeeze(self) -> Tensor:
        if 1 not in self.shape:
            return self
        kept = [dimension for dimension, size in enumerate(self.shape) if size != 1]
        return self._with_dimensions(kept)

    def reshape(self, shape: TensorShape) -> Tensor:
        if math.prod(shape) != self.size:
            raise ValueError(f"cannot reshape {self.shape} to {shape}")
        if self.buffer.propagates_layout and (view := self.viewed_as(shape)) is not None:
            return view
        source = self if self._has_dense_samples else self.whole()
        return replace(source, shape=shape, strides=dense_strides(shape))

    def viewed_as(self, shape: TensorShape) -> Tensor | None:
        """A reshape that copies nothing, if there is one: only dimensions that are adjacent in memory can merge."""
        squeezed, strides = self.squeeze(), []
        pending, left, stride = list(zip(squeezed.shape, squeezed.strides, strict=True)), 1, 0
        for size in shape:
            while left % size:
                more, step = pending.pop(0)
                if left > 1 and step != left * stride:
                    return None
                left, stride = left * more, stride if left > 1 else step
            strides.append(stride if size > 1 else 0)
            left, stride = left // size, stride * size
        return replace(self, shape=shape, strides=tuple(strides))

    def expand(self, shape: TensorShape, axis: str | None) -> Tensor:
        """Repeats dimensions of size 1 to fill `shape`, and a static tensor along `axis`."""
        if not covers(shape, self.shape):
            raise ValueError(f"cannot broadcast {self.shape} to {shape}")
        sizes = padded(self.shape, len(shape))
        strides = tuple(0 if sizes[dimension] == 1 else self.strides[dimension] for dimension in range(len(shape)))
        return replace(self, shape=shape, strides=strides, axis=axis or self.axis)

    def slice(self, dimension: int, begin: int, end: int, step: int = 1) -> Tensor:
        shape, strides = list(self.shape), list(self.strides)
        taken, present = range(begin, end, step), range(shape[dimension])
        if taken and (taken[0] not in present or taken[-1] not in present):
            raise ValueError(f"cannot slice from {begin} to {end} in dimension {dimension} of {self.shape}")
        shape[dimension] = len(taken)
        strides[dimension] *= step
        offset = self.offset + begin * self.strides[dimension]
        return replace(self, shape=tuple(shape), strides=tuple(strides), offset=offset)

    def transpose(self, order: tuple[int, ...]) -> Tensor:
        """Returns a view whose dimension k is dimension `order[k]` of this tensor."""
        return self.expand(padded(self.shape, len(order)), None)._with_dimensions(list(order))

    def transpose_back(self, order: tuple[int, ...]) -> Tensor:
        return self.transpose(tuple(map(order.index, range(len(order)))))

    def _with_dimensions(self, dimensions: list[int]) -> Tensor:
        shape = tuple(self.shape[dimension] for dimension in dimensions)
        return replace(self, shape=shape, strides=tuple(self.strides[dimension] for dimension in dimensions))

    def __add__(self, other: Tensor | float) -> Tensor:
        return self.program.apply("add", self, other)

    def __sub__(self, other: Tensor | float) -> Tensor:
        return self.program.apply("subtract", self, other)

    def __rsub__(self, other: float) -> Tensor:
        return self.program.apply("subtract", other, self)

    def __mul__(self, other: Tensor | float) -> Tensor:
        return self.program.apply("multiply", self, other)

    def __truediv__(self, other: Tensor | float) -> Tensor:
        return self.program.apply("divide", self, other)

    def __rtruediv__(self, other: float) -> Tensor:
        return self.program.apply("divide", other, self)

    def __pow__(self, other: Tensor | float) -> Tensor:
        return self.program.apply("power", self, other)

    def __rpow__(self, other: float) -> Tensor:
        return self.program.apply("power", other, self)

    def __abs__(self) -> Tensor:
        return self.program.apply("abs", self)

    def __neg__(self) -> Tensor:
        return self.program.apply("negate", self)

    def __lt__(self, other: Tensor | float) -> Tensor:
        return self.program.apply("less", self, other)

    def __le__(self, other: Tensor | float) -> Tensor:
        return self.program.apply("less_equal", self, other)

    def __gt__(self, other: Tensor | float) -> Tensor:
        return self.program.apply("less", other, self)

    def __ge__(self, other: Tensor | float) -> Tensor:
        return self.program.apply("less_equal", other, self)

    __radd__ = __add__
    __rmul__ = __mul__
    __array_priority__ = 1  # so that a NumPy number on the left leaves the arithmetic to the tensor

    def _has_no_value(self, *_: object, **__: object) -> NoReturn:
        # A branch taken while recording would be frozen into every later minibatch.
        raise TypeError(
            "a symbolic tensor has no value while the Program is recorded; "
            "use ops.select to branch, and ops.apply in place of the functions of math and NumPy"
        )

    __bool__ = __float__ = __int__ = __array__ = _has_no_value
