"""UCIFastReader: a sample on each line, with streams in ranges of columns."""

from collections.abc import Collection, Iterator
from pathlib import Path

import numpy as np

from cntklite.config.section import Section
from cntklite.core.errors import CntkError, Location, nearest, quoted
from cntklite.core.types import Array, DType
from cntklite.readers.base.label_map import Category, write_label_mapping
from cntklite.readers.base.reader import Reader
from cntklite.readers.batching.chunks import StreamedCorpus
from cntklite.readers.batching.corpus import Corpus
from cntklite.readers.batching.shuffling import WHOLE_SWEEP, configured_window, shuffle_in_blocks, shuffled_blocks
from cntklite.readers.batching.timeline import Timeline
from cntklite.readers.tables.columns import LabelColumn
from cntklite.readers.tables.dialect import MAX_COLUMNS, configured_dialects
from cntklite.readers.tables.parser import TableParser
from cntklite.readers.text.text_file import TextFile
from cntklite.readers.uci.cache import Cache, cache_files
from cntklite.readers.uci.rows import Rows, TableRows, TableStreams
from cntklite.system.log import Log

_LABEL_OPTIONS = ("labelType", "labelDim", "labelMappingFile")


class UCIFastReader(Reader):
    def __init__(self, config: Section, dtype: DType, log: Log, *, in_file_order: bool) -> None:
        super().__init__(config, dtype, log)
        self._numeric: dict[str, range] = {}
        self._categories: dict[str, Category] = {}
        self._sections: dict[str, Section] = {}
        files = [file for section in config.subsections() if (file := self._add_stream(section))]
        if not files:
            raise CntkError(
                "the reader has no stream; expected a section such as features = [ dim = 2 ].", config.location
            )
        self.path, self.path_location = files[0]
        for path, location in files:
            if path != self.path:
                raise CntkError(f"the streams are in '{self.path}' and '{path}'; expected one file.", location)
        self._dialects = configured_dialects(config)
        self._wants_full_minibatches = config.choice("minibatchMode", ["partial", "full"], "partial") == "full"
        self._has_one_line_per_file = config.boolean("oneLinePerFile", False)
        if self._has_one_line_per_file:
            self.parallel_sequences = config.integers("nbruttsineachrecurrentiter", [1], lowest=1)[0]
        self._may_create_maps = config.boolean("allowMapCreation", False)
        self._window = 0 if in_file_order else configured_window(config)
        self._cache_files = cache_files(config, self._sections, self.source_files())

    def _add_stream(self, section: Section) -> tuple[Path, Location] | None:
        """Returns the stream's file, or None if the section describes no stream."""
        is_label = any([section.has_own(key) for key in _LABEL_OPTIONS])  # noqa: C419 (each must count as read)
        for key in section.own_keys():
            if not is_label and (meant := nearest(key, _LABEL_OPTIONS)):
                raise CntkError(
                    f"found {quoted(key)}; expected '{meant}', which decides how to read '{section.name}'.",
                    section.where(key),
                )
        if not (is_label or section.has_own("dim")):
            return None
        kind = section.choice("labelType", ["category", "regression", "none"], "category") if is_label else "numbers"
        start, width = section.integer("start", 0), section.integer("dim", 1, lowest=0 if kind == "none" else 1)
        if start + width > MAX_COLUMNS:
            raise section.error("dim", f"start + dim is past the limit of {MAX_COLUMNS} columns.")
        if kind == "none":
            return None
        if kind != "category":
            self._numeric[section.name] = range(start, start + width)
        elif width == 1:
            mapping = section.path("labelMappingFile"), section.where("labelMappingFile")
            self._categories[section.name] = Category(start, section.integer("labelDim", 0), *mapping)
        else:
            raise section.error("dim", f"dim is {width}; expected 1 column of labels, or labelType=regression.")
        self._sections[section.name] = section
        return section.path("file"), section.where("file")

    @property
    def dimensions(self) -> dict[str, int]:
        numeric = {name: len(columns) for name, columns in self._numeric.items()}
        return numeric | {name: category.dimension for name, category in self._categories.items()}

    @property
    def _drops_partial(self) -> bool:
        """Only training may leave out rows. A figure or a prediction needs them all."""
        return self._wants_full_minibatches and self.purpose == "train"

    def minibatch_size(self, asked: int) -> int:
        return self.parallel_sequences if self._has_one_line_per_file else asked

    def label_mapping(self, stream: str) -> list[str]:
        self.prepare([stream])
        return self._category(stream).labels

    def set_label_mapping(self, stream: str, labels: list[str]) -> None:
        self._category(stream).known_labels, self._corpus = labels, None

    def _category(self, stream: str) -> Category:
        for name, category in self._categories.items():
            if name.lower() == stream.lower():
                return category
        raise self._no_labels(stream)

    def mapping_files(self) -> list[Path]:
        return list(dict.fromkeys(category.mapping_file for category in self._categories.values()))

    def source_files(self) -> list[Path]:
        return [self.path, *self.mapping_files()]

    def output_files(self) -> list[Path]:
        return list(dict.fromkeys(self._cache_files.values()))

    def prepare(self, streams: Collection[str] | None = None) -> None:
        super().prepare(streams)
        wanted = {name.lower() for name in (self._categories if streams is None else streams)}
        if self._may_create_maps and any(
            category.is_unmapped and (name.lower() in wanted or not category.declared_classes)
            for name, category in self._categories.items()
        ):
            self.create_mapping_files()

    def create_mapping_files(self) -> None:
        """Writes the missing mapping files, with the labels in the order in which the data first has them."""
        unmapped = [category for category in self._categories.values() if category.is_unmapped]
        found: dict[Path, dict[bytes, int]] = {category.mapping_file: {} for category in unmapped}
        labels = [LabelColumn(c.column, found[c.mapping_file], str(c.mapping_file), grows=True) for c in unmapped]
        file = TextFile(self.path, self.dtype, self.path_location, threads=1)
        numeric = TableStreams(self._numeric, {}, self.dtype).numeric_columns()  # which tell a header from data
        TableParser(file, numeric, labels, self._dialects, self.log).count_rows()
        for path, classes in found.items():
            write_label_mapping(path, classes, self.path)
            self.log.line(f"Wrote {len(classes)} labels to the mapping file '{path}'.")

    def _rows(self, streams: TableStreams) -> Rows:
        def parse() -> Rows:
            if self.trace_level > 0:
                self.log.line(f"Reading UCI file {self.path}")
            file = TextFile(self.path, self.dtype, self.path_location, self.threads)
            return TableRows(file, streams, self._dialects, self.log)

        if not self._cache_files:
            return parse()
        return Cache(self._cache_files, self.path, streams, self._dialects, self.log).rows(parse)

    def _read(self, streams: Collection[str]) -> Timeline:
        numeric = {name: columns for name, columns in self._numeric.items() if name in streams}
        categories = {name: category for name, category in self._categories.items() if name in streams}
        rows = self._rows(TableStreams(numeric, categories, self.dtype))
        is_streamed = rows.is_large and self._window != WHOLE_SWEEP
        corpus = self._streamed(rows, streams) if is_streamed else self._held(rows)
        if rows.empty_row:
            self.note_empty_row(Location(str(self.path), rows.empty_row))
        if self.trace_level > 0:
            self.log.line(f"{corpus.sample_count} records found{', which are read in chunks' if is_streamed else ''}.")
        return corpus

    def _held(self, rows: Rows) -> Timeline:
        try:
            sequences = rows.whole()
        except MemoryError:
            problem = "the data does not fit in memory. Set randomize to a number of rows, so that it is streamed."
            raise CntkError(problem, Location(str(self.path))) from None
        count, window, seed = len(sequences.keys), self._window, self.seed

        def shuffle(sweep: int) -> Array:
            return shuffle_in_blocks(count, window, seed + sweep)

        return Corpus(*sequences, shuffle if window else None, drops_partial=self._drops_partial)

    def _streamed(self, rows: Rows, streams: Collection[str]) -> Timeline:
        chunks = rows.chunks()
        starts, window, seed = chunks.starts, self._window, self.seed

        def shuffle(sweep: int) -> Iterator[Array]:
            return shuffled_blocks(int(starts[-1]), window, seed + sweep)

        # A window touches the most chunks when it starts at the last row of one.
        reach = starts[:-1].searchsorted(starts[1:] - 1 + max(window, 1)) - np.arange(len(starts) - 1)
        order = shuffle if window else None
        return StreamedCorpus(chunks, streams, order, int(reach.max()), drops_partial=self._drops_partial)
