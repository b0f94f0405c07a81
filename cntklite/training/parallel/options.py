"""The ParallelTrain section."""

import math
from dataclasses import dataclass

from cntklite.config.section import Section
from cntklite.core.errors import CntkError
from cntklite.training.options import has_parallel_section

_METHODS = ("DataParallelSGD", "ModelAveragingSGD", "BlockMomentumSGD", "DataParallelASGD", "None")
_PER_RANK_KEYS = ("blockSizePerWorker", "syncPeriod", "syncFrequencyInFrames")


@dataclass(frozen=True)
class GradientSummation:
    bits: tuple[int, ...]  # a schedule
    splits_at_zero: bool  # with one bit; otherwise at the mean


@dataclass(frozen=True)
class BufferedSummation(GradientSummation):
    """Each sum is applied one minibatch late."""

    delay: int = 1  # a partial epoch records only the fields, and must not go on without its held sums


@dataclass(frozen=True)
class ModelAveraging:
    block_size: int  # in samples of all ranks together


@dataclass(frozen=True)
class BlockMomentum:
    block_size: int
    momentum: float  # per block
    learning_rate: float
    nesterov: bool
    resets_learner: bool


@dataclass(frozen=True)
class ParallelOptions:
    method: GradientSummation | ModelAveraging | BlockMomentum | None
    first_epoch: int  # from 0; before it, the main rank trains alone


def parallel_options(sgd: Section, rank_count: int, full_bits: int) -> ParallelOptions:
    config = sgd.section("ParallelTrain") if has_parallel_section(sgd) else Section.of_values({}, sgd.location, "", sgd)
    name = config.choice("parallelizationMethod", _METHODS, _METHODS[0])
    config.ignore(*_METHODS, "distributedMBReading", "syncPerfStats")
    method: GradientSummation | ModelAveraging | BlockMomentum | None = None
    if name == "DataParallelASGD":
        raise config.unsupported("parallelizationMethod", name)
    if name == "DataParallelSGD":
        method = _gradient_summation(config.section(name, required=False), full_bits)
    elif name == "ModelAveragingSGD":
        method = ModelAveraging(_block_size(config.section(name, required=False), 40_000, rank_count))
    elif name == "BlockMomentumSGD":
        method = _block_momentum(config.section(name, required=False), rank_count)
    first_epoch = config.integer("parallelizationStartEpoch", 1, lowest=1) - 1
    return ParallelOptions(method, first_epoch)


def _gradient_summation(config: Section, full_bits: int) -> GradientSummation:
    bits = config.integers("gradientBits", [full_bits], lowest=1)
    if wrong := next((count for count in bits if 64 % count), 0):
        raise config.error("gradientBits", f"gradientBits is {wrong}; expected 1, 2, 4, 8, 16, 32 or 64.")
    kind = BufferedSummation if config.boolean("useBufferedAsyncGradientAggregation", False) else GradientSummation
    return kind(tuple(bits), config.boolean("useZeroThresholdFor1BitQuantization", True))


def _only_one_of(config: Section, *keys: str) -> str:
    given = [key for key in keys if config.has(key)]
    if len(given) > 1:
        raise CntkError(f"found both {given[0]} and {given[1]}; expected one of them.", config.where(given[1]))
    return given[0] if given else keys[0]


def _block_size(config: Section, usual_per_rank: int, rank_count: int) -> int:
    key = _only_one_of(config, *_PER_RANK_KEYS, "blockSize")
    return config.integer(key, usual_per_rank, lowest=1) * (rank_count if key in _PER_RANK_KEYS else 1)


def _block_momentum(config: Section, rank_count: int) -> BlockMomentum:
    size = _block_size(config, 120_000, rank_count)
    key = _only_one_of(config, "blockMomentumPerSync", "blockMomentumAsTimeConstant")
    if key == "blockMomentumPerSync":
        momentum = config.number(key, 1 - 1 / rank_count)
    else:
        momentum = math.exp(-size / time_constant) if (time_constant := config.number(key)) else 0
    if momentum >= 1:
        raise config.error(key, f"the block momentum is {momentum:g}; expected less than 1.")
    switches = (config.boolean(key, True) for key in ("useNesterovMomentum", "resetSGDMomentum"))
    return BlockMomentum(size, momentum, config.number("blockLearningRate", 1), *switches)
