"""The CPU's rewrites of loops, after which a step of an LSTM is one instruction that copies nothing."""

from dataclasses import replace

from cntklite.backends.cpu.step_products import StepProduct, is_wide_product, step_product, with_feed, with_gates
from cntklite.matrix.instructions import Instruction, Loop, Map, MatMul, Op, Step, readers_by_buffer
from cntklite.matrix.tensor import Buffer


class LeanLoop(Loop):
    """A loop whose last step runs only `last_body`, and so leaves out what only a further step would read."""

    def __init__(self, original: Loop, body: list[Instruction], needed_later: set[Buffer]) -> None:
        super().__init__(body, original.step_starts, forwards=original.forwards)
        self.last_body: list[Instruction] = []
        needed = set(needed_later)
        for item in reversed(body):
            # Other kernels may have to fill what they keep from run to run, even in a loop of one step.
            if not is_plain(item) or any(output.buffer in needed for output in item.outputs):
                self.last_body.insert(0, item)
                needed |= {tensor.buffer for tensor in item.inputs[item.op is Op.SHIFT :]}


class PointingShift(Instruction):
    """A shift in a loop. If the frames that it would copy are one run, its readers are pointed at that run instead."""

    def __init__(self, shift: Instruction) -> None:
        super().__init__(shift.op, shift.inputs, shift.outputs, shift.settings, shift.origin)


def is_plain(item: Instruction) -> bool:
    """Whether a frame's result depends on its own sequence alone, bit for bit, and nothing else comes of a run."""
    return isinstance(item, Map | StepProduct) or item.op is Op.SHIFT


def with_lean_loops(instructions: list[Instruction], kept: set[Buffer]) -> list[Instruction]:
    if not any(isinstance(item, Loop) for item in instructions):
        return instructions
    readers = readers_by_buffer(instructions)
    rewritten: list[Instruction] = []
    for item in instructions:
        if not isinstance(item, Loop):
            rewritten.append(item)
            continue
        outputs = {output.buffer for output in item.outputs}
        needed_later = {buffer for buffer in outputs if buffer in kept or readers[buffer] - {item}}
        body = _without_second_stores(item.body, needed_later)
        body = [step_product(member) if is_wide_product(member) else member for member in body]
        body = _with_gated_products(body, needed_later)
        for index, member in enumerate(body):
            if isinstance(member, StepProduct) and member.start is not None:
                start = member.start.buffer
                reads = sum(tensor.buffer is start for other in body for tensor in other.inputs)
                if reads == 1 and readers[start] == {item} and start not in kept | outputs:
                    body[index] = _with_feed_from(rewritten, member)
        shifts = [member for member in body if _can_point(member, body)]
        body = [PointingShift(member) if member in shifts else member for member in body]
        rewritten.append(LeanLoop(item, body, needed_later))
        rewritten += [shift for shift in shifts if shift.outputs[0].buffer in needed_later]
    return rewritten


def _readers_in(body: list[Instruction], buffer: Buffer) -> list[Instruction]:
    return [item for item in body if any(tensor.buffer is buffer for tensor in item.inputs)]


def _without_second_stores(body: list[Instruction], needed_later: set[Buffer]) -> list[Instruction]:
    """A state is often stored twice, for the next step and for the layer above. The shift can read the latter."""
    twins: dict[Buffer, Buffer] = {}
    for item in body:
        if isinstance(item, Map):
            kept: dict[Step, Buffer] = {}
            whole = [(output.buffer, step) for output, step in item.stores.items() if output.is_whole]
            for buffer, step in sorted(whole, key=lambda store: _is_only_shifted(store[0], body, needed_later)):
                if kept.setdefault(step, buffer) is not buffer and _is_only_shifted(buffer, body, needed_later):
                    twins[buffer] = kept[step]

    def rewritten(item: Instruction) -> Instruction:
        if isinstance(item, Map):
            return Map({out: step for out, step in item.stores.items() if out.buffer not in twins}, item.origin)
        if item.op is Op.SHIFT and (twin := twins.get(item.inputs[0].buffer)):
            inputs = [replace(item.inputs[0], buffer=twin), *item.inputs[1:]]
            return Instruction(item.op, inputs, item.outputs, item.settings, item.origin)
        return item

    return list(map(rewritten, body))


def _is_only_shifted(buffer: Buffer, body: list[Instruction], needed_later: set[Buffer]) -> bool:
    reads = (item.inputs[item.op is Op.SHIFT :] for item in body)
    return buffer not in needed_later and all(tensor.buffer is not buffer for tensors in reads for tensor in tensors)


def _can_point(item: Instruction, body: list[Instruction]) -> bool:
    """Whether it is a shift whose readers look at the frames of the present step alone."""
    if item.op is not Op.SHIFT:
        return False
    return all(isinstance(reader, Map | MatMul) for reader in _readers_in(body, item.outputs[0].buffer))


def _with_gated_products(body: list[Instruction], needed_later: set[Buffer]) -> list[Instruction]:
    """Merges each product into the one map that reads its result in slices. The pair takes the map's place."""
    body = list(body)
    for item in [item for item in body if isinstance(item, StepProduct) and len(item.outputs) == 1]:
        result = item.outputs[0].buffer
        readers = _readers_in(body, result)
        if len(readers) == 1 and isinstance(readers[0], Map) and result not in needed_later:
            merged = with_gates(item, readers[0])
            if merged:
                body[body.index(readers[0])] = merged
                body.remove(item)
    return body


def _with_feed_from(earlier: list[Instruction], item: StepProduct) -> StepProduct:
    """Takes the instruction that makes a product's start out of the `earlier` ones, if the product can do its work."""
    written_since: set[Buffer] = set()
    for source in reversed(earlier):
        written = {output.buffer for output in source.outputs}
        if item.start is not None and item.start.buffer in written:
            merged = with_feed(item, source)
            if not merged or any(tensor.buffer in written_since for tensor in source.inputs):
                break
            earlier.remove(source)
            return merged
        written_since |= written
    return item
