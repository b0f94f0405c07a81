"""One training step: forward, backward, update and criterion sums, as one Program."""

from collections.abc import Mapping, Sequence
from functools import partial

from cntklite.common.layout import MBLayout
from cntklite.common.minibatch import Minibatch
from cntklite.common.types import Array
from cntklite.network.network import Network
from cntklite.network.plan import Plan
from cntklite.network.recording import Recording
from cntklite.network.validation import evaluation_order
from cntklite.nodes.node import ComputationNode
from cntklite.nodes.normalization import BatchNormalization, record_running_statistics
from cntklite.nodes.training import Dropout
from cntklite.training.criteria import CriterionSums
from cntklite.training.learner import Learner
from cntklite.training.options import EpochSettings, UpdateRule
from cntklite.training.sparse_gradients import sparse_products, touched_columns, touched_mask


class Trainer:
    plan: Plan

    def __init__(
        self, network: Network, criterion: ComputationNode, evaluations: Sequence[ComputationNode], rule: UpdateRule
    ) -> None:
        self.network, self.criterion = network, criterion
        self._nodes = evaluation_order([criterion])
        self.normalizations = [node for node in self._nodes if isinstance(node, BatchNormalization)]
        running = {source for node in self.normalizations for source in node.inputs[3:]}  # whatever their multiplier
        self.parameters = [node for node in network.learnable_parameters(criterion) if node not in running]
        self.learner = Learner(rule, self.parameters, network.dtype)
        self.sums = CriterionSums([criterion, *evaluations])
        for node in self.normalizations:
            if node.disable_regularization or not rule.regularises_normalization:
                self.learner.unregularised.update(source.name for source in node.inputs[1:3])
        self._recorded_for: object = None

    def start_epoch(self, epoch: int, settings: EpochSettings) -> None:
        self.settings = settings
        self.sums.reset()
        self.learner.start_epoch(epoch)
        dropouts = [node for node in self._nodes if isinstance(node, Dropout)]
        for index, node in enumerate(dropouts):
            node.start_epoch(settings.dropout_rate, epoch * len(dropouts) + index)
        time_constants = {
            "normalizationTimeConstant": settings.normalization_time_constant,
            "blendTimeConstant": settings.blend_time_constant,
        }
        for normalization in self.normalizations:
            normalization.configure(**{key: value for key, value in time_constants.items() if value is not None})
        # All that the recording depends on, and that may change.
        conditions = settings.dropout_rate, time_constants, [node.is_frozen for node in self.normalizations]
        if conditions != self._recorded_for:
            self._record()
            self._recorded_for = conditions

    def step(self, minibatch: Minibatch) -> None:
        if self._features:  # as in CNTK, the size of the minibatch includes its gaps
            samples = max([minibatch[name].layout.column_count for name in self._features])
            self.learner.prepare_step(self.settings, samples)
        self.sums.count(self.plan.run(minibatch))

    def _prepare_for_samples_of(self, axis: str, layouts: Mapping[str, MBLayout]) -> list[Array]:
        self.learner.prepare_step(self.settings, layouts[axis].frame_count)
        return []

    def _record(self) -> None:
        recording = Recording(self.sums.nodes, self.network.dtype, training=True)
        self.sums.record(recording)
        record_running_statistics(recording.order, recording.values)
        self._record_updates(recording)
        if self.criterion.axis:
            # Its own samples count then, and their number may come from the data.
            prepare = partial(self._prepare_for_samples_of, self.criterion.axis)
            recording.program.on_host(Learner, [], [], prepare, has_effects=True)
        self.plan = Plan(recording, self.network.backend)
        features = [node for node in self.plan.inputs if node in self.network.groups["features"]] or self.plan.inputs
        self._features = [] if self.criterion.axis else list({node.axis: node.name for node in features}.values())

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
