"""Checksums of a network and of a reader's data. They are for noticing a change, not for resisting a forger."""

import threading
import zlib
from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress
from pathlib import Path
from typing import BinaryIO, cast

import numpy as np

from cntklite.core.binary import BinaryWriter
from cntklite.core.minibatch import SparseRows
from cntklite.formats.binary.model_file import settings_without_field
from cntklite.network.network import Network
from cntklite.nodes.node import ComputationNode
from cntklite.nodes.parameters import LearnableParameter
from cntklite.readers.base.reader import Reader

_BLOCK_BYTES = 8 << 20
_PIPE_BATCH_SAMPLES = 4096


class Checksum:
    """Takes bytes as a file would. Its text is their number and their CRC-32."""

    def __init__(self) -> None:
        self._size = self._crc = 0

    def write(self, data: bytes | memoryview) -> None:
        self._size += memoryview(data).nbytes
        self._crc = zlib.crc32(data, self._crc)

    def __str__(self) -> str:
        return f"{self._size}-{self._crc:08x}"


def value_checksum(value: object) -> str:
    checksum = Checksum()
    checksum.write(ascii(value).encode())
    return str(checksum)


def network_checksum(network: Network, *, draws_weights: bool = False) -> str:
    """Covers what a saved model would hold. Unless `draws_weights`, random weights count by how they will be drawn."""
    checksum = Checksum()
    writer = BinaryWriter(cast(BinaryIO, checksum), network.dtype)
    for node in sorted(network.nodes, key=lambda node: node.name):
        writer.string(
            node.operation, node.name, *_names(node.inputs), ascii(sorted(settings_without_field(node).items()))
        )
        if isinstance(node, LearnableParameter) and node.is_random and not draws_weights:
            seed = node.random_seed - node.counted_seed  # the job's count depends on the commands that ran before
            ranks = node.init_filter_rank, node.init_output_rank
            writer.string(ascii((node.shape, node.learning_rate_multiplier, node.method, node.init_value_scale)))
            writer.string(ascii((ranks, bool(node.counted_seed), seed)))
        else:
            node.Save(writer)
    for group, members in network.groups.items():
        writer.string(group, *_names(members))
    return str(checksum)


def _names(nodes: Iterable[ComputationNode]) -> list[str]:
    return [node.name for node in nodes]


def _file_checksum(path: Path) -> str:
    """Returns a file's checksum, or nothing if it cannot be read. The reader reports that, if it needs the file."""
    checksum = Checksum()
    try:
        with path.open("rb", buffering=0) as file:
            block = memoryview(bytearray(min(path.stat().st_size + 1, _BLOCK_BYTES)))
            while size := file.readinto(block):
                checksum.write(block[:size])
    except OSError:
        return ""
    return str(checksum)


class DataChecksums:
    """Reads each data file once. The large ones are begun at once on a thread, while the network is being built."""

    def __init__(self, paths: Iterable[Path]) -> None:
        self._known: dict[Path, str] = {}
        large = []
        with suppress(OSError):
            large = [path for path in paths if path.is_file() and path.stat().st_size > _BLOCK_BYTES]
        self._thread = threading.Thread(target=self._of_files, args=(large,), daemon=True)
        self._thread.start()

    def of_reader(self, reader: Reader, inputs: Callable[[], Mapping[str, int]]) -> list[tuple[str, str]]:
        """Returns the checksum of each of a reader's files, after a phrase that names the file."""
        self._thread.join()
        reader.require_files()
        if not all(path.exists() for path in reader.source_files()):
            reader.prepare(inputs())  # it may write a label map
        sources = reader.source_files()
        if any(path.is_fifo() or path.is_char_device() or path.is_socket() for path in sources):
            return [("the data in the pipe", _samples_checksum(reader, inputs()))]
        checksums = [(f"the file '{path}'", self._of_file(path)) for path in sources]
        if named := self._of_files(reader.named_files()):
            checksums.append((f"a file that '{reader.path}' names", value_checksum(named)))
        return checksums

    def _of_files(self, paths: Iterable[Path]) -> list[str]:
        return [self._of_file(path) for path in paths]

    def _of_file(self, path: Path) -> str:
        if path not in self._known:
            self._known[path] = _file_checksum(path)
        return self._known[path]


def _samples_checksum(reader: Reader, inputs: Mapping[str, int]) -> str:
    """Returns the checksum of a reader's samples. They stand for the bytes of a pipe, which can be read only once."""
    checksum, purpose = Checksum(), reader.purpose
    reader.purpose = "validate"  # so that no short minibatch is dropped
    for batch in reader.batches(inputs, _PIPE_BATCH_SAMPLES):
        for _, (rows, layout) in sorted(batch.streams.items()):
            for array in (layout.lengths, *(rows.entries() if isinstance(rows, SparseRows) else [rows])):
                checksum.write(np.ascontiguousarray(array).data)
    reader.purpose = purpose
    return str(checksum)
