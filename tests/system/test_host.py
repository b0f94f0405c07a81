"""What must hold on every system. `make test-platforms` also runs these on Windows and Arm."""

import os
import re
import sys
from pathlib import Path

import pytest

from cntklite import CntkError, cli
from cntklite.backends.cpu.library import instruction_sets
from cntklite.system.files import atomic_write, flush_to_disk, local_path, read_bytes
from cntklite.system.host import file_name_part, host
from cntklite.system.native import load_library

EVERY_BYTE = b"\r\n\x1a" + bytes(range(256))


def save(path, data):
    with atomic_write(path) as file:
        file.write(data)
    flush_to_disk(path)
    return path


def test_a_file_is_read_at_any_offset_and_may_be_replaced_meanwhile():
    path = save(Path("データ é"), EVERY_BYTE)
    descriptor = host.open_for_reading(os.fsencode(path))
    try:
        save(path, b"new")
        found = [host.read_at(descriptor, size, offset) for size, offset in ((2, 1), (999, 0), (5, 1 << 32), (0, 0))]
    finally:
        os.close(descriptor)
    assert found == [b"\n\x1a", EVERY_BYTE, b"", b""]
    assert path.read_bytes() == b"new"
    assert list(Path().iterdir()) == [path]


@pytest.mark.parametrize("length", [230, 400])
def test_a_path_may_be_near_or_past_the_260_characters_of_windows(length):
    if length > 260 and "WINEPREFIX" in os.environ:
        pytest.skip("Wine 8 cannot resolve a path this long")
    folders = "folder567\\" * ((length - len(str(Path.cwd()))) // 10)
    path = save(local_path(f"{folders}file"), EVERY_BYTE)
    assert read_bytes(path, "data file") == EVERY_BYTE


def test_the_time_of_change_is_on_pythons_clock():
    path = save(Path("file"), b"")
    assert host.change_time_ns(path) == pytest.approx(path.stat().st_mtime_ns, abs=60e9)


def test_names_that_the_system_forbids_are_spelt_out_or_refused(monkeypatch):
    assert save(Path(file_name_part('a*b:c?"')), b"").exists()
    monkeypatch.setattr(host, "FORBIDDEN_IN_NAMES", "*:")
    assert file_name_part("a*b") == "a%2Ab"
    with pytest.raises(CntkError, match="has :, which this system forbids"):
        save(Path("model:best"), b"")


def test_a_missing_library_is_an_error_that_says_what_to_do():
    with pytest.raises(CntkError, match=r"_absent.*pip install \."):
        load_library("cntklite._absent")


def test_the_version_names_the_backend_and_the_instruction_set(monkeypatch, capsys):
    monkeypatch.setattr(sys, "argv", ["cntklite", "--version"])
    monkeypatch.setattr(cli.signal, "signal", lambda *_: None)
    assert cli.main() == 0
    expected = rf"cntklite [\d.]+\nbackend: C kernels on the CPU\ninstruction set: {instruction_sets()[0]}\n"
    assert re.fullmatch(expected, capsys.readouterr().out)
