"""Finds the work that depends on parameters alone, and so gives the same result until one of them changes."""

from collections import defaultdict
from collections.abc import Iterable

from cntklite.core.resident import Resident
from cntklite.matrix.instructions import Instruction, Loop, Map, MatMul, Product, Step
from cntklite.matrix.tensor import Buffer, Role, Tensor


class FixedWork:
    """The fixed buffers are constants, Residents that the Program does not write, and what is made of those alone."""

    def __init__(self, instructions: list[Instruction], kept: set[Buffer], written_state: set[Buffer]) -> None:
        self._written_state = written_state
        self._writers: dict[Buffer, list[Instruction]] = defaultdict(list)
        for item in instructions:
            for output in item.outputs:
                self._writers[output.buffer].append(item)
        self.instructions = [item for item in instructions if _has_no_frames(item, kept)]
        while True:  # a buffer may have several writers, and each of those several outputs
            self._members = set(self.instructions)
            for item in self.instructions:
                if not all(self.holds(tensor.buffer) for tensor in item.inputs + item.outputs):
                    self._members.remove(item)
            if len(self._members) == len(self.instructions):
                break
            self.instructions = [item for item in self.instructions if item in self._members]

    def __contains__(self, item: Instruction) -> bool:
        return item in self._members

    def holds(self, buffer: Buffer) -> bool:
        """Whether the buffer is fixed."""
        if buffer.role is Role.TEMPORARY:
            return self._members.issuperset(self._writers[buffer])
        return buffer.constant is not None or (buffer.resident is not None and buffer not in self._written_state)

    def residents_behind(self, buffers: Iterable[Buffer]) -> list[Resident]:
        """The Residents from which these fixed buffers get their values."""
        needed = dict.fromkeys(buffers)
        for item in reversed(self.instructions):
            if any(output.buffer in needed for output in item.outputs):
                needed |= dict.fromkeys(tensor.buffer for tensor in item.inputs)
        return [buffer.resident for buffer in needed if buffer.resident]


class Fingerprints:
    """Gives fixed tensors names that are equal, in any Program, only if their values are. A change outdates them."""

    def __init__(self, work: FixedWork) -> None:
        self._temporaries: dict[Buffer, str] = {}
        for item in work.instructions:
            recipe = item.op, item.settings, _arithmetic(item), [self.of(tensor) for tensor in item.inputs]
            places = [_geometry(output) for output in item.outputs]
            for index, output in enumerate(item.outputs):
                other_parts = self._temporaries.get(output.buffer)
                self._temporaries[output.buffer] = _digest((other_parts, recipe, places, index))

    def of_buffer(self, buffer: Buffer) -> str:
        if buffer.role is Role.TEMPORARY:
            return self._temporaries[buffer]
        return f"version {buffer.resident.version}" if buffer.resident else f"constant {buffer.constant!r}"

    def of(self, tensor: Tensor) -> str:
        return f"{self.of_buffer(tensor.buffer)} {_geometry(tensor)}"


def _has_no_frames(item: Instruction, kept: set[Buffer]) -> bool:
    if isinstance(item, Loop) or any(tensor.axis or tensor.buffer.axis for tensor in item.inputs + item.outputs):
        return False
    return all(output.buffer.role is Role.TEMPORARY and output.buffer not in kept for output in item.outputs)


def _geometry(tensor: Tensor) -> object:
    return tensor.buffer.dtype.char, tensor.buffer.width, tensor.shape, tensor.strides, tensor.offset


def _arithmetic(item: Instruction) -> object:
    """What an instruction computes, beyond its op, its settings and its operands."""
    if isinstance(item, Map):
        terms: list[Step | Tensor] = [*item.inputs, *item.steps]
        steps = [(step.formula, [terms.index(term) for term in step.arguments]) for step in item.steps]
        return steps, [terms.index(step) for step in item.stores.values()]
    if isinstance(item, Product):
        epilogue, product, _ = item.as_epilogue()
        transposed = item.transposed if isinstance(item, MatMul) else None
        return transposed, _geometry(product), epilogue.inputs.index(product), _arithmetic(epilogue)
    return None


def _digest(description: object) -> str:
    from hashlib import blake2b

    return blake2b(repr(description).encode(), digest_size=16).hexdigest()
