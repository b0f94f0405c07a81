"""One file of tagged words, with the token files that number its words and tags."""

from collections.abc import Collection
from functools import cached_property
from pathlib import Path

import numpy as np

from cntklite.config.section import Section
from cntklite.core.errors import CntkError, quoted
from cntklite.core.layout import ranges, starts_of
from cntklite.core.minibatch import SparseRows
from cntklite.core.types import Array, DType
from cntklite.readers.batching.sequences import OneHot, Sequences, StoredStream
from cntklite.readers.language.sentence_reader import Subsections
from cntklite.readers.language.vocabulary import (
    CLASS_LABEL_SIZE,
    Vocabulary,
    read_tokens,
    read_tokens_with_classes,
    read_word_map,
)
from cntklite.readers.language.words import Text
from cntklite.system.log import Log

_MAX_OFFSET = 2**31


class _Column:
    """The words or the tags."""

    def __init__(self, config: Section, reader: Section) -> None:
        self.name, self._config = config.name, config
        config.choice("labelType", ["category"], "category")
        config.ignore("isProposal")  # for a beam search that CNTK 2 does not have
        self.has_classes = config.choice("mode", ["plain", "class"], "plain") == "class"
        self.end_marker, self._unknown_word = config.text("endSequence", ""), reader.text("unk", "<unk>")
        self.token_file = config.path("token")
        reader.ignore("wordMap")
        self.map_file = reader.path("wordMap") if config.boolean("useWordMap", False) else None

    @cached_property
    def vocabulary(self) -> Vocabulary:
        read = read_tokens_with_classes if self.has_classes else read_tokens
        return read(self.token_file, self._config.where("token"))

    def indices(self, text: Text, positions: Array, log: Log) -> Array:
        known = self.vocabulary.indices
        if self.map_file:
            replacements = read_word_map(self.map_file, self._config.where("wordMap"))
            replacements.setdefault(self._unknown_word, self._unknown_word)
            known = {word: known[other] for word, other in replacements.items() if other in known}
        return text.indices(positions, known, self._unknown_word, self.map_file or self.token_file, log)


class TaggedFile:
    def __init__(self, config: Section, dtype: DType, log: Log) -> None:
        self._log = log
        self.path, self.path_location, self._dtype = config.path("file"), config.where("file"), dtype
        features, *labelled = Subsections.of(config)
        by_name = {section.name: section for section in labelled}
        words = by_name.pop(config.choice("inputLabel", list(by_name), labelled[0].name))
        tags = by_name[config.choice("outputLabel", list(by_name), next(iter(by_name)))]
        self._words, self._tags = _Column(words, config), _Column(tags, config)
        self._features, self.stream_names = features.name, [features.name, tags.name]
        offsets = config.integers("wordContext", [0], lowest=-_MAX_OFFSET)
        self._offsets = [min(offset, _MAX_OFFSET) for offset in offsets]
        if config.boolean("ignoreSentenceBeginTag", False):
            raise config.unsupported("ignoreSentenceBeginTag")

    def source_files(self) -> list[Path]:
        listed = [path for column in (self._words, self._tags) for path in (column.token_file, column.map_file) if path]
        return [self.path, *listed]

    def dimension(self, stream: str) -> int:
        if stream == self._features:
            return len(self._offsets) * len(self._words.vocabulary.indices)
        return CLASS_LABEL_SIZE if self._tags.has_classes else len(self._tags.vocabulary.indices)

    def vocabulary_of(self, section: str) -> Vocabulary | None:
        columns = [column for column in (self._words, self._tags) if column.name.lower() == section.lower()]
        return columns[0].vocabulary if columns else None

    def read(self, streams: Collection[str]) -> Sequences:
        text = Text.read(self.path, self.path_location)
        firsts, tags = text.starts[:-1], text.starts[1:] - 1
        if len(lone := firsts[firsts == tags]):
            problem = f"found only {quoted(text.words[text.tokens[lone[0]]])}; expected a word and then its tag."
            raise CntkError(problem, text.location(lone[0]))
        is_last = np.append(np.diff(text.line_numbers) > 1, True)  # before a blank line or the end of the file
        is_last |= text.is_word(firsts, self._words.end_marker) | text.is_word(tags, self._tags.end_marker)
        starts = np.append(0, np.flatnonzero(is_last) + 1)

        stored = {}
        if self._features in streams:
            stored[self._features] = StoredStream(self._windows(text, starts), starts)
        if self._tags.name in streams:
            indices, vocabulary = self._tags.indices(text, tags, self._log), self._tags.vocabulary
            if self._tags.has_classes:
                stored[self._tags.name] = StoredStream(vocabulary.class_labels(indices, self._dtype), starts)
            else:
                stored[self._tags.name] = StoredStream(indices, starts, OneHot(len(vocabulary.indices), self._dtype))
        return Sequences(stored, np.diff(starts), np.arange(len(starts) - 1))

    def _bags(self, text: Text) -> tuple[Array, Array]:
        """Returns the distinct words of every line, one line after another, and how many each line has."""
        counts, size = np.diff(text.starts) - 1, len(self._words.vocabulary.indices)
        words = self._words.indices(text, ranges(text.starts[:-1], counts), self._log)
        lines, words = np.divmod(np.unique(np.arange(len(counts)).repeat(counts) * size + words), size)
        return words, np.bincount(lines)

    def _windows(self, text: Text, starts: Array) -> SparseRows:
        """Returns a row for each line: the words at each offset side by side. Offsets stop at the sentence's ends."""
        words, counts = self._bags(text)
        lengths, size = np.diff(starts), len(self._words.vocabulary.indices)
        lowest, highest = starts[:-1].repeat(lengths)[:, None], starts[1:].repeat(lengths)[:, None] - 1
        sources = np.clip(np.arange(len(counts))[:, None] + self._offsets, lowest, highest)
        sizes = counts[sources]
        shifts = np.tile(np.arange(len(self._offsets)) * size, len(counts)).repeat(sizes.ravel())
        indices = words[ranges(starts_of(counts)[sources.ravel()], sizes.ravel())] + shifts
        ones = np.ones(len(indices), self._dtype)
        return SparseRows.from_starts(starts_of(sizes.sum(axis=1)), indices, ones, len(self._offsets) * size)
