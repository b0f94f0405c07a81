"""`cntklite export`: a model as an ONNX file."""

import argparse
import re
from importlib.util import find_spec
from pathlib import Path
from typing import TYPE_CHECKING

from cntklite.core.errors import CntkError, Location, printable, quoted
from cntklite.core.shape import TensorShape
from cntklite.core.types import PRECISIONS
from cntklite.export.outputs import predictions
from cntklite.export.stand_ins import with_shapes
from cntklite.network.free_inputs import fitted_shape
from cntklite.network.network import Network
from cntklite.nodes.inputs import InputValue
from cntklite.system.files import check_output
from cntklite.system.log import Log

if TYPE_CHECKING:
    from onnx import ValueInfoProto


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.description = "Writes a model's predictions as an ONNX graph, without criteria or labels."
    parser.add_argument("model", metavar="MODEL", type=Path, help="a model in CNTK's binary or protobuf format")
    parser.add_argument("target", metavar="OUT.onnx", type=Path, help="the file to write")
    parser.add_argument(
        "--output", metavar="NODE", action="append", help="export this node in place of the outputs; may be repeated"
    )
    parser.add_argument(
        "--lengths", action="store_true", help="add an input of sequence lengths, so that a batch may be padded"
    )
    parser.add_argument(
        "--state", action="store_true", help="take and return the recurrent state, so that sequences may come in pieces"
    )
    parser.add_argument(
        "--shape",
        metavar="INPUT=SIZES",
        type=_input_and_sizes,
        action="append",
        default=[],
        help="fix an input's free dimensions, as in image=3,224,224; may be repeated",
    )
    parser.add_argument("--precision", choices=PRECISIONS, help="the graph's precision; by default the model's")


def _input_and_sizes(text: str) -> tuple[str, list[int]]:
    match = re.fullmatch(r"(.+)=([0-9]+(?:,[0-9]+)*)", text)
    if not match:
        raise argparse.ArgumentTypeError(f"found {quoted(text)}; expected a name and sizes, as in image=3,224,224")
    return match[1], [int(size) for size in match[2].split(",")]


def _input_shapes(network: Network, given: list[tuple[str, list[int]]]) -> dict[InputValue, TensorShape]:
    shapes = {}
    for name, sizes in given:
        if not isinstance(node := network[name], InputValue):
            raise node.error("--shape names it, but it is not an input.")
        shapes[node] = fitted_shape(node, sizes)
    return shapes


def main(options: argparse.Namespace) -> None:
    if not find_spec("onnx"):
        raise CntkError("export needs the onnx package. Install it with: pip install onnx")
    from cntklite.export import onnx_file
    from cntklite.export.model import export

    network = Network.Load(options.model, precision=options.precision, device="cpu")
    check_output(options.target)
    outputs = [network[name] for name in options.output] if options.output else predictions(network)
    if not outputs:
        problem = "the model has no output that does without labels; choose nodes with --output."
        raise CntkError(problem, Location(str(options.model)))
    if options.shape:
        outputs = with_shapes(outputs, _input_shapes(network, options.shape))
    exported = export(network, outputs, with_lengths=options.lengths, with_state=options.state)
    paths = onnx_file.write(exported.outline, exported.constants, options.target, options.model)

    log = Log()
    log.line(f"Wrote {' and '.join(map(str, paths))}.")
    for role, values in (("Input", exported.outline.graph.input), ("Output", exported.outline.graph.output)):
        for value in values:
            log.line(printable(f"{role} {value.name}: ({_dimensions(value)})"))
    if "table" in network.records:
        log.line("The inputs are the table's columns after encoding. The metadata entry cntklite.table says how.")
    if exported.needs_equal_lengths:
        log.line("The sequences of a batch must be equally long. To pad them, export with --lengths.")
    if exported.narrowed:
        log.warn(f"ONNX Runtime has no double form of {', '.join(exported.narrowed)}, so that is computed in float.")
    log.line("COMPLETED.")


def _dimensions(value: "ValueInfoProto") -> str:
    return ", ".join(size.dim_param or str(size.dim_value) for size in value.type.tensor_type.shape.dim)
