"""Shows values in the log as they are computed: those of Trace nodes, and of the nodes in traceNodeNames*."""

from collections import defaultdict

from cntklite.config.section import Section
from cntklite.core.errors import MissingFileError, located, printable
from cntklite.core.layout import MBLayout
from cntklite.core.types import Array
from cntklite.network.network import Network
from cntklite.nodes.node import ComputationNode
from cntklite.nodes.tracing import Trace
from cntklite.readers.base.label_map import read_label_mapping
from cntklite.system.files import input_path
from cntklite.system.log import Log
from cntklite.writers.style import DEFAULT_SEPARATORS, TextStyle, as_sequences, expanded

_INDENTED = DEFAULT_SEPARATORS | {"sequencePrologue": "  ", "sampleSeparator": "\n  "}

# Each option, and how its nodes are shown: a line for each of the first elements, a column for each of the first steps.
_STYLES = {
    "traceNodeNamesReal": TextStyle("real", False, _INDENTED, "13.10", max_elements=3, max_steps=8),
    "traceNodeNamesCategory": TextStyle("category", False, _INDENTED, max_steps=8),
    "traceNodeNamesSparse": TextStyle("sparse", False, _INDENTED, "13.10"),
}


def trace_nodes(network: Network, config: Section, log: Log) -> None:
    """Makes a network log the values of its Trace nodes, and of those that the config lists. Call it before it runs."""
    styles: dict[ComputationNode, list[TextStyle]] = defaultdict(list)
    for key, style in _STYLES.items():
        for name in config.texts(key, []):
            with located(config.where(key)):
                styles[network[name]].append(style)
    for node in network.nodes:
        node.value_watchers = [_Printer(node, f"Trace --> {node.prototype()}", style, log) for style in styles[node]]
        if isinstance(node, Trace):
            node.value_watchers.append(_trace_printer(node, "", log))
            node.gradient_watchers = [_trace_printer(node, "(gradient) ", log)] if node.log_gradient_too else []


class _Printer:
    """Logs a node's values for the `first` minibatches, and then for one in `every`."""

    def __init__(
        self, node: ComputationNode, heading: str, style: TextStyle, log: Log, first: int = 0, every: int = 1
    ) -> None:
        self._node, self._heading, self._style, self._log = node, heading, style, log
        self._first, self._every, self._count = first, every, 0

    def __call__(self, values: Array, layout: MBLayout | None) -> None:
        number, name = self._count + 1, printable(self._node.name)
        if self._count < self._first or (self._every and self._count % self._every == 0):
            shape, sequences = as_sequences(values, layout)
            text = "".join(self._style.minibatch(name, shape, sequences, number, range(len(sequences))))
            prologue = expanded(self._style.prologue, {"%s": name}) if number == 1 else ""
            for line in [*prologue.splitlines(), self._heading, *text.splitlines()]:
                self._log.line(line)
        self._count = number


def _trace_printer(node: Trace, role: str, log: Log) -> _Printer:
    kind = "category" if node.is_category_label else "sparse" if node.is_sparse_format else "real"
    separators = {key: node.setting_values.get(key, default) for key, default in DEFAULT_SEPARATORS.items()}
    labels = _labels(node, log) if node.label_mapping_file and kind != "real" else []
    limits = node.only_up_to_row, node.only_up_to_t
    style = TextStyle(kind, node.transpose, separators, node.precision_format, labels, node.prologue, *limits)
    heading = f"------- Trace[] {node.say} {role}--> {node.inputs[0].prototype()}"
    return _Printer(node, heading, style, log, node.log_first, node.log_frequency)


def _labels(node: Trace, log: Log) -> list[str]:
    """A model keeps the file's name, and must still run where the file is absent."""
    try:
        labels = read_label_mapping(input_path(node.label_mapping_file), node.location)
    except MissingFileError as error:
        log.warn(f"{error.message} The trace shows numbers in place of labels.", node.location)
        return []
    if len(labels) not in node.shape:
        raise node.error(f"labelMappingFile has {len(labels)} labels; expected one for each class.")
    return labels
