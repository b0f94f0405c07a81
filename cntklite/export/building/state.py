"""The state that a streaming graph takes and returns: one row of numbers for each sequence.

A row's first number says whether the sequence has begun. Where it is 0, the model's own initial states apply, so
that a caller starts a sequence with a row of zeros, whatever the model.
"""

import math
from dataclasses import dataclass

from cntklite.export.building.graph import Graph, Operand, Shape


@dataclass
class Slot:
    """One recurrent value's columns. `previous` and `following` are [batch, *shape], before and after this call."""

    shape: Shape
    previous: str
    following: str = ""


class CarriedState:
    def __init__(self, graph: Graph) -> None:
        self._graph = graph
        self.input, self.output = graph.shared.unique("state"), graph.shared.unique("next_state")
        self.width = 1
        self._slots: list[Slot] = []
        self._has_begun = graph.op("Greater", graph.op("Slice", self.input, [0], [1], [1]), 0.0)

    def slot(self, shape: Shape, initial: Operand) -> Slot:
        """Adds columns for a value that starts as `initial`. The caller sets the slot's `following`."""
        graph, start = self._graph, self.width
        self.width += math.prod(shape)
        stored = graph.reshape(graph.op("Slice", self.input, [start], [self.width], [1]), (-1, *shape))
        has_begun = graph.reshape(self._has_begun, [-1] + [1] * len(shape))
        self._slots.append(Slot(shape, graph.op("Where", has_begun, stored, initial)))
        return self._slots[-1]

    @property
    def is_empty(self) -> bool:
        return not self._slots

    def publish(self) -> None:
        graph = self._graph
        ones = graph.op("Expand", 1.0, graph.op("Shape", self._has_begun))
        columns = [graph.reshape(slot.following, (-1, math.prod(slot.shape))) for slot in self._slots]
        graph.publish(graph.op("Concat", ones, *columns, axis=1), self.output)
