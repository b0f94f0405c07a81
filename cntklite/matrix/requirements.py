"""Conditions that a node sets for its data. Most can only be checked by running the Program."""

from collections.abc import Callable, Mapping

import numpy as np

from cntklite.core.errors import CntkError
from cntklite.core.types import Array, DType, exact_integer_limit
from cntklite.matrix import ops
from cntklite.matrix.tensor import Tensor


class Requirement:
    """A check that raises the error for the first problem that has been counted."""

    def __init__(self, problems: list[str], error: Callable[[str], CntkError]) -> None:
        self.problems, self.error = problems, error
        self.violations: Array = np.zeros(len(problems))  # how many of each the last run found

    def __call__(self) -> None:
        if np.count_nonzero(self.violations):
            first = int(np.flatnonzero(self.violations)[0])
            problem = self.problems[first].replace("{count}", str(int(self.violations[first])))
            self.violations[:] = 0
            raise self.error(problem)


def forbid(error: Callable[[str], CntkError], cases: Mapping[str, Tensor]) -> None:
    """A run ends in the first problem whose tensor has a 1 anywhere. `{count}` in its text is how many it has.

    A GPU may run a few more minibatches first, but gives out nothing that they computed.
    """
    requirement = Requirement(list(cases), error)
    program = next(iter(cases.values())).program
    for index, found in enumerate(cases.values()):
        ops.tally(program, requirement.violations, index, found)
    program.checks.append(requirement)


def require_exact_positions(error: Callable[[str], CntkError], classes: int, dtype: DType) -> None:
    """Refuses more classes than the precision can number. Positions are held as numbers like any other."""
    if classes > (limit := exact_integer_limit(dtype)):
        raise error(f"it has {classes} classes, but this precision can tell only {limit} apart. Use precision=double.")
