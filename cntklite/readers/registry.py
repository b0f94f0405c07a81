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
    Row("reader", "DSSMReader", "legacy.dssm"),
    Row("reader", "ExperimentalHTKMLFReader", "htk.reader"),
    Row("reader", "HTKDeserializers", "htk.reader"),
    Row("reader", "HTKMLFReader", "htk.reader"),
    Row("reader", "Kaldi2Reader", "kaldi.reader"),
    Row("reader", "LibSVMBinaryReader", "legacy.libsvm_binary"),
    Row("reader", "SequenceReader", REFUSED),
    Row("reader", "SparsePCReader", "legacy.sparse_pc"),
    Row("deserializer", "CNTKTextFormatDeserializer", "ctf.reader"),
    Row("deserializer", "CNTKBinaryFormatDeserializer", "binary.reader"),
    Row("deserializer", "ImageDeserializer", "images.deserializer"),
    Row("deserializer", "Base64ImageDeserializer", "images.deserializer"),
    Row("deserializer", "HTKFeatureDeserializer", "htk.reader"),
    Row("deserializer", "HTKMLFBinaryDeserializer", "htk.reader"),
    Row("deserializer", "HTKMLFDeserializer", "htk.reader"),
    Row("deserializer", "LatticeDeserializer", REFUSED),
]

_SPEECH_LIST = Row("reader", "SpeechDeserializers", "speech_list")  # COMPOSITE, for a list with HTK's deserializers
_SIDE_BY_SIDE = Row("reader", "SideBySideReader", "side_by_side")

# CNTK 2.x also takes the name of a reader's library.
_LIBRARIES = {
    "cntk.composite": COMPOSITE,
    "cntk.deserializers.binary": "CNTKBinaryReader",
    "cntk.deserializers.htk": "HTKDeserializers",
    "cntk.deserializers.image": "ImageReader",
    "cntk.deserializers.textformat": "CNTKTextFormatReader",
    "cntk.reader.binary.deprecated": "BinaryReader",
    "cntk.reader.dssm": "DSSMReader",
    "cntk.reader.htkmlf": "HTKMLFReader",
    "cntk.reader.kaldi2": "Kaldi2Reader",
    "cntk.reader.lmsequence": "LMSequenceReader",
    "cntk.reader.lusequence": "LUSequenceReader",
    "cntk.reader.sparsepc": "SparsePCReader",
    "cntk.reader.svmbinary": "LibSVMBinaryReader",
    "cntk.reader.ucifast": "UCIFastReader",
}


def available(kind: Kind) -> dict[str, Row]:
    """Returns the types of this kind that can be used, by name."""
    return {row.name: row for row in TYPES if row.kind == kind and row.module != REFUSED}


def configured_class(kind: Kind, config: Section, key: str, default: str | None = None) -> Any:
    """Returns the class of the reader or deserializer that an option names, in any letter case."""
    name = config.text(key, default)
    wanted = _LIBRARIES.get(name.lower(), name).lower()
    for row in TYPES:
        if (row.kind, row.name.lower()) == (kind, wanted):
            if row.module == REFUSED:
                raise config.unsupported(key, name if kind == "reader" else f"The deserializer {quoted(name)}")
            return row.load()
    names = list(available(kind))
    raise config.error(key, f"{key} is {quoted(name)}; expected {' or '.join(names)}.{suggestion(name, names)}")


def configured_reader(config: Section) -> Any:
    """Returns the class of the reader that a section describes."""
    if config.has_own("readers"):
        return _SIDE_BY_SIDE.load()
    if not config.has_own("deserializers"):
        return configured_class("reader", config, "readerType")
    found = configured_class("reader", config, "readerType", COMPOSITE)
    types = (section.text("type", "").lower() for section in config.listed_sections("deserializers"))
    is_speech = found.__name__ == COMPOSITE and any(name.startswith("htk") for name in types)
    return _SPEECH_LIST.load() if is_speech else found
