"""The sweep's networks, and the loop in which a contender serves sweep.py."""

import itertools
import json
import math
import sys
import time
from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np

CLASSES, INPUTS = 10, 101
RATE = 1e-7  # per sample. So low that the weights, and with them the work, stay as they are.
LEARNERS = ("sgd", "momentum", "nesterov", "adagrad", "rmsprop", "adam")
MAX_FLOPS = 6e10  # of one step, which keeps the sweep to minutes


class Case(NamedTuple):
    """Tanh layers and a linear one. They are dense, or convolutions that the mean over the image follows."""

    widths: tuple[int, ...]  # the input's, then each hidden layer's: units or channels
    minibatch: int
    precision: str
    learner: str = "momentum"
    kernel: int = 0
    side: int = 1
    stride: int = 1  # of the last convolution

    def __str__(self) -> str:
        image = f"conv {self.kernel}x{self.kernel}/{self.stride} on {self.side}x{self.side}" if self.kernel else "dense"
        return f"{image} {'-'.join(map(str, self.widths))} x {self.minibatch} {self.precision} {self.learner}"

    @property
    def strides(self) -> list[int]:
        return [1] * (len(self.widths) - 2) + [self.stride]

    @property
    def weight_shapes(self) -> list[tuple[int, ...]]:
        """As [output, input, ...]."""
        window = (self.kernel, self.kernel) if self.kernel else ()
        return [(maps, given, *window) for given, maps in itertools.pairwise(self.widths)] + [
            (CLASSES, self.widths[-1])
        ]

    @property
    def flops(self) -> float:
        weights = sum(map(math.prod, self.weight_shapes)) * (self.side / self.stride) ** 2
        return 6 * weights * self.minibatch * (2 if self.precision == "double" else 1)

    def data(self) -> tuple[list[np.ndarray], np.ndarray, np.ndarray]:
        """The weights, a minibatch and its class ids."""
        rng, dtype = np.random.default_rng(0), np.float32 if self.precision == "float" else np.float64
        weights = [
            (rng.random(shape, dtype) - 0.5) * (12 / math.prod(shape[1:])) ** 0.5 for shape in self.weight_shapes
        ]
        image = (self.side, self.side) if self.kernel else ()
        features = rng.random((self.minibatch, self.widths[0], *image), dtype) - 0.5
        return weights, features, rng.integers(CLASSES, size=self.minibatch)


def cases() -> Iterator[Case]:
    squares = [(INPUTS, width, width) for width in (10, 33, 129, 511, 1025, 4096)]
    images = [((3, 13, 21), 20, 1), ((1, 32, 64), 30, 2), ((48, 96, 96), 14, 1)]
    for precision in ("float", "double"):
        for widths, size in itertools.product([*squares, (4096, 10, 4096), (10, 4096, 10)], (1, 7, 64, 513, 4096)):
            yield Case(widths, size, precision)
        for learner, width, size in itertools.product(LEARNERS, (33, 1025), (1, 64)):
            if learner != "momentum":
                yield Case((INPUTS, width, width), size, precision, learner)
        for kernel, (widths, side, stride), size in itertools.product((1, 2, 3, 5, 7), images, (1, 32)):
            yield Case(widths, size, precision, "momentum", kernel, side, stride)


def serve(prepare: Callable[[Case], Callable[[], float]]) -> None:
    """Answers a case with its first step's mean loss, and a number of seconds with the steps per second."""
    for line in sys.stdin:
        request = json.loads(line)
        if isinstance(request, list):
            step = prepare(Case(*request))
            answer = step()
            step()
        else:
            count, start = 0, time.perf_counter()
            while (elapsed := time.perf_counter() - start) < request:
                step()
                count += 1
            answer = count / elapsed
        print(answer, flush=True)
