"""Reading and writing users' files, with errors that say which file was meant."""

import os
import re
import sys
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import BinaryIO

from cntklite.core.errors import CntkError, Location, MissingFileError, quoted
from cntklite.system.host import host
from cntklite.system.permissions import Gate, create_like, gates_of
from cntklite.system.spelling import Spellings
from cntklite.system.workspace import current_workspace

_MODEL_ROLES = ("model", "checkpoint")
_OPEN_FILE = re.compile(r"/dev/std(out|err)|/(dev|proc/\w+)/fd/\d+")


def local_path(text: str) -> Path:
    """The file that a config names, from the run's working directory. Paths from Windows have backslashes."""
    if "\0" in text:
        raise CntkError(f"the path {quoted(text)} has a NUL character.")
    return host.reachable(current_workspace().directory / text.replace("\\", "/"))


def input_path(text: str) -> Path:
    """The file that a config names for reading, in whatever letter case the disk spells it."""
    return as_on_disk(local_path(text))


def as_on_disk(path: Path) -> Path:
    """If the path is absent and exactly one that exists differs only in letter case, that one."""
    if os.path.lexists(path):
        return path
    respelt = Path(os.fsdecode(Spellings().on_disk(os.fsencode(path))))
    return respelt if os.path.lexists(respelt) else path


def require_file(path: Path, role: str, named_at: Location | None = None) -> None:
    """Call this before reading a user's file. From then on, no output of the run can replace it."""
    current_workspace().protect(path, role)
    if not path.exists():
        raise MissingFileError(f"the {role} '{path}' does not exist.", named_at)


def check_output(path: Path, role: str = "", named_at: Location | None = None, *, feeds_commands: bool = False) -> None:
    """Stops the run if writing or removing `path` would destroy a file that it reads in another role."""
    current_workspace().check_output(path, role, named_at, feeds_commands=feeds_commands)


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
def atomic_write(
    path: Path, role: str = "", *, copy_of: Iterable[Path] = (), feeds_commands: bool = False, tidies: bool = True
) -> Iterator[BinaryIO]:
    """Opens a file that takes the place of `path` only once it is complete. Links and pipes are written through.

    Of the files that the run reads, it may replace only one that was read in the same `role`, such as "model". The
    result is as private as the file that it replaces, and as those whose content it is a `copy_of`. A model or
    a checkpoint counts as a copy of every model that the command uses. One that `tidies` lists the folder for what
    killed processes have left, which is too slow for each of thousands of files.
    """
    check_output(path, role, feeds_commands=feeds_commands)
    try:
        if _is_stream(path):
            with path.open("ab") as file:
                yield file
            return
        target = host.reachable(Path(os.path.realpath(path)))
        target.parent.mkdir(parents=True, exist_ok=True)
        gates = gates_of(copy_of)
        if role in _MODEL_ROLES:
            gates += current_workspace().model_gates
        if tidies:
            remove_leftovers(target)
        with _temporary_for(target, gates) as (temporary, file):
            with file:
                yield file
            host.replace_file(temporary, target)
    except OSError as error:
        raise CntkError(f"cannot write '{path}': {error.strerror or error}.") from None


@contextmanager
def _temporary_for(target: Path, gates: Sequence[Gate]) -> Iterator[tuple[Path, BinaryIO]]:
    """A new file beside the target. It is locked, which tells it from one that a killed process has left."""
    while True:
        temporary = Path(f"{target}.{os.urandom(4).hex()}.tmp")  # process ids repeat across machines
        try:
            with create_like(temporary, target, gates) as file, host.claimed(file):
                if temporary.exists():  # or another writer took it for a leftover just before it was locked
                    yield temporary, file
                    return
        finally:
            temporary.unlink(missing_ok=True)


def write_stdout(text: str | bytes) -> None:
    """Writes all of the text to standard output, or fails. Unbuffered, `print` would lose the end of a short write."""
    try:
        sys.stdout.flush()
        if not hasattr(sys.stdout, "buffer"):  # a program has put a stream of its own there
            sys.stdout.write(text if isinstance(text, str) else decode(text))
            return
        stream = getattr(sys.stdout.buffer, "raw", sys.stdout.buffer)
        data = memoryview(encode(text) if isinstance(text, str) else text)
        while data:
            data = data[stream.write(data) or 0 :]
    except OSError as error:
        raise CntkError(f"cannot write to standard output: {error.strerror}.") from None


def _is_stream(path: Path) -> bool:
    """Whether this is a pipe or a device, or a name such as /dev/stdout for a file that is open already."""
    if path.exists() and not path.is_file():
        return True
    return path.is_symlink() and any(_OPEN_FILE.fullmatch(str(name)) for name in (path.absolute(), path.readlink()))


def remove_leftovers(path: Path, endings: str = "") -> None:
    """Removes what killed processes were writing in place of `path`, with any ending that the pattern matches."""
    path = Path(os.path.realpath(path))
    leftover = re.compile(rf"{re.escape(path.name)}{endings}\.[0-9a-f]{{8}}\.tmp")
    with suppress(OSError):  # the folder may be absent, or not ours to list
        for entry in path.parent.iterdir():
            if leftover.fullmatch(entry.name) and entry.is_file():
                host.remove_unless_claimed(entry)


def flush_to_disk(path: Path) -> None:
    if path.is_file():  # opening a pipe would wait for a writer
        host.sync_file(path)
