from pathlib import Path

import pytest

from cntklite import CntkError
from cntklite.system.files import atomic_write
from tests.support import write


def test_a_failed_write_leaves_the_old_file_and_nothing_else():
    path = write("model", "old")
    with pytest.raises(KeyboardInterrupt), atomic_write(path) as file:
        file.write(b"half of the new")
        raise KeyboardInterrupt
    assert path.read_text() == "old"
    assert list(Path().iterdir()) == [path]


def test_a_path_that_cannot_be_written_is_named():
    write("file", "")
    with pytest.raises(CntkError, match="cannot write 'file/model'"), atomic_write(Path("file/model")):
        pass
