"""Cuts a training step in two, so that the gradients of subminibatches or of ranks can be added up in between."""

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

_ALIGNMENT = 16  # in elements


class GradientSums:
    """One buffer holds all gradients, and after them the masks of the columns that sparse ones touch."""

    def __init__(self, criterion: ComputationNode, parameters: Sequence[LearnableParameter], dtype: DType) -> None:
        self._criterion, self._parameters, self._dtype = criterion, parameters, dtype
        products = sparse_products(evaluation_order([criterion]))
        self._sparse = {node: products[node] for node in parameters if node in products}
        masks = [(1, *node.shape[1:]) for node in self._sparse]
        self._shapes: list[TensorShape] = [*(node.shape for node in parameters), *masks]
        self._starts = [0, *accumulate(math.ceil(math.prod(s) / _ALIGNMENT) * _ALIGNMENT for s in self._shapes)]
        self.buffer = Resident(aligned_zeros(self._starts[-1], dtype))
        self._keeps_sums = aligned_zeros(1, dtype)

    def record_gradients(self, recording: Recording, *, has_parts: bool) -> None:
        """Records the backward pass, which fills the buffer. With `has_parts`, it can also add to the buffer."""
        program, parameters = recording.program, self._parameters
        gradients = dict(zip(parameters, recording.gradients(self._criterion, parameters), strict=True))
        masks = [touched_mask(recording, products, gradients[node]) for node, products in self._sparse.items()]
        nodes, values = [*parameters, *self._sparse], [*gradients.values(), *masks]
        for node, view, value in zip(nodes, self._views(program), values, strict=True):
            program.origin = node.name
            program.assign(view, value + ops.select(program.state(self._keeps_sums), view, 0) if has_parts else value)

    def _views(self, program: Program) -> list[Tensor]:
        whole, places = program.state(self.buffer), zip(self._starts, self._shapes, strict=False)
        return [whole.slice(0, start, start + math.prod(shape)).reshape(shape) for start, shape in places]

    def record_update(self, learner: Learner, backend: Backend) -> None:
        """Compiles `update`, the second half of the step."""
        program = Program(self._dtype, training=True)
        views = self._views(program)
        masks = dict(zip(self._sparse, views[len(self._parameters) :], strict=True))
        for node, gradient in zip(self._parameters, views, strict=False):
            program.origin, touched = node.name, masks.get(node)
            if touched is not None:  # what quantization has held back may arrive in any column
                touched += ops.reduce("sum", ops.apply("abs", gradient), (1, *gradient.shape[1:]))
            learner.record_update(node, gradient, touched)
        self.update = backend.compile(program)

    def start_part(self, *, is_first: bool) -> None:
        self._keeps_sums[0] = not is_first

    def gradients_and_masks(self) -> tuple[list[Array], Array]:
        """Returns each parameter's flat gradient, and all the masks as one array. Writing to them takes effect."""
        whole, places = self.buffer.array, zip(self._starts, self._parameters, strict=False)
        gradients = [whole[start : start + math.prod(node.shape)] for start, node in places]
        return gradients, whole[self._starts[len(self._parameters)] :]
