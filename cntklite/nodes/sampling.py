"""Nodes that draw random numbers."""

import math
import zlib
from collections.abc import Mapping, Sequence
from functools import cached_property

import numpy as np

from cntklite.core.binary import BinaryReader, BinaryWriter
from cntklite.core.errors import CntkError
from cntklite.core.layout import MBLayout
from cntklite.core.random import MersenneTwister64
from cntklite.core.resident import Resident
from cntklite.core.shape import TensorShape, describe
from cntklite.core.types import Array
from cntklite.matrix import ops
from cntklite.matrix.program import Program, Result
from cntklite.matrix.requirements import forbid, require_exact_positions
from cntklite.matrix.tensor import Tensor
from cntklite.nodes.node import ComputationNode, register
from cntklite.nodes.settings import BOOLEAN, FLOAT64, SHAPE, Setting, choice, integer

MAX_DRAWS = 2**24  # for one set of distinct classes
_TRIALS = 10  # the sets that CNTK draws to estimate how many draws one takes
_SEED = integer("Q", 0, 2**64 - 1)
_BAD_WEIGHTS = "its weights must be finite numbers from 0, and not all 0."


class RandomNode(ComputationNode):
    """A node with a generator of its own, which moves on with every minibatch. Training reseeds it for each epoch."""

    rng_seed = Setting("rngSeed", _SEED, 0, since=16)
    rng_offset = Setting("rngOffset", _SEED, 0, since=16)

    @property
    def first_seed(self) -> int:
        """Nodes without a seed take one from their names, so that they do not all draw the same numbers.

        CNTK skips `rngOffset` numbers. Another seed avoids those too, and takes no time.
        """
        return (self.rng_seed or zlib.crc32(self.name.encode(errors="replace"))) + self.rng_offset

    @cached_property
    def generator(self) -> Resident:
        return Resident(MersenneTwister64.seeded(self.first_seed).state)

    def reseed(self, seed: int) -> None:
        self.generator.array[:] = MersenneTwister64.seeded(seed).state

    def BackpropTo(self, index: int, gradient: Tensor, inputs: Sequence[Tensor], output: Tensor) -> Tensor | None:
        return None


@register
class RandomDistribution(RandomNode):
    """Fresh random numbers for each minibatch, of the given `shape`, or like an input in shape and dynamic axis.

    They are `location` plus `scale` times a standard uniform, normal or gumbel number. With bernoulli they are 1 with
    the probability `location`, and otherwise 0.
    """

    optional_inputs = 1
    distribution = Setting("distribution", choice(["uniform", "normal", "gumbel", "bernoulli"]), "uniform")
    shift = Setting("location", FLOAT64, 0.0)
    scale = Setting("scale", FLOAT64, 1.0)
    declared_shape = Setting("shape", SHAPE, (0,))

    def Validate(self, final: bool) -> None:
        self.axis, self.shape = self.axis_of_inputs(), self.inputs[0].shape if self.inputs else self.declared_shape
        if self.inputs and self.declared_shape != (0,):
            raise self.error(f"it has both an input and the shape {describe(self.declared_shape)}; expected one.")
        if self.distribution == "bernoulli" and not 0 <= self.shift <= 1:
            raise self.error(f"location is {self.shift:g}; expected a probability, from 0 to 1.")

    def _uniform(self, program: Program, shape: TensorShape) -> Tensor:
        return ops.uniform(program.constant(0).expand(shape, self.axis), self.generator)

    def _standard(self, program: Program) -> Tensor:
        if self.distribution == "normal":  # by the Box-Muller transform
            pairs = self._uniform(program, (2, math.prod(self.shape)))
            radius = ops.apply("sqrt", -2 * ops.apply("log", pairs.slice(0, 0, 1)))
            return (radius * ops.apply("cos", math.tau * pairs.slice(0, 1, 2))).reshape(self.shape)
        drawn = self._uniform(program, self.shape)
        if self.distribution == "gumbel":
            margin = float(np.finfo(program.dtype).epsneg)  # 0 and 1 would give infinities
            return -ops.apply("log", -ops.apply("log", ops.apply("clip", 1 - drawn, margin, 1 - margin)))
        return drawn

    def ForwardProp(self, program: Program, inputs: Sequence[Tensor]) -> Tensor:
        if self.distribution == "bernoulli":
            return self._standard(program) > 1 - self.shift
        return self._standard(program) * self.scale + self.shift


class ClassSampler(RandomNode):
    """A node about a set of classes, each drawn with a probability in proportion to its weight."""

    input_names = ("weights",)
    set_size = Setting("sizeOfSampledSet", integer("Q", 1, MAX_DRAWS))
    allows_duplicates = Setting("allowDuplicates", BOOLEAN, False)

    @property
    def classes(self) -> int:
        return math.prod(self.inputs[0].shape)

    def check_weights(self) -> None:
        (weights,) = self.inputs
        if weights.axis or weights.shape[:1] != (self.classes,):
            raise self.error(f"its weights are {self.describe_all([weights])}; expected one vector for all samples.")
        if not self.allows_duplicates and self.set_size > self.classes:
            raise self.error(f"it cannot draw {self.set_size} distinct classes out of {self.classes}.")

    def draw_set(self, weights: Array, generator: MersenneTwister64) -> tuple[Array, int]:
        """The classes, and how many draws it took to find them."""
        bounds = np.cumsum(weights, dtype=np.float64)
        if not ((weights >= 0).all() and 0 < bounds[-1] < math.inf):
            raise CntkError(_BAD_WEIGHTS)
        if self.allows_duplicates:
            return bounds.searchsorted(generator.uniform(self.set_size) * bounds[-1]), self.set_size
        if (possible := np.count_nonzero(weights)) < self.set_size:
            raise CntkError(f"it cannot draw {self.set_size} distinct classes: only {possible} have a weight above 0.")
        attempts = self.set_size
        while attempts <= MAX_DRAWS:
            drawn = bounds.searchsorted(MersenneTwister64(generator.state.copy()).uniform(attempts) * bounds[-1])
            firsts = np.sort(np.unique(drawn, return_index=True)[1])[: self.set_size]
            if len(firsts) == self.set_size:
                used = int(firsts[-1]) + 1
                generator.words(used)
                return drawn[firsts], used
            attempts *= 4
        raise CntkError(f"its weights are too uneven to find {self.set_size} distinct classes; allow duplicates.")

    def Save(self, writer: BinaryWriter) -> None:
        writer.number("?", self.allows_duplicates)
        writer.number("Q", self.set_size, self.rng_seed, self.rng_offset)

    def Load(self, reader: BinaryReader, version: int) -> None:
        self.configure(allowDuplicates=reader.number("?"), sizeOfSampledSet=reader.number("Q"))
        if version >= 16:
            self.configure(rngSeed=reader.number("Q"), rngOffset=reader.number("Q"))


@register
class RandomSample(ClassSampler):
    """A sparse matrix with a one-hot column for each of `sizeOfSampledSet` classes, drawn anew for each minibatch.

    A class's chance is in proportion to its weight. Unless `allowDuplicates`, no class comes twice.
    """

    @property
    def is_sparse(self) -> bool:
        return True

    def Validate(self, final: bool) -> None:
        self.shape = (self.classes, self.set_size)
        if final:
            self.check_weights()

    def _drawn(self, layouts: Mapping[str, MBLayout], weights: Array) -> list[Array]:
        return [self.draw_set(weights.ravel(), MersenneTwister64(self.generator.array))[0]]

    def ForwardProp(self, program: Program, inputs: Sequence[Tensor]) -> Tensor:
        require_exact_positions(self.error, self.classes, program.dtype)
        (drawn,) = program.on_host(self, inputs, [Result((self.set_size,), None)], self._drawn)
        return ops.one_hot(drawn, self.classes, 0)


@register
class RandomSampleInclusionFrequency(ClassSampler):
    """For each class, how often to expect it in a RandomSample with the same weights and settings.

    Unless `allowDuplicates` this is an estimate, from the draws that ten such sets take.
    """

    def _start(self, name: str) -> None:
        super()._start(name)
        self._estimate: tuple[Array, Array] | None = None  # the last weights, and their frequencies

    def Validate(self, final: bool) -> None:
        self.shape = (self.classes, 1)
        if final:
            self.check_weights()

    def _estimated(self, layouts: Mapping[str, MBLayout], weights: Array) -> list[Array]:
        weights, estimate = weights.ravel(), self._estimate
        if estimate is None or not np.array_equal(weights, estimate[0]):
            generator = MersenneTwister64.seeded(self.first_seed)
            draws = sum(self.draw_set(weights, generator)[1] for _ in range(_TRIALS)) / _TRIALS
            with np.errstate(divide="ignore"):  # where one class has all the weight
                frequencies = -np.expm1(draws * np.log1p(-weights / weights.sum(dtype=np.float64)))
            estimate = self._estimate = weights.copy(), frequencies
        return [estimate[1]]

    def ForwardProp(self, program: Program, inputs: Sequence[Tensor]) -> Tensor:
        if not self.allows_duplicates:
            return program.on_host(self, inputs, [Result(self.shape, None)], self._estimated)[0]
        weights = inputs[0].reshape(self.shape)
        shares = weights / ops.total(weights)
        forbid(self.error, {_BAD_WEIGHTS: ops.select(shares >= 0, weights < 0, 1)})  # 0 / 0 and inf / inf are NaN
        return shares * self.set_size
