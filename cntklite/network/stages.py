"""Runs a Program whose layouts and tables depend on its own values."""

from collections.abc import Callable, Mapping

import numpy as np

from cntklite.backends import Backend
from cntklite.core.errors import CntkError
from cntklite.core.layout import MBLayout
from cntklite.core.types import Array
from cntklite.matrix.passes.schedule import live_instructions
from cntklite.matrix.passes.zeros import holds_zero, without_products_by_zero
from cntklite.matrix.program import HostStep, Program
from cntklite.matrix.tensor import Buffer, Role, Tensor
from cntklite.nodes.node import ComputationNode

Layouts = dict[str, MBLayout]


class Stage:
    """A compiled Program, and the tables of the layouts that it reads."""

    def __init__(self, program: Program, backend: Backend) -> None:
        self.executable = backend.compile(program)
        self._tables = [
            table for table in program.tables.values() if table.tensor.buffer in self.executable.fed_buffers
        ]

    def completed(self, layouts: Layouts, fed: dict[Buffer, Array]) -> dict[str, int]:
        """Adds the tables to `fed`, and returns the frames of each axis."""
        for table in self._tables:
            fed[table.tensor.buffer] = table.compute(layouts[table.axis])
        return {axis: layouts[axis].frame_count for axis in self.executable.axes}

    def run(self, layouts: Layouts, fed: dict[Buffer, Array]) -> None:
        self.executable.run(self.completed(layouts, fed), fed)


class HostInputStage:
    """The part of a Program that computes the inputs of a host step."""

    def __init__(self, program: Program, tensors: list[Tensor], backend: Backend) -> None:
        self._part, self._backend = program.part_for(tensors), backend
        shortened, zeros = without_products_by_zero(self._part)
        self.stage = Stage(shortened, backend)
        self._zeros = [zero for zero in zeros if zero in self.stage.executable.buffers]

    def run(self, layouts: Layouts, fed: dict[Buffer, Array]) -> None:
        """Runs the part, and turns the random generators back, so that the whole Program draws the same numbers."""
        if not all(map(holds_zero, self._zeros)):
            self.stage, self._zeros = Stage(self._part, self._backend), []
        generators = [buffer.resident for buffer in self.stage.executable.written_state if buffer.resident]
        before = [generator.array.copy() for generator in generators]
        self.stage.run(layouts, fed)
        for generator, state in zip(generators, before, strict=True):
            generator.array[:] = state

    def needs(self) -> set[Buffer]:
        return {tensor.buffer for item in live_instructions(self._part) for tensor in item.inputs}


class StagedProgram:
    """A Program with host steps.

    Before each, the part that computes its inputs runs alone. Then the whole Program runs.
    """

    def __init__(self, program: Program, backend: Backend, nodes: Mapping[str, ComputationNode]) -> None:
        self.main, self._nodes = Stage(program, backend), nodes
        self._steps: list[tuple[HostStep, HostInputStage | None]] = []
        needed = set(self.main.executable.fed_buffers)
        for step in reversed(program.host_steps):
            if step.has_effects or any(output.buffer in needed for output in step.outputs):
                computed = [tensor for tensor in step.inputs if tensor.buffer.role is not Role.FED]
                part = HostInputStage(program, computed, backend) if computed else None
                needed |= {tensor.buffer for tensor in step.inputs} | (part.needs() if part else set())
                self._steps.append((step, part))
        self._steps.reverse()
        self.has_host_steps = bool(self._steps)

    def run(self, layouts: Layouts, fed: dict[Buffer, Array], check: Callable[[Layouts], None]) -> None:
        """Runs one minibatch, and adds the layouts of new axes to `layouts`.

        `check` sees them before any kernel does.
        """
        check(layouts)
        for step, part in self._steps:
            if part:
                part.run(layouts, fed)
            values = [
                fed[tensor.buffer] if tensor.buffer in fed or not part else part.stage.executable.read(tensor)
                for tensor in step.inputs
            ]
            try:
                results = step.compute(layouts, *values)
            except CntkError as error:
                raise self._nodes[step.origin].error(error.message) from None
            for output, result in zip(step.outputs, results, strict=True):
                fed[output.buffer] = np.ascontiguousarray(result, output.buffer.dtype)
            if step.has_effects:
                check(layouts)
        self.main.run(layouts, fed)
