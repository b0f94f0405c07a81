"""Runs networks in which a dimension follows the minibatch, as that of an unpacked sequence does.

A Program's shapes are fixed, so such a network is validated and recorded again for each size that comes.
"""

import threading
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager

from cntklite.backends import Backend
from cntklite.backends.base import Executable
from cntklite.core.errors import CntkError
from cntklite.core.layout import MBLayout
from cntklite.core.minibatch import Minibatch
from cntklite.core.shape import UNKNOWN_SHAPE
from cntklite.core.types import Array
from cntklite.matrix.tensor import Tensor
from cntklite.network.plan import CompiledNetwork
from cntklite.network.recording import Recording, nodes_after
from cntklite.network.validation import validate
from cntklite.nodes.node import ComputationNode
from cntklite.nodes.packing import SizeChanged, UnpackingNode

Sizes = tuple[int, ...]  # one for each unpacking node, in evaluation order

# Past either limit, the plans that ran longest ago are dropped.
MAX_PLANS = 32
MAX_PLAN_BYTES = 512 << 20

_shapes_in_use = threading.RLock()  # threads share the nodes, and so their shapes


def compiled(record: Callable[[], Recording], backend: Backend) -> CompiledNetwork:
    """The plan for what `record` records. It is called again whenever a minibatch needs other sizes."""
    with _shapes_in_use:
        recording = record()
        if _unpacking_nodes(recording.order):
            return ResizingNetwork(recording, backend, record)
        return CompiledNetwork(recording, backend)


def _unpacking_nodes(order: Sequence[ComputationNode]) -> list[UnpackingNode]:
    return [node for node in order if isinstance(node, UnpackingNode)]


@contextmanager
def with_sizes(order: Sequence[ComputationNode], sizes: Mapping[UnpackingNode, int]) -> Iterator[None]:
    """Within it, the nodes have the shapes that follow from these sizes."""
    affected = nodes_after(list(sizes), order)

    def resize(new_sizes: Mapping[UnpackingNode, int]) -> None:
        for unpacking, size in new_sizes.items():
            unpacking.measured_size = size
        for node in affected:
            node.shape = UNKNOWN_SHAPE  # or else a loop would keep its old one
        validate(affected)

    with _shapes_in_use:
        try:
            resize(sizes)
            yield
        finally:
            resize(dict.fromkeys(sizes, 0))


def free_axes(order: Sequence[ComputationNode]) -> dict[ComputationNode, set[int]]:
    """The nodes with dimensions that follow the minibatch, and those dimensions, counted from 0 in config order."""
    try:
        with with_sizes(order, {node: 2 * node.nominal_size for node in _unpacking_nodes(order)}):
            larger = {node: node.shape for node in order}
    except CntkError:  # the network takes only its nominal sizes
        return {}
    return {
        node: {dimension for dimension, size in enumerate(shape) if size != node.shape[dimension]}
        for node, shape in larger.items()
        if shape != node.shape
    }


class ResizingNetwork(CompiledNetwork):
    """The plan for the nominal sizes, which hands any other minibatch to a plan that was recorded for its sizes."""

    def __init__(self, recording: Recording, backend: Backend, record: Callable[[], Recording]) -> None:
        super().__init__(recording, backend)
        self._record, self._unpacking = record, _unpacking_nodes(recording.order)
        self._plans: dict[Sizes, CompiledNetwork] = {}  # the one that ran last is last
        self._last: CompiledNetwork | None = None  # None is this plan itself
        self._last_sizes = self._nominal_sizes = tuple(node.nominal_size for node in self._unpacking)
        self._outcomes: dict[Sizes, Sizes] = {}  # from the sizes that the inputs showed, to all that they led to

    @property
    def executable(self) -> Executable:
        return self._last.executable if self._last else super().executable

    def read(self, kept: Tensor) -> Array:
        return self._last.read(self._last.answers[self.answers.index(kept)]) if self._last else super().read(kept)

    def run(self, minibatch: Minibatch) -> dict[str, MBLayout]:
        """The sizes on axes that the network makes are guessed at first. The run itself finds any that is wrong."""
        shown = self._measured({node.axis or "": minibatch[node.name].layout for node in self.inputs})
        sizes = self._outcomes.get(shown) or self._completed(shown, self._last_sizes)
        while True:
            self._last = None if sizes == self._nominal_sizes else self._plan_for(sizes)
            try:
                layouts = self._last.run(minibatch) if self._last else super().run(minibatch)
            except SizeChanged as changed:
                sizes = self._completed(self._measured(changed.layouts), sizes)
            else:
                self._last_sizes = self._outcomes[shown] = sizes
                return layouts

    def _measured(self, layouts: Mapping[str, MBLayout]) -> Sizes:
        """The sizes that these layouts tell, and 0 for the others."""
        known = {node: layouts.get(node.inputs[0].axis or "") for node in self._unpacking}
        return tuple(node.measure(layout) if layout else 0 for node, layout in known.items())

    @staticmethod
    def _completed(measured: Sizes, before: Sizes) -> Sizes:
        """Guesses that sizes which were equal still are, since the network may combine them."""
        changes = {old: new for old, new in zip(before, measured, strict=True) if new}
        return tuple(new or changes.get(old, old) for old, new in zip(before, measured, strict=True))

    def _plan_for(self, sizes: Sizes) -> CompiledNetwork:
        plan = self._plans.pop(sizes, None)
        if plan is None:
            self._make_room()
            plan = self._compile(dict(zip(self._unpacking, sizes, strict=True)))
        self._plans[sizes] = plan
        return plan

    def _compile(self, sizes: Mapping[UnpackingNode, int]) -> CompiledNetwork:
        try:
            with with_sizes(self._recording.order, sizes):
                return CompiledNetwork(self._record(), self._backend)
        except CntkError as error:
            found = dict.fromkeys(node.size_in_words.format(size) for node, size in sizes.items())
            raise CntkError(f"{error.message} In this minibatch, {' and '.join(found)}.", error.location) from None

    def _make_room(self) -> None:
        def held_bytes() -> int:
            return sum(plan.executable.pool.arena_bytes for plan in self._plans.values())

        while len(self._plans) >= MAX_PLANS or held_bytes() > MAX_PLAN_BYTES:
            del self._plans[next(iter(self._plans))]
