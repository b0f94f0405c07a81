"""The values of `readerType`."""

from collections.abc import Callable

from cntklite.readers.csv_iter import CSVIter
from cntklite.readers.libsvm import LibSVMIter
from cntklite.readers.mnist import MNISTIter
from cntklite.readers.reader import Reader
from cntklite.readers.systemds import SystemDSReader
from cntklite.readers.text_format import CNTKTextFormatReader
from cntklite.readers.uci import UCIFastReader

READERS: dict[str, Callable[..., Reader]] = {
    "UCIFastReader": UCIFastReader,
    "CNTKTextFormatReader": CNTKTextFormatReader,
    "CSVIter": CSVIter,
    "LibSVMIter": LibSVMIter,
    "MNISTIter": MNISTIter,
    "SystemDSReader": SystemDSReader,
}
