import io
import os
import sys
from pathlib import Path

import pytest

from cntklite import CntkError
from cntklite.system.files import atomic_write, input_path, write_stdout
from tests.support import needs_posix, write


def test_a_failed_write_leaves_the_old_file_and_nothing_else():
    path = write("model", "old")
    with pytest.raises(KeyboardInterrupt), atomic_write(path) as file:
        file.write(b"half of the new")
        raise KeyboardInterrupt
    assert path.read_text() == "old"
    assert list(Path().iterdir()) == [path]


def test_a_path_that_cannot_be_written_is_named():
    write("file", "")
    with pytest.raises(CntkError, match=r"cannot write 'file.model'"), atomic_write(Path("file/model")):
        pass


def rewrite(path, **options):
    with atomic_write(Path(path), **options) as file:
        file.write(b"new")


def mode(path):
    return Path(path).stat().st_mode & 0o777


@needs_posix
def test_links_and_pipes_are_written_through():
    Path("link").symlink_to(write("served/file", "old"))
    Path("dangling").symlink_to("later/file")
    os.mkfifo("pipe")
    with os.fdopen(os.open("pipe", os.O_RDONLY | os.O_NONBLOCK), "rb") as pipe:
        for name in ("link", "dangling", "pipe"):
            rewrite(name)
        assert pipe.read() == Path("served/file").read_bytes() == Path("later/file").read_bytes() == b"new"
    assert Path("link").is_symlink() and Path("dangling").is_symlink() and Path("pipe").is_fifo()


@needs_posix
def test_a_file_that_is_open_already_is_added_to():
    with write("redirected", "before ").open("ab") as file:
        rewrite(f"/dev/fd/{file.fileno()}")
    assert Path("redirected").read_text() == "before new"


@pytest.mark.parametrize("old_mode", [0o600, 0o640, 0o664])
@needs_posix
def test_a_file_that_is_written_again_keeps_its_mode(old_mode):
    write("file", "old").chmod(old_mode)
    rewrite("file")
    assert mode("file") == old_mode


@needs_posix
def test_a_copy_is_as_private_as_its_source_or_the_sources_folder():
    write("secret", "").chmod(0o600)
    write("closed/file", "").parent.chmod(0o700)
    write("old copy", "").chmod(0o644)
    for copy, source in (("a", "secret"), ("b", "closed/file"), ("old copy", "secret")):
        rewrite(copy, copy_of=[Path(source)])
        assert mode(copy) == 0o600


def test_a_killed_writers_file_is_removed_but_not_a_living_ones():
    leftover = write("file.0123abcd.tmp", "half")
    with atomic_write(Path("file")) as slow:
        assert not leftover.exists()
        rewrite("file")
        slow.write(b"last")
    assert [(path.name, path.read_text()) for path in Path().iterdir()] == [("file", "last")]


def test_standard_output_gets_the_end_of_a_short_write(monkeypatch):
    class Trickle(io.BytesIO):
        def write(self, data):
            return super().write(data[:2])

    monkeypatch.setattr(sys, "stdout", io.TextIOWrapper(Trickle()))
    write_stdout("predictions")
    assert sys.stdout.buffer.getvalue() == b"predictions"


@needs_posix
def test_another_letter_case_is_found_only_if_it_is_the_only_one():
    for name in ("Data/Rows.txt", "Data/a", "Data/A.x", "Data/a.X"):
        write(name, "")
    assert [str(input_path(text)) for text in ("data\\rows.TXT", "data/a.x")] == ["Data/Rows.txt", "data/a.x"]
