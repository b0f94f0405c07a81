"""Runs a model on the rows of a table."""

import math
import warnings
from collections.abc import Iterator, Mapping
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any

import numpy as np

from cntklite.core.errors import CntkError, Location, quoted
from cntklite.core.layout import MBLayout
from cntklite.core.minibatch import Minibatch, Stream
from cntklite.core.types import Array
from cntklite.network.network import Network
from cntklite.network.plan import input_sizes
from cntklite.preprocessing.cells import Rows
from cntklite.preprocessing.encoding import INPUT_STREAMS, TableEncoding, Values
from cntklite.preprocessing.notation import Notation
from cntklite.readers.named_table.matching import MatchedTable, open_matched
from cntklite.system.log import Log

_ROWS_AT_ONCE = 256  # so that a layer's values stay in the processor's cache
_MAX_THREADS = 4  # one thread reads the table, and cannot keep more busy


class Predictor:
    """Its outputs have a row for each row: the probabilities of the classes, or one number in the label's units."""

    def __init__(self, network: Network, threads: int = 1) -> None:
        self._threads = min(threads, _MAX_THREADS)
        self.encoding = TableEncoding.of_records(network.records)
        self.target, self._network = self.encoding.target, network
        self._width = len(self.target.classes) or 1
        fitting = (node for node in network.groups["outputs"] if math.prod(node.shape) == self._width and node.axis)
        if not (output := next(fitting, None)):
            raise CntkError(f"the model needs a node with the tag 'output' that has {self._width} values for a row.")
        self._output, self._sizes = output, input_sizes([output])
        if others := [name for name in self._sizes if name.lower() not in INPUT_STREAMS]:
            raise output.error(f"it needs the input {quoted(others[0])}; expected only {', '.join(INPUT_STREAMS)}.")
        self._slot_room = next((size for name, size in self._sizes.items() if name.lower() == "categories"), 0)

    def inputs(self, values: Mapping[str, Values], count: int) -> list[Minibatch]:
        room = max(self._slot_room, self.encoding.slot_count, 1)
        streams = self.encoding.streams(values, count, room, self._network.dtype)
        minibatches = []
        for start in range(0, count, _ROWS_AT_ONCE):
            rows, layout = slice(start, start + _ROWS_AT_ONCE), MBLayout.of_samples(min(_ROWS_AT_ONCE, count - start))
            minibatches.append({name: Stream(streams[name.lower()][rows], layout) for name in self._sizes})
        return minibatches

    def outputs(self, minibatches: list[Minibatch]) -> Array:
        plan, answers = self._network.query([self._output])
        parts = [np.empty((0, self._width))]
        for minibatch in minibatches:
            plan.run(minibatch)
            parts.append(plan.read(answers[self._output]).reshape(-1, self._width))
        outputs = np.concatenate(parts)
        if not np.isfinite(outputs).all():
            raise self._output.error("its value is not finite.")
        if not self.target.classes:
            return outputs * self.target.deviation + self.target.mean
        if (outputs < 0).any() or not np.allclose(outputs.sum(axis=1), 1, atol=1e-3):
            raise self._output.error("expected the probabilities of the classes, as Softmax gives them.")
        return outputs

    def for_table(self, matched: MatchedTable, kept: Mapping[str, int] = {}) -> Iterator[tuple[Rows, Array]]:
        """Yields the rows, some at a time, with their outputs. The network runs while the next rows are read."""
        with ThreadPoolExecutor(self._threads) as workers:
            pending: list[tuple[Rows, Future[Array]]] = []
            for rows in matched.table.batches({**kept, **matched.places}):
                minibatches = self.inputs(matched.values(rows), len(rows.places))
                pending.append((rows, workers.submit(self.outputs, minibatches)))
                while len(pending) > self._threads + 1 or (pending and pending[0][1].done()):
                    earlier, outputs = pending.pop(0)
                    yield earlier, outputs.result()
            for earlier, outputs in pending:
                yield earlier, outputs.result()


def probability_names(classes: list[str]) -> list[str]:
    return [f"probability_{name}" for name in classes]


class WarningsLog(Log):
    """For a program: warnings are Python's, and nothing else is printed."""

    def line(self, text: str = "") -> None:
        pass

    def warn(self, message: str, location: Location | None = None) -> None:
        warnings.warn(str(CntkError(message, location)), stacklevel=2)


def predict_table(network: Network, table: Any, decimal: str | None, dates: str | None) -> dict[str, Array]:
    """Returns the columns that `cntklite predict` writes, by name."""
    predictor, notation = Predictor(network), Notation(decimal or "", dates or "").checked()
    with open_matched(table, predictor.encoding, notation, WarningsLog()) as matched:
        parts = [outputs for _, outputs in predictor.for_table(matched)]
    outputs, target = np.concatenate(parts) if parts else predictor.outputs([]), predictor.target
    if not target.classes:
        return {"prediction": outputs[:, 0]}
    probabilities = dict(zip(probability_names(target.classes), outputs.T, strict=True))
    return {"prediction": target.typed_classes()[outputs.argmax(axis=1)], **probabilities}
