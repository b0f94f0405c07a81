"""Runs a minibatch in several parts, so that the network's values need only the memory of one part."""

import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from cntklite.config.section import Section
from cntklite.core.layout import MBLayout
from cntklite.core.minibatch import Minibatch, SparseRows, Stream
from cntklite.core.types import Array
from cntklite.network.queries import QueryIds


class Splitting(NamedTuple):
    """The options numSubminibatches and maxSamplesInRAM. As in CNTK, the first wins."""

    parts: int = 1
    max_samples: int = 0  # 0 sets no limit

    @staticmethod
    def of(config: Section) -> "Splitting":
        return Splitting(config.integer("numSubminibatches", 1), config.integer("maxSamplesInRAM", 0))

    def part_count(self, minibatch_size: int) -> int:
        if self.parts > 1:
            return self.parts
        return math.ceil(minibatch_size / self.max_samples) if self.max_samples else 1


def split(minibatch: Minibatch, count: int, query_ids: Sequence[QueryIds]) -> Iterator[Minibatch]:
    """Yields at most `count` parts. No sequence and no query is cut."""
    if count == 1:
        yield minibatch
        return
    longest = max((stream.layout for stream in minibatch.values()), key=lambda layout: layout.frame_count)
    units = _query_numbers(minibatch, query_ids) if query_ids else _slots(longest)
    unit_count = int(units.max()) + 1
    count = min(count, unit_count)
    for part in range(count):
        first, end = unit_count * part // count, unit_count * (part + 1) // count
        sequences = np.flatnonzero((first <= units) & (units < end))
        if len(sequences):  # a truncated minibatch may have empty slots
            yield _selected(minibatch, sequences)


def _slots(layout: MBLayout) -> Array:
    """Returns the slot of each sequence in CNTK's grid. CNTK divides a minibatch by slots."""
    if layout.window:
        return layout.window.slot
    slot_count = layout.column_count // int(layout.lengths.max())
    first_columns: Array = layout.columns[layout.frames_by_sequence[layout.sequence_starts[:-1]]]
    return first_columns % slot_count


def _query_numbers(minibatch: Minibatch, query_ids: Sequence[QueryIds]) -> Array:
    """Numbers the sequences from 0, so that neighbours that share a query have the same number."""
    starts_anew = []
    for name, element in query_ids:
        rows, layout = minibatch[name]
        ids = np.trunc((rows.to_dense() if isinstance(rows, SparseRows) else rows)[layout.frames_by_sequence, element])
        boundaries = layout.sequence_starts[1:-1]
        starts_anew.append(ids[boundaries] != ids[boundaries - 1])
    return np.concatenate([[0], np.cumsum(np.all(starts_anew, axis=0))])


def _selected(minibatch: Minibatch, sequences: Array) -> Minibatch:
    layouts = {stream.layout for stream in minibatch.values()}
    selections = {layout: _selection(layout, sequences) for layout in layouts}
    part = {}
    for name, (rows, layout) in minibatch.items():
        frames, part_layout = selections[layout]
        part[name] = Stream(rows[frames], part_layout)
    return part


def _selection(layout: MBLayout, sequences: Array) -> tuple[Array, MBLayout]:
    """Returns the frames of these sequences, in the order of their new layout, and that layout."""
    if layout.is_frame_mode and not layout.window:
        return sequences, MBLayout.of_samples(len(sequences))
    selected = MBLayout(layout.lengths[sequences])
    if window := layout.window:  # each sequence keeps its slot, where its state is carried over
        selected.window = window._replace(
            slot=window.slot[sequences],
            steps_before=window.steps_before[sequences],
            steps_so_far=window.steps_so_far[sequences],
            steps_after=window.steps_after[sequences],
        )
    return layout.frames_by_sequence[selected.rows_from(layout.sequence_starts[sequences])], selected
