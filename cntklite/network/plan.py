"""A compiled recording, and how a minibatch gets into it."""

import math
from collections.abc import Callable, Iterable, Mapping
from functools import cached_property

import numpy as np

from cntklite.backends import Backend
from cntklite.backends.base import Executable
from cntklite.core.errors import CntkError
from cntklite.core.layout import MBLayout, Truncation
from cntklite.core.minibatch import Minibatch, SparseRows
from cntklite.core.types import INDEX, Array
from cntklite.matrix.instructions import WHOLE_MINIBATCH_OPS, Op
from cntklite.matrix.passes.carrying import with_carried_state
from cntklite.matrix.tensor import Buffer, Tensor
from cntklite.network.recording import Recording
from cntklite.network.stages import StagedProgram
from cntklite.network.truncation import Continuity, truncation_error
from cntklite.network.validation import evaluation_order
from cntklite.nodes.inputs import InputValue
from cntklite.nodes.node import ComputationNode

_USUAL_MINIBATCH_BYTES = 256 << 20


def input_sizes(roots: Iterable[ComputationNode]) -> dict[str, int]:
    """The inputs that the roots need, and the numbers in a sample of each."""
    return {node.name: math.prod(node.shape) for node in evaluation_order(roots) if isinstance(node, InputValue)}


class CompiledNetwork:
    """Runs a finished Recording on one minibatch after another."""

    def __init__(self, recording: Recording, backend: Backend) -> None:
        self._recording, self._backend = recording, backend
        self._nodes = {node.name: node for node in recording.order}
        self.answers = list(recording.program.answers)  # the tensors that `read` takes
        self._watched = recording.keep_watched()
        self._staged = self._whole = StagedProgram(recording.program, backend, self._nodes)
        self._truncated: tuple[Continuity, StagedProgram] | None = None
        self.inputs = [node for node in recording.order if isinstance(node, InputValue)]
        self.input_sizes = input_sizes(self.inputs)
        self._dtype = recording.program.dtype
        self._feeds = [(node, math.prod(node.shape), recording.values[node].buffer) for node in self.inputs]
        self._mixers = [
            (node, axes)
            for node in recording.order
            if len(axes := list(dict.fromkeys(source.axis for source in node.aligned_inputs if source.axis))) > 1
        ]

    @property
    def executable(self) -> Executable:
        """The executable that ran last."""
        return self._staged.main.executable

    @cached_property
    def is_sequential(self) -> bool:
        """Whether it matters which samples make up a sequence."""
        has_delay = any(item.op is Op.SHIFT for item in self._recording.forward_pass)
        return has_delay or any(node.whole_inputs or node.joins_axes for node in self._recording.order)

    @cached_property
    def mixes_samples(self) -> bool:
        """Whether a value depends on the whole minibatch, as a criterion does, so that parts give other results."""
        sums_frames = any(
            not node.axis and any(source.axis for source in node.operands) for node in self._recording.order
        )
        return sums_frames or any(item.op in WHOLE_MINIBATCH_OPS for item in self._recording.forward_pass)

    @cached_property
    def can_be_truncated(self) -> bool:
        return truncation_error(self._recording) is None

    @cached_property
    def is_repeatable(self) -> bool:
        """Whether a run reads dense data in place, and nothing on the host depends on that data's values."""
        return not (self._whole.has_host_steps or self._watched or any(buffer.sparse for _, _, buffer in self._feeds))

    def samples_that_fit(self) -> int:
        """How many samples a minibatch can have before its data and its temporaries take too much memory."""
        pool = self.executable.pool
        dense_inputs = sum(width for node, width, _ in self._feeds if not node.is_sparse) * self._dtype.itemsize
        return max(1, _USUAL_MINIBATCH_BYTES // max(1, pool.bytes_needed(1) - pool.bytes_needed(0) + dense_inputs))

    def read(self, kept: Tensor) -> Array:
        return self._staged.main.executable.read(kept)

    def run(self, minibatch: Minibatch) -> dict[str, MBLayout]:
        """Runs one minibatch, and returns the layout of each dynamic axis."""
        layouts: dict[str, MBLayout] = {}
        fed: dict[Buffer, Array] = {}
        window = None
        for node, width, buffer in self._feeds:
            rows, layout = minibatch[node.name]
            # The C kernels trust these sizes.
            if rows.shape != (layout.frame_count, width):
                raise node.error(f"the data has shape {rows.shape}; expected {(layout.frame_count, width)}.")
            if not layouts.setdefault(node.axis or "", layout).matches(layout):
                first = next(other for other in self.inputs if other.axis == node.axis)
                raise CntkError(
                    f"the inputs '{first.name}' and '{node.name}' share a dynamic axis, but their sequences differ "
                    f"in number or length: {layouts[node.axis or ''].describe()} and {layout.describe()}."
                )
            self._feed(rows, buffer, fed)
            window = layout.window
        self._staged = self._continued(window) if window else self._whole
        self._staged.run(layouts, fed, self._check_alignment)
        for watched, show, kept in self._watched:
            show(self.read(kept), layouts[watched.axis] if watched.axis else None)
        return layouts

    def repeater(
        self, minibatch: Minibatch, results: Mapping[str, Tensor], order: Array | None = None
    ) -> Callable[[], dict[str, Array]]:
        """A call that runs a minibatch, which has been checked, on whatever its arrays hold by then."""
        layouts = {node.axis or "": minibatch[node.name].layout for node in self.inputs}
        fed: dict[Buffer, Array] = {}
        for node, _, buffer in self._feeds:
            self._feed(minibatch[node.name].rows, buffer, fed)
        stage = self._whole.main
        return stage.executable.repeater(stage.completed(layouts, fed), fed, results, order)

    def runner(
        self, minibatch: Minibatch, results: Mapping[str, Tensor]
    ) -> Callable[[Mapping[ComputationNode, Array]], dict[str, Array]]:
        """A call that runs other arrays in place of a checked minibatch's. They must have its sizes and precision."""
        executable, tables = self._whole.main.executable, dict[Buffer, Array]()
        layouts = {node.axis or "": minibatch[node.name].layout for node in self.inputs}
        frames = self._whole.main.completed(layouts, tables)

        def run(arrays: Mapping[ComputationNode, Array]) -> dict[str, Array]:
            fed = {buffer: arrays[node].reshape(-1, width) for node, width, buffer in self._feeds}
            executable.run(frames, tables | fed)
            return {name: executable.read(kept) for name, kept in results.items()}

        return run

    @property
    def slots(self) -> int:
        """The number of slots in the last truncated minibatch, or 0 if there was none."""
        return self._truncated[0].slots if self._truncated else 0

    def carried_state(self, slots: int) -> list[Array]:
        """What one truncated minibatch leaves for the next. Writing to it takes effect."""
        continuity, staged = self._truncated_to(slots)
        shared = set(self._whole.main.executable.buffers)
        histories = [buffer.resident for buffer in staged.main.executable.buffers if buffer not in shared]
        return [continuity.steps_done, *(history.array for history in histories if history)]

    def _truncated_to(self, slots: int) -> tuple[Continuity, StagedProgram]:
        if not self._truncated or self._truncated[0].slots != slots:
            if error := truncation_error(self._recording):
                raise error
            program = with_carried_state(self._recording.program, slots)
            self._truncated = Continuity(slots), StagedProgram(program, self._backend, self._nodes)
        return self._truncated

    def _continued(self, window: Truncation) -> StagedProgram:
        continuity, staged = self._truncated_to(window.slots)
        continuity.advance(window)
        return staged

    def _check_alignment(self, layouts: dict[str, MBLayout]) -> None:
        for mixer, axes in self._mixers:
            known = [layouts[axis] for axis in axes if axis in layouts]
            if not all(layout.matches(known[0]) for layout in known):
                found = " and ".join(layout.describe() for layout in known)
                raise mixer.error(f"its inputs' sequences must be equally long, but their lengths are {found}.")

    def _feed(self, rows: Array | SparseRows, buffer: Buffer, fed: dict[Buffer, Array]) -> None:
        if buffer.sparse is None:
            fed[buffer] = np.ascontiguousarray(rows.to_dense() if isinstance(rows, SparseRows) else rows, self._dtype)
        else:
            sparse = rows if isinstance(rows, SparseRows) else SparseRows.from_dense(rows)
            fed[buffer.sparse.spans.buffer] = np.ascontiguousarray(sparse.spans, INDEX)
            fed[buffer.sparse.indices.buffer] = np.ascontiguousarray(sparse.indices, INDEX)
            fed[buffer.sparse.values.buffer] = np.ascontiguousarray(sparse.values, self._dtype)
