"""SystemDSReader: each stream is a matrix in SystemDS's binary format, with a sample in each row."""

from collections.abc import Collection
from functools import cached_property
from pathlib import Path

from cntklite.config.section import Section
from cntklite.core.errors import CntkError
from cntklite.core.types import DType
from cntklite.readers.base.class_numbers import class_numbers
from cntklite.readers.base.samples import SampleReader, Samples, existing_parts
from cntklite.readers.systemds.matrix_file import MatrixFile
from cntklite.system.log import Log


class _Matrix:
    """One stream. Its files are looked at only when it is needed, so that predicting needs no labels."""

    def __init__(self, section: Section, dtype: DType) -> None:
        self.path, self.named_at = section.path("file"), section.where("file")
        self.classes = class_numbers(section, dtype, first=1)
        self.declared_columns = section.integer("dim", lowest=1) if section.has_own("dim") else 0

    @cached_property
    def file(self) -> MatrixFile:
        file = MatrixFile(self.path, self.named_at)
        expected = 1 if self.classes else self.declared_columns
        if expected and file.shape[1] != expected:
            reason = ", with the number of each sample's class" if self.classes else ""
            raise CntkError(f"'{self.path}' has {file.shape[1]} columns; expected {expected}{reason}.", self.named_at)
        return file


class SystemDSReader(SampleReader):
    def __init__(self, config: Section, dtype: DType, log: Log, *, in_file_order: bool) -> None:
        super().__init__(config, dtype, log, in_file_order=in_file_order)
        self._matrices = {section.name: _Matrix(section, dtype) for section in config.subsections()}
        if not self._matrices:
            raise CntkError(
                'the reader has no stream; expected a section such as features = [ file = "X.bin" ].', config.location
            )
        first = next(iter(self._matrices.values()))
        self.path, self.path_location = first.path, first.named_at

    def source_files(self) -> list[Path]:
        files = []
        for matrix in self._matrices.values():
            files += [*existing_parts(matrix.path), Path(f"{matrix.path}.mtd")]
            files += matrix.classes.source_files() if matrix.classes else []
        return files

    def stream_names(self) -> list[str]:
        return list(self._matrices)

    def sample_shape(self, stream: str) -> tuple[int, ...]:
        matrix = self._matrices[stream]
        return (matrix.classes.count if matrix.classes else matrix.file.shape[1],)

    def _read_samples(self, streams: Collection[str]) -> dict[str, Samples]:
        found = {}
        for name in streams:
            matrix = self._matrices[name]
            samples = Samples(matrix.file.read(self.dtype), matrix.path)
            found[name] = matrix.classes.one_hot(samples) if matrix.classes else samples
        return found
