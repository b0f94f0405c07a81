"""Nodes and their values as text, in the form of CNTK's dumps."""

from collections.abc import Iterable, Iterator
from pathlib import Path

from cntklite.core.errors import printable
from cntklite.core.shape import describe
from cntklite.nodes.inputs import InputValue
from cntklite.nodes.node import ComputationNode
from cntklite.nodes.parameters import LearnableParameter, ValueHolder
from cntklite.nodes.precompute import PreComputedNode
from cntklite.system.files import atomic_write, encode
from cntklite.system.workspace import current_workspace


def write_listing(path: Path, nodes: Iterable[ComputationNode], *, values: bool, metadata: bool) -> None:
    # Bare values are in the form that initFromFilePath reads, so they may be meant for another command.
    role = "" if metadata else "initFromFilePath file"
    with atomic_write(path, role, copy_of=current_workspace().models_in_use() if values else ()) as file:
        for node in sorted(nodes, key=lambda node: node.name.lower()):
            file.writelines(encode(f"{line}\n") for line in _lines(node, values, metadata))


def _lines(node: ComputationNode, shows_values: bool, shows_metadata: bool) -> Iterator[str]:
    if shows_metadata:
        inputs = f" ( {' , '.join(source.name for source in node.inputs)} )" if node.inputs else ""
        yield printable(f"{node.name}={node.operation}{inputs}{_details(node)}")
    if shows_values and isinstance(node, ValueHolder):
        digits = 9 if node.elements.itemsize == 4 else 17  # enough to read each number back exactly
        for row in node.elements.reshape(-1, *node.shape[:1] or (1,)).T:
            yield "".join(f" {value:.{digits}g}" for value in row.tolist())
        if shows_metadata:
            yield " " + "#" * 68


def _details(node: ComputationNode) -> str:
    if isinstance(node, LearnableParameter):
        rows, multiplier = (*node.shape, 1)[0], node.learning_rate_multiplier
        learning = f"learningRateMultiplier={multiplier:f}  NeedsGradient={str(multiplier > 0).lower()}"
        return f" [{rows},{node.elements.size // rows}]   {learning}"
    if isinstance(node, PreComputedNode):
        return f" {describe(node.shape)}   HasComputed={str(node.has_computed).lower()}"
    return f" [ {describe(node.shape)[1:-1]} ]" if isinstance(node, InputValue) else ""
