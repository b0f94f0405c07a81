"""The passes that merge instructions, so that intermediate values never reach memory."""

from collections import defaultdict
from collections.abc import Callable, Iterable

from cntklite.matrix.instructions import (
    MAX_MAP_OPERANDS,
    MAX_MAP_STEPS,
    Instruction,
    Loop,
    Map,
    Product,
    matrix_strides,
)
from cntklite.matrix.tensor import Buffer, Role

_CHEAP_FORMULAS = {"copy", "negate", "add", "subtract", "multiply", "multiply_add", "less", "select"}


def fuse(instructions: list[Instruction], kept: set[Buffer]) -> list[Instruction]:
    """Merges each map into the next map that reads it, and then each product into the one map that reads it."""
    fusion = _Fusion(instructions, kept)

    def fused(block: list[Instruction]) -> list[Instruction]:
        return fusion.sweep(fusion.sweep(block, fusion.merge_map), fusion.merge_product)

    return [
        Loop(fused(item.body), item.step_starts, forwards=item.forwards) if isinstance(item, Loop) else item
        for item in fusion.sink(fused(instructions))
    ]


class _Fusion:
    def __init__(self, instructions: list[Instruction], kept: set[Buffer]) -> None:
        self.kept = kept
        self.readers: dict[Buffer, set[Instruction]] = defaultdict(set)
        for item in instructions:
            # A loop is a barrier in its own block, and its body's instructions are readers in theirs.
            self._add_readers(item.body if isinstance(item, Loop) else [item])

    def _add_readers(self, instructions: Iterable[Instruction]) -> None:
        for instruction in instructions:
            for tensor in instruction.inputs:
                self.readers[tensor.buffer].add(instruction)

    def sweep(
        self, block: list[Instruction], merge: Callable[[Instruction, Map], Instruction | None]
    ) -> list[Instruction]:
        """Offers each instruction to its first reader. A merged pair takes the reader's place."""
        block = list(block)
        position = {
            member: index
            for index, item in enumerate(block)
            for member in (item.body if isinstance(item, Loop) else [item])
        }
        overwritten_at = {
            output.buffer: index
            for index, item in enumerate(block)
            for output in item.outputs
            if output.buffer.role is Role.STATE
        }
        remaining = []
        for index, producer in enumerate(block):
            readers = (
                position.get(reader, -1)
                for output in producer.outputs
                if output.buffer.role is Role.TEMPORARY
                for reader in self.readers[output.buffer]
            )
            target = min((at for at in readers if at > index), default=index)
            consumer = block[target]
            can_move = not any(index < overwritten_at.get(tensor.buffer, -1) < target for tensor in producer.inputs)
            merged = merge(producer, consumer) if target > index and can_move and isinstance(consumer, Map) else None
            if merged is None:
                remaining.append(producer)
                continue
            for old in (producer, consumer):
                for tensor in old.inputs:
                    self.readers[tensor.buffer].discard(old)
            self._add_readers([merged])
            block[target], position[merged] = merged, target
            overwritten_at.update({out.buffer: target for out in merged.outputs if out.buffer.role is Role.STATE})
        return remaining

    def sink(self, block: list[Instruction]) -> list[Instruction]:
        """Moves a cheap map into the loop whose maps alone read it. Merged there, it costs less than storing it."""
        bodies = {item: list(item.body) for item in block if isinstance(item, Loop)}
        loop_of = {member: loop for loop, body in bodies.items() for member in body}
        for item in reversed(block):
            if not isinstance(item, Map) or not all(step.formula in _CHEAP_FORMULAS for step in item.steps):
                continue
            buffers = [output.buffer for output in item.outputs]
            readers = set().union(*(self.readers[buffer] for buffer in buffers))
            loops = {loop_of.get(reader) for reader in readers}
            if (
                len(loops) == 1
                and (loop := loops.pop())
                and all(buffer.role is Role.TEMPORARY and buffer not in self.kept for buffer in buffers)
                and all(isinstance(r, Map) and (r.shape, r.axis) == (item.shape, item.axis) for r in readers)
            ):
                bodies[loop].insert(0, item)
                loop_of[item] = loop
        return [
            Loop(bodies[item], item.step_starts, forwards=item.forwards) if isinstance(item, Loop) else item
            for item in block
            if item not in loop_of
        ]

    def _is_needed_beyond(self, buffer: Buffer, consumer: Map) -> bool:
        return buffer.role is Role.STATE or buffer in self.kept or bool(self.readers[buffer] - {consumer})

    def merge_map(self, producer: Instruction, consumer: Map) -> Map | None:
        if not isinstance(producer, Map) or (producer.shape, producer.axis) != (consumer.shape, consumer.axis):
            return None
        stores = {out: step for out, step in producer.stores.items() if self._is_needed_beyond(out.buffer, consumer)}
        forwarded = {out: step for out, step in producer.stores.items() if out.buffer.role is Role.TEMPORARY}
        merged = Map(stores | consumer.with_loads_replaced(lambda load: forwarded.get(load, load)), consumer.origin)
        # Through any other view, an element would be read from a place that another thread may be writing.
        written = {out.buffer for out in producer.outputs + consumer.outputs}
        if any(load.buffer in written and load not in merged.stores for load in merged.inputs):
            return None
        fits = len(merged.steps) <= MAX_MAP_STEPS and len(merged.inputs + merged.outputs) <= MAX_MAP_OPERANDS
        return merged if fits else None

    def merge_product(self, producer: Instruction, consumer: Map) -> Product | None:
        if not isinstance(producer, Product) or producer.epilogue:
            return None
        product = producer.product
        loads = [load for load in consumer.inputs if load.buffer is product.buffer]
        written = {output.buffer for output in consumer.outputs}
        if (
            self._is_needed_beyond(product.buffer, consumer)
            or len(loads) != 1
            or not loads[0].is_whole
            or any(factor.buffer in written for factor in producer.factors)
            or any(matrix_strides(view, product.shape[0]) is None for view in consumer.inputs + consumer.outputs)
        ):
            return None
        return producer.followed_by(consumer)
