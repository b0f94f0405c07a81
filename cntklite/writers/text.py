"""The write action's `format` section: how a node's values become text."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import cached_property

import numpy as np

from cntklite.config.section import Section
from cntklite.core.errors import CntkError, quoted
from cntklite.core.shape import TensorShape
from cntklite.core.types import Array
from cntklite.nodes.node import ComputationNode
from cntklite.nodes.tracing import PRECISION_FORMAT
from cntklite.readers.base.label_map import read_label_mapping
from cntklite.writers.style import DEFAULT_SEPARATORS, TextStyle, expanded


class WriteFormat:
    """Turns the values of a node into text, a minibatch at a time."""

    def __init__(self, config: Section) -> None:
        self._config = config
        self.kind = config.choice("type", ["real", "category", "sparse"]) if config.has_own("type") else "real"
        self._has_labels = self.kind != "real" and bool(config.text("labelMappingFile", ""))
        self._epilogue = config.text("epilogue", "")
        separators = {key: config.text(key, default) for key, default in DEFAULT_SEPARATORS.items()}
        precision = config.text("precisionFormat", "")
        if not PRECISION_FORMAT.fullmatch(precision):
            problem = f"precisionFormat is {quoted(precision)}; expected a width and a precision, such as 8.3."
            raise config.error("precisionFormat", problem)
        sample_per_line, prologue = config.boolean("transpose", True), config.text("prologue", "")
        self._style = TextStyle(self.kind, sample_per_line, separators, precision, prologue=prologue)
        self.shows_keys = "%k" in separators["sequencePrologue"]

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
        return expanded(self._style.prologue, {"%s": name})

    def epilogue(self, name: str) -> str:
        return expanded(self._epilogue, {"%s": name})

    @cached_property
    def _labelled_style(self) -> TextStyle:
        return replace(self._style, labels=self.labels)

    def minibatch(
        self, name: str, shape: TensorShape, sequences: Sequence[Array], number: int, keys: Sequence[int]
    ) -> Iterator[str]:
        """The text for each sequence, which has a row for each sample."""
        return self._labelled_style.minibatch(name, shape, sequences, number, keys)
