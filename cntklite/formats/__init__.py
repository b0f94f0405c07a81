"""Model files."""

from pathlib import Path

from cntklite.core.errors import CntkError, Location, located
from cntklite.formats.binary import model_file
from cntklite.formats.binary.model_file import StoredModel
from cntklite.system.files import require_file


def load(path: Path, named_at: Location | None = None) -> StoredModel:
    """Reads a model in the format that its first bytes show."""
    from cntklite.formats import other_files  # a job that loads no model starts sooner without it

    require_file(path, "model", named_at)
    location = Location(str(path))
    try:
        with path.open("rb") as file, located(location):
            if other_files.is_protobuf(file.peek(other_files.HEAD_SIZE)):
                from cntklite.formats.protobuf.model_file import read  # only such a file needs the protobuf library

                return read(file, location)
            return model_file.read(file, location)
    except OSError as error:
        raise CntkError(f"cannot read the model '{path}': {error.strerror}.", named_at) from None
