"""Finds the queries in a corpus: runs of rows whose ids truncate to the same integer, as ranking nodes take them."""

from collections.abc import Iterable

import numpy as np

from cntklite.core.errors import CntkError
from cntklite.core.layout import starts_of
from cntklite.core.minibatch import SparseRows, Stream
from cntklite.core.types import Array
from cntklite.readers.batching.groups import Groups
from cntklite.readers.batching.timeline import Timeline

_SEQUENCES_AT_ONCE = 4096


def group_by_query(corpus: Timeline, ids: Iterable[tuple[str, int]]) -> Groups | None:
    """Returns the groups that keep each query whole, or None if no query reaches from one sequence into the next.

    `ids` has each stream that holds query ids, and the place of the id in its sample.
    """
    is_first = np.ones(corpus.sequence_count + 1, bool)
    for stream, place in ids:
        is_first[:-1] &= _starts_query(corpus, stream, place)
    if is_first.all():
        return None
    starts = np.flatnonzero(is_first)
    return Groups(starts, np.add.reduceat(corpus.sequence_lengths(), starts[:-1], dtype=starts.dtype))


def _starts_query(corpus: Timeline, stream: str, place: int) -> Array:
    """Returns, for each sequence, whether its first row starts a query."""
    count = corpus.sequence_count
    selections = (np.arange(at, min(at + _SEQUENCES_AT_ONCE, count)) for at in range(0, count, _SEQUENCES_AT_ONCE))
    starts_query, query_ids, query_rows = [], [], []
    previous, rows_before = np.nan, 0
    for batch in corpus.batches(selections, [stream]):
        found = batch.streams[stream]
        ids = _exact_ids(found, place, stream)
        is_new = ids != np.append(previous, ids[:-1])
        starts_query.append(is_new[starts_of(found.layout.lengths)[:-1]])
        query_ids.append(ids[is_new])
        query_rows.append(rows_before + np.flatnonzero(is_new))
        previous, rows_before = ids[-1], rows_before + len(ids)
    _require_one_run_each(np.concatenate(query_ids), np.concatenate(query_rows), stream)
    return np.concatenate(starts_query)


def _exact_ids(found: Stream, place: int, stream: str) -> Array:
    """Returns the ids in the file's order. Those too large for their precision may have been rounded together."""
    if isinstance(found.rows, SparseRows):
        rows, columns, values = found.rows.entries()
        column = np.bincount(rows, np.where(columns == place, values, 0), found.rows.shape[0]).astype(values.dtype)
    else:
        column = found.rows[:, place]
    ids: Array = np.trunc(column[found.layout.frames_by_sequence])
    bits = np.finfo(ids.dtype).nmant + 1
    if (largest := np.abs(ids).max()) >= 2**bits:
        advice = "Set precision=double, or number" if ids.dtype == np.float32 else "Number"
        raise CntkError(
            f"'{stream}' has a query id of about {largest:.0f}; expected ids below 2^{bits}, which {ids.dtype} keeps "
            f"apart. {advice} the queries from 1."
        )
    return ids


def _require_one_run_each(ids: Array, first_rows: Array, stream: str) -> None:
    """An id that comes back may be one query whose rows are scattered, or a second query. Neither can be assumed."""
    is_repeat = np.ones(len(ids), bool)
    is_repeat[np.unique(ids, return_index=True)[1]] = False
    if is_repeat.any():
        run = is_repeat.argmax()
        raise CntkError(
            f"the query id {ids[run]:.0f} in '{stream}' comes back in row {first_rows[run] + 1} of the data, after "
            "other queries. Sort the rows by query, or give each query an id of its own."
        )
