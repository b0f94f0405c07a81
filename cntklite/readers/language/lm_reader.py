"""LMSequenceReader: a sentence on each line, in which every word is the label of the word before it."""

from collections import defaultdict, deque
from collections.abc import Collection, Iterator
from functools import cached_property
from pathlib import Path

import numpy as np

from cntklite.config.section import Section
from cntklite.core.errors import CntkError, Location, MissingFileError, quoted
from cntklite.core.layout import ranges, starts_of
from cntklite.core.types import Array, DType
from cntklite.readers.base.reader import LazyDimensions
from cntklite.readers.batching.corpus import Corpus
from cntklite.readers.batching.sequences import OneHot, Sequences, StoredStream
from cntklite.readers.language.sentence_reader import SentenceReader, Subsections, is_randomized
from cntklite.readers.language.vocabulary import CLASS_LABEL_SIZE, Vocabulary, read_tokens, read_word_classes
from cntklite.readers.language.words import Text
from cntklite.readers.text.findings import ErrorTally
from cntklite.system.files import as_on_disk
from cntklite.system.log import Log


class LMSequenceReader(SentenceReader):
    epoch_unit = "samples"

    def __init__(self, config: Section, dtype: DType, log: Log, *, in_file_order: bool) -> None:
        super().__init__(config, dtype, log)
        self.path, self.path_location = config.path("file"), config.where("file")
        self._sections = features, words, labels = Subsections.of(config)
        words.choice("labelType", ["category"], "category")
        self._label_type = labels.choice("labelType", ["nextWord", "category", "none"], "category")
        self._streams = [features.name] if self._label_type == "none" else [features.name, labels.name]
        self._last_words = 0 if self._label_type == "none" else 1  # of a sentence, which are labels but no samples
        self._mode = features.choice("mode", ["class", "softmax", "nce"], "class")
        if self._mode == "nce":
            raise features.unsupported("mode", "mode=nce")
        self._markers = [words.text(key, "") for key in ("beginSequence", "endSequence")]
        self._declared_words = words.integer("labelDim", 0)
        self._class_file = as_on_disk(config.path("wordclass")) if config.text("wordclass", "") else None
        if self._mode == "class" and self._label_type != "none" and not self._class_file:
            problem = "mode=class needs a wordclass file. The action writeWordAndClass writes one."
            raise config.error("wordclass", f"{problem} For labels without classes, set the features' mode=softmax.")
        self._unknown_word, self._max_errors = config.text("unk", "<unk>"), config.integer("maxErrors", 0)

        self.parallel_sequences = config.integer("nbruttsineachrecurrentiter", 1)
        self.truncation_length = 1  # minibatchSize gives the steps; a caller that needs whole sentences sets this to 0
        self._block_size = config.integer("cacheBlockSize", 50000, lowest=1)
        self._is_shuffled = not in_file_order and is_randomized(config, "auto")
        # Blocks of one sentence are how a CNTK config asks for repeatable figures, so those stay CNTK's.
        self._restarts_epochs = config.boolean("restartEpochs", self._block_size == 1)

    @property
    def dimensions(self) -> LazyDimensions:
        return LazyDimensions(self._streams.copy, self.sample_shape)

    def sample_shape(self, stream: str) -> tuple[int, ...]:
        if stream != self._sections.features.name:
            return (CLASS_LABEL_SIZE if self._mode == "class" else 1,)
        try:
            return (max(self._declared_words, len(self._input_words.indices)),)
        except MissingFileError:
            if not self._declared_words:
                raise
            return (self._declared_words,)  # enough to check the network

    def _mapping_file(self, section: Section) -> Path | None:
        """Returns the section's labelMappingFile if it exists. CNTK's configs name one even where they have none."""
        path = section.path("labelMappingFile") if section.text("labelMappingFile", "") else None
        return path if path and (path.exists() or not self._class_file) else None

    def source_files(self) -> list[Path]:
        paths = [self.path, self._class_file, self._mapping_file(self._sections.words)]
        if self._label_type == "category":
            paths.append(self._mapping_file(self._sections.labels))
        return [path for path in paths if path]

    @cached_property
    def _word_classes(self) -> Vocabulary | None:
        return read_word_classes(self._class_file, self.config.where("wordclass")) if self._class_file else None

    def _vocabulary(self, section: Section) -> Vocabulary:
        path, classed = self._mapping_file(section), self._word_classes
        if not path:
            if not classed:
                raise section.error(
                    "labelMappingFile", "nothing lists the words; give a wordclass or labelMappingFile."
                )
            return classed
        listed = read_tokens(path, section.where("labelMappingFile"), "label mapping file")
        if classed and len(listed.indices) != len(classed.indices):
            problem = f"'{path}' has {len(listed.indices)} words, but '{classed.path}' has {len(classed.indices)}."
            raise section.error("labelMappingFile", f"{problem} Delete the first to use the second's.")
        return listed._replace(classes=classed.classes) if classed else listed

    @cached_property
    def _input_words(self) -> Vocabulary:
        return self._vocabulary(self._sections.words)

    @cached_property
    def _label_words(self) -> Vocabulary:
        return self._vocabulary(self._sections.labels) if self._label_type == "category" else self._input_words

    def label_mapping(self, stream: str) -> list[str]:
        features, words, labels = (section.name.lower() for section in self._sections)
        if stream.lower() not in (features, words, labels):
            raise self._no_labels(stream)
        return list((self._label_words if stream.lower() == labels else self._input_words).indices)

    def _read(self, streams: Collection[str]) -> Corpus:
        text, (features, _, labels) = Text.read(self.path, self.path_location), self._sections
        lengths = np.diff(text.starts) - self._last_words
        self._report_lone_words(text, np.flatnonzero(lengths == 0))
        lines = np.flatnonzero(lengths)
        lengths = lengths[lines]
        positions, starts = ranges(text.starts[lines], lengths), starts_of(lengths)

        words = self._indices(text, positions, self._input_words)
        stored = {features.name: StoredStream(words, starts, OneHot(self.dimensions[features.name], self.dtype))}
        if labels.name in streams:
            known = self._label_words
            targets = self._indices(text, positions + 1, known)
            rows = known.class_labels(targets, self.dtype) if self._mode == "class" else targets[:, None]
            stored[labels.name] = StoredStream(rows.astype(self.dtype, copy=False), starts)
        return self._corpus_of(Sequences(stored, lengths, lines), lengths + self._last_words)

    def _indices(self, text: Text, positions: Array, vocabulary: Vocabulary) -> Array:
        """Looks these tokens up. Sentence markers may be in any letter case, unlike other words."""
        known = vocabulary.indices
        markers = {marker.lower(): known[marker] for marker in self._markers if marker in known}
        respelt = {word: markers[word.lower()] for word in text.words if word.lower() in markers}
        return text.indices(positions, respelt | known, self._unknown_word, vocabulary.path, self.log)

    def _report_lone_words(self, text: Text, lines: Array) -> None:
        if len(lines) == len(text.line_numbers):
            raise CntkError("each line has only one word; expected a sentence on each.", Location(text.name))
        tally = ErrorTally(text.name, self._max_errors, self.log)
        for token in text.starts[lines].tolist():
            problem = f"the line has only {quoted(text.words[text.tokens[token]])}, and so no word to predict."
            advice = "" if self._max_errors else " Write its sentence markers out, or set maxErrors to skip such lines."
            tally.add_errors([CntkError(problem + advice, text.location(token))])
        tally.summarise()

    def _steps_at_once(self, size: int) -> int:
        return size if self.parallel_sequences and self.truncation_length else 0

    def _groups(self, lengths: list[int], size: int) -> Iterator[list[int]]:
        if self.purpose == "write":  # a criterion has one value for each minibatch, and each sentence needs its own
            yield from ([place] for place in range(len(lengths)))
            return
        waiting: dict[int, deque[int]] = defaultdict(deque)
        for place, length in enumerate(lengths):
            waiting[length].append(place)
        for place, length in enumerate(lengths):
            if (alike := waiting[length]) and alike[0] == place:
                room = self.parallel_sequences or max(1, (size - 1) // (length + self._last_words))
                yield [alike.popleft() for _ in range(min(room, len(alike)))]
