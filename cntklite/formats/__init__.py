"""Model files."""

from pathlib import Path

from cntklite.core.errors import Location
from cntklite.formats.binary import model_file
from cntklite.formats.binary.model_file import StoredModel


def load(path: Path, named_at: Location | None = None) -> StoredModel:
    """Reads a model in the format that its first bytes show."""
    return model_file.load(path, named_at)
