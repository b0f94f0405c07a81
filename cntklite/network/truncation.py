"""What it takes to run a network on sequences that are cut over several minibatches."""

import numpy as np

from cntklite.core.errors import CntkError
from cntklite.core.layout import Truncation
from cntklite.core.types import INDEX
from cntklite.matrix.instructions import Op
from cntklite.network.recording import Recording


def truncation_error(recording: Recording) -> CntkError | None:
    """The error that says why a network's sequences cannot be cut, or None if they can."""
    looking_ahead = {
        item.origin for item in recording.forward_pass if item.op is Op.SHIFT and item.settings["offset"] > 0
    }
    for node in recording.order:
        if node.whole_inputs or node.name in looking_ahead:
            need = "needs whole sequences" if node.whole_inputs else "looks ahead in its sequence"
            return node.error(f"it {need}, but the sequences are truncated. Set truncated=false.")
    return None


class Continuity:
    """Checks that each sequence goes on where the last minibatch left its slot."""

    def __init__(self, slots: int) -> None:
        self.slots = slots
        self.steps_done = np.zeros(slots, INDEX)

    def advance(self, window: Truncation) -> None:
        is_broken = (window.steps_before > 0) & (window.steps_before != self.steps_done[window.slot])
        if is_broken.any():
            slot, claimed = window.slot[is_broken][0], window.steps_before[is_broken][0]
            raise CntkError(
                f"the sequence in slot {slot} goes on after {claimed} steps, but the last minibatch left that slot "
                f"after {self.steps_done[slot]}."
            )
        goes_on = window.steps_after > 0
        self.steps_done[window.slot] = 0  # a subminibatch has only some of the slots
        self.steps_done[window.slot[goes_on]] = window.steps_so_far[goes_on]
