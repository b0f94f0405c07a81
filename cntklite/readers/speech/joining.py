"""Finds each utterance of a reader's first table in the others."""

from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from cntklite.core.errors import CntkError, quoted
from cntklite.core.types import INDEX, Array
from cntklite.readers.speech.features import FeatureTable
from cntklite.readers.speech.sources import Table
from cntklite.system.log import Log

_MISSING = -1


class Joining(NamedTuple):
    """The rules by which a reader pairs its tables."""

    max_errors: int | None  # None where each utterance needs its output
    pairs_by_line: bool  # whether scripts of features need no common keys, and may list an utterance twice
    max_frames: int = 0  # above which an utterance is left out on purpose
    max_frames_key: str = ""


def join(tables: Sequence[Table], paths: Sequence[Path], rules: Joining, log: Log) -> list[Array]:
    """Returns, for each table, its places of the first table's utterances that are to be read."""
    first, skips = tables[0], _Skips(tables[0], paths[0], rules.max_errors, log)
    if not rules.pairs_by_line and len(set(first.keys)) < len(first.keys):
        counts = Counter(first.keys)
        skips.add(np.array([counts[key] > 1 for key in first.keys]), "share their key with another")
    places = [np.arange(len(first.keys))]
    for table, path in zip(tables[1:], paths[1:], strict=True):
        own = _places_in(table, path, first, by_line=rules.pairs_by_line and isinstance(table, FeatureTable))
        skips.add(own == _MISSING, f"are not in '{path}'")
        if table.fit != "any":
            found, expected = table.lengths[own], first.lengths if table.fit == "same" else np.ones_like(own)
            skips.add(found != expected, f"have another length in '{path}'", (found, expected))
        places.append(own)
    is_kept = ~skips.is_skipped
    if rules.max_frames and (is_long := is_kept & (first.lengths > rules.max_frames)).any():
        limit = f"{rules.max_frames_key}={rules.max_frames}"
        log.warn(f"{is_long.sum()} of the utterances in '{paths[0]}' are longer than {limit}, and are skipped.", None)
        is_kept &= ~is_long
    if not is_kept.any():
        raise CntkError(f"none of the {len(is_kept)} utterances in '{paths[0]}' is left to read.")
    return [own[is_kept] for own in places]


def _places_in(table: Table, path: Path, first: Table, *, by_line: bool) -> Array:
    if by_line and table.keys == first.keys:
        return np.arange(len(first.keys))
    known: dict[str, int] = {}
    for place, key in enumerate(table.keys):
        if (earlier := known.setdefault(key, place)) != place:
            problem = f"the utterance {quoted(key)} is at {table.location(earlier)} too; expected each once."
            raise CntkError(problem, table.location(place))
    places = np.array([known.get(key, _MISSING) for key in first.keys], INDEX)
    if places.min() == _MISSING:
        others = _by_lower_case(table.keys)
        for key, place in _by_lower_case(first.keys).items():
            places[place] = others.get(key, places[place])
    if places.max() != _MISSING:
        return places
    if by_line and len(table.keys) == len(first.keys):
        return np.arange(len(first.keys))
    examples = f"The first key here is {quoted(first.keys[0])}, and there {quoted(table.keys[0])}."
    raise CntkError(f"none of the utterances is in '{path}'. {examples}", first.location(0))


def _by_lower_case(keys: list[str]) -> dict[str, int]:
    """Returns the place of each key that no other is spelt like."""
    counts = Counter(key.lower() for key in keys)
    return {key.lower(): place for place, key in enumerate(keys) if counts[key.lower()] == 1}


class _Skips:
    """Counts the utterances that cannot be used, and stops the run when they are more than maxErrors."""

    def __init__(self, table: Table, path: Path, max_errors: int | None, log: Log) -> None:
        self._table, self._path, self._max_errors, self._log = table, path, max_errors, log
        self.is_skipped = np.zeros(len(table.keys), bool)

    def add(self, is_bad: Array, reason: str, lengths: tuple[Array, Array] | None = None) -> None:
        bad = np.flatnonzero(is_bad & ~self.is_skipped)
        if not len(bad):
            return
        self.is_skipped[bad] = True
        first, total = int(bad[0]), int(self.is_skipped.sum())
        detail = f", with {lengths[0][first]} frames there instead of {lengths[1][first]}" if lengths else ""
        problem = (
            f"{len(bad)} of the {len(is_bad)} utterances in '{self._path}' {reason}. "
            f"The first is {quoted(self._table.keys[first])}{detail}."
        )
        if self._max_errors is None:
            raise CntkError(f"{problem} Each needs its output, so none can be skipped.", self._table.location(first))
        if total > self._max_errors:
            advice = f"Mend the files, or set maxErrors={total} or more in the reader to skip such utterances."
            raise CntkError(f"{problem} {advice}", self._table.location(first))
        self._log.warn(f"{problem} They are skipped.", self._table.location(first))
