"""The table of reader types and deserializers. Their code is imported on first use, so that jobs start sooner."""

from importlib import import_module
from typing import Any, Literal, NamedTuple

from cntklite.config.section import Section
from cntklite.core.errors import quoted, suggestion

Kind = Literal["reader", "deserializer"]

COMPOSITE = "CompositeDataReader"
REFUSED = ""  # in place of a module, for one of CNTK's types that cntklite does not have


class Row(NamedTuple):
    kind: Kind
    name: str  # in configs, and of the class
    module: str  # that has the class, inside cntklite.readers

    def load(self) -> Any:
        """Imports the class and returns it."""
        return getattr(import_module(f"cntklite.readers.{self.module}"), self.name)


TYPES = [
    Row("reader", "UCIFastReader", "uci.reader"),
    Row("reader", "CNTKTextFormatReader", "ctf.reader"),
    Row("reader", "CNTKBinaryReader", "binary.reader"),
    Row("reader", "LMSequenceReader", "language.lm_reader"),
    Row("reader", "LUSequenceReader", "language.lu_reader"),
    Row("reader", "ImageReader", "images.image_reader"),
    Row("reader", "CSVIter", "mxnet.csv"),
    Row("reader", "LibSVMIter", "mxnet.libsvm"),
    Row("reader", "MNISTIter", "mxnet.mnist"),
    Row("reader", "SystemDSReader", "systemds.reader"),
    Row("reader", "TableReader", "named_table.reader"),
    Row("reader", COMPOSITE, "composite"),
    Row("reader", "BinaryReader", REFUSED),
    Row("reader", "DSSMReader", REFUSED),
    Row("reader", "ExperimentalHTKMLFReader", "htk.reader"),
    Row("reader", "HTKDeserializers", "htk.reader"),
    Row("reader", "HTKMLFReader", "htk.reader"),
    Row("reader", "Kaldi2Reader", "kaldi.reader"),
    Row("reader", "LibSVMBinaryReader", REFUSED),
    Row("reader", "SequenceReader", REFUSED),
    Row("reader", "SparsePCReader", REFUSED),
    Row("deserializer", "CNTKTextFormatDeserializer", "ctf.reader"),
    Row("deserializer", "CNTKBinaryFormatDeserializer", "binary.reader"),
    Row("deserializer", "ImageDeserializer", "images.deserializer"),
    Row("deserializer", "Base64ImageDeserializer", "images.deserializer"),
    Row("deserializer", "HTKFeatureDeserializer", "htk.reader"),
    Row("deserializer", "HTKMLFBinaryDeserializer", REFUSED),
    Row("deserializer", "HTKMLFDeserializer", "htk.reader"),
    Row("deserializer", "LatticeDeserializer", REFUSED),
]

_SPEECH_LIST = Row("reader", "SpeechDeserializers", "speech_list")  # COMPOSITE, for a list with HTK's deserializers


def available(kind: Kind) -> dict[str, Row]:
    """Returns the types of this kind that can be used, by name."""
    return {row.name: row for row in TYPES if row.kind == kind and row.module != REFUSED}


def configured_class(kind: Kind, config: Section, key: str, default: str | None = None) -> Any:
    """Returns the class of the reader or deserializer that an option names, in any letter case."""
    name = config.text(key, default)
    for row in TYPES:
        if (row.kind, row.name.lower()) == (kind, name.lower()):
            if row.module == REFUSED:
                raise config.unsupported(key, name if kind == "reader" else f"The deserializer {quoted(name)}")
            return row.load()
    names = list(available(kind))
    raise config.error(key, f"{key} is {quoted(name)}; expected {' or '.join(names)}.{suggestion(name, names)}")


def configured_reader(config: Section) -> Any:
    """Returns the class of the reader that a section describes."""
    if not config.has_own("deserializers"):
        return configured_class("reader", config, "readerType")
    found = configured_class("reader", config, "readerType", COMPOSITE)
    types = (section.text("type", "").lower() for section in config.listed_sections("deserializers"))
    is_speech = found.__name__ == COMPOSITE and any(name.startswith("htk") for name in types)
    return _SPEECH_LIST.load() if is_speech else found
