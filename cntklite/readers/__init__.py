"""Readers turn data files into minibatches."""

from functools import partial

from cntklite.config.section import Section
from cntklite.core.types import DType
from cntklite.readers.base.reader import Purpose, Reader
from cntklite.readers.registry import configured_reader
from cntklite.system.log import Log
from cntklite.system.recursion import with_deep_stack

__all__ = ["Purpose", "create_reader"]


def create_reader(config: Section, dtype: DType, log: Log, purpose: Purpose = "train") -> Reader:
    """Makes the reader that a section describes, and reads no data yet.

    As in CNTK, writing keeps the file's order and whole sequences, and testing keeps the order unless told not to.
    """
    config.ignore("randomize")  # which is right to have no effect on writing
    in_file_order = purpose == "write" or (purpose == "test" and not config.has_own("randomize"))
    reader_class = configured_reader(config)
    # Each section that is parsed would otherwise start a thread of its own, which outweighs a small file.
    reader: Reader = with_deep_stack(partial(reader_class, config, dtype, log, in_file_order=in_file_order))
    reader.purpose = purpose
    if purpose == "write":
        reader.truncation_length = 0
    return reader
