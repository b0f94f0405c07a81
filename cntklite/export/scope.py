"""Where a node is exported to: a graph, and the frames that its values have there.

The frames of B sequences, padded to T steps, are B x T rows, one sequence after another. So only the nodes that work
along time see sequences at all.
"""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from cntklite.core.errors import CntkError, UnsupportedError
from cntklite.export.graph import Graph, Operand, Value
from cntklite.nodes.node import ComputationNode


class Axis:
    """A dynamic axis. `batch` and `steps` are lists of one integer; `lengths` has a row for each sequence."""

    def __init__(self, graph: Graph, batch: str, steps: str, lengths: str | None) -> None:
        self._graph, self.batch, self.steps = graph, batch, steps
        self.is_padded, self.lengths = lengths is not None, lengths or steps
        self.frames = graph.op("Mul", batch, steps)
        self.step = graph.op("Unsqueeze", counting(graph, steps), [0])  # a row
        self.first_frame = graph.op("Unsqueeze", graph.op("Mul", counting(graph, batch), steps), [1])  # a column

    def grid(self, x: Value) -> str:
        """As [batch, steps, *sample]."""
        return self._graph.op("Reshape", x, self._graph.joined(self.batch, self.steps, x.shape))

    def by_frame(self, table: str, rank: int = 0) -> str:
        """What broadcasts to [batch, steps], with a row for each frame that broadcasts over samples of this rank."""
        graph = self._graph
        return graph.op("Reshape", graph.op("Expand", table, graph.joined(self.batch, self.steps)), [-1] + [1] * rank)

    def masked(self, x: Value, filler: float = 0.0) -> Value:
        """With the filler in the padding, which otherwise holds anything, NaN included."""
        if not self.is_padded:
            return x
        is_real = self.by_frame(self._graph.op("Less", self.step, self.lengths), len(x.shape))
        return Value(self._graph.op("Where", is_real, x, filler), x.shape, True)

    def frames_at(self, steps: Operand) -> str:
        """The frame of each of these steps, given a row of them for each sequence. They are held within the padding."""
        graph = self._graph
        within = graph.op("Max", graph.op("Min", steps, graph.op("Sub", self.steps, [1])), [0])
        return graph.op("Add", self.first_frame, within)

    def taken(self, x: Value, source: "Axis", steps: Operand) -> Value:
        """For each frame of this axis, `x` at a step of the same sequence on its own."""
        return Value(self._graph.op("Gather", x, self.by_frame(source.frames_at(steps))), x.shape, True)


def counting(graph: Graph, count: Operand) -> str:
    """0, 1, 2 and so on, given a list of one integer."""
    return graph.op("Range", np.array(0, np.int64), graph.op("Squeeze", count), np.array(1, np.int64))


class Scope(NamedTuple):
    graph: Graph
    axes: dict[str, Axis]
    is_loop_body: bool = False  # there, the frames are those of one step

    def axis_of(self, node: ComputationNode) -> Axis:
        assert node.axis is not None
        return self.axes[node.axis]

    def frames(self, axis: str | None) -> str | None:
        if axis is None:
            return None
        return self.axes[axis].batch if self.is_loop_body else self.axes[axis].frames


Exporter = Callable[[Scope, Any, Sequence[Value]], Value]


def refusal(node: ComputationNode, reason: str) -> CntkError:
    return node.error(f"it cannot be exported to ONNX: {reason}.", UnsupportedError)
