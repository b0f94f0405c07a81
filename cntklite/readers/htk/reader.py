"""The readers and deserializers of HTK files."""

from cntklite.config.section import Section
from cntklite.core.types import DType
from cntklite.readers.htk.binary_mlf import BinarySegments
from cntklite.readers.htk.labels import HTKLabels
from cntklite.readers.htk.script import HTKFeatures
from cntklite.readers.speech.reader import SpeechReader
from cntklite.readers.speech.sections import SectionReader, SlotReader
from cntklite.readers.speech.sources import Source, only_stream
from cntklite.system.log import Log


class _HTKSections(SectionReader):
    def _source_of(self, section: Section) -> Source | None:
        if section.has_own("scpFile"):
            return HTKFeatures(section, self.dtype)
        if section.has_own("mlfFile") or section.has_own("mlfFileList"):
            return HTKLabels(section, self.dtype, is_frame_mode=self.is_frame_mode)
        return None


class HTKMLFReader(_HTKSections, SlotReader):
    """CNTK's first speech reader."""


class HTKDeserializers(_HTKSections):
    """Takes HTKMLFReader's section, and fills minibatches up to `minibatchSize` as the text format does."""

    def __init__(self, config: Section, dtype: DType, log: Log, *, in_file_order: bool) -> None:
        super().__init__(config, dtype, log, in_file_order=in_file_order)
        if self._wants_full and not in_file_order:
            problem = "as in CNTK, this reader keeps short minibatches. minibatchMode=full needs HTKMLFReader."
            log.warn(problem, config.where("minibatchMode"))


class ExperimentalHTKMLFReader(HTKDeserializers):
    """The name that HTKDeserializers had at first."""


class HTKFeatureDeserializer(HTKFeatures):
    def __init__(self, config: Section, reader: SpeechReader) -> None:
        super().__init__(only_stream(config), reader.dtype)


class HTKMLFDeserializer(HTKLabels):
    def __init__(self, config: Section, reader: SpeechReader) -> None:
        super().__init__(only_stream(config), reader.dtype, is_frame_mode=reader.is_frame_mode)


class HTKMLFBinaryDeserializer(HTKMLFDeserializer):
    segments_class = BinarySegments
