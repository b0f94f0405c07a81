"""The values of `readerType`."""

from cntklite.readers.text_format import CNTKTextFormatReader
from cntklite.readers.uci import UCIFastReader

READERS = {"UCIFastReader": UCIFastReader, "CNTKTextFormatReader": CNTKTextFormatReader}
