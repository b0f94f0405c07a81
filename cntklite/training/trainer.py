"""One training step: forward, backward, update and criterion sums, as one Program."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import astuple
from functools import partial
from itertools import islice

import numpy as np

from cntklite.core.layout import MBLayout
from cntklite.core.minibatch import Minibatch
from cntklite.core.types import Array
from cntklite.network.network import Network
from cntklite.network.plan import CompiledNetwork
from cntklite.network.queries import find_query_ids
from cntklite.network.recording import Recording
from cntklite.network.resizing import compiled
from cntklite.network.validation import evaluation_order
from cntklite.nodes.node import ComputationNode
from cntklite.nodes.normalization import BatchNormalization, record_running_statistics
from cntklite.nodes.parameters import ValueHolder
from cntklite.nodes.sampling import RandomNode
from cntklite.nodes.training import Dropout
from cntklite.system.interruption import Interruption
from cntklite.system.log import Log
from cntklite.training.criteria import CriterionSums
from cntklite.training.feed import Feed
from cntklite.training.gradient_check import GradientCheck
from cntklite.training.learners.gradient_sums import GradientSums
from cntklite.training.learners.learner import Learner
from cntklite.training.learners.rules import Counts
from cntklite.training.learners.sparse_gradients import sparse_products, touched_columns, touched_mask
from cntklite.training.options import EpochSettings, UpdateRule
from cntklite.training.subminibatches import split


class Trainer:
    """Trains a network one minibatch at a time, in one process."""

    plan: CompiledNetwork
    method: object = None  # how the work is shared with other ranks
    has_own_model = False  # whether its parameters may differ from the main rank's within this epoch
    checked_digits: float | None = None  # to which its gradients must agree with finite differences

    def __init__(
        self, network: Network, criterion: ComputationNode, evaluations: Sequence[ComputationNode], rule: UpdateRule
    ) -> None:
        self.network, self.criterion = network, criterion
        self._nodes = evaluation_order([criterion])
        self.normalizations = [node for node in self._nodes if isinstance(node, BatchNormalization)]
        self._random_nodes = [node for node in self._nodes if isinstance(node, RandomNode)]
        running = {source for node in self._nodes for source in node.running_statistics}
        self.statistics = [node for node in self._nodes if node in running and isinstance(node, ValueHolder)]
        self.parameters = [node for node in network.learnable_parameters(criterion) if node not in running]
        self.learner = Learner(rule, self.parameters, network.dtype)
        self.sums = CriterionSums([criterion, *evaluations])
        for node in self.normalizations:
            if node.disable_regularization or not rule.regularises_normalization:
                self.learner.unregularised.update(source.name for source in node.scale_and_bias)
        self.query_ids = find_query_ids(self.sums.nodes)
        self._recorded_for: object = None
        self._gradient_sums: GradientSums | None = None  # unless the update is part of `plan`
        self._gradient_check: GradientCheck | None = None
        self._shares_gradients = False  # with other ranks
        self._step_samples = 0

    def start_epoch(self, epoch: int, settings: EpochSettings) -> None:
        self.epoch, self.settings, self.minibatches_done = epoch, settings, 0
        self.sums.reset()
        self.learner.start_epoch(epoch)
        for seed, node in enumerate(self._random_nodes, self._seed_base() * len(self._random_nodes)):
            if isinstance(node, Dropout):
                node.start_epoch(settings.dropout_rate, seed)
            else:
                node.reseed(seed)
        time_constants = {
            "normalizationTimeConstant": settings.normalization_time_constant,
            "blendTimeConstant": settings.blend_time_constant,
        }
        for normalization in self.normalizations:
            normalization.configure(**{key: value for key, value in time_constants.items() if value is not None})
        self._part_count = self.learner.options.splitting.part_count(settings.minibatch_size)
        # All that the recording depends on, and that may change.
        frozen = [node.is_frozen for node in self.normalizations]
        conditions = settings.dropout_rate, time_constants, frozen, self._part_count > 1, self._shares_gradients
        if conditions != self._recorded_for:
            self._compile()
            self._recorded_for = conditions

    def steps(self, feed: Feed, interruption: Interruption) -> Iterator[int]:
        """Trains on the rest of the epoch. After each step it yields a number that is not 0 if a signal has come."""
        for minibatch in self._minibatches(feed, (0, 1)):
            self.step(minibatch)
            self.minibatches_done += 1
            yield interruption.signal_number

    def end_epoch(self) -> None:
        """Makes the ranks agree after the last step of an epoch, also of one that is cut short."""

    def log_method(self, log: Log) -> None:
        """Says how this epoch's work is shared."""

    def step(self, minibatch: Minibatch) -> None:
        if self._gradient_check:
            self._gradient_check.check(minibatch)
        self._step_samples = 0
        if self._features:  # as in CNTK, the size of the minibatch includes its gaps
            self._note_samples(max([minibatch[name].layout.column_count for name in self._features]))
        if not self._gradient_sums:
            self.sums.count(self.plan.run(minibatch))
            return
        for index, part in enumerate(split(minibatch, self._part_count, self.query_ids)):
            self._gradient_sums.start_part(is_first=index == 0)
            self.sums.count(self.plan.run(part))
        if not self._shares_gradients:
            self._update(self._gradient_sums, self._step_samples)

    def model_arrays(self) -> list[Array]:
        """Returns the parameters and the learner's state. Writing to them takes effect."""
        state = [resident.array for each in self.learner.state.values() for resident in each.values()]
        block = [] if self.learner.block_velocity is None else [self.learner.block_velocity]
        averages = [average.array for average in self.learner.averages.values()]
        return [*(node.elements for node in self.parameters), *state, *block, *averages]

    def snapshot(self) -> list[Array]:
        """Returns a copy of all the state of training that `model_arrays` leaves out."""
        counts = [self.minibatches_done, self.plan.slots, *astuple(self.learner.counts), *self.sums.samples]
        return [np.array(counts, np.float64), *(array.copy() for array in self._own_arrays(self.plan.slots))]

    def restore(self, snapshot: Sequence[Array]) -> None:
        done, slots, steps, smoothed_samples, *samples = snapshot[0].tolist()
        self.minibatches_done, self.learner.counts = int(done), Counts(int(steps), smoothed_samples)
        self.sums.samples = [int(count) for count in samples]
        overwrite(self._own_arrays(int(slots)), snapshot[1:])

    def _own_arrays(self, slots: int) -> list[Array]:
        generators = [*(node.generator for node in self._random_nodes), *self.learner.generators.values()]
        residents = [*generators, *(node.resident for node in self.statistics)]
        carried = self.plan.carried_state(slots) if slots else []
        return [*(resident.array for resident in residents), *self.sums.arrays(), *carried]

    def _minibatches(self, feed: Feed, subset: tuple[int, int]) -> Iterator[Minibatch]:
        minibatches = feed.minibatches(self.plan.input_sizes, self.settings.minibatch_size, self.epoch, subset)
        return islice(minibatches, self.minibatches_done, None)

    def _seed_base(self) -> int:
        return self.epoch

    def _note_samples(self, samples: int) -> None:
        self._step_samples += samples
        if not self._gradient_sums:
            self.learner.prepare_step(self.settings, samples)

    def _note_samples_of(self, axis: str, layouts: Mapping[str, MBLayout]) -> list[Array]:
        self._note_samples(layouts[axis].frame_count)
        return []

    def _update(self, gradient_sums: GradientSums, samples: int) -> None:
        self.learner.prepare_step(self.settings, samples)
        gradient_sums.update.run({}, {})

    def _compile(self) -> None:
        self._gradient_sums = None
        if self._part_count > 1 or self._shares_gradients:
            self._gradient_sums = GradientSums(self.criterion, self.parameters, self.network.dtype)
            self._gradient_sums.record_update(self.learner, self.network.backend)
        self.plan = compiled(self._record, self.network.backend)
        if self.checked_digits is not None:
            self._gradient_check = GradientCheck(self.network, self.criterion, self.parameters, self.checked_digits)
        features = [node for node in self.plan.inputs if node in self.network.groups["features"]] or self.plan.inputs
        self._features = [] if self.criterion.axis else list({node.axis: node.name for node in features}.values())

    def _record(self) -> Recording:
        recording = Recording(self.sums.nodes, self.network.dtype, training=True)
        self.sums.record(recording)
        record_running_statistics(recording.order, recording.values)
        if self._gradient_sums:
            self._gradient_sums.record_gradients(recording, has_parts=self._part_count > 1)
        else:
            self._record_updates(recording)
        if self.criterion.axis:
            # Its own samples count then, and their number may come from the data.
            note_samples = partial(self._note_samples_of, self.criterion.axis)
            recording.program.on_host(Learner, [], [], note_samples, has_effects=True)
        return recording

    def _record_updates(self, recording: Recording) -> None:
        sparse = sparse_products(self._nodes)
        wanted = [*self.parameters, *(product for node in self.parameters for product in sparse.get(node, []))]
        gradients = dict(zip(wanted, recording.gradients(self.criterion, wanted), strict=True))
        for node in self.parameters:
            recording.program.origin, products = node.name, sparse.get(node, [])
            if (
                products
                and self.learner.moves_only_touched_columns(node)
                and (columns := touched_columns(recording, products, [gradients[product] for product in products]))
            ):
                self.learner.record_update_of_columns(node, columns)
            else:
                touched = touched_mask(recording, products, gradients[node]) if products else None
                self.learner.record_update(node, gradients[node], touched)


def overwrite(arrays: Sequence[Array], values: Sequence[Array]) -> None:
    for array, value in zip(arrays, values, strict=True):
        array[...] = value.reshape(array.shape)
