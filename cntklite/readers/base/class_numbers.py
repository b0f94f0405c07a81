"""Labels that a file holds as numbers, and a network wants as one-hot rows."""

from functools import cached_property
from pathlib import Path

import numpy as np

from cntklite.config.section import Section
from cntklite.core.errors import CntkError, Location, quoted
from cntklite.core.types import INDEX, Array, DType
from cntklite.readers.base.label_map import read_label_mapping
from cntklite.readers.base.samples import Samples
from cntklite.readers.batching.sequences import OneHot
from cntklite.readers.text.numbers import to_number
from cntklite.system.files import encode


class ClassNumbers:
    """Turns numbers into classes: those in `labelMappingFile`, or else `labelDim` of them from `first` on."""

    def __init__(self, config: Section, dtype: DType, first: int) -> None:
        self._dtype, self._first = dtype, first
        self._declared = config.integer("labelDim", lowest=1) if config.has_own("labelDim") else 0
        self._mapping = config.path("labelMappingFile") if config.has_own("labelMappingFile") else None
        self._named_at = config.where("labelMappingFile")

    def source_files(self) -> list[Path]:
        return [self._mapping] if self._mapping else []

    @property
    def count(self) -> int:
        return max(self._declared, len(self._listed))

    @cached_property
    def _listed(self) -> Array:
        if not self._mapping:
            return np.empty(0)
        labels: dict[float, str] = {}
        for label in read_label_mapping(self._mapping, self._named_at):
            number = to_number(encode(label), self._dtype)
            if number is None or labels.setdefault(float(self._dtype.type(number)), label) != label:
                problem = (
                    f"found {quoted(label)}; expected a different number on each line, since the labels are numbers."
                )
                raise CntkError(problem, Location(str(self._mapping)))
        return np.array(list(labels))

    def one_hot(self, samples: Samples) -> Samples:
        """Returns the classes of a dense column of numbers."""
        numbers = np.asarray(samples.rows, np.float64).ravel()
        bits = np.finfo(self._dtype).nmant + 1
        if (largest := np.abs(numbers).max()) >= 2**bits:
            problem = f"found a label of about {largest:.0f}; expected less than 2^{bits} in {self._dtype}."
            hint = " Set precision=double." if self._dtype == np.float32 else ""
            raise CntkError(problem + hint, Location(str(samples.path)))
        if self._mapping:
            order = self._listed.argsort()
            classes = order[self._listed[order].searchsorted(numbers).clip(0, len(order) - 1)]
            is_known, expected = self._listed[classes] == numbers, f"one from {self._mapping}."
        else:
            classes = numbers - self._first
            is_known = (classes >= 0) & (classes < self._declared) & (classes == np.floor(classes))
            last = self._first + self._declared - 1
            expected = f"{self._first} to {last}. A labelMappingFile can list other numbers."
        if not is_known.all():
            row = int(is_known.argmin())
            problem = f"found the label {numbers[row]:g} in sample {row + 1}; expected {expected}"
            raise CntkError(problem, Location(str(samples.path)))
        return Samples(classes.astype(INDEX), samples.path, OneHot(self.count, self._dtype))


def class_numbers(config: Section, dtype: DType, first: int = 0) -> ClassNumbers | None:
    """Returns the classes that the config describes, or None if the labels stay numbers."""
    return (
        ClassNumbers(config, dtype, first) if config.has_own("labelDim") or config.has_own("labelMappingFile") else None
    )
