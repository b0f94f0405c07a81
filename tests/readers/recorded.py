"""Compares a reader with the minibatches that CNTK recorded in a `config_cases.json` of the reference material."""

import numpy as np

from cntklite import DataReader
from cntklite.core.minibatch import SparseRows


def read_case(case, *overrides):
    """Returns each minibatch as the recording lays it out."""
    how, reader = case["read"], DataReader(case["config"], *overrides)._reader
    inputs = {name: reader.dimensions[name] for name in how["streams"]}
    subset = (how["subset"], how["subsets"]) if "subset" in how else (0, 1)
    return [
        {"epoch": epoch, "streams": {name: by_column(*stream) for name, stream in batch.streams.items()}}
        | {"sequences": extents(next(iter(batch.streams.values())).layout)}
        for epoch in range(how["epochs"])
        for batch in reader.batches(inputs, how["minibatchSize"], epoch, how["epochSize"], subset)
        if batch.streams
    ]


def by_column(rows, layout):
    return (rows.to_dense() if isinstance(rows, SparseRows) else rows)[np.argsort(layout.columns)]


def extents(layout):
    """Returns each sequence's whole length, and how many of its steps earlier minibatches took."""
    if layout.window is None:
        return sorted((length, 0) for length in layout.lengths.tolist())
    window = layout.window
    return sorted(zip((window.steps_so_far + window.steps_after).tolist(), window.steps_before.tolist(), strict=True))


def recorded_extents(minibatch):
    if minibatch["sequences"] == "frames":
        return [(1, 0)] * minibatch["slots"]
    return sorted((end - begin, max(0, -begin)) for _, begin, end in minibatch["sequences"])


def assert_as_recorded(found, case):
    expected = case["result"]["minibatches"]
    assert [each["epoch"] for each in found] == [each["epoch"] for each in expected]
    for ours, theirs in zip(found, expected, strict=True):
        assert ours["sequences"] == recorded_extents(theirs)
        for name, rows in theirs["streams"].items():
            np.testing.assert_allclose(ours["streams"][name], rows, rtol=1e-6, atol=2e-6)
