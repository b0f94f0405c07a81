"""Lays a node's values out as text, for the write action and for traces."""

import re
import sys
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from cntklite.core.layout import MBLayout
from cntklite.core.shape import TensorShape
from cntklite.core.types import Array

_ESCAPES = {r"\n": "\n", r"\r": "\r", r"\t": "\t", r"\s": " "}
_PLACEHOLDER = re.compile(r"\\[nrts]|%[sndxk]")
DEFAULT_SEPARATORS = {
    "sequenceSeparator": "",
    "sequencePrologue": "",
    "sequenceEpilogue": "\n",
    "elementSeparator": " ",
    "sampleSeparator": "\n",
}


def expanded(template: str, fields: dict[str, str]) -> str:
    """Fills in a template in one pass, so that a % or a backslash in a node's name stays as it is."""
    return _PLACEHOLDER.sub(lambda match: _ESCAPES.get(match[0]) or fields.get(match[0], match[0]), template)


def as_sequences(values: Array, layout: MBLayout | None) -> tuple[TensorShape, list[Array]]:
    """The shape of a sample, and each sequence's samples as rows. A matrix is one sequence of its columns."""
    if layout:
        return values.shape[:0:-1], layout.split(values.reshape(len(values), -1))
    return values.shape[-1:], [values.reshape(-1, *values.shape[-1:] or (1,))]


@dataclass(frozen=True)
class TextStyle:
    """What is shown of each sample, and what stands between the numbers."""

    kind: str  # real, category or sparse
    sample_per_line: bool
    separators: Mapping[str, str]
    precision: str = ""
    labels: Sequence[str] = ()
    prologue: str = ""
    max_elements: int = sys.maxsize  # past either limit, what is left is only counted
    max_steps: int = sys.maxsize

    def minibatch(
        self, name: str, shape: TensorShape, sequences: Sequence[Array], number: int, keys: Sequence[int]
    ) -> Iterator[str]:
        """The text for each sequence, which has a row for each sample."""
        fields = {"%s": name, "%n": str(number)}
        text = {key: expanded(template, fields) for key, template in self.separators.items()}
        varying = [key for key in ("sequencePrologue", "sampleSeparator") if re.search("%[dxk]", self.separators[key])]
        for index, rows in enumerate(sequences):
            for key in varying:
                own = {"%d": str(index), "%k": str(keys[index]), "%x": " ".join(map(str, (*shape, len(rows))))}
                text[key] = expanded(self.separators[key], fields | own)
            write = self._sparse if self.kind == "sparse" else self._dense
            body = write(rows, shape, text["elementSeparator"], text["sampleSeparator"])
            separator = text["sequenceSeparator"] if index else ""
            yield separator + text["sequencePrologue"] + body + text["sequenceEpilogue"]

    def _dense(self, rows: Array, shape: TensorShape, between_elements: str, between_samples: str) -> str:
        conversion, cells = "f", rows + 0  # adding 0 removes the sign of -0
        if self.kind == "category":
            conversion, cells = self._categories(rows)
        grid = cells if self.sample_per_line else cells.T
        limits = (self.max_steps, self.max_elements) if self.sample_per_line else (self.max_elements, self.max_steps)
        (height, more_lines), (width, more_cells) = map(_shortened, grid.shape, limits)
        template = between_elements.replace("%", "%%").join([f"%{self.precision}{conversion}"] * width + more_cells)
        texts = [template % tuple(line) for line in grid[:height, :width].tolist()]
        if not self.sample_per_line and len(shape) > 1 and self.kind == "real":
            texts = [f"[{','.join(map(str, _position(index, shape)))}]\t{line}" for index, line in enumerate(texts)]
        return between_samples.join(texts + more_lines)

    def _categories(self, rows: Array) -> tuple[str, Array]:
        """The printf conversion and each row's class. Unlike ClassificationError, CNTK picks the last maximum here."""
        best = rows.shape[1] - 1 - rows[:, ::-1].argmax(axis=1)
        if self.labels:
            return "s", np.array([[self.labels[index % len(self.labels)]] for index in best.tolist()], object)
        return "d", best[:, None]

    def _sparse(self, rows: Array, shape: TensorShape, between_elements: str, between_samples: str) -> str:
        """Writes `value[position;step]` for what is not 0. A value of 1 is left out, and so is a lone step."""
        elements, steps = np.nonzero(rows.T) if self.sample_per_line else np.nonzero(rows)[::-1]
        entries = []
        for element, step in zip(elements.tolist(), steps.tolist(), strict=True):
            position = [
                f"{index}={self.labels[index]}" if size == len(self.labels) else str(index)
                for index, size in zip(_position(element, shape), shape, strict=True)
            ]
            value = "" if rows[step, element] == 1 else f"%{self.precision}f" % rows[step, element]
            time = f";{step}" if len(rows) > 1 else ""
            entries.append(f"{value}[{','.join(position)}{time}]")
        return (between_samples if self.sample_per_line else between_elements).join(entries)


def _position(element: int, shape: TensorShape) -> list[int]:
    return [int(index) for index in np.unravel_index(element, shape, order="F")]


def _shortened(count: int, limit: int) -> tuple[int, list[str]]:
    """How many items to show, and a note on any others. A single one is no longer than that note."""
    return (count, []) if count <= limit + 1 else (limit, [f"...+{count - limit}"])
