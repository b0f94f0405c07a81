"""ONNX operators before they are written, and the last rewrites that make a list of them plain."""

from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from onnx import GraphProto, NodeProto, helper

from cntklite.core.types import Array


@dataclass(eq=False)
class Operator:
    kind: str
    inputs: list[str]
    outputs: list[str]
    attributes: dict[str, Any]
    name: str  # ONNX Runtime shows it in errors

    def names_read(self) -> Iterator[str]:
        """Lists the operator's inputs, and those of the operators in its body."""
        yield from self.inputs
        for body in self.attributes.values():
            if isinstance(body, GraphProto):
                yield from (name for node in body.node for name in node.input)

    def to_proto(self) -> NodeProto:
        return helper.make_node(self.kind, self.inputs, self.outputs, self.name, **self.attributes)


def needed_for(outputs: Sequence[str], operators: Sequence[Operator]) -> list[Operator]:
    """Drops the operators that no output depends on."""
    needed, kept = set(outputs), []
    for operator in reversed(operators):
        if needed.intersection(operator.outputs):
            kept.append(operator)
            needed.update(operator.names_read())
    return kept[::-1]


def merged(
    outputs: Sequence[str], operators: Sequence[Operator], constants: Mapping[str, Array], flat: Callable[[str], str]
) -> list[Operator]:
    """Lets each operator absorb its only reader, where that is an Identity or the addition of a bias.

    `flat` names a constant's elements as a vector.
    """
    reads = Counter([*outputs, *(name for operator in operators for name in operator.names_read())])
    writers: dict[str, Operator] = {}
    kept = []
    for operator in operators:
        candidates = (writers[name] for name in operator.inputs if name in writers and reads[name] == 1)
        writer = next(candidates, None)
        if writer and (bias := _bias_added(writer, operator, constants)):
            writer.inputs.append(flat(bias))
            writer.outputs = operator.outputs
        elif writer and operator.kind == "Identity":
            writer.outputs[writer.outputs.index(operator.inputs[0])] = operator.outputs[0]
        else:
            kept.append(writer := operator)
        writers.update(dict.fromkeys(operator.outputs, writer))
    return kept


def _bias_added(writer: Operator, reader: Operator, constants: Mapping[str, Array]) -> str | None:
    """Finds the constant with one number for each of a Gemm's or a Conv's channels, if the reader adds one."""
    if reader.kind != "Add" or writer.kind not in ("Gemm", "Conv") or len(writer.inputs) != 2:
        return None
    (bias,) = set(reader.inputs).difference(writer.outputs)
    if bias not in constants or writer.inputs[1] not in constants:
        return None
    weights = constants[writer.inputs[1]]
    channels = weights.shape[0] if writer.kind == "Conv" or writer.attributes["transB"] else weights.shape[1]
    return bias if constants[bias].shape == (channels, *[1] * (weights.ndim - 2)) else None
