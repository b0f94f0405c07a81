"""`cntklite export`: a model as an ONNX file."""

from collections.abc import Sequence
from importlib.util import find_spec
from pathlib import Path
from typing import TYPE_CHECKING

from cntklite.core.errors import CntkError, Location, printable
from cntklite.core.types import PRECISIONS
from cntklite.export.outputs import predictions
from cntklite.network.network import Network
from cntklite.subcommands.arguments import ModelParser, protect_model
from cntklite.system.files import atomic_write
from cntklite.system.log import Log

if TYPE_CHECKING:
    from onnx import ValueInfoProto


def _parser() -> ModelParser:
    parser = ModelParser("export", "Writes a model's predictions as an ONNX graph, without criteria or labels.")
    parser.add_argument("target", metavar="OUT.onnx", type=Path, help="the file to write")
    parser.add_argument(
        "--output", metavar="NODE", action="append", help="export this node in place of the outputs; may be repeated"
    )
    parser.add_argument(
        "--lengths", action="store_true", help="add an input of sequence lengths, so that a batch may be padded"
    )
    parser.add_argument("--precision", choices=PRECISIONS, help="of the graph; by default the model's")
    return parser


def main(arguments: Sequence[str]) -> None:
    options, log = _parser().parse_args(arguments), Log()
    if not find_spec("onnx"):
        raise CntkError("export needs the onnx package. Install it with: pip install 'cntklite[onnx]'")
    from cntklite.export.model import export

    protect_model(options.model, options.target)
    network = Network.Load(options.model, precision=options.precision, device="cpu")
    outputs = [network[name] for name in options.output] if options.output else predictions(network)
    if not outputs:
        problem = "the model has no output that does without labels; choose nodes with --output."
        raise CntkError(problem, Location(str(options.model)))
    exported = export(network, outputs, with_lengths=options.lengths)
    with atomic_write(options.target) as file:
        file.write(exported.model.SerializeToString())

    log.line(f"Wrote {options.target}.")
    for role, values in (("Input", exported.model.graph.input), ("Output", exported.model.graph.output)):
        for value in values:
            log.line(printable(f"{role} {value.name}: ({_dimensions(value)})"))
    if exported.needs_equal_lengths:
        log.line("The sequences of a batch must be equally long. To pad them, export with --lengths.")
    if exported.narrowed:
        log.warn(f"ONNX Runtime has no double form of {', '.join(exported.narrowed)}, so that is computed in float.")
    log.line("COMPLETED.")


def _dimensions(value: "ValueInfoProto") -> str:
    return ", ".join(size.dim_param or str(size.dim_value) for size in value.type.tensor_type.shape.dim)
