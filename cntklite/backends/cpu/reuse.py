"""Keeps what a Program works out from parameters alone, for as long as nobody can have changed them.

That is the results of fixed instructions, and what kernels prepare for themselves, such as packed weights. A first run
keeps nothing. The next one with the same parameters writes these values to memory of their own, and later runs skip
that work. All threads and Programs that need the same value share one array, which never changes once it is filled.
"""

import threading
from collections import Counter
from collections.abc import Callable, Mapping
from itertools import accumulate
from typing import NamedTuple
from weakref import WeakValueDictionary

import numpy as np

from cntklite.backends.cpu.tape import Preparation, Tape
from cntklite.core.resident import Watch
from cntklite.core.types import CACHE_LINE, Array
from cntklite.matrix.instructions import Instruction, Loop
from cntklite.matrix.passes.fixed import Fingerprints, FixedWork
from cntklite.matrix.tensor import Buffer, Role

_RUNS_THAT_REPAY = 32  # the cost of fresh memory, even where a run is hardly more than one reading of the weights
_HUGE_PAGE = 2 << 20

_filled: WeakValueDictionary[str, Array] = WeakValueDictionary()  # by fingerprint; the watches keep them alive
_filling = threading.Lock()  # so that threads which start together do not each make a copy

Value = Buffer | Preparation


class Switches(NamedTuple):
    """What Reuse needs of an executable."""

    play: Callable[[], None]  # runs the whole tape
    place: Callable[[Mapping[Buffer, Array]], None]  # moves these temporaries out of the arena, and all others into it


class Reuse:
    """The lasting values of one executable."""

    def __init__(self, instructions: list[Instruction], work: FixedWork, tape: Tape) -> None:
        self._work, self._library = work, tape.library._name
        reads = Counter(
            tensor
            for item in instructions
            if item not in work
            for member in (item.body if isinstance(item, Loop) else [item])
            for tensor in member.inputs
            if tensor.buffer.role is Role.TEMPORARY and work.holds(tensor.buffer)
        )
        preparations = [
            preparation
            for preparation in tape.preparations
            if preparation.instruction not in work and all(work.holds(source.buffer) for source in preparation.sources)
        ]
        replaced = Counter(source for preparation in preparations for source in preparation.sources)
        self._values: list[Value] = [*dict.fromkeys(tensor.buffer for tensor in reads - replaced), *preparations]
        self._residents = work.residents_behind(tensor.buffer for tensor in reads + replaced)
        self.watch = Watch(self._residents)
        self._is_placed = False
        self._quiet_runs, self._patience = 0, 1
        self.reused_runs = 0  # since the values were last put in place

    def run(self, switches: Switches) -> None:
        """Runs the tape when the watch holds no arrays, and makes them if the parameters seem to stay as they are."""
        if self._is_placed:
            self._patience = 1 if self.reused_runs >= _RUNS_THAT_REPAY else min(2 * self._patience, _RUNS_THAT_REPAY)
            self.reused_runs = 0
            self._place({}, {}, switches)
        if self.watch.has_seen_change:
            self.watch, self._quiet_runs = Watch(self._residents), 0
        self._quiet_runs += 1
        if self._quiet_runs > self._patience and self._is_undisturbed() and _filling.acquire(blocking=False):
            try:
                self._run_and_keep(switches)
            finally:
                _filling.release()
        else:
            switches.play()

    def _is_undisturbed(self) -> bool:
        return not (any(resident.is_lent for resident in self._residents) or self.watch.has_seen_change)

    def _run_and_keep(self, switches: Switches) -> None:
        names = self._fingerprints()
        found = {value: array for value, name in names.items() if (array := _filled.get(name)) is not None}
        missing = list({name: value for value, name in names.items() if value not in found}.values())
        try:
            fresh = dict(zip(missing, _lasting_memory(list(map(_size_of, missing))), strict=True))
        except MemoryError:
            self._quiet_runs = -_RUNS_THAT_REPAY
            switches.play()
            return
        # The fixed instructions must not write to an array that another thread may be reading.
        self._place({value: found[value] for value in found if isinstance(value, Preparation)}, fresh, switches)
        switches.play()
        if self._is_undisturbed():
            _filled.update({names[value]: array for value, array in fresh.items()})
            arrays = {value: _filled[name] for value, name in names.items()}
            self._place(arrays, {}, switches)
            self.watch.hold(list(arrays.values()))

    def _fingerprints(self) -> dict[Value, str]:
        fingerprints = Fingerprints(self._work)
        names: dict[Value, str] = {}
        for value in self._values:
            if isinstance(value, Buffer):
                contents = fingerprints.of_buffer(value)
            else:
                contents = f"{value.layout} {value.size} {[fingerprints.of(source) for source in value.sources]}"
            names[value] = f"{self._library} {contents}"
        return names

    def _place(self, filled: Mapping[Value, Array], empty: Mapping[Value, Array], switches: Switches) -> None:
        self._is_placed = True  # even if an interrupt comes halfway
        arrays = {**filled, **empty}
        switches.place({value: array for value, array in arrays.items() if isinstance(value, Buffer)})
        for value in self._values:
            if isinstance(value, Preparation):
                value.point_at(arrays.get(value), is_filled=value in filled)
        self._is_placed = bool(arrays)


def _size_of(value: Value) -> int:
    return value.width * value.dtype.itemsize if isinstance(value, Buffer) else value.size


def _lasting_memory(sizes: list[int]) -> list[Array]:
    """Returns arrays of these sizes in one block, on huge pages if it is large.

    Small pages fall unevenly into the cache's sets, so that weights which would just fit do not stay there.
    """
    starts = list(accumulate((size + -size % CACHE_LINE for size in sizes), initial=0))
    unit = _HUGE_PAGE if starts[-1] >= _HUGE_PAGE // 2 else CACHE_LINE
    raw = np.empty(starts[-1] + -starts[-1] % unit + unit, np.uint8)  # from 4 MiB on, NumPy asks for huge pages
    block = raw[-raw.ctypes.data % unit :]
    return [block[start : start + size] for start, size in zip(starts, sizes, strict=False)]
