"""A recurrence as a Scan, whatever its cell."""

from collections.abc import Callable, Collection, Sequence
from dataclasses import replace

import numpy as np
from onnx import ValueInfoProto

from cntklite.core.graph import order_within
from cntklite.core.types import DType
from cntklite.export.graph import Graph, Value
from cntklite.export.scope import Scope, refusal
from cntklite.export.sequences import boundary, reaches_a_step
from cntklite.nodes.node import ComputationNode
from cntklite.nodes.recurrent import DelayedValue

Values = dict[ComputationNode, Value]
Export = Callable[[Scope, ComputationNode, Sequence[Value]], Value]
SourcesOf = Callable[[ComputationNode], Sequence[ComputationNode]]


class Loop:
    """Each delay is a state of the Scan, and all else that has frames is scanned. Weights stay in the outer graph."""

    def __init__(self, outer: Scope, members: list[ComputationNode], sources_of: SourcesOf) -> None:
        self.outer, self.sources_of = outer, sources_of
        self.body = Graph(outer.graph.shared, outer.graph)
        self.delays = [node for node in members if isinstance(node, DelayedValue)]
        in_order = order_within(members, lambda node: () if node.delays_input else sources_of(node))
        self.others = [node for (node,) in in_order if not isinstance(node, DelayedValue)]
        for node in self.others:
            if node.delays_input or not node.axis:
                raise refusal(node, "a Scan cannot compute it step by step")
        for node in self.delays:
            if node.direction != self.delays[0].direction:
                raise refusal(node, f"its recurrence also looks the other way, through '{self.delays[0].name}'")
        self.axis = outer.axis_of(self.delays[0])
        self.scanned: list[tuple[str, ValueInfoProto]] = []  # outside the body, and inside
        self.states: list[tuple[str, ValueInfoProto]] = []

    def export(self, values: Values, wanted: Collection[ComputationNode], export: Export) -> Values:
        """The values of the members that are wanted, given those of all that the loop reads."""
        graph, shared = self.outer.graph, self.body.shared
        scope = Scope(self.body, self.outer.axes, is_loop_body=True)
        inner: Values = {}
        for delay in self.delays:
            shared.origin = delay.name
            inner[delay] = self._delayed(delay, [values[source] for source in delay.inputs[1:]])
        for node in self.others:
            for source in self.sources_of(node):
                if source not in inner:
                    inner[source] = self._stepwise(values[source])
            inner[node] = export(scope, node, [inner[source] for source in self.sources_of(node)])
        shared.origin = self.delays[0].name
        states = [
            self._next_state(delay, inner[delay.inputs[0]], state)
            for delay, (_, state) in zip(self.delays, self.states, strict=True)
        ]
        shown = [node for node in [*self.delays, *self.others] if node in wanted]
        steps = [self.body.describe(self.body.op("Identity", inner[node]), [None, *node.shape[::-1]]) for node in shown]
        operands, arguments = zip(*self.states, *self.scanned, strict=True)
        backwards = int(self.delays[0].direction > 0)
        results = graph.several(
            "Scan",
            len(states) + len(steps),
            *operands,
            body=self.body.finish(shared.unique(f"{shared.origin}/step"), arguments, states + steps),
            num_scan_inputs=len(self.scanned),
            scan_input_axes=[1] * len(self.scanned),
            scan_input_directions=[backwards] * len(self.scanned),
            scan_output_axes=[1] * len(steps),
            scan_output_directions=[backwards] * len(steps),
        )
        return {
            node: Value(graph.op("Reshape", result, (-1, *node.shape[::-1])), node.shape[::-1], True)
            for node, result in zip(shown, results[len(states) :], strict=True)
        }

    def _argument(self, dimensions: Sequence[int | None], dtype: DType | None = None) -> ValueInfoProto:
        shared = self.body.shared
        return self.body.describe(shared.unique(f"{shared.origin}/argument"), dimensions, dtype)

    def _stepwise(self, x: Value, dtype: DType | None = None) -> Value:
        if not x.has_frames:
            return x
        argument = self._argument([None, *x.shape], dtype)
        self.scanned.append((self.axis.grid(x), argument))
        return replace(x, contents=argument.name)

    def _delayed(self, delay: DelayedValue, initial: Sequence[Value]) -> Value:
        """The state of a delay of several steps is a queue, which need not be longer than the sequences."""
        graph, body, shape = self.outer.graph, self.body, delay.shape[::-1]
        depth = [graph.op("Min", self.axis.steps, [delay.time_step])] if delay.time_step > 1 else []
        state = self._argument([None] * (len(depth) + 1) + [*shape])
        self.states.append((graph.op("Expand", 0.0, graph.joined(*depth, self.axis.batch, shape)), state))
        oldest = body.op("Gather", state.name, np.array(0, np.int64)) if depth else state.name
        is_found = self._stepwise(reaches_a_step(self.outer, delay), np.dtype(bool))
        otherwise = body.broadcastable(self._stepwise(boundary(self.outer, delay, initial)))
        return Value(body.op("Where", is_found, oldest, otherwise), shape, True)

    def _next_state(self, delay: DelayedValue, newest: Value, state: ValueInfoProto) -> ValueInfoProto:
        body, following = self.body, ValueInfoProto(type=state.type)
        if delay.time_step == 1:
            following.name = body.op("Identity", newest)
        else:
            rest = body.op("Slice", state.name, [1], [delay.time_step], [0])
            following.name = body.op("Concat", rest, body.op("Unsqueeze", newest, [0]), axis=0)
        return following
