"""The values of `readerType`. A reader's code is imported when it is first used, so that jobs start sooner."""

from collections.abc import Callable
from importlib import import_module

from cntklite.readers.reader import Reader

# Each class, and the module that has it.
READERS = {
    "UCIFastReader": "uci",
    "CNTKTextFormatReader": "text_format",
    "ImageReader": "images.image_reader",
    "CSVIter": "csv_iter",
    "LibSVMIter": "libsvm",
    "MNISTIter": "mnist",
    "SystemDSReader": "systemds",
}


def reader_class(name: str) -> Callable[..., Reader]:
    found: Callable[..., Reader] = getattr(import_module(f"cntklite.readers.{READERS[name]}"), name)
    return found
