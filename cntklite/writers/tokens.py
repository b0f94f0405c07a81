"""LUSequenceWriter and LMSequenceWriter: the best words or tags of each sample, as a line of text."""

import os
from collections.abc import Mapping, Sequence
from contextlib import ExitStack
from typing import BinaryIO

import numpy as np

from cntklite.config.section import Section
from cntklite.core.errors import CntkError, quoted
from cntklite.core.types import Array
from cntklite.readers.language.vocabulary import Vocabulary, read_tokens, read_word_classes
from cntklite.system.files import atomic_write, encode
from cntklite.writers.writer import Output, Writer


class LUSequenceWriter(Writer):
    """Writes the `nbest` tokens with the highest values, each followed by a space. Of equal values the first wins."""

    def __init__(self, config: Section, outputs: Sequence[Output]) -> None:
        super().__init__(config, outputs)
        config.ignore("unk")
        self._paths = {name: section.path("file") for name, section in self.sections.items()}
        self._best_counts = {name: section.integer("nbest", 1, lowest=1) for name, section in self.sections.items()}
        owners: dict[str, str] = {}
        for name, size, _ in outputs:
            section, path = self.sections[name], self._paths[name]
            section.ignore("token")
            if self._best_counts[name] > size:
                problem = f"nbest is {self._best_counts[name]}, but the node {quoted(name)} has {size} values."
                raise section.error("nbest", problem)
            if (other := owners.setdefault(os.path.realpath(path), name)) != name:
                problem = f"the nodes {quoted(other)} and {quoted(name)} would both be written to '{path}'."
                raise section.error("file", problem)
        self.destination = ", ".join(map(str, self._paths.values()))
        self._tokens: dict[str, list[bytes]] = {}
        self._files: dict[str, BinaryIO] = {}

    def _vocabulary(self, section: Section) -> Vocabulary:
        return read_tokens(section.path("token"), section.where("token"))

    def start(self, files: ExitStack, sequence_count: int | None) -> None:
        for name, size, _ in self.outputs:
            vocabulary = self._vocabulary(self.sections[name])
            if len(vocabulary.indices) != size:
                problem = f"'{vocabulary.path}' has {len(vocabulary.indices)} tokens"
                raise self.sections[name].error("token", f"{problem}, but the node {quoted(name)} has {size} values.")
            self._tokens[name] = [encode(f"{token} ") for token in vocabulary.indices]
        for name, _, sources in self.outputs:
            file = atomic_write(self._paths[name], copy_of=sources, feeds_commands=True)
            self._files[name] = files.enter_context(file)

    def write(self, key: int | str, rows: Mapping[str, Array]) -> None:
        for name, values in rows.items():
            if np.isnan(values).any():
                raise CntkError(f"the node {quoted(name)} is NaN in sequence {key}, so no token is the best.")
            count, tokens = self._best_counts[name], self._tokens[name]
            best = values.argmax(axis=1)[:, None] if count == 1 else np.argsort(-values, kind="stable")[:, :count]
            self._files[name].writelines(b"".join(tokens[index] for index in row) + b"\n" for row in best.tolist())


class LMSequenceWriter(LUSequenceWriter):
    """Takes its tokens from a word class file."""

    def _vocabulary(self, section: Section) -> Vocabulary:
        return read_word_classes(section.path("token"), section.where("token"))
