"""Readers turn data files into minibatches."""

from typing import Literal

from cntklite.common.errors import quoted, suggestion
from cntklite.common.log import Log
from cntklite.common.types import DType
from cntklite.config.section import Section
from cntklite.readers.reader import Reader
from cntklite.readers.registry import READERS

Purpose = Literal["train", "test", "write"]

_UNSUPPORTED = (
    "BinaryReader", "CNTKBinaryReader", "CompositeDataReader", "DSSMReader", "HTKDeserializers", "HTKMLFReader",
    "ExperimentalHTKMLFReader", "ImageReader", "Kaldi2Reader", "LibSVMBinaryReader", "LMSequenceReader",
    "LUSequenceReader", "SequenceReader", "SparsePCReader",
)  # fmt: skip


def create_reader(config: Section, dtype: DType, log: Log, purpose: Purpose = "train") -> Reader:
    """As in CNTK, writing keeps the file's order, and so does testing unless the reader's own section objects."""
    for key in ("deserializers", "readers"):
        if config.has_own(key):
            raise config.unsupported(key, f"A reader made of {key}")
    name = config.text("readerType")
    if name.lower() in map(str.lower, _UNSUPPORTED):
        raise config.unsupported("readerType", name)
    keeps_order = (not config.has_own("randomize") and purpose == "test") or purpose == "write"
    for known, reader_class in READERS.items():
        if known.lower() == name.lower():
            return reader_class(config, dtype, log, keeps_order=keeps_order)
    problem = f"readerType is {quoted(name)}; expected {' or '.join(READERS)}.{suggestion(name, READERS)}"
    raise config.error("readerType", problem)
