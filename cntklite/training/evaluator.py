"""Measures criteria over a reader's data."""

import math
from collections.abc import Iterator, Sequence

import numpy as np

from cntklite.core.errors import CntkError
from cntklite.core.resident import Resident
from cntklite.matrix import ops
from cntklite.network.network import Network
from cntklite.network.queries import find_query_ids
from cntklite.network.recording import Recording
from cntklite.network.resizing import compiled
from cntklite.network.validation import evaluation_order
from cntklite.nodes.evaluation import ClassificationError
from cntklite.nodes.node import ComputationNode
from cntklite.nodes.training import Criterion
from cntklite.readers.base.reader import Reader
from cntklite.system import progress
from cntklite.system.ranks import Ranks
from cntklite.training.criteria import CriterionSums, Figure, Figures, format_briefly, format_figure
from cntklite.training.scaled_figures import scaled_figure
from cntklite.training.subminibatches import Splitting, split

_LARGEST_EXPONENT = 709  # beyond it, exp overflows a double


def prepare_for_measuring(reader: Reader, nodes: Sequence[ComputationNode]) -> None:
    """Keeps a reader from cutting the queries or sequences that a node judges as a whole."""
    reader.keep_queries_together(find_query_ids(nodes))
    if any(node.compares_samples for node in evaluation_order(nodes)):
        reader.truncation_length = 0


class CriterionMeter:
    """Computes figures that depend neither on the minibatch size nor on the number of ranks."""

    def __init__(
        self, network: Network, nodes: Sequence[ComputationNode], ranks: Ranks, splitting: Splitting | None = None
    ) -> None:
        self.sums, self._ranks, self._splitting = CriterionSums(nodes), ranks, splitting or Splitting()
        self._query_ids = find_query_ids(nodes)
        self._ratios: dict[str, Resident] = {}  # the sums of a node's numerators and of its denominators
        self._dtype, self._minibatch_count = network.dtype, 0
        self.plan = compiled(self._record, network.backend)

    def _record(self) -> Recording:
        recording = Recording(self.sums.nodes, self._dtype)
        self.sums.record(recording)
        for node in self.sums.nodes:
            recording.program.origin = node.name
            source, factor = scaled_figure(node)
            if isinstance(source, ClassificationError):
                source.require_a_class(recording.values[source.inputs[0]])
            if ratio := source.exact_figure([recording.values[operand] for operand in source.operands]):
                sums = self._ratios.setdefault(node.name, Resident(np.zeros(2)))
                for index, part in enumerate((factor * ratio.numerator, ratio.denominator)):
                    ops.tally(recording.program, sums, index, part)
        return recording

    def run(self, reader: Reader, size: int, epoch_size: int = 0) -> Iterator[int]:
        """Starts the sums afresh, and yields the number of each minibatch, from 1, once this rank's share is in."""
        self.sums.reset()
        for ratio in self._ratios.values():
            ratio.array[:] = 0
        inputs, part_count, number = self.plan.input_sizes, self._splitting.part_count(size), 0
        prepare_for_measuring(reader, self.sums.nodes)
        with progress.task("Evaluating", " samples") as bar:
            for number, batch in enumerate(reader.batches(inputs, size, 0, epoch_size, self._ranks.subset), 1):
                for part in split(batch.streams, part_count, self._query_ids) if batch.streams else ():
                    self.sums.count(self.plan.run(part))
                if bar and bar.is_due():
                    total = epoch_size or reader.load(inputs).sample_count
                    bar.show(max(self.sums.samples), total, format_briefly(self.sums.figures()))
                yield number
        self._minibatch_count = number
        if not any(self._ranks.each(max(self.sums.samples))):
            raise CntkError(f"the reader of '{reader.path}' gave no sample to measure.", reader.config.location)

    def finish(self) -> Figures:
        """Returns the figures of all ranks over the whole run. From now on, `sums.figures` gives them too."""
        if self._ranks.count > 1:
            from cntklite.training.parallel.figures import combine

            combine(self.sums, self._ranks)
        figures = self.sums.figures()
        for name, ratio in self._ratios.items():
            self._ranks.add_up(parts := ratio.array.copy())
            numerator, denominator = parts.tolist()
            mean = numerator / denominator if denominator else math.nan  # with nothing to judge, 0 would look perfect
            figures[name] = Figure(mean * figures[name].samples, figures[name].samples)
        self.sums.combined = figures
        return dict(figures)

    def final_line(self) -> str:
        """Returns CNTK's log line for a finished run."""
        figures, parts = self.sums.figures(), []
        for node in self.sums.nodes:
            mean = figures[node.name].mean
            parts.append(format_figure(node.name, figures[node.name]))
            if isinstance(node, Criterion) and node.is_cross_entropy:
                parts.append(f"perplexity = {math.inf if mean > _LARGEST_EXPONENT else math.exp(mean):.8f}")
        return f"Final Results: Minibatch[1-{self._minibatch_count}]: {'; '.join(parts)}"
