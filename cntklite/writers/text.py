"""The write action's `format` section: how a node's values become text."""

import math
import re
from collections.abc import Iterator, Sequence
from functools import cached_property

import numpy as np

from cntklite.config.section import Section
from cntklite.core.errors import CntkError, quoted
from cntklite.core.shape import TensorShape
from cntklite.core.types import Array
from cntklite.nodes.node import ComputationNode
from cntklite.readers.base.label_map import read_label_mapping

_ESCAPES = {r"\n": "\n", r"\r": "\r", r"\t": "\t", r"\s": " "}
_PLACEHOLDER = re.compile(r"\\[nrts]|%[sndxk]")
_SEPARATORS = {
    "sequenceSeparator": "",
    "sequencePrologue": "",
    "sequenceEpilogue": "\n",
    "elementSeparator": " ",
    "sampleSeparator": "\n",
}


def _expanded(template: str, fields: dict[str, str]) -> str:
    """Fills in a template in one pass, so that a % or a backslash in a node's name stays as it is."""
    return _PLACEHOLDER.sub(lambda match: _ESCAPES.get(match[0]) or fields.get(match[0], match[0]), template)


class WriteFormat:
    """Turns the values of a node into text, a minibatch at a time."""

    def __init__(self, config: Section) -> None:
        self._config = config
        self.kind = config.choice("type", ["real", "category", "sparse"]) if config.has_own("type") else "real"
        self._has_labels = self.kind != "real" and bool(config.text("labelMappingFile", ""))
        self._sample_per_line = config.boolean("transpose", True)
        self._prologue, self._epilogue = config.text("prologue", ""), config.text("epilogue", "")
        self._separators = {key: config.text(key, default) for key, default in _SEPARATORS.items()}
        self._precision = config.text("precisionFormat", "")
        if not re.fullmatch(r"[-+ #0]*\d{0,3}(\.\d{0,3})?", self._precision):
            problem = f"precisionFormat is {quoted(self._precision)}; expected a width and a precision, such as 8.3."
            raise config.error("precisionFormat", problem)

    @cached_property
    def labels(self) -> list[str]:
        key = "labelMappingFile"
        return read_label_mapping(self._config.path(key), self._config.where(key)) if self._has_labels else []

    def check_nodes(self, nodes: Sequence[ComputationNode]) -> None:
        """Refuses values that do not fit the format. A position in place of a label could pass for one."""
        if self.kind == "category":
            for node in nodes:
                self._check_categories(node)
        elif self.labels and not any(len(self.labels) in node.shape for node in nodes):
            raise self._label_count_error(nodes[0])

    def _check_categories(self, node: ComputationNode) -> None:
        if math.prod(node.shape) == 1:
            problem = f"{quoted(node.name)} has one value for a sample, so its category would always be the first."
            raise self._config.error("type", f"{problem} Write it with type=real.")
        if self.labels and len(self.labels) not in (math.prod(node.shape), node.shape[0]):
            raise self._label_count_error(node)

    def _label_count_error(self, node: ComputationNode) -> CntkError:
        found = f"'{self._config.path('labelMappingFile')}' has {len(self.labels)} labels"
        expected = f"one for each of the {math.prod(node.shape)} values of {quoted(node.name)}"
        return self._config.error("labelMappingFile", f"{found}; expected {expected}.")

    def check_values(self, name: str, values: Array) -> None:
        if self.kind == "category" and np.isnan(values).any():
            problem = f"the node {quoted(name)} is NaN (not a number), so it has no category."
            raise CntkError(f"{problem} Look for NaN in the data, or for a training that diverged.")

    def prologue(self, name: str) -> str:
        return _expanded(self._prologue, {"%s": name})

    def epilogue(self, name: str) -> str:
        return _expanded(self._epilogue, {"%s": name})

    def minibatch(
        self, name: str, shape: TensorShape, sequences: Sequence[Array], number: int, keys: Sequence[int]
    ) -> Iterator[str]:
        """The text for each sequence, which has a row for each sample."""
        fields = {"%s": name, "%n": str(number)}
        text = {key: _expanded(template, fields) for key, template in self._separators.items()}
        varying = [key for key in ("sequencePrologue", "sampleSeparator") if re.search("%[dxk]", self._separators[key])]
        for index, rows in enumerate(sequences):
            for key in varying:
                own = {"%d": str(index), "%k": str(keys[index]), "%x": " ".join(map(str, (*shape, len(rows))))}
                text[key] = _expanded(self._separators[key], fields | own)
            write = self._sparse if self.kind == "sparse" else self._dense
            body = write(rows, shape, text["elementSeparator"], text["sampleSeparator"])
            separator = text["sequenceSeparator"] if index else ""
            yield separator + text["sequencePrologue"] + body + text["sequenceEpilogue"]

    def _dense(self, rows: Array, shape: TensorShape, between_elements: str, between_samples: str) -> str:
        conversion, cells = "f", rows + 0  # adding 0 removes the sign of -0
        if self.kind == "category":
            conversion, cells = self._categories(rows)
        lines = (cells if self._sample_per_line else cells.T).tolist()
        template = between_elements.replace("%", "%%").join([f"%{self._precision}{conversion}"] * len(lines[0]))
        texts = [template % tuple(line) for line in lines]
        if not self._sample_per_line and len(shape) > 1 and self.kind == "real":
            texts = [f"[{','.join(map(str, _position(index, shape)))}]\t{line}" for index, line in enumerate(texts)]
        return between_samples.join(texts)

    def _categories(self, rows: Array) -> tuple[str, Array]:
        """The printf conversion and each row's class. Unlike ClassificationError, CNTK picks the last maximum here."""
        best = rows.shape[1] - 1 - rows[:, ::-1].argmax(axis=1)
        if self.labels:
            return "s", np.array([[self.labels[index % len(self.labels)]] for index in best.tolist()], object)
        return "d", best[:, None]

    def _sparse(self, rows: Array, shape: TensorShape, between_elements: str, between_samples: str) -> str:
        """`value[position;step]` for what is not 0. A value of 1 is left out, and so is a lone step."""
        elements, steps = np.nonzero(rows.T) if self._sample_per_line else np.nonzero(rows)[::-1]
        entries = []
        for element, step in zip(elements.tolist(), steps.tolist(), strict=True):
            position = [
                f"{index}={self.labels[index]}" if size == len(self.labels) else str(index)
                for index, size in zip(_position(element, shape), shape, strict=True)
            ]
            value = "" if rows[step, element] == 1 else f"%{self._precision}f" % rows[step, element]
            time = f";{step}" if len(rows) > 1 else ""
            entries.append(f"{value}[{','.join(position)}{time}]")
        return (between_samples if self._sample_per_line else between_elements).join(entries)


def _position(element: int, shape: TensorShape) -> list[int]:
    return [int(index) for index in np.unravel_index(element, shape, order="F")]
