"""AutoAdjust: after the schedule has run out, the learning rate follows the criterion."""

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

from cntklite.nodes.node import ComputationNode
from cntklite.training.criteria import EpochFigures, as_cost
from cntklite.training.options import Adjustment, EpochSettings, SGDOptions
from cntklite.training.storage.checkpoints import TrainingState

_SMALLEST_RATE = 1e-12


class Verdict(NamedTuple):
    """What AutoAdjust has decided after an epoch."""

    epochs_undone: int = 0
    change: str = ""  # of the rate, in the log's words
    ending: str = ""  # the log's line, if training is over


def followed_cost(adjustment: Adjustment, nodes: Sequence[ComputationNode], figures: EpochFigures) -> float:
    """Returns the figure that the rate follows, as a number that is lower for a better model."""
    followed = figures.validation if figures.validation and adjustment.follows_validation else figures.training
    node = nodes[1] if adjustment.follows_evaluation and len(nodes) > 1 else nodes[0]
    return as_cost(followed[node.name].mean, node)


def settings_for(options: SGDOptions, progress: TrainingState, epoch: int) -> EpochSettings:
    """Returns an epoch's settings. One that is repeated takes the reduced rate, even if the schedule covers it."""
    settings = options.for_epoch(epoch)
    is_scheduled = progress.last_undone_epoch < epoch < options.scheduled_epochs
    if is_scheduled or options.adjustment is None or progress.adjusted_rate is None:
        return settings
    return replace(settings, learning_rate=progress.adjusted_rate)


def note_choice(options: SGDOptions, progress: TrainingState, epoch: int, settings: EpochSettings) -> None:
    """Remembers the rate and the size that an epoch was trained with, since later searches start from them."""
    progress.minibatch_size = settings.minibatch_size
    if options.search and options.search.seeks_rate and epoch >= options.scheduled_epochs:
        progress.found_rates = [*progress.found_rates, settings.learning_rate][-options.search.remembered_rates :]


def may_roll_back(options: SGDOptions, epoch: int) -> bool:
    """Whether this epoch is undone if it turns out badly. At the same rate, it would turn out the same for ever."""
    adjustment = options.adjustment
    if adjustment is None or not adjustment.loads_best_model or adjustment.decrease_factor == 1:
        return False
    return epoch >= options.scheduled_epochs and (epoch + 1) % adjustment.interval == 0


def judge(options: SGDOptions, progress: TrainingState, epoch: int, rate: float, criterion: float) -> Verdict:
    """Enters an epoch into `progress`, which then has the rate for the next."""
    adjustment = options.adjustment
    assert adjustment is not None
    progress.adjusted_rate = rate
    progress.recent_criteria.append(criterion if math.isfinite(criterion) else math.nan)
    if (epoch + 1) % adjustment.interval:
        return Verdict()
    previous, mean = progress.previous_criterion, sum(progress.recent_criteria) / len(progress.recent_criteria)
    progress.recent_criteria = []
    rolls_back = not mean <= previous and may_roll_back(options, epoch)
    if rolls_back:
        progress.last_undone_epoch = epoch
    elif not math.isnan(mean):
        progress.previous_criterion = mean
    if epoch < options.scheduled_epochs or not adjustment.is_after_epoch:
        return Verdict()

    undone = adjustment.interval if rolls_back else 0
    gain, is_comparable = previous - mean, math.isfinite(previous)
    has_stalled = rolls_back or math.isnan(mean) or (is_comparable and gain <= adjustment.reduce_below * abs(previous))
    if adjustment.keeps_reducing:
        if has_stalled and progress.has_stalled:
            return Verdict(undone, ending="Finished training and saved final model")
        has_stalled = progress.has_stalled = has_stalled or progress.has_stalled
    if has_stalled:
        rate = progress.adjusted_rate = rate * adjustment.decrease_factor
        ending = f"learnRate per sample is reduced to {rate:.8g} which is below 1e-12. stop training."
        return Verdict(undone, "reduced", ending if rate < _SMALLEST_RATE else "")
    if is_comparable and gain > adjustment.increase_above * abs(previous) and not adjustment.keeps_reducing:
        progress.adjusted_rate = rate * adjustment.increase_factor
        return Verdict(change="increased")
    return Verdict()
