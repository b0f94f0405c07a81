import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from cntklite import CntkError, MBLayout

lengths = st.lists(st.integers(1, 6), min_size=1, max_size=8)


@settings(max_examples=60)
@given(lengths=lengths, offset=st.sampled_from([-2, -1, 1, 3]))
def test_frames_are_dense_time_steps_and_neighbours_stay_in_their_sequence(lengths, offset):
    layout = MBLayout(lengths)
    labelled = np.array([(sequence, step) for sequence, length in enumerate(lengths) for step in range(length)])
    frames = layout.interleave(labelled)
    for step in range(max(lengths)):
        assert set(frames[layout.step_starts[step] : layout.step_starts[step + 1], 1]) == {step}
    for (sequence, step), neighbour in zip(frames, layout.neighbours(offset), strict=True):
        inside = 0 <= step + offset < lengths[sequence]
        assert tuple(frames[neighbour]) == (sequence, step + offset) if inside else neighbour == -1
    np.testing.assert_array_equal(np.concatenate(layout.split(frames)), labelled)


def test_columns_follow_cntks_first_fit_packing():
    layout = MBLayout([2, 4, 1, 3, 1])
    sequence_of_frame = layout.interleave(np.repeat(np.arange(5), layout.lengths))
    grid = np.where(layout.frame_of_column < 0, -1, sequence_of_frame[layout.frame_of_column]).reshape(4, 3).T
    assert grid.tolist() == [[0, 0, 2, 4], [1, 1, 1, 1], [3, 3, 3, -1]]


@pytest.mark.parametrize("sequences", [[(0, 0, 2), (0, 1, 3)], [(2, 0, 1)], [(0, 3, 5)], []])
def test_impossible_placements_are_refused(sequences):
    with pytest.raises(CntkError):
        MBLayout.of_slots(2, 3, sequences)
