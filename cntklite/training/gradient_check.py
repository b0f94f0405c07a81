"""gradientcheck: compares the gradients of backpropagation with finite differences, before each minibatch."""

import math
from collections.abc import Sequence
from functools import partial

import numpy as np

from cntklite.core.layout import MBLayout
from cntklite.core.minibatch import Minibatch, Stream
from cntklite.matrix import ops
from cntklite.network.network import Network
from cntklite.network.plan import CompiledNetwork
from cntklite.network.recording import Recording
from cntklite.network.resizing import compiled
from cntklite.network.validation import evaluation_order
from cntklite.nodes.node import ComputationNode
from cntklite.nodes.parameters import LearnableParameter, ValueHolder
from cntklite.nodes.sampling import RandomNode

_CHECKED_ELEMENTS = 50  # of each parameter
_STEPS = (1e-5, 1e-6, 1e-7)  # a smaller one is tried where a step may have crossed a kink, such as ReLU's
_ROUNDINGS = 8  # the units in its last place by which a criterion may be off


class GradientCheck:
    """It runs Programs of its own, and leaves the weights and the random numbers of training as they were."""

    def __init__(
        self, network: Network, criterion: ComputationNode, parameters: Sequence[LearnableParameter], digits: float
    ) -> None:
        self._criterion, self._parameters, self._digits, self._dtype = criterion, parameters, digits, network.dtype
        self._forward = compiled(partial(self._record, with_gradients=False), network.backend)
        self._backward = compiled(partial(self._record, with_gradients=True), network.backend)
        nodes = evaluation_order([criterion])
        written = (source for node in nodes for source in node.running_statistics if isinstance(source, ValueHolder))
        generators = (node.generator for node in nodes if isinstance(node, RandomNode))
        self._state = [*generators, *(node.resident for node in written)]
        self._chooser = np.random.default_rng(0)

    def _record(self, *, with_gradients: bool) -> Recording:
        recording = Recording([self._criterion], self._dtype, training=True)
        if with_gradients:
            answers = recording.gradients(self._criterion, self._parameters)
        else:
            answers = [ops.total(recording.values[self._criterion])]
        for tensor in answers:
            recording.program.keep(tensor)
        return recording

    def check(self, minibatch: Minibatch) -> None:
        """The pieces of truncated sequences count as whole ones, since no gradient crosses a cut."""
        minibatch = {name: Stream(rows, MBLayout(layout.lengths)) for name, (rows, layout) in minibatch.items()}
        value = self._value(minibatch)
        if not math.isfinite(value):
            return  # training reports that it has diverged
        self._run(self._backward, minibatch)
        for node, answer in zip(self._parameters, self._backward.answers, strict=True):
            gradient = self._backward.read(answer).ravel()
            for index in self._chooser.choice(gradient.size, min(gradient.size, _CHECKED_ELEMENTS), replace=False):
                self._compare(node, int(index), float(gradient[index]), value, minibatch)

    def _compare(
        self, node: LearnableParameter, index: int, claimed: float, value: float, minibatch: Minibatch
    ) -> None:
        jumps = []  # between the slopes on the two sides
        for step in _STEPS:
            above, below = (self._value_after(node, index, move, minibatch) for move in (step, -step))
            found = (above - below) / (2 * step)
            scale = math.ceil(math.log10(max(1, min(abs(found), abs(claimed)))))
            tolerance = 10 ** (scale - self._digits) + _ROUNDINGS * math.ulp(value) / step
            if abs(found - claimed) <= tolerance:
                return
            jumps.append(abs(above + below - 2 * value) / step)
        # On a kink there is no gradient to compare with. A smooth criterion's jump shrinks with the step.
        is_on_kink = jumps[-1] > max(tolerance, jumps[-2] / 2)
        is_near_kink = abs(found - claimed) <= tolerance + jumps[-1] / 2
        if is_on_kink or is_near_kink:
            return
        raise node.error(
            f"the gradient check fails for its element {index}: backpropagation gives {claimed:.9g}, but finite "
            f"differences give {found:.9g}. Expected them to agree to sigFigs={self._digits:g} digits."
        )

    def _value_after(self, node: LearnableParameter, index: int, move: float, minibatch: Minibatch) -> float:
        original = node.elements[index]
        node.elements[index] = original + move
        value = self._value(minibatch)
        node.elements[index] = original
        return value

    def _value(self, minibatch: Minibatch) -> float:
        self._run(self._forward, minibatch)
        return float(self._forward.read(self._forward.answers[0]).item())

    def _run(self, plan: CompiledNetwork, minibatch: Minibatch) -> None:
        before = [resident.array.copy() for resident in self._state]
        plan.run(minibatch)
        for resident, array in zip(self._state, before, strict=True):
            resident.array[...] = array
