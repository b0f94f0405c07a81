import numpy as np
import pytest

from cntklite.readers.batching.gathering import gathered


def test_overlapping_items_are_gathered_as_numpy_would(parser):
    values = np.arange(30, dtype=np.int32)
    items = np.ndarray(28, np.dtype((np.void, 12)), values, strides=(4,))
    for chosen in ([27, 0, 5, 5, 6, 1, 26], [-1], []):
        found = gathered(items, np.array(chosen, np.int32)).view(np.int32).reshape(-1, 3)
        assert found.tolist() == [[place % 28 + step for step in range(3)] for place in chosen]
    with pytest.raises(IndexError):
        gathered(items, np.array([28]))
