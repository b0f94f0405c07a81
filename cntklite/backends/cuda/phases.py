"""The instructions that a GPU runs in a loop. Each is one launch, and ends where blocks must wait for each other."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from typing import NamedTuple

from cntklite.matrix.instructions import Instruction, Loop, Map, Op
from cntklite.matrix.tensor import Buffer, Tensor


class Shift(NamedTuple):
    """The inputs of a SHIFT."""

    source: Tensor
    neighbours: Tensor
    boundary: Tensor


class Factors(NamedTuple):
    """A matrix whose rows are contiguous, and the vector of each frame that it multiplies."""

    weights: Tensor
    vector: Tensor


@dataclass
class Unstored:
    """The buffers of a loop that never reach memory there, since whoever reads an element works it out."""

    shifts: dict[Buffer, Shift]
    products: dict[Buffer, Factors]

    def products_in(self, work: Map) -> list[Tensor]:
        return [view for view in work.inputs if view.buffer in self.products]

    def before_shift(self, view: Tensor) -> Tensor:
        """Returns the view of a shift's source that corresponds to a view of its result."""
        return replace(view, buffer=self.shifts[view.buffer].source.buffer)

    def at_boundary(self, view: Tensor) -> Tensor:
        """Returns what a view holds in a frame without a neighbour."""
        if shift := self.shifts.get(view.buffer):
            return replace(view, buffer=shift.boundary.buffer, frame_stride=shift.boundary.frame_stride)
        return view

    def behind(self, view: Tensor) -> Iterator[Tensor]:
        """Yields the tensors in memory that are read for a view."""
        if view.buffer in self.products:
            weights, vector = self.products[view.buffer]
            yield weights
            yield from self.behind(vector)
        else:
            yield from self.shifts.get(view.buffer, [view])


class Lookahead(NamedTuple):
    """The first map of a loop's body, which a thread applies to the frame that `successors` lists for its own."""

    work: Map
    successors: Tensor


class Phase(Instruction):
    """A map over vectors of one size, whose inputs may be shifts and products.

    Only the results in the `wanted` buffers are stored. With a table of `predecessors`, it skips frames that have one.
    """

    def __init__(
        self,
        work: Map,
        unstored: Unstored,
        wanted: set[Buffer],
        *,
        ahead: Lookahead | None = None,
        predecessors: Tensor | None = None,
    ) -> None:
        self.work, self.unstored, self.ahead, self.predecessors = work, unstored, ahead, predecessors
        self.size, self.products = work.outputs[0].size, unstored.products_in(work)
        inputs = [tensor for view in work.inputs for tensor in unstored.behind(view)]
        outputs = list(work.outputs)
        if predecessors is not None:
            inputs.append(predecessors)
        if ahead:
            loads = (self.carried.get(view, view) for view in ahead.work.inputs)
            inputs += [ahead.successors, *(view for view in loads if view not in work.stores)]
            outputs += ahead.work.outputs
        super().__init__(Op.MAP, inputs, (view for view in outputs if view.buffer in wanted), {}, work.origin)

    @property
    def carried(self) -> Mapping[Tensor, Tensor]:
        """For each shift that the lookahead reads, where its value is in the frame at hand."""
        views = self.ahead.work.inputs if self.ahead else []
        return {view: self.unstored.before_shift(view) for view in views if view.buffer in self.unstored.shifts}


class OpenedLoop(Loop):
    """A loop that does its first map a step ahead. The `opening` does that map for frames that no step comes before."""

    def __init__(self, opening: Phase, body: list[Instruction], step_starts: Tensor, *, forwards: bool) -> None:
        super().__init__(body, step_starts, forwards=forwards)
        self.opening = opening
        self.inputs += opening.inputs
