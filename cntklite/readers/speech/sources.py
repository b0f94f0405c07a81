"""The three stages of a speech reader's input: a Source in the config, its Table of utterances, and their Frames."""

import stat
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Literal, NamedTuple

import numpy as np

from cntklite.config.section import Section
from cntklite.core.errors import CntkError, Location, MissingFileError, located, printable, quoted
from cntklite.core.minibatch import SparseRows
from cntklite.core.types import Array
from cntklite.readers.base.deserializer import InputFiles
from cntklite.readers.text.text_file import TextFile, marked_lines
from cntklite.system.files import decode, input_path
from cntklite.system.workspace import current_workspace


class Frames(NamedTuple):
    """One stream of the utterances that are read."""

    rows: Callable[[Array, Array], Array | SparseRows]  # given each frame's utterance, and its step in that
    lengths: Array | None = None  # where they need not be those of the utterances


class Paging(NamedTuple):
    chunk_starts: Array  # the first utterance of each chunk, and then their number
    capacity: int  # how many chunks may be in memory


class Table(ABC):
    """The utterances that a source has. A `place` is a position in `keys`."""

    keys: list[str]
    lengths: Array
    # How long an utterance must be here: as long as in the first table, one frame, or any length.
    fit: Literal["same", "one", "any"] = "same"

    @abstractmethod
    def location(self, place: int) -> Location: ...

    @abstractmethod
    def streams(self, places: Array, paging: Paging) -> dict[str, Frames]:
        """Returns the streams of these utterances, which are numbered from 0 in this order."""


class Source(InputFiles, ABC):
    """The files of one or more streams. Making one reads only its config."""

    dimensions: dict[str, int]
    defines_size = False  # whether its samples alone fill a minibatch

    @abstractmethod
    def open(self) -> Table: ...


def only_stream(deserializer: Section) -> Section:
    """Returns the section of a deserializer that has one stream."""
    streams = list(deserializer.section("input").subsections())
    if len(streams) != 1:
        raise deserializer.error("input", f"input has {len(streams)} streams; expected one for each deserializer.")
    return streams[0]


def text_file(path: Path, named_at: Location | None) -> TextFile:
    return TextFile(path, np.dtype(np.float32), named_at)


def filled_lines(path: Path, named_at: Location | None) -> Iterator[tuple[str, Location]]:
    """Yields each line that is not blank, without the blanks around it."""
    for mark, line in marked_lines(text_file(path, named_at)):
        if text := decode(line).strip():
            yield text, Location(str(path), mark.line)


def listed_file(name: str, listed_at: Location) -> Path:
    """Returns the file that a line of a script names, and keeps the run's outputs from replacing it."""
    with located(listed_at):
        path = input_path(name)
    try:
        status = path.stat()
    except FileNotFoundError:
        raise MissingFileError(printable(f"the file '{path}' does not exist."), listed_at) from None
    except OSError as error:
        raise CntkError(f"cannot read {quoted(name)}: {error.strerror}.", listed_at) from None
    if not stat.S_ISREG(status.st_mode):
        raise CntkError(printable(f"'{path}' is a folder, a pipe or a device; expected a file."), listed_at)
    current_workspace().protect_listed(path, status)
    return path
