"""Means over an epoch, for figures that are no sum over samples, such as the mean intersection over union."""

import math
from collections.abc import Iterable, Sequence

import numpy as np

from cntklite.core.resident import Resident
from cntklite.matrix import ops
from cntklite.matrix.program import Program
from cntklite.matrix.tensor import Tensor
from cntklite.nodes.node import ComputationNode, register
from cntklite.nodes.parameters import ValueHolder


@register
class EpochAccumulator(ComputationNode):
    """The mean of the input's samples so far in an epoch or a test. Outside those, it is the minibatch's mean.

    A figure that depends on the data only through such nodes is logged as its last value.
    """

    input_names = ("input",)

    def _start(self, name: str) -> None:
        super()._start(name)
        self.held: list[Resident] = []  # the mean, and its number of samples

    def Validate(self, final: bool) -> None:
        self.shape = self.inputs[0].shape
        if final:
            self.require_axis(self.inputs)

    def _advanced(self, x: Tensor) -> list[tuple[Tensor, Tensor]]:
        """The mean and the count, each before and after this minibatch."""
        program = x.program
        self.held = self.held or [Resident(np.zeros(size, program.dtype)) for size in (math.prod(self.shape), 1)]
        mean, count = program.state(self.held[0], self.shape), program.state(self.held[1])
        frames, total = ops.frame_count(x), ops.reduce("sum", x, self.shape, over_frames=True)
        shift = (total - frames * mean) * ops.apply("reciprocal", count + frames)
        return [(mean, (mean + shift).reshape(self.shape)), (count, count + frames)]

    def ForwardProp(self, program: Program, inputs: Sequence[Tensor]) -> Tensor:
        return self._advanced(inputs[0])[0][1]

    def record_carrying(self, x: Tensor) -> None:
        """Makes a Program carry the mean of its input `x` from one run to the next."""
        for old, new in self._advanced(x):
            x.program.assign(old, new)

    def reset(self) -> None:
        for held in self.held:
            held.array[:] = 0


def accumulated(order: Iterable[ComputationNode]) -> set[ComputationNode]:
    """The nodes that depend on the data, but only through accumulators."""
    fixed: set[ComputationNode] = set()
    found: set[ComputationNode] = set()
    for node in order:
        if isinstance(node, EpochAccumulator):
            found.add(node)
        elif isinstance(node, ValueHolder):
            fixed.add(node)
        elif node.inputs and all(source in fixed or source in found for source in node.inputs):
            (fixed if found.isdisjoint(node.inputs) else found).add(node)
    return found
