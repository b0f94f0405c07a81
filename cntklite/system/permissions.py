"""Who may read a file that is written, so that what was private stays private."""

import os
import stat
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path
from typing import BinaryIO

_GROUP, _OTHERS = stat.S_IRWXG, stat.S_IRWXO


def create_like(path: Path, replaced: Path, sources: Iterable[Path]) -> BinaryIO:
    """Makes a new file that is as private as the one that it will replace, and as the files that it copies."""
    sources = [source for source in sources if source.is_file()]
    old = replaced.stat() if replaced.exists() else None
    if os.name == "nt" or not (old or sources):
        return path.open("xb")
    if old:
        mode = old.st_mode & 0o777
    else:
        # Only a file that has been made shows what the umask and the folder's default ACL allow.
        with path.open("xb") as trial:
            mode = stat.S_IMODE(os.fstat(trial.fileno()).st_mode)
        path.unlink(missing_ok=True)
    # Whoever opens a file keeps that access, so it starts closed.
    file = os.fdopen(os.open(path, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600), "wb")
    if old:
        for owner, group in ((-1, old.st_gid), (old.st_uid, -1)):
            with suppress(OSError):  # only some users may give a file away
                os.fchown(file.fileno(), owner, group)
    group = os.fstat(file.fileno()).st_gid
    if old and group != old.st_gid:
        mode &= ~_barred_by(old, stat.S_IRGRP, stat.S_IROTH, group)
    for source in sources:
        mode &= ~_barred_from(source, group)
    with suppress(OSError):  # some file systems have no modes
        os.fchmod(file.fileno(), mode)
    return file


def _barred_from(source: Path, group: int) -> int:
    """The mode bits that a copy in this group must lack, because those users cannot reach and read the source."""
    source = source.resolve()
    barred = _barred_by(source.stat(), stat.S_IRGRP, stat.S_IROTH, group)
    for folder in source.parents:
        barred |= _barred_by(folder.stat(), stat.S_IXGRP, stat.S_IXOTH, group)
    return barred


def _barred_by(status: os.stat_result, group_bit: int, others_bit: int, group: int) -> int:
    admits_others = status.st_mode & others_bit
    admits_group = status.st_mode & group_bit if status.st_gid == group else admits_others
    return (0 if admits_group else _GROUP) | (0 if admits_others else _OTHERS)
