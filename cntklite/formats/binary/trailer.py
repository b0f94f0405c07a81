"""The end of a model that cntklite saved: named records and a checksum. CNTK stops reading before them.

After the model's last marker come the records as one JSON object, the CRC-32 of the whole file so far, and `_END`.
"""

import json
import struct
import zlib
from collections.abc import Mapping
from typing import Any, BinaryIO

from cntklite.core.errors import CntkError

_END = b"cntklite trailer 1\n"
_CHECKSUM = struct.Struct("<I")
CHECKSUM_AND_END_SIZE = _CHECKSUM.size + len(_END)


class SealingWriter:
    """Passes bytes on to a file and keeps their checksum, so that `seal` can end the file with a trailer."""

    def __init__(self, file: BinaryIO) -> None:
        self._file, self._checksum = file, 0

    def write(self, data: bytes) -> int:
        self._checksum = zlib.crc32(data, self._checksum)
        return self._file.write(data)

    def seal(self, records: Mapping[str, object]) -> None:
        self.write(json.dumps(dict(records)).encode("ascii"))
        self._file.write(_CHECKSUM.pack(self._checksum) + _END)


def is_sealed(data: bytes) -> bool:
    """Whether a file ends with a trailer. It raises an error if the trailer's checksum is not that of the file."""
    if len(data) < CHECKSUM_AND_END_SIZE or not data.endswith(_END):
        return False
    (expected,) = _CHECKSUM.unpack_from(data, len(data) - CHECKSUM_AND_END_SIZE)
    if content_checksum(data) != expected:
        raise CntkError("the model is damaged: its checksum shows that it has changed since it was saved.")
    return True


def content_checksum(data: bytes) -> int:
    """Returns the CRC-32 of a model file less any checksum at its end, with which all files would give the same."""
    return zlib.crc32(memoryview(data)[:-CHECKSUM_AND_END_SIZE] if data.endswith(_END) else data)


def read_records(data: bytes, start: int) -> dict[str, Any]:
    """The records of a sealed file whose model ends at the byte `start`."""
    try:
        records = json.loads(data[start:-CHECKSUM_AND_END_SIZE])
    except (ValueError, RecursionError):
        records = None
    if not isinstance(records, dict):
        raise CntkError(f"the model is damaged at byte {start}: expected its records, as a JSON object.")
    return records
