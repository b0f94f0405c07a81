"""Kaldi2Reader: HTKMLFReader's orders and minibatches, from Kaldi's files."""

from cntklite.config.section import Section
from cntklite.readers.kaldi.features import KaldiFeatures
from cntklite.readers.kaldi.labels import KaldiLabels
from cntklite.readers.speech.sections import SlotReader
from cntklite.readers.speech.sources import Source


class Kaldi2Reader(SlotReader):
    pairs_by_line = False  # every Kaldi table has keys

    def _source_of(self, section: Section) -> Source | None:
        if section.has_own("rx") or section.has_own("scpFile"):
            return KaldiFeatures(section, self.dtype)
        return KaldiLabels(section, self.dtype) if section.has_own("mlfFile") else None
