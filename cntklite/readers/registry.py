"""The values of `readerType`. A reader's code is imported when it is first used, so that jobs start sooner."""

from collections.abc import Callable
from importlib import import_module

from cntklite.readers.base.reader import Reader

# Each class, and the module that has it.
READERS = {
    "UCIFastReader": "uci.reader",
    "CNTKTextFormatReader": "ctf.reader",
    "ImageReader": "images.image_reader",
    "CSVIter": "mxnet.csv",
    "LibSVMIter": "mxnet.libsvm",
    "MNISTIter": "mxnet.mnist",
    "SystemDSReader": "systemds.reader",
}


def reader_class(name: str) -> Callable[..., Reader]:
    found: Callable[..., Reader] = getattr(import_module(f"cntklite.readers.{READERS[name]}"), name)
    return found
