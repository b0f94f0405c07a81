"""Readers turn data files into minibatches."""

from functools import partial
from typing import Literal

from cntklite.common.errors import quoted, suggestion
from cntklite.common.log import Log
from cntklite.common.recursion import with_deep_stack
from cntklite.common.types import DType
from cntklite.config.section import Section
from cntklite.readers.reader import Reader
from cntklite.readers.registry import READERS, reader_class

Purpose = Literal["train", "test", "write"]

_COMPOSITE = "CompositeDataReader"
_UNSUPPORTED = (
    "BinaryReader", "CNTKBinaryReader", "DSSMReader", "HTKDeserializers", "HTKMLFReader",
    "ExperimentalHTKMLFReader", "Kaldi2Reader", "LibSVMBinaryReader", "LMSequenceReader",
    "LUSequenceReader", "SequenceReader", "SparsePCReader",
)  # fmt: skip


def create_reader(config: Section, dtype: DType, log: Log, purpose: Purpose = "train") -> Reader:
    """As in CNTK, writing keeps the file's order and whole sequences. Testing keeps the order unless told not to."""
    if config.has_own("readers"):
        raise config.unsupported("readers", "A reader made of readers")
    keeps_order = (not config.has_own("randomize") and purpose == "test") or purpose == "write"
    reader = _of_type(config, dtype, log, keeps_order=keeps_order)
    if purpose == "write":
        reader.truncation_length = 0
    return reader


def _of_type(config: Section, dtype: DType, log: Log, *, keeps_order: bool) -> Reader:
    name = config.text("readerType", _COMPOSITE if config.has_own("deserializers") else None)
    if name.lower() == _COMPOSITE.lower():
        from cntklite.readers.composite import CompositeDataReader

        return CompositeDataReader(config, dtype, log, keeps_order=keeps_order)
    if name.lower() in map(str.lower, _UNSUPPORTED):
        raise config.unsupported("readerType", name)
    for known in READERS:
        if known.lower() == name.lower():
            # Each section that is parsed would otherwise start a thread of its own, which outweighs a small file.
            return with_deep_stack(partial(reader_class(known), config, dtype, log, keeps_order=keeps_order))
    problem = f"readerType is {quoted(name)}; expected {' or '.join(READERS)}.{suggestion(name, READERS)}"
    raise config.error("readerType", problem)
