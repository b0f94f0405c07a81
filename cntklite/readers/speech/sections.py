"""The speech readers whose section has a subsection for each stream."""

from abc import abstractmethod
from collections.abc import Collection, Iterator
from itertools import chain

from cntklite.config.section import Section
from cntklite.core.types import DType
from cntklite.readers.batching.sequences import Batch
from cntklite.readers.batching.shuffling import configured_window
from cntklite.readers.batching.timeline import Epoch
from cntklite.readers.speech.corpus import SpeechCorpus
from cntklite.readers.speech.features import FeatureSource
from cntklite.readers.speech.reader import SpeechReader
from cntklite.readers.speech.slots import Utterance, WholeUtterances, truncated_utterances
from cntklite.readers.speech.sources import Source
from cntklite.system.log import Log

_LATTICE_OPTIONS = ("denLatTocFile", "numLatTocFile", "phoneFile", "transPFile", "seqTrainCriterion", "denlats")
_BY_MINIBATCH_SIZE = -1  # as a truncation length


class SectionReader(SpeechReader):
    """Reads the options that HTKMLFReader, HTKDeserializers and Kaldi2Reader have in common."""

    default_frame_mode = True

    def __init__(self, config: Section, dtype: DType, log: Log, *, in_file_order: bool) -> None:
        super().__init__(config, dtype, log, in_file_order=in_file_order)
        config.ignore("useMersenneTwisterRand", "pageFilePath")
        self._slots = config.integers("nbruttsineachrecurrentiter", [1], lowest=1)
        self._wants_full = config.choice("minibatchMode", ["partial", "full"], "partial") == "full"

    @abstractmethod
    def _source_of(self, section: Section) -> Source | None:
        """Returns the features or labels that a subsection describes, if it describes any."""

    def _configured_sources(self) -> list[Source]:
        sections = list(self.config.subsections())
        for section in (self.config, *sections):
            if key := next(filter(section.has_own, _LATTICE_OPTIONS), None):
                raise section.unsupported(key, f"Training with lattices ({key})")
        sources = [source for section in sections if (source := self._source_of(section))]
        first = next((each for each in sources if isinstance(each, FeatureSource) and not each.is_expanded), None)
        if first is None:
            expected = "a section such as features = [ dim = ... ; scpFile = ... ], without expandToUtterance"
            raise self.config.error("readerType", f"the reader has no features; expected {expected}.")
        return [first, *(source for source in sources if source is not first)]

    def _configured_truncation(self) -> int:
        is_truncated, steps = self.config.boolean("truncated", False), self.config.integer("truncationLength", 0)
        return (steps or _BY_MINIBATCH_SIZE) if is_truncated else 0

    def _configured_window(self, *, in_file_order: bool) -> tuple[int, bool]:
        method = self.config.choice("readMethod", ["blockRandomize", "rollingWindow", "none"], "blockRandomize")
        if self.config.has_own("randomizationWindow"):
            problem = "this reader takes its window from randomize; expected randomize=N, for a window of N frames."
            raise self.config.error("randomizationWindow", problem)
        return 0 if method == "none" else configured_window(self.config), True

    def _slots_in(self, epoch: int) -> int:
        return self._slots[min(epoch, len(self._slots) - 1)]

    def truncated_slots(self) -> list[int]:
        return self._slots if self.truncation_length == _BY_MINIBATCH_SIZE else [1]

    def _window_shape(self, epoch: Epoch) -> tuple[int, int]:
        if self.truncation_length == _BY_MINIBATCH_SIZE:
            return self._slots_in(epoch.number), epoch.minibatch_size
        return super()._window_shape(epoch)


class SlotReader(SectionReader):
    """Fills minibatches as CNTK's older speech readers do: with a number of utterances, whatever their lengths."""

    pairs_by_line = True
    max_frames_key = "maxUtteranceLength"

    def _frame_limit(self) -> int:
        return 0 if self.is_frame_mode else super()._frame_limit()

    def _packed(self, corpus: SpeechCorpus, streams: Collection[str], epoch: Epoch) -> Iterator[Batch]:
        if not corpus.has_sequences:
            if self._wants_full and self.purpose == "train" and corpus.sample_count >= epoch.minibatch_size:
                return _full_minibatches(corpus, streams, epoch)
            return super()._packed(corpus, streams, epoch)
        if self.purpose == "write":
            return super()._packed(corpus, streams, epoch._replace(minibatch_size=1))
        numbers = chain.from_iterable(each.tolist() for each in corpus.own_selections(epoch))
        utterances = (Utterance(number, int(corpus.lengths[number]), turn) for turn, number in enumerate(numbers))
        if not self.truncation_length:
            return self._whole(corpus, streams, utterances, epoch.own_slots(self._slots_in(epoch.number)))
        slots, steps = self._window_shape(epoch)
        windows = truncated_utterances(utterances, epoch.own_slots(slots), steps)
        return (corpus.placed(*window, streams) for window in windows)

    def _whole(
        self, corpus: SpeechCorpus, streams: Collection[str], utterances: Iterator[Utterance], slots: int
    ) -> Iterator[Batch]:
        packing = WholeUtterances(utterances, slots, ends_as_cntk=self.purpose == "train")
        for numbers, layout in packing:
            yield corpus.placed(numbers, layout, streams)
        uses = list(packing.uses.values())
        if (left_out := uses.count(0)) or max(uses, default=1) > 1:
            repeated = len(uses) - left_out - uses.count(1)
            self.log.warn(
                f"as in CNTK, the end of an epoch of {len(uses)} utterances left out {left_out} and repeated "
                f"{repeated}. With nbruttsineachrecurrentiter=1 or truncated=true, each is read once.",
                self.config.where("nbruttsineachrecurrentiter"),
            )


def _full_minibatches(corpus: SpeechCorpus, streams: Collection[str], epoch: Epoch) -> Iterator[Batch]:
    """Leaves out the short minibatches. As in CNTK, a sweep's last frames do not count towards an epoch's size."""
    size, extra = epoch.minibatch_size, corpus.sample_count % epoch.minibatch_size
    usable = corpus.sample_count - extra
    samples = (
        usable if epoch.samples == corpus.sample_count else epoch.samples + extra * ((epoch.samples - 1) // usable)
    )
    return corpus.batches(corpus.own_selections(epoch._replace(samples=samples), min_items=size), streams)
