"""Turns loops into kernel launches that serve any time step of any minibatch."""

from collections.abc import Callable

from cntklite.backends.cuda.compiler import kernel_file
from cntklite.backends.cuda.graphs import CHUNKS
from cntklite.backends.cuda.inputs import RANGE_BYTES
from cntklite.backends.cuda.launcher import Call, Launch
from cntklite.backends.cuda.launches import LOWERINGS, Launcher
from cntklite.backends.cuda.phase_code import KERNEL_NAME, PhaseCode, tile_for
from cntklite.backends.cuda.phases import OpenedLoop, Phase
from cntklite.matrix.instructions import Instruction, Loop


class LoopLauncher(Launcher):
    def between_loops(self, instructions: list[Instruction]) -> list[list[Call]]:
        """Returns the launches before the first loop, and those after each loop."""
        stretches = [self._calls]
        for item in instructions:
            if isinstance(item, OpenedLoop):
                self._axis, self._frames = item.axis, self._block.frames[item.axis or ""]
                self._phase(item.opening)
            if isinstance(item, Loop):
                self._calls = []
                stretches.append(self._calls)
            else:
                self._lower(item)
        return stretches

    def chunks(self, loop: Loop, width: int, counter: int, ranges: int) -> Callable[[int], list[Call]]:
        """Returns a function that gives the launches for so many more time steps of at most `width` frames.

        The first of them writes each step's range of frames to `ranges`, and moves the `counter` on.
        """
        body: list[Launch] = []
        self._loop_body, self._axis, self._frames = body, loop.axis, width
        for member in loop.body:
            if isinstance(member, Phase):
                self._phase(member)
            else:
                LOWERINGS[member.op](self, member)
        self._loop_body, stream = None, self._device.stream
        steps = [launch.bound(stream, ranges + step * RANGE_BYTES) for step in range(CHUNKS[-1]) for launch in body]

        def calls_for(count: int) -> list[Call]:
            arguments = loop.step_starts, counter, ranges, count, loop.forwards
            finder = self._prepared(kernel_file("frames.cu"), "next_steps", 1, *arguments)
            return [finder.bound(stream, self._range(loop.step_starts.buffer)), *steps[: count * len(body)]]

        return calls_for

    def _phase(self, phase: Phase) -> None:
        if phase.products:
            tile = tile_for(phase.size, self._frames, self._device.multiprocessors)
            code, blocks = PhaseCode(phase, tile), tile.needed_for(phase.size, self._frames)
        else:
            code, blocks = PhaseCode(phase, None), self._blocks(phase.size * self._frames)
        self._launch(code.source, KERNEL_NAME, blocks, *code.arguments)
