"""What Windows does in its own way. posix.py has the same names, and says what each is for."""

import ctypes
import io
import os
import shlex
import signal
import string
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from ctypes.wintypes import DWORD, HANDLE, LPCWSTR, LPVOID
from pathlib import Path
from typing import BinaryIO

assert sys.platform == "win32"  # mypy skips the rest on other systems

import msvcrt  # noqa: E402

LIBRARY_SUFFIX = ".dll"
CUDA_DRIVER = "nvcuda.dll"
DEEP_STACK_BYTES = 255 << 20  # the most that Python allows here
FORBIDDEN_IN_NAMES = '<>:"|?*'
ROOTS = (b"/", *(f"{letter}:".encode() for letter in string.ascii_letters))
TERMINATION_SIGNAL = signal.SIGBREAK  # Ctrl-Break; no other process can send a SIGTERM

_GENERIC_READ, _SHARE_ALL, _OPEN_EXISTING, _END_OF_FILE, _BASIC_INFO = 0x80000000, 7, 3, 38, 0
_TICKS_BEFORE_1970, _NS_PER_TICK = 116_444_736_000_000_000, 100
_SHORT_PATH = 200  # leaves room below the limit of 260 for the endings of epochs, nodes and temporary files
_PAUSES = (0.01, 0.05, 0.25, 1.0)  # in seconds, while a virus scanner or an indexer has a file open

_kernel = ctypes.WinDLL("kernel32", use_last_error=True)
_kernel.CreateFileW.argtypes = [LPCWSTR, DWORD, DWORD, LPVOID, DWORD, DWORD, HANDLE]
_kernel.CreateFileW.restype = ctypes.c_ssize_t
_kernel.ReadFile.argtypes = [HANDLE, LPVOID, DWORD, LPVOID, LPVOID]
_kernel.GetFileInformationByHandleEx.argtypes = [HANDLE, ctypes.c_int, LPVOID, DWORD]


def read_at(descriptor: int, size: int, offset: int) -> bytes:
    data, count = ctypes.create_string_buffer(size), DWORD()
    overlapped = (ctypes.c_uint64 * 4)(0, 0, offset, 0)
    is_read = _kernel.ReadFile(msvcrt.get_osfhandle(descriptor), data, size, ctypes.byref(count), overlapped)
    if not is_read and ctypes.get_last_error() != _END_OF_FILE:
        raise ctypes.WinError(ctypes.get_last_error())
    return bytes(memoryview(data)[: count.value])


def replace_file(source: Path, target: Path) -> None:
    for pause in _PAUSES:
        with suppress(PermissionError):
            return _replace_once(source, target)
        time.sleep(pause)
    return _replace_once(source, target)


def _replace_once(source: Path, target: Path) -> None:
    """An open file cannot be replaced, but one from `open_for_reading` can be moved out of the way."""
    try:
        source.replace(target)
    except PermissionError:
        if not target.is_file():
            raise
        old = target.replace(f"{target}.{os.urandom(4).hex()}.tmp")  # named as a leftover, which a later writer removes
        try:
            source.replace(target)
        except BaseException:
            old.replace(target)
            raise
        remove_unless_claimed(old)


def split_command(text: str) -> list[str]:
    return shlex.split(text.replace("\\", "\\\\"))  # backslashes belong to paths


def yield_core() -> None:
    time.sleep(0)


def prepare_standard_streams() -> None:
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):  # a pipe would get the region's code page, which lacks most letters
            stream.reconfigure(encoding="utf-8", errors=stream.errors)


def reachable(path: Path) -> Path:
    full = os.path.abspath(path)  # noqa: PTH100 (links stay as they are)
    if len(full) <= _SHORT_PATH or full.startswith("\\\\?\\"):
        return path
    return Path(rf"\\?\UNC{full[1:]}" if full.startswith("\\\\") else rf"\\?\{full}")


def open_for_reading(path: Path | bytes) -> int:
    name = str(reachable(Path(os.fsdecode(path))))
    handle = _kernel.CreateFileW(name, _GENERIC_READ, _SHARE_ALL, None, _OPEN_EXISTING, 0, None)
    if handle == -1:
        raise ctypes.WinError(ctypes.get_last_error())
    return msvcrt.open_osfhandle(handle, os.O_RDONLY | os.O_BINARY | os.O_NOINHERIT)


def change_time_ns(path: Path) -> int:
    info = (ctypes.c_int64 * 5)()
    with path.open("rb") as file:
        handle = msvcrt.get_osfhandle(file.fileno())
        if not _kernel.GetFileInformationByHandleEx(handle, _BASIC_INFO, info, ctypes.sizeof(info)):
            raise ctypes.WinError(ctypes.get_last_error())
    _created, _read, written, changed, _attributes = info
    return (int(changed or written) - _TICKS_BEFORE_1970) * _NS_PER_TICK  # FAT keeps no time of change


def sync_file(path: Path) -> None:
    with path.open("r+b") as file:
        os.fsync(file.fileno())


@contextmanager
def claimed(file: BinaryIO) -> Iterator[None]:
    yield  # a file cannot be removed while it is open


def remove_unless_claimed(path: Path) -> None:
    with suppress(OSError):
        path.unlink()
