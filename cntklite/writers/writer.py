"""The base class of what a `writer` section describes."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import NamedTuple

from cntklite.config.section import Section
from cntklite.core.errors import quoted
from cntklite.core.types import Array


class Output(NamedTuple):
    """A node that is to be written."""

    name: str
    size: int  # of one sample
    copy_of: Sequence[Path]  # the files whose privacy its values share, for `atomic_write`


class Writer(ABC):
    """Writes the values of nodes, one sequence at a time. Making one reads only its config."""

    destination: str  # where the values go, for the log

    def __init__(self, config: Section, outputs: Sequence[Output]) -> None:
        self.outputs = outputs
        self.sections = {output.name: _section_of(config, output) for output in outputs}

    @abstractmethod
    def start(self, files: ExitStack, sequence_count: int | None) -> None:
        """Opens the files, which `files` completes at the end. There is no count if `epochSize` limits the data."""

    @abstractmethod
    def write(self, key: int | str, rows: Mapping[str, Array]) -> None:
        """Writes the next sequence. `key` is its id in the data, and `rows` has each node's samples."""


def _section_of(config: Section, output: Output) -> Section:
    if not config.has_own(output.name):
        problem = f"the writer has no section for the node {quoted(output.name)}; expected {output.name} = [ ... ]."
        raise config.error("writerType", problem)
    section = config.section(output.name)
    if section.has_own("dim") and (size := section.integer("dim")) != output.size:
        raise section.error("dim", f"dim is {size}, but the node {quoted(output.name)} has {output.size} values.")
    return section
