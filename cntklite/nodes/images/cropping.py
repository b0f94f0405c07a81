"""Cutting one image to the size of another."""

from __future__ import annotations

import math
import sys
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from cntklite.core.binary import BinaryReader, BinaryWriter
from cntklite.core.shape import describe, padded
from cntklite.matrix.program import Program
from cntklite.matrix.tensor import Tensor
from cntklite.nodes.images.convolution import Convolution
from cntklite.nodes.images.pooling import MaxUnpooling, PlanePooling
from cntklite.nodes.images.windows import WindowNode
from cntklite.nodes.linear_algebra import Times
from cntklite.nodes.node import ComputationNode, register
from cntklite.nodes.reshaping import TransposeDimensions, among_zeros
from cntklite.nodes.settings import FLOAT64, Setting

_NOT_GIVEN = sys.float_info.max  # in a model file


class _Line(NamedTuple):
    """Takes the coordinate c along one dimension to `scale * c + shift`."""

    scale: float = 1
    shift: float = 0

    def after(self, first: _Line) -> _Line:
        return _Line(self.scale * first.scale, self.scale * first.shift + self.shift)

    def inverse(self) -> _Line:
        return _Line(1 / self.scale, -self.shift / self.scale)

    def is_close(self, other: _Line) -> bool:
        return math.isclose(self.scale, other.scale) and math.isclose(self.shift, other.shift, abs_tol=1e-6)


_Placement = tuple[_Line, ...]  # for the width and the height
_SAME: _Placement = (_Line(), _Line())


def _sources(node: ComputationNode) -> Iterator[tuple[ComputationNode, _Placement]]:
    """The images that a node is made of, each with where its pixels end up."""
    if isinstance(node, WindowNode | PlanePooling):
        windows = node.geometry.windows[:2]
        centres = tuple(_Line(each.stride, (each.kernel - 1) * each.dilation // 2 - each.front) for each in windows)
        enlarges = isinstance(node, MaxUnpooling) or (isinstance(node, Convolution) and node.transpose)
        if node.image_layout == "CHW" and len(centres) == 2:
            source = node.inputs[1 if isinstance(node, Convolution) else 0]
            yield source, centres if enlarges else tuple(line.inverse() for line in centres)
    elif isinstance(node, Crop):
        yield node.inputs[0], tuple(_Line(1, -offset) for offset in node.offsets)
    elif not isinstance(node, TransposeDimensions | Times) and not node.delays_input:
        images = (source for source in node.inputs if source.axis or not node.axis)
        yield from ((source, _SAME) for source in images if source.shape[:2] == node.shape[:2])


@register
class Crop(ComputationNode):
    """The part of `input` that is as wide and high as `reference`, from `xOffset` and `yOffset` on.

    Without those, it is the part that lies over `reference`, as traced from an ancestor of both. Two more inputs
    may name an ancestor of each, which are then taken to lie over each other.
    """

    input_names = ("input", "reference")
    optional_inputs = 2

    x_offset = Setting("xOffset", FLOAT64, math.nan)
    y_offset = Setting("yOffset", FLOAT64, math.nan)

    offsets = (0.0, 0.0)  # as given or traced, after validation. Fractions are dropped.

    @property
    def operands(self) -> tuple[ComputationNode, ...]:
        return self.inputs[:1]

    def Validate(self, final: bool) -> None:
        x, reference = self.inputs[:2]
        self.axis, self.shape = x.axis, padded(reference.shape, 2)[:2] + x.shape[2:]
        if not final:
            return
        if len(self.inputs) == 3:
            raise self.error("it has 3 inputs; expected 2, or 4 with an ancestor of each.")
        if min(len(x.shape), len(reference.shape)) < 2:
            raise self.error(f"found {self.describe_all([x, reference])}; expected a width and a height in both.")
        self.offsets = (self.x_offset, self.y_offset)
        if math.isnan(self.x_offset) != math.isnan(self.y_offset):
            raise self.error("it has only one of xOffset and yOffset; expected both or neither.")
        if math.isnan(self.x_offset):
            self.offsets = self._traced_offsets()
        if not all(0 <= self.offsets[k] < x.shape[k] - self.shape[k] + 1 for k in range(2)):
            corner = ", ".join(f"{offset:g}" for offset in self.offsets)
            raise self.error(f"{describe(self.shape[:2])} at ({corner}) is not within {self.describe_all([x])}.")

    def _ancestors(self, start: ComputationNode) -> Iterator[tuple[ComputationNode, _Placement]]:
        """Yields the images that `start` is made of, each with where its pixels end up in `start`."""
        found, pending = {start: _SAME}, [start]
        while pending:
            node = pending.pop()
            yield node, found[node]
            for source, step in _sources(node):
                placement = tuple(map(_Line.after, found[node], step))
                if source not in found:
                    found[source] = placement
                    pending.append(source)
                elif not all(map(_Line.is_close, placement, found[source])):
                    raise self.error(f"'{source.name}' reaches '{start.name}' along paths that place it differently.")

    def _traced_offsets(self) -> tuple[float, float]:
        x, reference, *equivalent = self.inputs
        in_input = dict(self._ancestors(x))
        if equivalent and equivalent[0] in in_input:
            in_input.setdefault(equivalent[1], in_input[equivalent[0]])
        for node, in_reference in self._ancestors(reference):
            if node in in_input:
                across, down = (
                    own.after(other.inverse()) for own, other in zip(in_input[node], in_reference, strict=True)
                )
                if not (math.isclose(across.scale, 1) and math.isclose(down.scale, 1)):
                    raise self.error(f"'{x.name}' and '{reference.name}' show '{node.name}' at different scales.")
                return round(across.shift, 6), round(down.shift, 6)
        raise self.error(f"'{x.name}' and '{reference.name}' come from no common image; give xOffset and yOffset.")

    def _kept(self, dimension: int) -> range:
        return range(int(self.offsets[dimension]), int(self.offsets[dimension]) + self.shape[dimension])

    def ForwardProp(self, program: Program, inputs: Sequence[Tensor]) -> Tensor:
        columns, rows = self._kept(0), self._kept(1)
        return inputs[0].slice(0, columns.start, columns.stop).slice(1, rows.start, rows.stop)

    def BackpropTo(self, index: int, gradient: Tensor, inputs: Sequence[Tensor], output: Tensor) -> Tensor:
        width, height = inputs[0].shape[:2]
        return among_zeros(among_zeros(gradient, 1, self._kept(0), width), 2, self._kept(1), height)

    def Save(self, writer: BinaryWriter) -> None:
        writer.number("d", *self.offsets)

    def Load(self, reader: BinaryReader, version: int) -> None:
        x, y = reader.number("d"), reader.number("d")
        if _NOT_GIVEN not in (x, y):
            self.configure(xOffset=x, yOffset=y)
