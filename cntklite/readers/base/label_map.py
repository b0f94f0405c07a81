"""Label mapping files, which give each label of a column its class."""

from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

from cntklite.core.errors import CntkError, Location, MissingFileError, quoted
from cntklite.system.files import atomic_write, encode, read_lines


def read_label_mapping(path: Path, named_at: Location | None) -> list[str]:
    """Returns the label on each line that is not blank. Its place among them is its class."""
    labels: dict[str, int] = {}
    for number, line in enumerate(read_lines(path, "label mapping file", named_at), 1):
        if "\0" in line:
            raise CntkError("the file is UTF-16 or binary; expected UTF-8 text.", Location(str(path)))
        if line.strip() and labels.setdefault(line.strip(), number) != number:
            raise CntkError(
                f"the label {quoted(line)} is on line {labels[line.strip()]} too.", Location(str(path), number)
            )
    if not labels:
        raise CntkError("found no labels; expected one on each line.", Location(str(path)))
    return list(labels)


def write_label_mapping(path: Path, labels: Iterable[bytes], data_file: Path) -> None:
    """Writes a file that is no more readable than the data file that the labels come from."""
    with atomic_write(path, "label mapping file", copy_of=[data_file]) as file:
        file.writelines(label + b"\n" for label in labels)


@dataclass
class Category:
    """A column of labels that becomes one-hot rows."""

    column: int
    declared_classes: int
    mapping_file: Path
    named_at: Location
    known_labels: list[str] | None = None

    @property
    def is_unmapped(self) -> bool:
        return self.known_labels is None and not self.mapping_file.exists()

    @property
    def labels(self) -> list[str]:
        if self.is_unmapped:
            raise MissingFileError(
                f"the label mapping file '{self.mapping_file}' does not exist. "
                "The action createLabelMap writes it, and so does a run with allowMapCreation=true.",
                self.named_at,
            )
        self.known_labels = self.known_labels or read_label_mapping(self.mapping_file, self.named_at)
        return self.known_labels

    @property
    def classes(self) -> dict[bytes, int]:
        return {encode(label): index for index, label in enumerate(self.labels)}

    @property
    def dimension(self) -> int:
        if self.declared_classes and self.is_unmapped:
            return self.declared_classes  # enough to check the network, or to run it without labels
        return max(self.declared_classes, len(self.labels))
