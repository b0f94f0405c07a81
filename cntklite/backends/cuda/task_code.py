"""Writes the kernel for tasks that run side by side. Each kind of task is a struct of words with a `run` method.

Sizes and strides are words too, so that the same formulas on other shapes share their code. Only large work has them
compiled in, which saves it the divisions.
"""

import math
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import NamedTuple

from cntklite.backends.cuda.codegen import formula_lines
from cntklite.backends.shared.geometry import Space, collapse
from cntklite.matrix.instructions import Instruction, Map, Step
from cntklite.matrix.tensor import Buffer, Tensor

PACKET_BYTES = 16
MAX_ARGUMENT_WORDS = 4096 // 8  # what every card and driver takes
_MOST_OPERANDS_IN_PACKETS = 16  # or else they would run out of registers


class Task(NamedTuple):
    """The members of a task's struct, its words in the order of the fields, and the blocks that it wants."""

    code: str
    words: list[Tensor | int]
    blocks: int


class TaskWriter:
    """Collects the fields and the statements of one task. Those can use `share` and `frames`."""

    def __init__(self, item: Instruction, *, has_constant_sizes: bool, has_narrow_indices: bool) -> None:
        self._has_constant_sizes, self._has_frames = has_constant_sizes, item.axis is not None
        # Positions are unsigned, since they divide faster. Offsets are signed, since a stride may be negative.
        position, offset = ("unsigned", "int") if has_narrow_indices else ("Index", "Index")
        self._fields: list[str] = []
        self._words: list[Tensor | int] = []
        self._pointers: dict[tuple[Buffer, int], str] = {}
        self._lines = [f"        typedef {position} Position;", f"        typedef {offset} Offset;"]
        self._depth = 2
        self.write(f"Range frames = {'*given_frames' if item.axis else '{0, 1}'};")

    def task(self, blocks: int) -> Task:
        fields, statements = "".join(f"    {field};\n" for field in self._fields), "\n".join(self._lines)
        method = f"    __device__ void run(Share share, const Range *given_frames) const\n    {{\n{statements}\n    }}"
        return Task(fields + method, self._words, max(1, blocks))

    def write(self, *lines: str) -> None:
        self._lines += ["    " * self._depth + line for line in lines]

    def call(self, function: str, *arguments: str) -> None:
        self.write(f"{function}({', '.join(arguments)});")

    @contextmanager
    def call_with_lambda(self, function: str, *arguments: str, parameters: str) -> Iterator[None]:
        """Writes a call whose last argument is a lambda. What is written meanwhile is its body."""
        with self.braces(f"{function}({', '.join(arguments)}, [&]({parameters})", ");"):
            yield

    @contextmanager
    def braces(self, opening: str, closing: str = "") -> Iterator[None]:
        self.write(f"{opening} {{")
        self._depth += 1
        yield
        self._depth -= 1
        self.write(f"}}{closing}")

    def _field(self, declared_type: str, word: Tensor | int) -> str:
        name = f"word{len(self._words)}"
        self._fields.append(declared_type + name)
        self._words.append(word)
        return name

    def word(self, value: int) -> str:
        """Returns the name of a number that is never compiled in."""
        return self._field("Index ", value)

    def size(self, value: int) -> str:
        """Returns the code for a size or a stride, which does not depend on the minibatch."""
        return str(value) if self._has_constant_sizes else f"(Position){self.word(value)}"

    def pointer(self, tensor: Tensor) -> str:
        place = tensor.buffer, tensor.offset
        if place not in self._pointers:
            self._pointers[place] = self._field(f"{element_type(tensor)} *", tensor)
        return self._pointers[place]

    def elements(self, views: Sequence[Tensor], space: Space, element: str, more: str = "") -> dict[Tensor, str]:
        """Returns the code for each view's element with this number. `more` is the code of a frame to add."""
        rest, sizes = f"rest{len(self._lines)}", space.sizes[:-1]
        places = [f"at{len(self._lines)}_{dimension}" for dimension in range(len(sizes))]
        self.write(f"Position {rest} = {element};")
        for place, size in zip(places, map(self.size, sizes), strict=True):
            self.write(f"Position {place} = {rest} % {size};", f"{rest} /= {size};")
        found = {}
        for view, strides in zip(views, space.strides, strict=True):
            if view not in found:
                terms = [self._term(at, step, len(places)) for at, step in zip([*places, rest], strides, strict=True)]
                terms += [f"{more} * {self.size(view.frame_stride)}"] if more else []
                found[view] = f"{self.pointer(view)}[(Offset)({' + '.join(terms)})]"
        return found

    def _term(self, place: str, stride: int, divisions: int) -> str:
        """Vectors without frames have their strides compiled in, so that many updates fit in a kernel's arguments."""
        is_plain = stride in (0, 1) and not divisions and not self._has_frames
        return f"{place} * {stride if is_plain else self.size(stride)}"

    def formulas(self, item: Map, values: dict[Step | Tensor, str]) -> list[str]:
        """Writes a map's steps on the `values` of its inputs, and returns the names of its results."""
        self.write(*formula_lines(item, values, f"step{len(self._lines)}_"))
        return [values[step] for step in item.stores.values()]

    def map_element(self, item: Map, elements: dict[Tensor, str]) -> None:
        results = self.formulas(item, {load: elements[load] for load in item.inputs})
        self.write(*(f"{elements[output]} = {result};" for output, result in zip(item.outputs, results, strict=True)))

    def whole_map(self, item: Map, space: Space, lanes: int) -> None:
        """Writes a map in which a thread takes `lanes` neighbouring elements at a time."""
        views = item.inputs + item.outputs
        # Without an axis the size stays a word, so that the updates of all parameters are one kind of task.
        size = self.size(item.outputs[0].size // lanes) if item.axis else self.word(item.outputs[0].size // lanes)
        self.write(f"Position first = frames.begin * {size}, end = frames.end * {size};")
        start, step = "first + (Position)share.block * THREADS + threadIdx.x", "(Position)share.blocks * THREADS"
        self.write("#pragma unroll 1")
        with self.braces(f"for (Position element = {start}; element < end; element += {step})"):
            if lanes == 1:
                self.map_element(item, self.elements(views, space, "element"))
            else:
                self._map_packet(item, space, lanes)

    def _map_packet(self, item: Map, space: Space, lanes: int) -> None:
        views = item.inputs + item.outputs
        strides = [(own[0] * lanes, *own[1:]) for own in space.strides]
        packets = space._replace(sizes=[space.sizes[0] // lanes, *space.sizes[1:]], strides=strides)
        elements, values = self.elements(views, packets, "element"), dict[Step | Tensor, str]()
        for number, (load, own) in enumerate(zip(item.inputs, strides, strict=False)):
            if own[0]:
                self.write(f"Packet load{number} = *(const Packet *)&{elements[load]};")
            else:
                self.write(f"real load{number} = {elements[load]};")
            values[load] = f"load{number}.lanes[lane]" if own[0] else f"load{number}"
        self.write(f"Packet stores[{len(item.outputs)}];", "#pragma unroll")
        with self.braces(f"for (int lane = 0; lane < {lanes}; lane++)"):
            results = self.formulas(item, values)
            self.write(*(f"stores[{number}].lanes[lane] = {result};" for number, result in enumerate(results)))
        for number, output in enumerate(item.outputs):
            self.write(f"*(Packet *)&{elements[output]} = stores[{number}];")

    def map_of_frame(self, item: Map) -> None:
        """Writes a map that `team` works out for the frame with the number `run`, if that `exists`."""
        views = item.inputs + item.outputs
        size = self.size(item.outputs[0].size)
        with self.braces(f"for (Position element = team.lane; exists && element < {size}; element += team.size)"):
            space = collapse(views, has_frames=False, least_rank=1)
            self.map_element(item, self.elements(views, space, "element", "(Position)run"))


def element_type(tensor: Tensor) -> str:
    return "real" if tensor.buffer.dtype == tensor.program.dtype else "double"


def packet_lanes(item: Map, space: Space, addresses: Sequence[int]) -> int:
    """Returns the elements in a Packet if every operand is aligned packets or one value for each, and otherwise 1."""
    lanes = PACKET_BYTES // item.outputs[0].buffer.dtype.itemsize
    if space.sizes[0] % lanes or len(addresses) > _MOST_OPERANDS_IN_PACKETS:
        return 1
    for address, (first, *others) in zip(addresses, space.strides, strict=True):
        if first != 0 and (first != 1 or address % PACKET_BYTES or math.gcd(lanes, *others) != lanes):
            return 1
    return lanes


def argument_words(kinds: dict[str, list[Task]]) -> int:
    """Returns how many words the kernel for these tasks takes."""
    return 1 + sum(1 + len(tasks) * (1 + len(tasks[0].words)) for tasks in kinds.values())


def tasks_source(name: str, kinds: dict[str, list[Task]]) -> str:
    """Returns a kernel that takes a `Tasks` (see tasks.cuh) for each code."""
    structs = "".join(f"struct Task{number} {{\n{code}\n}};\n\n" for number, code in enumerate(kinds))
    parameters = "".join(f", Tasks<Task{k}, {len(tasks)}> tasks{k}" for k, tasks in enumerate(kinds.values()))
    *others, last = (f"tasks{number}" for number in range(len(kinds)))
    choices = "".join(f"    if ({tasks}.has_block())\n        return {tasks}.run(frames);\n" for tasks in others)
    return f"""#include "tasks.cuh"

{structs}extern "C" __global__ void {name}(const Range *frames{parameters})
{{
{choices}    {last}.run(frames);
}}
"""
