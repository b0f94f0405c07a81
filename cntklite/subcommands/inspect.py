"""`cntklite inspect`: what is in a model."""

import argparse
import json
import math
import zipfile
from collections import Counter
from collections.abc import Iterator
from pathlib import Path
from typing import Any
from urllib.parse import quote

import numpy as np

from cntklite import formats
from cntklite.core.errors import printable
from cntklite.core.types import precision_name
from cntklite.export.outputs import predictions
from cntklite.formats.binary.model_file import StoredModel
from cntklite.network import resizing
from cntklite.network.free_inputs import following_free_inputs
from cntklite.network.network import Network
from cntklite.nodes.inputs import InputValue
from cntklite.nodes.node import ComputationNode
from cntklite.nodes.parameters import LearnableParameter, ValueHolder
from cntklite.nodes.precompute import PreComputedNode
from cntklite.system.files import atomic_write, write_stdout
from cntklite.system.log import Log
from cntklite.training.origin.record import TrainingRecord, read_record

Summary = dict[str, Any]
Shapes = dict[ComputationNode, list[int | None]]

_WIDEST_COLUMN = 60  # a longer entry moves only its own line
_LONGEST_KEY = 2**16 - 5  # bytes of a name in a zip file, less ".npy"


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("model", metavar="MODEL", type=Path, help="a model in CNTK's binary or protobuf format")
    parser.add_argument("--json", action="store_true", help="print the same as JSON, with each node's settings")
    parser.add_argument("--weights", metavar="OUT.npz", type=Path, help="also write all stored values, by node name")


def main(options: argparse.Namespace) -> None:
    stored = formats.load(options.model)
    network = Network.assemble(stored.nodes, stored.groups, precision_name(stored.dtype), "reference", stored.records)
    if options.weights:
        count = _write_weights(options.weights, network, options.model)
        Log().line(f"Wrote {count} arrays to {options.weights}.")
    summary = _summary(network, stored, read_record(stored.records, options.model))
    text = json.dumps(summary, indent=2) if options.json else "\n".join(map(printable, _lines(summary)))
    write_stdout(text + "\n")


def _summary(network: Network, stored: StoredModel, record: TrainingRecord | None) -> Summary:
    groups = network.groups
    inputs = [node for node in network.nodes if isinstance(node, InputValue)]
    shapes = _shapes(network)
    holders = [node for node in network.nodes if isinstance(node, ValueHolder)]
    learned = {node for node in holders if isinstance(node, LearnableParameter) and node.learning_rate_multiplier > 0}
    return {
        "format": stored.format_name,
        "format_version": stored.version,
        "precision": "half" if stored.is_half else network.precision,
        "training": record and {key: getattr(record, key) for key in ("command", "epochs", "max_epochs", "options")},
        "inputs": [
            _port(node, shapes) | {"sparse": node.is_sparse, "label": node in groups["labels"]} for node in inputs
        ],
        "outputs": [_port(node, shapes) for node in groups["outputs"] or predictions(network)],
        "criteria": [_port(node, shapes) for node in groups["criteria"]],
        "evaluations": [_port(node, shapes) for node in groups["evaluations"]],
        "parameters": {
            "learnable": sum(math.prod(node.shape) for node in learned),
            "learnable_tensors": len(learned),
            "fixed": sum(math.prod(node.shape) for node in holders if node not in learned),
            "fixed_tensors": len(holders) - len(learned),
        },
        "nodes": [
            _port(node, shapes) | {"inputs": [source.name for source in node.inputs], "settings": _settings(node)}
            for node in network.nodes
        ],
    }


def _shapes(network: Network) -> Shapes:
    """Each node's shape, with None for a size that the data decides."""
    varying = resizing.free_axes(network.nodes)
    for node, dimensions in following_free_inputs(network.nodes).items():
        varying[node] = varying.get(node, set()) | dimensions
    return {
        node: [None if dimension in varying.get(node, ()) else size for dimension, size in enumerate(node.shape)]
        for node in network.nodes
    }


def _port(node: ComputationNode, shapes: Shapes) -> Summary:
    sizes = {"shape": shapes[node], "array_shape": shapes[node][::-1]}
    return {"name": node.name, "operation": node.operation, **sizes, "dynamic_axis": node.axis}


def _settings(node: ComputationNode) -> Summary:
    """JSON has no infinity or NaN, so those are text."""
    values = node.setting_values.items()
    return {key: str(v) if isinstance(v, float) and not math.isfinite(v) else v for key, v in values}


def _lines(summary: Summary) -> Iterator[str]:
    counts, nodes = summary["parameters"], summary["nodes"]
    operations = Counter(node["operation"] for node in nodes).most_common()
    yield f"Format version: {summary['format_version']} ({summary['format']})"
    yield f"Precision: {summary['precision']}"
    if training := summary["training"]:
        yield f"Trained: {training['epochs']} of {training['max_epochs']} epochs, by the command {training['command']}"
    yield (
        f"Parameters: {counts['learnable']:,} learnable in {counts['learnable_tensors']} tensors, "
        f"and {counts['fixed']:,} fixed in {counts['fixed_tensors']}"
    )
    yield f"Nodes: {len(nodes)} ({', '.join(f'{count} {operation}' for operation, count in operations)})"
    for group in ("inputs", "outputs", "criteria", "evaluations"):
        yield from _table(group.capitalize(), [[port["name"], _shape(port), _array(port)] for port in summary[group]])
    yield from _table("Nodes", [[node["name"], _shape(node), _expression(node)] for node in nodes])


def _shape(node: Summary) -> str:
    """As CNTK's log has it, with * for the dynamic axis."""
    dynamic = ["*"] if node["dynamic_axis"] else []
    return f"[{' x '.join(_sizes(node['shape']) + dynamic)}]"


def _sizes(shape: list[int | None]) -> list[str]:
    return [str(size or "any") for size in shape]


def _array(port: Summary) -> str:
    samples = ["samples"] if port["dynamic_axis"] else []
    sizes = ", ".join(samples + _sizes(port["array_shape"]))
    return ", ".join([f"as an array ({sizes})", *(flag for flag in ("sparse", "label") if port.get(flag))])


def _expression(node: Summary) -> str:
    return f"{node['operation']} ({', '.join(node['inputs'])})" if node["inputs"] else str(node["operation"])


def _table(title: str, rows: list[list[str]]) -> Iterator[str]:
    if rows:
        yield from ("", f"{title}:")
    widths = [min(max(map(len, column)), _WIDEST_COLUMN) for column in zip(*rows, strict=True)]
    for row in rows:
        yield "  " + "  ".join(map(str.ljust, row, widths)).rstrip()


def _write_weights(path: Path, network: Network, source: Path) -> int:
    holders = [node for node in network.nodes if isinstance(node, ValueHolder)]
    holders = [node for node in holders if not isinstance(node, PreComputedNode) or node.has_computed]
    with atomic_write(path, copy_of=[source]) as file, zipfile.ZipFile(file, "w") as archive:
        for node in holders:
            with archive.open(f"{_key(node)}.npy", "w", force_zip64=True) as member:
                np.save(member, node.value, allow_pickle=False)
    return len(holders)


def _key(node: ComputationNode) -> str:
    """The name, with whatever could make a path of it escaped as in a URL."""
    key = "".join(c if c.isprintable() and c not in "/\\:%" else quote(c, safe="") for c in node.name)
    if len(key.encode()) > _LONGEST_KEY:
        raise node.error(f"its name is past the limit of {_LONGEST_KEY} bytes in an archive.")
    return key
