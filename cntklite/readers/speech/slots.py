"""How HTKMLFReader and Kaldi2Reader put utterances side by side, in nbruttsineachrecurrentiter slots."""

from collections import Counter
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from cntklite.core.layout import MBLayout
from cntklite.core.types import Array


class Utterance(NamedTuple):
    number: int
    length: int
    turn: int  # its place in the epoch, which may have it more than once


class _Piece(NamedTuple):
    utterance: Utterance
    slot: int
    begin: int  # below 0 if earlier minibatches had some of it


def _columns(pieces: list[_Piece]) -> tuple[Array, list[tuple[int, int, int]]]:
    numbers = np.array([piece.utterance.number for piece in pieces])
    return numbers, [(slot, begin, begin + utterance.length) for utterance, slot, begin in pieces]


class WholeUtterances:
    """Each slot takes an utterance, and the slots' next ones are added wherever they fit with room to spare.

    When an epoch's utterances run out, CNTK repeats those that its later slots took last, and stops as soon as the
    first slot is empty. With `ends_as_cntk` so does this, and `uses` then shows what was repeated or left out.
    """

    def __init__(self, utterances: Iterator[Utterance], slots: int, *, ends_as_cntk: bool) -> None:
        self._utterances, self._ends_as_cntk = utterances, ends_as_cntk
        self._waiting: list[Utterance | None] = [None] * slots
        self.uses: Counter[int] = Counter()  # by turn
        for slot in range(slots):
            self._renew(slot)

    def _renew(self, slot: int) -> None:
        following = next(self._utterances, None)
        if following:
            self.uses[following.turn] = 0
        if following or slot == 0 or not self._ends_as_cntk:
            self._waiting[slot] = following

    def __iter__(self) -> Iterator[tuple[Array, MBLayout]]:
        while self._waiting[0] if self._ends_as_cntk else any(self._waiting):
            used = [utterance.length if utterance else 0 for utterance in self._waiting]
            steps, pieces = max(used), []
            for slot, utterance in enumerate(self._waiting):
                if utterance:
                    pieces.append(_Piece(utterance, slot, 0))
                    self._renew(slot)
            for source in range(len(used)):
                while utterance := self._waiting[source]:
                    roomy = next((slot for slot, end in enumerate(used) if end + utterance.length < steps), None)
                    if roomy is None:
                        break
                    pieces.append(_Piece(utterance, roomy, used[roomy]))
                    used[roomy] += utterance.length
                    self._renew(source)
            self.uses.update(piece.utterance.turn for piece in pieces)
            numbers, places = _columns(pieces)
            yield numbers, MBLayout.of_slots(len(used), steps, places)


def truncated_utterances(utterances: Iterator[Utterance], slots: int, steps: int) -> Iterator[tuple[Array, MBLayout]]:
    """Cuts utterances into windows. A slot's next utterance starts right after its last, but a third one waits."""
    current = [next(utterances, None) for _ in range(slots)]
    begins = [0] * slots
    while any(current):
        pieces = []
        for slot, utterance in enumerate(current):
            if utterance is None:
                continue
            begin, end = begins[slot], begins[slot] + utterance.length
            if end > 0:
                pieces.append(_Piece(utterance, slot, begin))
            if end <= steps:
                begin, current[slot] = end, (following := next(utterances, None))
                if following and begin < steps:
                    pieces.append(_Piece(following, slot, begin))
                    if begin + following.length < steps:
                        begin, current[slot] = steps, next(utterances, None)
            begins[slot] = begin - steps
        if pieces:
            numbers, places = _columns(pieces)
            yield numbers, MBLayout.of_window(slots, steps, places)
