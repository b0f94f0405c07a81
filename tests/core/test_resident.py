import copy

import numpy as np
from hypothesis import given, settings
from hypothesis import strategies as st

from cntklite.core.resident import Resident


class Copy:
    def __init__(self):
        self.values, self.transfers = np.full(2, np.nan), 0

    def upload(self, array):
        self.values[:], self.transfers = array, self.transfers + 1

    def download(self, array):
        array[:], self.transfers = self.values, self.transfers + 1


def step(resident, device, added):
    resident.before_device_run(device)
    if added:
        device.values += added
        resident.after_device_write(device)


@settings(max_examples=300)
@given(st.lists(st.tuples(st.sampled_from(["first", "second", "host", "take", "use", "drop"]), st.integers(0, 2))))
def test_everyone_sees_the_latest_values(events):
    resident, devices, expected, view = Resident(np.zeros(2)), {"first": Copy(), "second": Copy()}, 0, None
    for actor, added in events:
        if actor in devices:
            step(resident, devices[actor], added)
            expected += added
            assert devices[actor].values[1] == expected
        elif actor == "host":
            resident.before_host_run(writes=bool(added))
            resident.memory += added
            expected += added
            assert resident.memory[1] == expected
        elif actor != "use":
            view = resident.array.reshape(2, 1)[1] if actor == "take" else None  # a view of a view of a view
        elif view is not None:
            view += added
            expected += added
            assert view[0] == expected
    assert copy.deepcopy(resident).array[1] == resident.array[1] == expected


def test_values_move_only_when_they_are_asked_for():
    resident, device = Resident(np.zeros(2)), Copy()
    for _ in range(10):
        step(resident, device, 1)
    assert (device.transfers, resident.array.tolist(), device.transfers) == (1, [10, 10], 2)
