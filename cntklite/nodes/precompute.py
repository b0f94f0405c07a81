"""Statistics of the training data, gathered in a pass of their own before the first epoch."""

import math
from collections.abc import Sequence
from typing import Self

import numpy as np

from cntklite.core.binary import BinaryReader, BinaryWriter
from cntklite.core.resident import Resident
from cntklite.core.shape import describe
from cntklite.core.types import Array
from cntklite.matrix.program import Program
from cntklite.matrix.tensor import Tensor
from cntklite.nodes.node import ComputationNode, register
from cntklite.nodes.parameters import ValueHolder


class PreComputedNode(ValueHolder):
    input_names = ("dataVectorSequence",)

    def _start(self, name: str) -> None:
        super()._start(name)
        self.has_computed = False

    @property
    def operands(self) -> tuple[ComputationNode, ...]:
        """No input is evaluated, so that a model with a Mean of its labels runs on data that has none."""
        return ()

    def statistic(self, mean: Array, variance: Array) -> Array:
        raise NotImplementedError

    def finish(self, mean: Array, variance: Array) -> None:
        """Takes the mean and the variance of each element of the input."""
        self.elements[:] = self.statistic(mean, variance).ravel()
        self.has_computed = True

    def Validate(self, final: bool) -> None:
        self.shape = self.inputs[0].shape
        if final:
            self.require_axis(self.inputs)
            if self._resident and self.elements.size != math.prod(self.shape):
                raise self.error(f"it holds {self.elements.size} values for an input of {describe(self.shape)}.")

    def ForwardProp(self, program: Program, inputs: Sequence[Tensor]) -> Tensor:
        if not self.has_computed:
            raise self.error("it has no value yet. The train action computes it from the training data.")
        return super().ForwardProp(program, inputs)

    def CopyTo(self, target: Self | None = None, name: str | None = None) -> Self:
        target = super().CopyTo(target, name)
        target.has_computed = self.has_computed
        return target

    def Save(self, writer: BinaryWriter) -> None:
        writer.number("?", self.has_computed)
        self._save_matrix(writer)

    def Load(self, reader: BinaryReader, version: int) -> None:
        self.has_computed, stored = reader.number("?"), reader.matrix().ravel()
        self._resident = Resident(stored) if self.has_computed else None


@register
class Mean(PreComputedNode):
    """The mean of each element over the training data."""

    def statistic(self, mean: Array, variance: Array) -> Array:
        return mean


@register
class InvStdDev(PreComputedNode):
    """1 / the standard deviation of each element over the training data, and at most 100,000."""

    def statistic(self, mean: Array, variance: Array) -> Array:
        inverse: Array = 1 / np.sqrt(np.maximum(variance, np.float32(1e-10)))
        return inverse
