"""Finds the epilogues that a convolution can apply while its sums are in registers. See kernels/ending.h."""

from typing import NamedTuple

from cntklite.matrix.instructions import Product, Step, matrix_strides
from cntklite.matrix.tensor import Tensor


class Ending(NamedTuple):
    """`(sum - centre) * scale + shift + addend`, then a ReLU, and then 0 wherever `gate` is 0.

    The values are indices among the instruction's operands: its factors, the epilogue's other inputs and its output.
    A step that is left out has 0.
    """

    centre: int = 0
    scale: int = 0
    shift: int = 0
    addend: int = 0
    rectifies: int = 0
    gate: int = 0
    target: int = 0


def _parts(step: Step, sums: Step | Tensor, rows: int) -> dict[str, Tensor | None] | None:
    """The fields of an Ending that do to the sums what this step does, or None if there are none."""
    others = [term for term in step.arguments if isinstance(term, Tensor) and term != sums]
    if step.arguments.count(sums) != 1 or len(others) != len(step.arguments) - 1:
        return None
    kinds: dict[object, str] = {(1, 0): "column", (1, rows): "image"}
    match step.formula, step.arguments.index(sums), [kinds.get(matrix_strides(view, rows)) for view in others]:
        case "copy", _, _:
            return {}
        case "subtract", 0, ["column"]:
            return {"centre": others[0]}
        case "multiply", _, ["column"]:
            return {"scale": others[0]}
        case "multiply_add", 0 | 1, ["column", "column"]:
            return {"scale": others[0], "shift": others[1]}
        case "add", _, ["column"]:
            return {"shift": others[0]}
        case "add", _, ["image"]:
            return {"addend": others[0]}
        case "relu", _, _:
            return {"rectifies": None}
        case "select", 1, ["image", _] if others[1].buffer.constant == 0:
            return {"gate": others[0]}
    return None


def ending_of(item: Product) -> Ending | None:
    """Returns the product's epilogue as an Ending, if it is one and its only output is a dense image."""
    rows, (epilogue, view, loads) = item.product.shape[0], item.as_epilogue()
    if [matrix_strides(output, rows) for output in epilogue.outputs] != [(1, rows)]:
        return None
    if any(load.buffer is epilogue.outputs[0].buffer for load in loads):  # partial sums may wait in the target
        return None
    first_load = len(item.factors)
    fields: list[tuple[str, int]] = []
    values: list[Step | Tensor] = [view, *epilogue.steps]
    for sums, step in zip(values, epilogue.steps, strict=False):
        parts = _parts(step, sums, rows)
        if parts is None or view in parts.values():
            return None
        fields += [(name, 1 if load is None else first_load + loads.index(load)) for name, load in parts.items()]
    order = [Ending._fields.index(name) for name, _ in fields]
    return Ending(**dict(fields), target=first_load + len(loads)) if order == sorted(set(order)) else None
