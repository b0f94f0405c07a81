"""OpenCV's XML files of matrices, which hold mean images and the principal components of colours."""

from pathlib import Path
from xml.etree import ElementTree

import numpy as np

from cntklite.core.errors import CntkError, Location
from cntklite.core.types import Array
from cntklite.readers.text.numbers import to_number
from cntklite.readers.text.text_file import quoted_bytes
from cntklite.system.files import encode, read_bytes

MAX_XML_BYTES = 64 << 20


class OpenCvStorage:
    def __init__(self, path: Path, role: str, named_at: Location) -> None:
        self._location = Location(str(path))
        if path.is_file() and path.stat().st_size > MAX_XML_BYTES:
            raise CntkError(f"the {role} is past the limit of {MAX_XML_BYTES >> 20} MiB.", self._location)
        try:
            self._root = ElementTree.fromstring(read_bytes(path, role, named_at))
        except (ElementTree.ParseError, LookupError, ValueError) as error:  # the last two for unknown encodings
            raise CntkError(f"the {role} is not OpenCV's XML: {error}.", self._location) from None

    def numbers(self, element: str, count: int) -> Array:
        name, written = element.partition("/")[0], self._root.findtext(element)
        if written is None:
            raise CntkError(f"found no <{element}>; expected one in <opencv_storage>.", self._location)
        fields = encode(written).split(maxsplit=count)
        if len(fields) != count:
            found = len(fields) if len(fields) < count else f"more than {count}"
            raise CntkError(f"found {found} numbers in <{name}>; expected {count}.", self._location)
        values = [to_number(field, np.dtype(np.float32)) for field in fields]
        if None in values:
            problem = f"found {quoted_bytes(fields[values.index(None)])} in <{name}>; expected a finite number."
            raise CntkError(problem, self._location)
        return np.array(values, np.float32)

    def size(self, element: str) -> int:
        (value,) = self.numbers(element, 1).tolist()
        if not (value.is_integer() and 1 <= value < 2**20):
            raise CntkError(f"<{element}> is {value:g}; expected a size from 1.", self._location)
        return int(value)
