"""MXNet's iterator interface, over any reader."""

from collections.abc import Iterator, Mapping
from typing import Any, Self

import numpy as np

from cntklite.config.section import Section
from cntklite.core.errors import CntkError, Location, quoted, suggestion
from cntklite.core.types import Array
from cntklite.readers import create_reader
from cntklite.readers.api.data_batch import BatchFormat, DataBatch, Values
from cntklite.readers.api.passes import Ending, Pass
from cntklite.readers.base.reader import FEATURES, LABELS, Reader
from cntklite.readers.registry import COMPOSITE, available
from cntklite.system.log import Log


class DataIter:
    """Gives a reader's data in batches of one size.

    `DataIter(name, **params)` is short for `SetParam` with each parameter, and `CreateDataIter`.
    """

    def __init__(self, name: str, /, **params: Any) -> None:
        self._name, self._params = _named(name, self.names(), "iterator"), params
        self._place: _Place | None = None
        if params:
            self.CreateDataIter()

    @staticmethod
    def names() -> list[str]:
        return [name for name in available("reader") if name != COMPOSITE]

    def SetParam(self, name: str, value: Any) -> Self:
        """Sets a parameter, which takes effect at the next `CreateDataIter`."""
        self._params.pop(name, None)  # names ignore case, so the latest must come last
        self._params[name] = value
        return self

    def CreateDataIter(self) -> Self:
        """Checks the parameters and all the data, and stands before the first batch."""
        self._place = _Place(*_open(self._name, self._params))
        return self

    def BeforeFirst(self) -> None:
        self._created().start_pass()

    def Next(self) -> bool:
        return self._created().advance()

    def GetData(self, stream: str | None = None) -> Values:
        batch = self._batch()
        return batch.data if stream is None else batch.streams[_named(stream, list(batch.streams), "stream")]

    def GetLabel(self) -> Values:
        return self._batch().label

    def GetPadNum(self) -> int:
        return self._batch().pad

    def GetIndex(self) -> Array:
        return self._batch().index

    def __iter__(self) -> Iterator[DataBatch]:
        """Starts a new pass, and yields its batches."""
        self.BeforeFirst()
        while self.Next():
            yield self._batch()

    def _created(self) -> "_Place":
        if self._place is None:
            raise CntkError(f"this {self._name} has no data yet; call CreateDataIter after SetParam.")
        return self._place

    def _batch(self) -> DataBatch:
        if (batch := self._created().batch) is None:
            raise CntkError("there is no current batch; Next must have returned True.")
        return batch


class _Place:
    """Where an iterator stands."""

    def __init__(self, first_pass: Pass, batch_format: BatchFormat) -> None:
        self._pass, self._format, self._has_wrapped = first_pass, batch_format, False
        self._pending: Iterator[DataBatch] | None = None
        self.batch: DataBatch | None = None

    def start_pass(self) -> None:
        if self._pending is not None:
            self._pass = self._pass.following(has_wrapped=self._has_wrapped)
            self._pending, self.batch, self._has_wrapped = None, None, False

    def advance(self) -> bool:
        self._pending = self._pending or self._format.batches(self._pass)
        self.batch = next(self._pending, None)
        self._has_wrapped |= bool(self.batch and self.batch.pad and self._pass.ending == "wrap")
        return self.batch is not None


def _named(name: str, known: list[str], kind: str) -> str:
    for candidate in known:
        if candidate.lower() == str(name).lower():
            return candidate
    hint = suggestion(str(name), known)
    raise CntkError(f"there is no {kind} {quoted(str(name))}; expected one of {', '.join(known)}.{hint}")


def _config(name: str, params: Mapping[str, Any]) -> Section:
    values = dict(available("reader")[name].load().iterator_defaults)
    values |= {key: value for key, value in params.items() if value is not None}
    if "randomize" in params and "shuffle" not in params:
        values.pop("shuffle", None)
    if isinstance(values.get("dtype"), type):
        values["dtype"] = np.dtype(values["dtype"]).name
    config = Section.of_values(values | {"readerType": name}, Location(f"the parameters of {name}"), name)
    config.ignore("prefetch_buffer", "ctx", "device_id")  # they only say where MXNet keeps batches
    return config


def _open(name: str, params: Mapping[str, Any]) -> tuple[Pass, BatchFormat]:
    config = _config(name, params)
    dtype = np.dtype(config.choice("dtype", ["float32", "float64"], "float32"))
    batch_size, wraps = config.integer("batch_size", lowest=1), config.boolean("round_batch", True)
    data, label = config.text("data_name", ""), config.text("label_name", "")
    reader = create_reader(config, dtype, Log())
    ending: Ending = "wrap" if wraps else "fill"
    if reader.iterator_drops_last_batch and not config.has("round_batch"):
        ending = "drop"
    if unread := next(config.usage.unread(misspelt_only=False), None):
        raise CntkError(*unread)

    reader.prepare()
    corpus, streams = reader.load(reader.dimensions), list(reader.dimensions)
    by_role = sorted(streams, key=lambda stream: {FEATURES: -1, LABELS: 1}.get(stream.lower(), 0))
    data = _named(data, streams, "stream") if data else by_role[0]
    others = [stream for stream in by_role if stream != data]
    label = _named(label, streams, "stream") if label else "".join(others[-1:])
    shapes = {stream: _sample_shape(reader, stream, is_data=stream == data) for stream in streams}
    return Pass(corpus, batch_size, ending), BatchFormat(shapes, data, label, dtype, reader.prefetches)


def _sample_shape(reader: Reader, stream: str, *, is_data: bool) -> tuple[int, ...]:
    """Returns a sample's shape in a batch. As in MXNet, labels of one number each make a vector."""
    shape = reader.sample_shape(stream)
    return () if shape == (1,) and not is_data else shape
