"""Reads the SGD section of a config."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import NamedTuple, TypeVar

import numpy as np

from cntklite import formats
from cntklite.config.section import Section
from cntklite.core.errors import CntkError, Location
from cntklite.training.learners.rules import RULES, Momentum, Rule, read_fraction
from cntklite.training.origin.record import read_record
from cntklite.training.subminibatches import Splitting

T = TypeVar("T")

# These cannot change a result: they tune CNTK's memory use or diagnostics, or belong to features that are refused.
_WITHOUT_EFFECT = (
    "executionEngine", "maxTempMemSizeInSamplesForCNN", "numMBsToCUDAProfile", "packThresholdSizeInKB",
    "sigFigs",  # unless gradientcheck is true
    "tensorBoardNumMBsToLogResult",  # unless there is a tensorBoardLogDir
    "ParallelTrain",  # unless parallelTrain is true
    "adaptationRegType", "adaptationRegWeight",  # unless the action is adapt
    "traceNodeNamesReal", "traceNodeNamesCategory", "traceNodeNamesSparse",  # unless there is something to train
    "truncated",  # the reader's option of this name decides
)  # fmt: skip
# These are not read while AutoAdjust is switched off.
_AUTO_ADJUST_OPTIONS = (
    "learnRateAdjustInterval", "reduceLearnRateIfImproveLessThan", "increaseLearnRateIfImproveMoreThan",
    "learnRateDecreaseFactor", "learnRateIncreaseFactor", "continueReduce", "loadBestModel",
    "useCVSetControlLRIfCVExists", "useEvalCriterionControlLR", "numSamples4Search", "numMiniBatch4LRSearch",
    "numPrevLearnRates", "numBestSearchEpoch", "minibatchSizeTuningFrequency", "minibatchSizeTuningMax",
    "minibatchSearchCriterionErrorMargin",
)  # fmt: skip
_SEARCHED_MINIBATCHES = 500


def at_epoch(schedule: Sequence[T], epoch: int) -> T:
    """Returns a schedule's item for an epoch. The last item repeats for ever."""
    return schedule[min(epoch, len(schedule) - 1)]


@dataclass(frozen=True)
class EpochSettings:
    minibatch_size: int
    learning_rate: float  # per sample
    momentum: float  # per sample
    dropout_rate: float | None  # None leaves each Dropout node its own
    normalization_time_constant: float | None = None  # for every BatchNormalization node, if set
    blend_time_constant: float | None = None


@dataclass(frozen=True)
class UpdateRule:
    """How a gradient changes the weights, in all epochs. The penalties and the threshold are per sample."""

    kind: str = "None"  # gradUpdateType
    rule: Rule = field(default_factory=lambda: Momentum(Section.of_values({}, Location(""))))
    uses_momentum: bool = True
    l1_weight: float = 0
    l2_weight: float = 0
    weight_decay: float = 0
    regularises_normalization: bool = True  # whether those three reach the scale and bias of BatchNormalization
    clipping_threshold: float = math.inf
    clips_elements: bool = True  # rather than the gradient's norm
    noise_deviation: float = 0
    averaging_time_constant: float = 0  # in samples; 0 means that the weights are not averaged
    splitting: Splitting = field(default_factory=Splitting)

    def describe(self) -> dict[str, object]:
        """Returns all the options as plain values, so that two runs can be compared."""
        return vars(self) | {"rule": vars(self.rule)}


@dataclass(frozen=True)
class Adjustment:
    """How the learning rate follows the criterion. Improvements are relative."""

    interval: int  # in epochs
    reduce_below: float
    increase_above: float
    decrease_factor: float
    increase_factor: float
    keeps_reducing: bool
    loads_best_model: bool
    follows_validation: bool  # if there is any, rather than training
    follows_evaluation: bool  # the first evaluation node if there is one, rather than the criterion
    is_after_epoch: bool = True  # otherwise the rate is sought before each epoch, and the criterion only noted


class SearchOptions(NamedTuple):
    """How the rate and the minibatch size are sought, by training on the start of an epoch."""

    seeks_rate: bool
    seeks_size: bool
    samples: list[int]  # a schedule
    remembered_rates: int
    thorough_epochs: int  # in which the best rate is sought, rather than the highest that will do
    size_interval: int  # in epochs
    largest_size: int
    size_margin: float  # by which a larger size may make the criterion worse, relatively


class EarlyStopping(NamedTuple):
    patience: int  # in epochs
    least_improvement: float  # relative
    node_name: str
    keeps_best: bool  # whether the best epoch's model is the final one even if the run reaches maxEpochs


class SGDOptions:
    """All the options of an SGD section. Making one checks them."""

    def __init__(self, config: Section) -> None:
        self.model_path: Path = config.path("modelPath")
        self._epochs_model = config.path("maxEpochsFrom") if config.text("maxEpochsFrom", "") else None
        if self._epochs_model and config.has_own("maxEpochs") and config.has_own("maxEpochsFrom"):
            raise config.error("maxEpochsFrom", "found both maxEpochs and maxEpochsFrom; expected one of them.")
        self._max_epochs = config.integer("maxEpochs", 0 if self._epochs_model else None)
        self._config = config
        self.epoch_size = config.integer("epochSize", 0)
        self.minimum_rate = config.number("minLearningRatePerSample", float(np.float32(1e-9)))
        self.keeps_checkpoints = config.boolean("keepCheckPointFiles", False)
        self.keeps_epoch_models = config.boolean("keepEpochModels", True)
        self.saves_best_models = config.boolean("saveBestModelPerCriterion", False)
        self.precomputes_on_all_data = config.boolean("useAllDataForPreComputedNode", True)
        self.criterion_name = config.text("trainCriterionNodeName", "")
        self.evaluation_name = config.text("evalCriterionNodeName", "")
        self.trace_level = config.integer("traceLevel", 0)
        self.report_interval = config.integer("numMBsToShowResult", 10)
        self.first_reports = config.integer("firstMBsToShowResult", 0)
        self.checked_digits = config.number("sigFigs", 6) if config.boolean("gradientcheck", False) else None
        self._minibatch_sizes = config.integers("minibatchSize", [256], lowest=1)
        self.truncated_slots = [1]  # the reader's, by epoch, where minibatchSize counts only the steps
        self._dropout_rates = config.numbers("dropoutRate", [], below=1)
        self._time_constants = [
            _time_constants(config, "batchNormalizationTimeConstant"),
            config.numbers("batchNormalizationBlendTimeConstant", [0.0]),
        ]

        self._momentum_key, self._momenta = _one_schedule_of(
            config, {"momentumPerMB": 1, "momentumPerSample": 1, "momentumAsTimeConstant": math.inf}
        ) or ("momentumPerMB", [0.9])
        self.rule = _update_rule(config, uses_momentum=any(self._momenta))
        self.adjustment, self.search = _auto_adjust(config.section("AutoAdjust", required=False), self._minibatch_sizes)
        self.early_stopping = _early_stopping(config.section("EarlyStopping")) if config.has("EarlyStopping") else None
        rates = _one_schedule_of(config, dict.fromkeys(["learningRatesPerSample", "learningRatesPerMB"], 1e38))
        config.ignore(*_WITHOUT_EFFECT)
        if rates is None and not (self.search and self.search.seeks_rate):
            raise CntkError("SGD needs learningRatesPerSample or learningRatesPerMB.", config.location)
        self._rate_key, self._rates = rates or ("learningRatesPerMB", [0.5])  # which only the search's sizes go by
        self.scheduled_epochs, self.scheduled_sizes = len(self._rates) if rates else 0, len(self._minibatch_sizes)

    @cached_property
    def max_epochs(self) -> int:
        """The number of epochs. With maxEpochsFrom it comes from a model, which need not exist until it is read."""
        if self._epochs_model is None:
            return self._max_epochs
        stored = formats.load(self._epochs_model, self._config.where("maxEpochsFrom"))
        if record := read_record(stored.records, self._epochs_model):
            return record.epochs
        problem = (
            f"the model '{self._epochs_model}' does not record how many epochs it was trained for. Give maxEpochs."
        )
        raise self._config.error("maxEpochsFrom", problem)

    @property
    def follows_validation(self) -> bool:
        """Whether the figures of a cvReader would decide anything."""
        steers_rate = self.adjustment is not None and self.adjustment.follows_validation
        return steers_rate or self.early_stopping is not None or self.saves_best_models

    def for_epoch(self, epoch: int) -> EpochSettings:
        """Returns an epoch's scheduled settings. CNTK holds them as float32, and that rounding shows in its logs."""
        size = at_epoch(self._minibatch_sizes, epoch)
        samples = size * at_epoch(self.truncated_slots, epoch) if size > 1 else size
        rate = np.float32(at_epoch(self._rates, epoch))
        momentum = at_epoch(self._momenta, epoch)
        if self._momentum_key == "momentumAsTimeConstant":
            momentum = math.exp(-1 / float(np.float32(momentum))) if np.float32(momentum) else 0
        return EpochSettings(
            size,
            float(rate / np.float32(samples) if self._rate_key == "learningRatesPerMB" else rate),
            float(np.float32(momentum)) ** (1 / samples if self._momentum_key == "momentumPerMB" else 1),
            at_epoch(self._dropout_rates, epoch) if self._dropout_rates else None,
            *(_time_constant_at(schedule, epoch) for schedule in self._time_constants),
        )


def has_parallel_section(config: Section) -> bool:
    """Keys ignore case, so the switch parallelTrain and the section ParallelTrain differ only in their values."""
    return config.has("ParallelTrain") and config.source("ParallelTrain").text.startswith(("[", "{", "("))


def is_parallel(root: Section, default: bool) -> bool:
    return default if has_parallel_section(root) else root.boolean("parallelTrain", default)


def _one_schedule_of(config: Section, limits: dict[str, float]) -> tuple[str, list[float]] | None:
    given = [(key, values) for key, limit in limits.items() if (values := config.numbers(key, [], below=limit))]
    if len(given) > 1:
        raise config.error(given[1][0], f"found both {given[0][0]} and {given[1][0]}; expected one of them.")
    return given[0] if given else None


def _time_constants(config: Section, key: str) -> list[float]:
    """Reads a schedule whose items may be negative. Such a time constant asks for the mean of all samples."""
    items = config.texts(key, ["0"])
    parsed = {
        item: Section.of_values({key: item}, config.where(key)).number(key, lowest=-math.inf) for item in {*items}
    }
    return [parsed[item] for item in items]


def _time_constant_at(schedule: Sequence[float], epoch: int) -> float | None:
    """Returns an epoch's time constant, or None before the first item that is not 0: the nodes' own hold then."""
    return at_epoch(schedule, epoch) if any(schedule[: epoch + 1]) else None


def _named(config: Section, key: str, names: Sequence[str], aliases: Mapping[str, str]) -> str:
    """Reads a choice among the names, by default the first. `aliases` has CNTK's other spellings of them."""
    return aliases.get(config.text(key, "").lower()) or config.choice(key, names, names[0])


def _update_rule(config: Section, *, uses_momentum: bool) -> UpdateRule:
    kind = _named(config, "gradUpdateType", list(RULES), dict.fromkeys(["", "normal", "simple", "false"], "None"))
    if config.boolean("useAdagrad", False):
        kind = "AdaGrad"
    return UpdateRule(
        kind,
        RULES[kind](config),
        uses_momentum=uses_momentum,
        l1_weight=config.number("L1RegWeight", 0),
        l2_weight=config.number("L2RegWeight", 0),
        weight_decay=config.number("weightDecay", 0),
        regularises_normalization=not config.boolean("disableRegInBatchNormalization", False),
        clipping_threshold=config.number("clippingThresholdPerSample", math.inf),
        clips_elements=config.boolean("gradientClippingWithTruncation", True),
        noise_deviation=config.number("gaussianNoiseInjectStd", 0),
        averaging_time_constant=config.number("weightAveragingTimeConstant", 0),
        splitting=Splitting.of(config),
    )


def _auto_adjust(config: Section, sizes: list[int]) -> tuple[Adjustment | None, SearchOptions | None]:
    """Reads the AutoAdjust section. Each of its two parts is None unless it is switched on."""
    aliases = (
        dict.fromkeys(["", "false", "normal", "simple"], "None")
        | dict.fromkeys(["after", "afterepoch"], "adjustAfterEpoch")
        | dict.fromkeys(["before", "beforeepoch"], "searchBeforeEpoch")
    )
    mode = _named(config, "autoAdjustLR", ["None", "adjustAfterEpoch", "searchBeforeEpoch"], aliases)
    seeks_size = config.boolean("autoAdjustMinibatch", False)
    if mode == "None" and not seeks_size:
        config.ignore(*_AUTO_ADJUST_OPTIONS)
        return None, None
    adjustment = _adjustment(config, is_after_epoch=mode == "adjustAfterEpoch")
    search = _search(config, sizes, seeks_rate=mode == "searchBeforeEpoch", seeks_size=seeks_size)
    return None if mode == "None" else adjustment, search if search.seeks_rate or seeks_size else None


def _search(config: Section, sizes: list[int], *, seeks_rate: bool, seeks_size: bool) -> SearchOptions:
    samples = config.integers("numSamples4Search", [_SEARCHED_MINIBATCHES * size for size in sizes], lowest=1)
    if counts := config.integers("numMiniBatch4LRSearch", [], lowest=1):
        samples = [count * at_epoch(sizes, epoch) for epoch, count in enumerate(counts)]
    return SearchOptions(
        seeks_rate,
        seeks_size,
        samples,
        remembered_rates=config.integer("numPrevLearnRates", 5, lowest=1),
        thorough_epochs=config.integer("numBestSearchEpoch", 1),
        size_interval=config.integer("minibatchSizeTuningFrequency", 1, lowest=1),
        largest_size=config.integer("minibatchSizeTuningMax", 1 << 20, lowest=1),
        size_margin=config.number("minibatchSearchCriterionErrorMargin", 1) / 100,
    )


def _early_stopping(config: Section) -> EarlyStopping:
    patience, name = config.integer("patience", 3, lowest=1), config.text("nodeName", "")
    return EarlyStopping(patience, read_fraction(config, "minImprovement", 0), name, config.boolean("keepBest", False))


def _adjustment(config: Section, *, is_after_epoch: bool) -> Adjustment:
    return Adjustment(
        interval=max(config.integer("learnRateAdjustInterval", 1), 1),
        reduce_below=config.number("reduceLearnRateIfImproveLessThan", 0, lowest=-math.inf),
        increase_above=config.number("increaseLearnRateIfImproveMoreThan", math.inf, lowest=-math.inf),
        decrease_factor=read_fraction(config, "learnRateDecreaseFactor", 0.618),
        increase_factor=config.number("learnRateIncreaseFactor", 1.382, lowest=1),
        keeps_reducing=config.boolean("continueReduce", False),
        loads_best_model=config.boolean("loadBestModel", True) and is_after_epoch,
        follows_validation=config.boolean("useCVSetControlLRIfCVExists", True),
        follows_evaluation=config.boolean("useEvalCriterionControlLR", False),
        is_after_epoch=is_after_epoch,
    )
