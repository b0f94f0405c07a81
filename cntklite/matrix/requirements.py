"""Conditions on a minibatch that only running the Program can check."""

from collections.abc import Callable, Mapping
from typing import NamedTuple

import numpy as np

from cntklite.core.errors import CntkError
from cntklite.core.types import Array
from cntklite.matrix import ops
from cntklite.matrix.tensor import Tensor


class Requirement(NamedTuple):
    problems: list[str]
    violations: Array  # how many of each the last run found
    error: Callable[[str], CntkError]

    def check(self) -> None:
        if self.violations.any():
            first = int(np.flatnonzero(self.violations)[0])
            problem = self.problems[first].format(count=int(self.violations[first]))
            self.violations[:] = 0
            raise self.error(problem)


def forbid(error: Callable[[str], CntkError], cases: Mapping[str, Tensor]) -> None:
    """A run ends in the first problem whose tensor has a 1 anywhere. `{count}` in its text is how many it has.

    On a GPU, each run then waits for its result.
    """
    requirement = Requirement(list(cases), np.zeros(len(cases)), error)
    program = next(iter(cases.values())).program
    for index, found in enumerate(cases.values()):
        ops.tally(program, requirement.violations, index, found)
    program.checks.append(requirement.check)
