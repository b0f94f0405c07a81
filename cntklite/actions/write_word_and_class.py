"""The writeWordAndClass action, which makes a language model's vocabulary and puts its words into classes."""

import math
import os
from bisect import bisect_left
from collections import Counter
from collections.abc import Iterable
from pathlib import Path
from typing import NamedTuple

import numpy as np

from cntklite.actions.job import Action, CommandResult, Job
from cntklite.config.section import Section
from cntklite.core.errors import CntkError, Location
from cntklite.readers.language.vocabulary import read_word_classes
from cntklite.readers.language.words import split_lines
from cntklite.system.files import atomic_write, check_output, encode, require_file

_VOCABULARY, _MAPPING = "outputVocabFile", "outputMappingFile"
_CLASSES, _FIRST_WORDS = "outputWord2Cls", "outputCls2Index"


class Entry(NamedTuple):
    word: str
    occurrences: int
    word_class: int


class WriteWordAndClass(Action):
    def __init__(self, config: Section, job: Job) -> None:
        super().__init__(config, job)
        self.input = config.path("inputFile")
        self.size, self.class_count = config.integer("vocabSize", lowest=1), config.integer("nbrClass", 0)
        self.cutoff, self.keeps_current = config.integer("cutoff", 1), config.boolean("makeMode", True)
        self.unknown_word = self._word("unk", "<unk>")
        self.begin, self.end = self._word("beginSequence"), self._word("endSequence")
        keys = [_VOCABULARY, _CLASSES, _FIRST_WORDS] if self.class_count else [_VOCABULARY]
        if config.text(_MAPPING, ""):
            keys.append(_MAPPING)
        self.paths = {key: config.path(key) for key in keys}
        config.ignore(_CLASSES, _FIRST_WORDS, "printValues")

    def _word(self, key: str, default: str | None = None) -> str:
        word = self.config.text(key, default)
        if encode(word).split() != [encode(word)]:
            raise self.config.error(key, f"{key} is '{word}'; expected one word.")
        return word

    def _check_outputs(self) -> None:
        owners: dict[str, str] = {}
        for key, path in self.paths.items():
            check_output(path, named_at=self.config.where(key), feeds_commands=True)
            if (other := owners.setdefault(os.path.realpath(path), key)) != key:
                raise self.config.error(key, f"{other} and {key} are both '{path}'; expected a file for each.")

    def check(self) -> None:
        self.job.report_unread()
        with self.job.tolerating():
            require_file(self.input, "data file", self.config.where("inputFile"))
        self._check_outputs()

    def run(self, result: CommandResult) -> None:
        self.job.report_unread()
        if self._is_current(self.paths[_VOCABULARY]):
            entries = self._kept_entries()
            self.log.line(f"The vocabulary {self.paths[_VOCABULARY]} is up to date.")
            paths = {key: path for key, path in self.paths.items() if not self._is_current(path)}
        else:
            entries, paths = self._new_entries(), self.paths
            self._check_outputs()
        # The vocabulary goes last, since its date says that all are done.
        for key, path in reversed(paths.items()):
            with atomic_write(path, copy_of=[self.input], feeds_commands=True) as file:
                file.writelines(encode(f"{line}\n") for line in _lines(key, entries))
            self.log.line(f"Written to {path}")

    def _is_current(self, path: Path) -> bool:
        if not (self.keeps_current and path.is_file()):
            return False
        return not self.input.exists() or path.stat().st_mtime_ns > self.input.stat().st_mtime_ns

    def _kept_entries(self) -> list[Entry]:
        """Returns the vocabulary on disk. A model may depend on its order, which CNTK leaves to chance among ties."""
        kept = read_word_classes(self.paths[_VOCABULARY], self.config.where(_VOCABULARY))
        assert kept.counts is not None and kept.classes is not None
        entries = list(map(Entry, kept.indices, kept.counts.astype(np.int64).tolist(), kept.classes.tolist()))
        if self.input.exists() and _describe(new := self._new_entries()) != _describe(entries):
            problem = f"'{kept.path}' has {_describe(entries)}, but these settings give {_describe(new)}."
            raise self.config.error(_VOCABULARY, f"{problem} Delete the file, or set makeMode=false to replace it.")
        return entries

    def _count_words(self) -> Counter[str]:
        """Counts each line as if it had both markers. Equal markers count once: one is also the next line's."""
        counts: Counter[str] = Counter()
        for _, words in split_lines(self.input, "data file", self.config.where("inputFile")):
            inner = words[1:] if words[0].lower() == self.begin.lower() else words
            counts.update(inner[:-1] if inner and inner[-1].lower() == self.end.lower() else inner)
            counts.update({self.begin, self.end})
        if not counts:
            raise CntkError("the file has no words.", Location(str(self.input)))
        return counts

    def _new_entries(self) -> list[Entry]:
        counts = self._count_words()
        self.log.line(f"{self.input} has {counts.total()} words, of which {len(counts)} are distinct.")
        if not self.class_count:
            return [Entry(word, counts[word], 0) for word in sorted(counts, key=encode)]

        size = min(self.size, sum(count > self.cutoff for count in counts.values()))
        if size < self.class_count:
            problem = f"nbrClass is {self.class_count}, but vocabSize and cutoff={self.cutoff} leave only {size} words."
            raise self.config.error("nbrClass", problem)
        if size < self.size:
            problem = f"vocabSize is {self.size}, but only {size} words occur more than cutoff={self.cutoff} times."
            self.log.warn(f"{problem} The vocabulary has {size}.", self.config.where("vocabSize"))
        known = [pair for pair in _by_falling_count(counts.items()) if pair[0] != self.unknown_word][: size - 1]
        unknown_count = counts.total() - sum(count for _, count in known)
        return _with_classes(_by_falling_count([*known, (self.unknown_word, unknown_count)]), self.class_count)


def _by_falling_count(pairs: Iterable[tuple[str, int]]) -> list[tuple[str, int]]:
    return sorted(pairs, key=lambda pair: (-pair[1], encode(pair[0])))


def _with_classes(pairs: list[tuple[str, int]], class_count: int) -> list[Entry]:
    """Gives each class an even share of the sum of the counts' square roots, and at least one word."""
    total = math.fsum(math.sqrt(count) for _, count in pairs)
    entries: list[Entry] = []
    share, word_class = 0.0, 0
    for word, count in pairs:
        share = min(1, share + math.sqrt(count) / total)
        if entries and share > (word_class + 1) / class_count:
            word_class += 1
        entries.append(Entry(word, count, word_class))
    return entries


def _describe(entries: list[Entry]) -> str:
    return f"{len(entries)} words in {entries[-1].word_class + 1} classes"


def _lines(key: str, entries: list[Entry]) -> Iterable[object]:
    classes = [entry.word_class for entry in entries]
    if key == _MAPPING:
        return [entry.word for entry in entries]
    if key == _CLASSES:
        return classes
    if key == _FIRST_WORDS:
        return [bisect_left(classes, number) for number in range(classes[-1] + 1)]
    return [f"     {index}\t     {count}\t{word}\t{number}" for index, (word, count, number) in enumerate(entries)]
