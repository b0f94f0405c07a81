"""The column that a model predicts."""

import math
import re
from dataclasses import dataclass, field
from functools import cached_property
from typing import Literal

import numpy as np

from cntklite.core.types import Array
from cntklite.preprocessing.cells import MISSING, Distinct, folded
from cntklite.preprocessing.vocabulary import Vocabulary, tally

Task = Literal["classification", "regression", "ranking"]

MAX_CLASSES = 10_000
NO_CLASS, UNKNOWN_CLASS = -1, -2


def class_names(labels: Distinct) -> list[str]:
    """The classes that the rows have. Numbers come first, by their size."""
    # Among codes such as EU and AS, NA is one more.
    has_codes = all(re.fullmatch(r"([A-Z]{2,5})?", text.strip()) for text in labels.texts)
    has_codes = has_codes and not {"TRUE", "YES", "NO"} & set(labels.texts)
    names = tally(labels, MISSING - {"na"} if has_codes else MISSING).keys() - {""}
    return sorted(names, key=lambda name: (float(name) if re.fullmatch(r"-?\d+(\.\d*)?", name) else math.inf, name))


@dataclass(frozen=True)
class Target:
    name: str
    task: Task
    classes: list[str] = field(default_factory=list)
    most_common: int = 0  # of the classes
    mean: float = 0  # a regression learns the label less its mean, and divided by its deviation
    deviation: float = 1
    unit: str = ""
    query: str = ""  # the column that groups the rows of a ranking

    @cached_property
    def _vocabulary(self) -> Vocabulary:
        return Vocabulary(self.classes)

    def class_numbers(self, labels: Distinct) -> Array:
        """Each row's class, NO_CLASS for a gap, and UNKNOWN_CLASS for one that training did not have."""
        places = ((self._vocabulary.find(text), text) for text in labels.texts)
        numbers = [
            place if place >= 0 else NO_CLASS if folded(text) in MISSING else UNKNOWN_CLASS for place, text in places
        ]
        return labels.spread(numbers, int)

    def typed_classes(self) -> Array:
        """The classes as a program would hold them: integers, booleans or texts."""
        if all(re.fullmatch(r"-?(0|[1-9]\d{0,14})(\.0+)?", name) for name in self.classes):
            return np.array([int(float(name)) for name in self.classes])
        if [name.lower() for name in self.classes] == ["false", "true"]:
            return np.array([False, True])
        return np.array(self.classes, object)
