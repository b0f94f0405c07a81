"""One step of each kind of cell in an OptimizedRNNStack, forwards and backwards, by cuDNN's equations."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import ClassVar

from cntklite.matrix import ops
from cntklite.matrix.tensor import Tensor


class Cell(ABC):
    """One step of a recurrent cell, which is recorded when the object is made. Its tensors are columns.

    `from_input` and `from_state` are the gates' two products, each with its bias. `previous` has each of the cell's
    states from the step before, and `states` gets them for this one. The first is the output.
    """

    gates: ClassVar[int] = 1
    state_count: ClassVar[int] = 1
    states: Sequence[Tensor]

    @abstractmethod
    def __init__(self, from_input: Tensor, from_state: Tensor, previous: Sequence[Tensor]) -> None: ...

    @abstractmethod
    def backwards(self, of_states: Sequence[Tensor]) -> tuple[Tensor, Tensor, Sequence[Tensor | None]]:
        """Returns the gradients of the cell's three arguments, given those of its `states`. None stands for 0."""

    def _split(self, sums: Tensor) -> list[Tensor]:
        size = sums.shape[0] // self.gates
        return [sums.slice(0, gate * size, (gate + 1) * size) for gate in range(self.gates)]


def _joined(*gates: Tensor) -> Tensor:
    return ops.join(gates, (len(gates) * gates[0].size, 1), 0)


def _sigmoid_slope(value: Tensor) -> Tensor:
    return value * (1 - value)


def _tanh_slope(value: Tensor) -> Tensor:
    return 1 - value * value


class TanhCell(Cell):
    formula = "tanh"

    def __init__(self, from_input: Tensor, from_state: Tensor, previous: Sequence[Tensor]) -> None:
        self.states = [ops.apply(self.formula, from_input + from_state)]

    def _slope(self) -> Tensor:
        return _tanh_slope(self.states[0])

    def backwards(self, of_states: Sequence[Tensor]) -> tuple[Tensor, Tensor, Sequence[Tensor | None]]:
        of_sum = of_states[0] * self._slope()
        return of_sum, of_sum, [None]


class ReluCell(TanhCell):
    formula = "relu"

    def _slope(self) -> Tensor:
        return self.states[0] > 0


class LstmCell(Cell):
    gates, state_count = 4, 2

    def __init__(self, from_input: Tensor, from_state: Tensor, previous: Sequence[Tensor]) -> None:
        formulas = ("sigmoid", "sigmoid", "tanh", "sigmoid")
        self.admit, self.keep, self.candidate, self.emit = map(
            ops.apply, formulas, self._split(from_input + from_state)
        )
        self.old_memory = previous[1]
        memory = self.keep * self.old_memory + self.admit * self.candidate
        self.squashed = ops.apply("tanh", memory)
        self.states = [self.emit * self.squashed, memory]

    def backwards(self, of_states: Sequence[Tensor]) -> tuple[Tensor, Tensor, Sequence[Tensor | None]]:
        of_output = of_states[0]
        of_memory = of_states[1] + of_output * self.emit * _tanh_slope(self.squashed)
        of_sums = _joined(
            of_memory * self.candidate * _sigmoid_slope(self.admit),
            of_memory * self.old_memory * _sigmoid_slope(self.keep),
            of_memory * self.admit * _tanh_slope(self.candidate),
            of_output * self.squashed * _sigmoid_slope(self.emit),
        )
        return of_sums, of_sums, [None, of_memory * self.keep]


class GruCell(Cell):
    """cuDNN's GRU. Unlike in BS.RNNs.GRU, the reset gate comes after the product with the state."""

    gates = 3

    def __init__(self, from_input: Tensor, from_state: Tensor, previous: Sequence[Tensor]) -> None:
        inputs, states = self._split(from_input), self._split(from_state)
        self.reset, self.keep = (ops.apply("sigmoid", inputs[gate] + states[gate]) for gate in (0, 1))
        self.recalled, self.old_output = states[2], previous[0]
        self.candidate = ops.apply("tanh", inputs[2] + self.reset * self.recalled)
        self.states = [self.candidate + self.keep * (self.old_output - self.candidate)]

    def backwards(self, of_states: Sequence[Tensor]) -> tuple[Tensor, Tensor, Sequence[Tensor | None]]:
        (of_output,) = of_states
        of_candidate = of_output * (1 - self.keep) * _tanh_slope(self.candidate)
        of_reset = of_candidate * self.recalled * _sigmoid_slope(self.reset)
        of_keep = of_output * (self.old_output - self.candidate) * _sigmoid_slope(self.keep)
        of_input, of_state = (_joined(of_reset, of_keep, last) for last in (of_candidate, of_candidate * self.reset))
        return of_input, of_state, [of_output * self.keep]


CELLS: dict[str, type[Cell]] = {"lstm": LstmCell, "gru": GruCell, "rnnReLU": ReluCell, "rnnTanh": TanhCell}
