"""The write action's `format` section: how a node's values become text."""

import re
from collections.abc import Iterator, Sequence
from functools import cached_property

import numpy as np

from cntklite.config.section import Section
from cntklite.core.errors import quoted
from cntklite.core.shape import TensorShape
from cntklite.core.types import Array
from cntklite.readers.base.label_map import read_label_mapping
from cntklite.system.log import Log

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
    """In one pass, so that a % or a backslash in a node's name stays as it is."""
    return _PLACEHOLDER.sub(lambda match: _ESCAPES.get(match[0]) or fields.get(match[0], match[0]), template)


class WriteFormat:
    def __init__(self, config: Section, log: Log) -> None:
        self._config, self._log = config, log
        self.kind = config.choice("type", ["real", "category", "sparse"]) if config.has_own("type") else "real"
        self._has_labels = bool(config.text("labelMappingFile", "")) and self.kind != "real"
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
            yield text["sequenceSeparator"] * (index > 0) + text["sequencePrologue"] + body + text["sequenceEpilogue"]

    def _dense(self, rows: Array, shape: TensorShape, between_elements: str, between_samples: str) -> str:
        conversion, cells = "f", rows + 0  # adding 0 removes the sign of -0
        if self.kind == "category":
            conversion, cells = self._categories(rows, shape)
        lines = (cells if self._sample_per_line else cells.T).tolist()
        template = between_elements.replace("%", "%%").join([f"%{self._precision}{conversion}"] * len(lines[0]))
        texts = [template % tuple(line) for line in lines]
        if not self._sample_per_line and len(shape) > 1 and self.kind == "real":
            texts = [f"[{','.join(map(str, _position(index, shape)))}]\t{line}" for index, line in enumerate(texts)]
        return between_samples.join(texts)

    def _categories(self, rows: Array, shape: TensorShape) -> tuple[str, Array]:
        """Unlike ClassificationError, CNTK's writer picks the last maximum."""
        best = rows.shape[1] - 1 - rows[:, ::-1].argmax(axis=1)
        if len(self.labels) in (rows.shape[1], *shape[:1]):
            return "s", np.array([[self.labels[index % len(self.labels)]] for index in best.tolist()], object)
        if self.labels:
            problem = f"found {len(self.labels)} labels for {rows.shape[1]} classes, so numbers are written instead."
            self._log.warn(problem, self._config.where("labelMappingFile"))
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
            entries.append(f"{value}[{','.join(position)}{f';{step}' * (len(rows) > 1)}]")
        return (between_samples if self._sample_per_line else between_elements).join(entries)


def _position(element: int, shape: TensorShape) -> list[int]:
    return [int(index) for index in np.unravel_index(element, shape, order="F")]
