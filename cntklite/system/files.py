"""Reading and writing users' files, with errors that say which file was meant."""

import fcntl
import os
import re
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import BinaryIO

from cntklite.core.errors import CntkError, Location, MissingFileError


def local_path(text: str) -> Path:
    """A path from a config. Those written on Windows have backslashes."""
    return Path(text.replace("\\", "/"))


def require_file(path: Path, role: str, named_at: Location | None = None) -> None:
    if not path.exists():
        raise MissingFileError(f"the {role} '{path}' does not exist.", named_at)


def read_bytes(path: Path, role: str, named_at: Location | None = None) -> bytes:
    require_file(path, role, named_at)
    try:
        return path.read_bytes()
    except OSError as error:
        raise CntkError(f"cannot read the {role} '{path}': {error.strerror}.", named_at) from None


def decode(data: bytes) -> str:
    """Bytes that are not UTF-8, as in old comments and labels, pass through to `encode` unchanged."""
    return data.decode("utf-8-sig", "surrogateescape")


def encode(text: str) -> bytes:
    return text.encode("utf-8", "surrogateescape")


def read_lines(path: Path, role: str, named_at: Location | None = None) -> list[str]:
    return [decode(line) for line in read_bytes(path, role, named_at).splitlines()]


@contextmanager
def atomic_write(path: Path) -> Iterator[BinaryIO]:
    """A file that takes the place of `path` only once it is complete."""
    temporary = Path(f"{path}.{os.urandom(4).hex()}.tmp")  # process ids repeat across machines
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        try:
            with temporary.open("wb") as file:
                yield file
            temporary.replace(path)
        finally:
            temporary.unlink(missing_ok=True)
    except OSError as error:
        raise CntkError(f"cannot write '{path}': {error.strerror}.") from None


def remove_leftovers(path: Path, endings: str = "") -> None:
    """Removes what killed processes were writing in place of `path`, with any ending that the pattern matches."""
    leftover = re.compile(rf"{re.escape(path.name)}{endings}\.[0-9a-f]{{8}}\.tmp")
    for file in path.parent.iterdir() if path.parent.is_dir() else ():
        if leftover.fullmatch(file.name):
            file.unlink(missing_ok=True)


def flush_to_disk(path: Path) -> None:
    with path.open("rb") as file:
        os.fsync(file.fileno())


@contextmanager
def locked(path: Path, if_held: str) -> Iterator[None]:
    """Holds a lock, which the system releases if the process is killed. The file and new, empty folders go with it."""
    new_folders = [folder for folder in path.parents if not folder.exists()]
    try:
        file = _lock(path)
    except BlockingIOError:
        raise CntkError(if_held) from None
    except OSError as error:
        raise CntkError(f"cannot write '{path}': {error.strerror}.") from None
    with file:
        try:
            yield
        finally:
            with suppress(OSError):
                path.unlink()
                for folder in new_folders:
                    folder.rmdir()


def _lock(path: Path) -> BinaryIO:
    while True:
        path.parent.mkdir(parents=True, exist_ok=True)
        file = path.open("ab")
        try:
            fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            file.close()
            raise
        except OSError:  # some cluster file systems have no locks
            return file
        if os.fstat(file.fileno()).st_nlink:  # or its last holder has removed it meanwhile
            return file
        file.close()
