"""Readers turn data files into minibatches."""

from functools import partial
from typing import Literal

from cntklite.config.section import Section
from cntklite.core.errors import quoted, suggestion
from cntklite.core.types import DType
from cntklite.readers.base.reader import Reader
from cntklite.readers.registry import READERS, reader_class
from cntklite.system.log import Log
from cntklite.system.recursion import with_deep_stack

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
    in_file_order = (not config.has_own("randomize") and purpose == "test") or purpose == "write"
    reader = _of_type(config, dtype, log, in_file_order=in_file_order)
    if purpose == "write":
        reader.truncation_length = 0
    return reader


def _of_type(config: Section, dtype: DType, log: Log, *, in_file_order: bool) -> Reader:
    name = config.text("readerType", _COMPOSITE if config.has_own("deserializers") else None)
    if name.lower() == _COMPOSITE.lower():
        from cntklite.readers.composite import CompositeDataReader

        return CompositeDataReader(config, dtype, log, in_file_order=in_file_order)
    if name.lower() in map(str.lower, _UNSUPPORTED):
        raise config.unsupported("readerType", name)
    for known in READERS:
        if known.lower() == name.lower():
            # Each section that is parsed would otherwise start a thread of its own, which outweighs a small file.
            return with_deep_stack(partial(reader_class(known), config, dtype, log, in_file_order=in_file_order))
    problem = f"readerType is {quoted(name)}; expected {' or '.join(READERS)}.{suggestion(name, READERS)}"
    raise config.error("readerType", problem)
