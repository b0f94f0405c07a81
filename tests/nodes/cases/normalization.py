"""Frozen, so that evaluation computes the function whose gradient is taken. test_normalization.py trains it."""

import math

from tests.nodes.cases.makers import normal, positive


def frozen(case, node):
    shape, spatial = case.shape(), case.pick(False, True)
    channels = (shape[-1] if spatial else math.prod(shape), 1)
    learned = [case.input(shape), case.parameter(channels), case.parameter(channels)]
    running = [case.parameter(channels, values, gradient=False) for values in (normal, positive)]
    count = case.parameter((1,), lambda rng, shape: rng.integers(1, 99, shape), gradient=False)
    made = node(*learned, *running, count, spatial=spatial, epsilon=case.pick(1e-5, 0.5))
    made.freeze()
    return made


CASES = {"BatchNormalization": frozen}
