"""Where a node is exported to: a graph, and the frames that its values have there.

The frames of B sequences, padded to T steps, are B x T rows, one sequence after another. So only the nodes that work
along time see sequences at all.
"""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from cntklite.core.errors import CntkError, UnsupportedError
from cntklite.core.types import INDEX
from cntklite.export.building.graph import Graph, Operand, Shape, Value
from cntklite.export.building.state import CarriedState
from cntklite.nodes.node import ComputationNode
from cntklite.nodes.sequences import axis_of


class Axis:
    """A dynamic axis. `batch` and `steps` are lists of one integer; `lengths` has a row for each sequence.

    Without `steps` its frames are independent samples. Without `lengths` it has no padding.
    """

    def __init__(self, graph: Graph, batch: str, steps: str | None = None, lengths: str | None = None) -> None:
        self.has_steps, steps = steps is not None, steps or graph.name([1])
        self._graph, self.batch, self.steps = graph, batch, steps
        self.is_padded, self.lengths = lengths is not None, lengths or steps
        self.frames = graph.op("Mul", batch, steps)
        self.step = graph.op("Unsqueeze", counting(graph, steps), [0])  # a row
        self.first_frame = graph.op("Unsqueeze", graph.op("Mul", counting(graph, batch), steps), [1])  # a column
        # ONNX Runtime's LSTM and GRU abort the process on an empty tensor, and Scan fails on one. So a recurrence
        # always runs over at least one sequence and one step, and what was added is cut off afterwards.
        self.loop_batch = graph.op("Max", batch, [1])
        self._added_sequences = graph.op("Sub", self.loop_batch, batch)
        self._added_steps = graph.op("Sub", graph.op("Max", steps, [1]), steps)

    @staticmethod
    def of_one_step(graph: Graph, source: "Axis") -> "Axis":
        """Makes an axis with one step for each of the source's sequences that is not empty."""
        lengths = graph.op("Expand", graph.op("Min", source.lengths, [1]), graph.joined(source.batch, [1]))
        return Axis(graph, source.batch, None, lengths)

    def grid(self, x: Value) -> str:
        """Reshapes frames to [batch, steps, *sample]."""
        self._graph.notice(x)
        return self._graph.reshape(x, self._graph.joined(self.batch, self.steps, x.shape))

    def time_major(self, x: Value) -> str:
        """Rearranges frames as [steps, batch, *sample] for a recurrence, with at least one step and one sequence."""
        return self.batch_second(self.grid(x), len(x.shape), self._added_steps)

    def batch_second(self, x: str, rank: int = 1, added_steps: Operand = (0,)) -> str:
        """Swaps the first two dimensions of [batch, steps, *sample], and adds a sequence if there is none."""
        graph = self._graph
        swapped = graph.op("Transpose", x, perm=[1, 0, *range(2, 2 + rank)])
        return graph.op("Pad", swapped, graph.joined([0] * (2 + rank), added_steps, self._added_sequences, [0] * rank))

    def from_time_major(self, x: str, shape: Shape) -> Value:
        """Turns a recurrence's result back into frames."""
        graph = self._graph
        real = graph.op("Slice", x, [0, 0], graph.joined(self.steps, self.batch))
        grid = graph.op("Transpose", real, perm=[1, 0, *range(2, 2 + len(shape))])
        return Value(graph.reshape(grid, (-1, *shape)), shape, True)

    def lengths_for_cells(self) -> str:
        """Lists the lengths as LSTM, GRU and RNN take them."""
        graph = self._graph
        lengths = graph.op("Pad", graph.reshape(self.lengths, [-1]), graph.joined([0], self._added_sequences))
        return graph.cast(lengths, np.dtype(np.int32))

    def by_frame(self, table: str, rank: int = 0) -> str:
        """Turns a table that broadcasts to [batch, steps] into frames that broadcast over samples of this rank."""
        graph = self._graph
        return graph.reshape(graph.op("Expand", table, graph.joined(self.batch, self.steps)), [-1] + [1] * rank)

    def masked(self, x: Value, filler: float = 0.0) -> Value:
        """Puts the filler in the padding, which otherwise holds anything, NaN included."""
        if not self.is_padded:
            return x
        is_real = self.by_frame(self._graph.op("Less", self.step, self.lengths), len(x.shape))
        return Value(self._graph.op("Where", is_real, x, filler), x.shape, True)

    def frame_numbers(self) -> Value:
        """Numbers the frames from 0, one sequence after another, and leaving out the padding."""
        graph = self._graph
        is_real = graph.cast(self.by_frame(graph.op("Less", self.step, self.lengths), 1), INDEX)
        return Value(graph.cast(graph.op("CumSum", is_real, np.array(0, INDEX), exclusive=1)), (1,), True)

    def frames_at(self, steps: Operand) -> str:
        """Finds the frame of each step, given a row of steps for each sequence. They are held within the padding."""
        graph = self._graph
        within = graph.op("Max", graph.op("Min", steps, graph.op("Sub", self.steps, [1])), [0])
        return graph.op("Add", self.first_frame, within)

    def taken(self, x: Value, source: "Axis", steps: Operand) -> Value:
        """Picks, for each frame of this axis, a step of the same sequence from `x`, which is on the source axis."""
        rows = x if source is self else source.with_spare_frames(x)
        return Value(self._graph.op("Gather", rows, self.by_frame(source.frames_at(steps))), x.shape, True)

    def with_spare_frames(self, x: Value) -> str:
        """Adds a frame of zeros if there are no steps, since `frames_at` then still gives frame 0."""
        rank = len(x.shape)
        return self._graph.op("Pad", x, self._graph.joined([0] * (1 + rank), self._added_steps, [0] * rank))


def longest_of(graph: Graph, lengths: str) -> str:
    """Finds the largest length, or 0 if there is none, as a list of one integer."""
    return graph.op("ReduceMax", graph.joined(graph.reshape(lengths, [-1]), [0]))


def counting(graph: Graph, count: Operand) -> str:
    """Lists 0, 1, 2 and so on up to a count, which is a list of one integer."""
    return graph.op("Range", np.array(0, np.int64), graph.op("Squeeze", count), np.array(1, np.int64))


class Scope(NamedTuple):
    graph: Graph
    axes: dict[str, Axis]
    state: CarriedState | None = None  # of a graph that streams
    is_loop_body: bool = False  # there, the frames are those of one step

    def axis_of(self, node: ComputationNode) -> Axis:
        return self.axes[axis_of(node)]

    def add_sequences_axis(self, node: ComputationNode) -> None:
        """Adds the axis of a node that has one frame for each sequence of its first input."""
        if node.axis not in self.axes:
            self.axes[axis_of(node)] = Axis(self.graph, self.axis_of(node.inputs[0]).batch)

    def frames(self, axis: str | None) -> str | None:
        if axis is None:
            return None
        return self.axes[axis].loop_batch if self.is_loop_body else self.axes[axis].frames


Exporter = Callable[[Scope, Any, Sequence[Value]], Value]


def refusal(node: ComputationNode, reason: str) -> CntkError:
    return node.error(f"it cannot be exported to ONNX: {reason}.", UnsupportedError)
