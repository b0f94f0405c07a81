"""Turns a map into the steps and registers that kernels/map.c runs."""

from typing import NamedTuple

from cntklite.matrix.instructions import Map, Step
from cntklite.matrix.tensor import Tensor


class MachineStep(NamedTuple):
    """One formula of a map, with the places that it reads and writes. Places count the operands, then the registers."""

    function: str
    target: int
    sources: tuple[int, ...]


class Assembly:
    """The steps of one map. `inputs` and then `instruction.outputs` are its operands, with these strides."""

    def __init__(self, instruction: Map, inputs: list[Tensor], strides: list[tuple[int, ...]]) -> None:
        self.steps: list[MachineStep] = []
        self.register_count = 0
        self._first_register = len(strides)
        self._free: list[int] = []
        self._place: dict[Step | Tensor, int] = {view: index for index, view in enumerate(inputs)}

        for index, view in enumerate(inputs):
            if not any(strides[index]):
                self._load(view)
        self.scalar_count = len(self.steps)

        last_read = {term: index for index, step in enumerate(instruction.steps) for term in step.arguments}
        pending = dict(enumerate(instruction.stores.items(), len(inputs)))
        for index, step in enumerate(instruction.steps):
            function = f"formula_{step.formula}"
            for term in step.arguments:
                if self._place[term] < len(inputs) and strides[self._place[term]][0] != 1:
                    if step.formula == "copy":
                        function = "strided_copy"
                    else:
                        self._load(term)
            sources = tuple(self._place[term] for term in step.arguments)
            awaited = {stored for _, stored in pending.values()}
            self._release([term for term in step.arguments if last_read[term] == index and term not in awaited])
            # A result goes straight to memory unless a later step still needs what is there.
            direct = [
                operand
                for operand, (view, stored) in pending.items()
                if stored is step and strides[operand][0] == 1 and last_read.get(view, -1) <= index
            ]
            self._place[step] = direct[0] if direct else self._allocate()
            pending.pop(self._place[step], None)
            self.steps.append(MachineStep(function, self._place[step], sources))
        for operand, (_, step) in pending.items():
            function = "formula_copy" if strides[operand][0] == 1 else "strided_copy"
            self.steps.append(MachineStep(function, operand, (self._place[step],)))
        for index in range(len(self.steps)):
            self._merge_step_with_momentum(index)

    def _merge_step_with_momentum(self, index: int) -> None:
        """Has one function do the three steps of SGD with momentum, if they start here."""
        scalars = range(self._first_register, self._first_register + self.scalar_count)
        match self.steps[index : index + 3]:
            case [
                MachineStep("formula_multiply", push, (_, gain)),
                MachineStep("formula_multiply_add", velocity, (momentum, old_velocity, addend)),
                MachineStep("formula_subtract", new_weights, (weights, subtrahend)),
            ] if (
                gain in scalars
                and momentum in scalars
                and (addend, subtrahend) == (push, velocity)
                and push not in (old_velocity, weights)
                and weights != velocity
                and (push in (velocity, new_weights) or self._is_unused(push, index + 3))
            ):
                for place, function in enumerate(["step_with_momentum", "step_done", "step_done"], index):
                    self.steps[place] = self.steps[place]._replace(function=function)

    def _is_unused(self, place: int, start: int) -> bool:
        """Whether nothing needs what the place holds before this step."""
        for step in self.steps[start:]:
            if place in (*step.sources, step.target):
                return place not in step.sources
        return place >= self._first_register

    def _load(self, term: Step | Tensor) -> None:
        operand, self._place[term] = self._place[term], self._allocate()
        self.steps.append(MachineStep("strided_copy", self._place[term], (operand,)))

    def _allocate(self) -> int:
        if self._free:
            return self._free.pop()
        self.register_count += 1
        return self._first_register + self.register_count - 1

    def _release(self, terms: list[Step | Tensor]) -> None:
        places = dict.fromkeys(self._place[term] for term in terms)
        self._free += [place for place in places if place >= self._first_register + self.scalar_count]
