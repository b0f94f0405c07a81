"""Who may read a file that is written, so that what was private stays private."""

import os
import stat
from collections.abc import Iterable, Sequence
from contextlib import suppress
from pathlib import Path
from typing import BinaryIO, NamedTuple


class Gate(NamedTuple):
    """A file that a user must be allowed to read, or a folder that they must be allowed to enter."""

    path: Path
    status: os.stat_result

    def barred_bits(self, group: int) -> int:
        """The mode bits that would let a file of this group be read by users whom the gate keeps out."""
        mode = self.status.st_mode
        group_bit, others_bit = (stat.S_IXGRP, stat.S_IXOTH) if stat.S_ISDIR(mode) else (stat.S_IRGRP, stat.S_IROTH)
        admits_others = mode & others_bit
        admits_group = mode & group_bit if self.status.st_gid == group else admits_others
        return (0 if admits_group else stat.S_IRWXG) | (0 if admits_others else stat.S_IRWXO)


def gates_of(files: Iterable[Path]) -> list[Gate]:
    """What guards these files just now. A pipe or an absent file has no guard to pass on."""
    resolved = [file.resolve() for file in files if file.is_file()]
    return [Gate(path, path.stat()) for file in resolved for path in (file, *file.parents)]


def create_like(path: Path, replaced: Path, gates: Sequence[Gate]) -> BinaryIO:
    """Makes a new file with the mode of the one that it will replace, and closed to those whom the gates keep out."""
    gates = [gate for gate in gates if gate.path not in path.parents]  # those guard the new file too
    old = replaced.stat() if replaced.exists() else None
    if os.name == "nt" or not (old or gates):
        return path.open("xb")
    mode = old.st_mode & 0o777 if old else _usual_mode(path)
    # Whoever opens a file keeps that access, so it starts closed.
    file = os.fdopen(os.open(path, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600), "wb")
    if old:
        for owner, group in ((-1, old.st_gid), (old.st_uid, -1)):
            with suppress(OSError):  # only some users may give a file away
                os.fchown(file.fileno(), owner, group)
    group = os.fstat(file.fileno()).st_gid
    if old and group != old.st_gid:
        gates.append(Gate(replaced, old))
    for gate in gates:
        mode &= ~gate.barred_bits(group)
    with suppress(OSError):  # some file systems have no modes
        os.fchmod(file.fileno(), mode)
    return file


def _usual_mode(path: Path) -> int:
    """The mode that the umask and the folder's default ACL give a new file here. Only making one shows it."""
    with path.open("xb") as trial:
        mode = stat.S_IMODE(os.fstat(trial.fileno()).st_mode)
    path.unlink(missing_ok=True)
    return mode
