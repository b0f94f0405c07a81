"""A recurrence as a Scan, whatever its cell."""

from collections.abc import Callable, Collection, Sequence
from dataclasses import replace

import numpy as np
from onnx import ValueInfoProto, numpy_helper

from cntklite.core.graph import order_within
from cntklite.core.types import DType
from cntklite.export.building.graph import Graph, Value
from cntklite.export.building.scope import Scope, refusal
from cntklite.export.translators.sequences import History, boundary, initial_steps, reaches_a_step
from cntklite.nodes.node import ComputationNode
from cntklite.nodes.recurrent import DelayedValue

Values = dict[ComputationNode, Value]
Export = Callable[[Scope, ComputationNode, Sequence[Value]], Value]
SourcesOf = Callable[[ComputationNode], Sequence[ComputationNode]]


class Loop:
    """The nodes of one recurrence.

    Each delay is a state of the Scan, and all else that has frames is scanned. Weights stay in the outer graph.
    """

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
        self.histories: dict[DelayedValue, History] = {}

    def export(self, values: Values, wanted: Collection[ComputationNode], export: Export) -> Values:
        """Adds the Scan, given the values of all that the loop reads. Returns those of the wanted members."""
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
        remembered = [delay.inputs[0] for delay in self.histories]
        shown = [node for node in [*self.delays, *self.others] if node in wanted or node in remembered]
        steps = [self.body.describe(self.body.op("Identity", inner[node]), [None, *node.shape[::-1]]) for node in shown]
        if not self.scanned:  # a Scan takes the number of steps from what it scans
            self._stepwise(Value(self.axis.by_frame(graph.name(0.0)), (), True))
        operands, arguments = zip(*self.states, *self.scanned, strict=True)
        body, constants = self.body.finish(shared.unique(f"{shared.origin}/step"), arguments, states + steps)
        body.initializer.extend(numpy_helper.from_array(array, name) for name, array in constants.items())
        backwards = int(self.delays[0].direction > 0)
        results = graph.several(
            "Scan",
            len(states) + len(steps),
            *operands,
            body=body,
            num_scan_inputs=len(self.scanned),
            scan_input_directions=[backwards] * len(self.scanned),
            scan_output_directions=[backwards] * len(steps),
        )
        found = {
            node: self.axis.from_time_major(result, node.shape[::-1])
            for node, result in zip(shown, results[len(states) :], strict=True)
        }
        for delay, history in self.histories.items():
            history.extend(found[delay.inputs[0]])
        return found

    def _argument(self, dimensions: Sequence[int | None], dtype: DType | None = None) -> ValueInfoProto:
        shared = self.body.shared
        return self.body.describe(shared.unique(f"{shared.origin}/argument"), dimensions, dtype)

    def _stepwise(self, x: Value, dtype: DType | None = None) -> Value:
        if not x.has_frames:
            return x
        argument = self._argument([None, *x.shape], dtype)
        self.scanned.append((self.axis.time_major(x), argument))
        return replace(x, contents=argument.name)

    def _delayed(self, delay: DelayedValue, initial: Sequence[Value]) -> Value:
        """Adds a delay's state to the Scan, and returns its value at one step. For several steps it is a queue."""
        graph, body, shape, is_queue = self.outer.graph, self.body, delay.shape[::-1], delay.time_step > 1
        state = self._argument([None, None, *shape] if is_queue else [None, *shape])
        oldest = body.op("Gather", state.name, np.array(0, np.int64)) if is_queue else state.name
        if first_steps := self._first_steps(delay, initial):
            queue = self.axis.batch_second(first_steps, len(shape))
            self.states.append((queue if is_queue else graph.op("Squeeze", queue, [0]), state))
            return Value(oldest, shape, True)
        # The queue need not be longer than the sequences.
        depth = [graph.op("Min", graph.op("Add", self.axis.steps, [1]), [delay.time_step])] if is_queue else []
        self.states.append((graph.op("Expand", 0.0, graph.joined(*depth, self.axis.loop_batch, shape)), state))
        is_found = self._stepwise(reaches_a_step(self.outer, delay), np.dtype(bool))
        otherwise = body.broadcastable(self._stepwise(boundary(self.outer, delay, initial)))
        return Value(body.op("Where", is_found, oldest, otherwise), shape, True)

    def _first_steps(self, delay: DelayedValue, initial: Sequence[Value]) -> str | None:
        """Gives what a delay's state starts as, or None if each step must check whether it is at the edge."""
        if self.outer.state:
            self.histories[delay] = History(self.outer, delay, initial)
            return self.histories[delay].steps
        starts_in_padding = delay.direction > 0 and self.axis.is_padded
        return None if starts_in_padding or delay.time_step > 1 else initial_steps(self.outer, delay, initial)

    def _next_state(self, delay: DelayedValue, newest: Value, state: ValueInfoProto) -> ValueInfoProto:
        body, following = self.body, ValueInfoProto(type=state.type)
        if delay.time_step == 1:
            following.name = body.op("Identity", newest)
        else:
            rest = body.op("Slice", state.name, [1], [delay.time_step], [0])
            following.name = body.op("Concat", rest, body.op("Unsqueeze", newest, [0]), axis=0)
        return following
