"""DataParallelSGD: the step is cut in two, and between the halves the ranks add up their gradients."""

import math
from collections.abc import Sequence
from itertools import accumulate

from cntklite.backends import Backend
from cntklite.core.resident import Resident
from cntklite.core.shape import TensorShape
from cntklite.core.types import Array, DType, aligned_zeros
from cntklite.matrix import ops
from cntklite.matrix.program import Program
from cntklite.matrix.tensor import Tensor
from cntklite.network.recording import Recording
from cntklite.network.validation import evaluation_order
from cntklite.nodes.node import ComputationNode
from cntklite.nodes.parameters import LearnableParameter
from cntklite.training.learners.learner import Learner
from cntklite.training.learners.sparse_gradients import sparse_products, touched_mask
from cntklite.training.parallel.mpi import MpiRanks
from cntklite.training.parallel.quantization import QuantizedSum

_ALIGNMENT = 16  # in elements


class SharedGradients:
    """One buffer holds all gradients, and after them the masks of the columns that sparse ones touch."""

    def __init__(
        self,
        recording: Recording,
        criterion: ComputationNode,
        parameters: Sequence[LearnableParameter],
        ranks: MpiRanks,
    ) -> None:
        """Records the backward pass, which fills the buffer."""
        self._parameters, self._ranks, program = parameters, ranks, recording.program
        gradients, sparse = recording.gradients(criterion, parameters), sparse_products(evaluation_order([criterion]))
        self._sparse = [node for node in parameters if node in sparse]
        masks = [touched_mask(recording, sparse[node], gradients[parameters.index(node)]) for node in self._sparse]
        self._shapes: list[TensorShape] = [*(node.shape for node in parameters), *(mask.shape for mask in masks)]
        self._starts = [0, *accumulate(math.ceil(math.prod(s) / _ALIGNMENT) * _ALIGNMENT for s in self._shapes)]
        self._dtype: DType = program.dtype
        self._buffer = Resident(aligned_zeros(self._starts[-1], self._dtype))
        self._quantized: QuantizedSum | None = None
        for node, view, value in zip(
            [*parameters, *self._sparse], self._views(program), gradients + masks, strict=True
        ):
            program.origin = node.name
            program.assign(view, value)

    def _views(self, program: Program) -> list[Tensor]:
        whole, places = program.state(self._buffer), zip(self._starts, self._shapes, strict=False)
        return [whole.slice(0, start, start + math.prod(shape)).reshape(shape) for start, shape in places]

    def record_update(self, learner: Learner, backend: Backend) -> None:
        program = Program(self._dtype, training=True)
        views = self._views(program)
        masks = dict(zip(self._sparse, views[len(self._parameters) :], strict=True))
        for node, gradient in zip(self._parameters, views, strict=False):
            program.origin, touched = node.name, masks.get(node)
            if touched is not None:  # what rounding has held back may arrive in any column
                touched += ops.reduce("sum", ops.apply("abs", gradient), (1, *gradient.shape[1:]))
            learner.record_update(node, gradient, touched)
        self.update = backend.compile(program)

    def start_epoch(self, bits: int, *, splits_at_zero: bool) -> None:
        """As in CNTK, an epoch starts without rounding errors."""
        shapes, self._quantized = self._shapes[: len(self._parameters)], None
        if bits < 8 * self._dtype.itemsize and shapes:
            self._quantized = QuantizedSum(shapes, bits, self._dtype, self._ranks, splits_at_zero=splits_at_zero)

    @property
    def errors(self) -> list[Array]:
        return self._quantized.errors if self._quantized else []

    def add_up(self, *, has_own: bool) -> None:
        buffer = self._buffer.array
        if not has_own:
            buffer[:] = 0
        if self._quantized:
            places = zip(self._starts, self._parameters, strict=False)
            self._quantized.add_up([buffer[start : start + math.prod(node.shape)] for start, node in places])
            buffer = buffer[self._starts[len(self._parameters)] :]
        if buffer.size:
            self._ranks.add_up(buffer)
