"""AutoAdjust's searches, which try learning rates and minibatch sizes on the start of an epoch."""

import math
from collections.abc import Callable, Iterator
from dataclasses import replace

from cntklite.system import progress as bars
from cntklite.system.interruption import Interruption
from cntklite.system.log import Log
from cntklite.training.criteria import format_briefly, format_figures
from cntklite.training.feed import Feed
from cntklite.training.options import EpochSettings, SGDOptions
from cntklite.training.storage.checkpoints import TrainingState
from cntklite.training.trainer import Trainer, overwrite

_STEP = 0.618
_LOWEST_RATE = 1e-30  # ends the search where minLearningRatePerSample is 0
_SIZE_UNIT = 64

Trial = Callable[[EpochSettings], float]  # gives the mean criterion, which is infinite if training diverges


def trial_for(trainer: Trainer, feed: Feed, epoch: int, samples: int, interruption: Interruption, log: Log) -> Trial:
    """Returns a function that trains on the start of an epoch, and then puts the model and the learner back."""

    def trial(settings: EpochSettings) -> float:
        trainer.start_epoch(epoch, settings)
        model, state = [array.copy() for array in trainer.model_arrays()], trainer.snapshot()
        with bars.task(f"Search for epoch {epoch + 1}", " samples") as bar:
            for is_interrupted in trainer.steps(feed, interruption):
                if is_interrupted:
                    interruption.stop_if_asked(f"before epoch {epoch + 1}")
                figures = trainer.sums.figures()
                criterion = figures[trainer.criterion.name]
                if criterion.samples > samples or not math.isfinite(criterion.total):
                    break
                if bar and bar.is_due():
                    bar.show(criterion.samples, samples, format_briefly(figures))
        figures = trainer.sums.figures()
        log.line(
            f" Finished Mini-Epoch[{epoch + 1}]: {format_figures(figures)}; "
            f"learningRatePerSample = {settings.learning_rate:.8g}; minibatchSize = {settings.minibatch_size}"
        )
        overwrite(trainer.model_arrays(), model)
        trainer.restore(state)
        mean = figures[trainer.criterion.name].mean
        return mean if math.isfinite(mean) else math.inf

    return trial


class Search:
    """Chooses the learning rate and the minibatch size for one epoch, by trials over `samples` samples."""

    def __init__(
        self, options: SGDOptions, progress: TrainingState, epoch: int, samples: int, trial: Trial, log: Log
    ) -> None:
        assert options.search is not None
        self._options, self._search, self._progress = options, options.search, progress
        self._epoch, self._samples, self._trial, self._log = epoch, samples, trial, log

    def choose(self, settings: EpochSettings) -> EpochSettings:
        """Returns the scheduled settings, with a search's result in place of each schedule that has run out."""
        options = self._options
        first_rate = options.for_epoch(0).learning_rate
        rate_change = options.for_epoch(self._epoch).learning_rate / first_rate if first_rate else 1
        if self._search.seeks_rate and self._epoch >= options.scheduled_epochs:
            rate = self._best_rate(settings)
            rate_change *= rate / (settings.learning_rate or rate)
            settings = replace(settings, learning_rate=rate)
        if self._search.seeks_size and self._epoch >= options.scheduled_sizes and settings.learning_rate:
            settings = replace(settings, minibatch_size=self._best_size(settings, rate_change))
            if options.trace_level == 0 and settings.minibatch_size != self._progress.minibatch_size:
                self._log.line(f"Minibatch size adapted to {settings.minibatch_size}.")
        return settings

    def _best_rate(self, settings: EpochSettings) -> float:
        """Finds the highest rate that does no worse than not training, or with a thorough search the best one."""

        def criterion_at(rate: float) -> float:
            return self._trial(replace(settings, learning_rate=rate))

        untrained = self._trial(replace(settings, learning_rate=0, momentum=0))
        previous, epoch_size = self._progress.previous_criterion, self._options.epoch_size
        weight = math.sqrt(self._samples / epoch_size) if epoch_size else 0.3
        base = max(untrained, weight * previous + (1 - weight) * untrained) if math.isfinite(previous) else untrained

        size, found = settings.minibatch_size, self._progress.found_rates
        rate = max(found) / _STEP if found else 1 / 8 / math.sqrt(size)
        lowest = max(0.3 * self._options.minimum_rate, _LOWEST_RATE)
        while ((criterion := criterion_at(rate)) > base or criterion == math.inf) and rate > lowest:
            rate *= _STEP
        if self._epoch < self._search.thorough_epochs:
            low, at_low = 0.01 / size, criterion_at(0.01 / size)
            while rate > 1.2 * low:
                if criterion > at_low:
                    criterion = criterion_at(rate := rate * _STEP)
                else:
                    at_low = criterion_at(low := low / _STEP)
            rate = low if at_low < criterion else rate
        self._log.line(
            f" SearchForBestLearnRate Epoch[{self._epoch + 1}]: Best learningRatePerSample = {rate:.10g}, "
            f"baseCriterion={base:.10g}"
        )
        return rate

    def _best_size(self, settings: EpochSettings, rate_change: float) -> int:
        """Finds the largest size that does nearly as well as the smallest. The smallest grows as the rate falls."""
        search, number = self._search, self._epoch + 1
        previous = self._progress.minibatch_size if number > 2 else 0
        if previous and number > search.size_interval and number % search.size_interval:
            self._log.line(
                f" AdaptiveMinibatchSearch: Search for a better minibatchSize in epoch {number} skipped, "
                f"keeping minibatchSize of {previous}"
            )
            return previous
        smallest = max(int(settings.minibatch_size / math.sqrt(min(rate_change or 1, 1))), previous // 2)
        largest = min(search.largest_size, 2 * previous or search.largest_size)
        if smallest > largest:
            return largest
        # Beyond the samples of a trial, all sizes would look alike.
        first, *others = dict.fromkeys(_sizes(smallest, max(min(largest, self._samples), smallest)))
        title = f" AdaptiveMinibatchSearch Epoch[{number}]:"
        self._log.line(f"{title} Evaluating minibatchSizes {first}..{max([first, *others])}")
        best, base = first, self._trial(replace(settings, minibatch_size=first))
        at_best = base
        for size in others:
            criterion = self._trial(replace(settings, minibatch_size=size))
            if criterion > base + search.size_margin * abs(base) or criterion == math.inf:
                break
            best, at_best = size, criterion
        if self._options.trace_level > 0:
            self._log.line(
                f"{title} Search successful. New minibatchSize is {best}. "
                f"epochCriterion = {at_best:.8f} vs baseCriterion = {base:.8f}"
            )
        return best


def _sizes(smallest: float, largest: int) -> Iterator[int]:
    """Yields sizes that grow by the square root of 2, each rounded to a multiple of 64 unless that gives 0."""
    size = smallest
    while round(size) <= largest:
        yield int(size + _SIZE_UNIT / 2) // _SIZE_UNIT * _SIZE_UNIT or round(size)
        size *= math.sqrt(2)
