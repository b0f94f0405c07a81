"""Keeps two runs from training the same modelPath at once."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress

from cntklite.core.errors import CntkError
from cntklite.system.files import check_output, remove_leftovers
from cntklite.training.storage.model_files import ModelFiles


@contextmanager
def lock_model_path(files: ModelFiles) -> Iterator[None]:
    """Holds a lock, which the system releases if the process is killed. Its file and new, empty folders go with it."""
    import filelock  # a job that trains nothing starts sooner without it

    check_output(files.lock)
    new_folders = [folder for folder in files.lock.parents if not folder.exists()]
    lock = filelock.FileLock(files.lock)
    try:
        files.lock.parent.mkdir(parents=True, exist_ok=True)
        lock.acquire(blocking=False)
    except filelock.Timeout:
        problem = f"another run is training '{files.path}'. Wait for it to end, or give this one another modelPath."
        raise CntkError(problem) from None
    except OSError as error:
        raise CntkError(f"cannot write '{files.lock}': {error.strerror}.") from None
    try:
        remove_leftovers(files.path, r"(\.\d+)?(\.ckp|\.partial)?")
        yield
    finally:
        with suppress(OSError):
            files.lock.unlink()  # while it is held: filelock lets nobody keep a lock on a file that has gone
        lock.release()
        with suppress(OSError):
            for folder in new_folders:
                folder.rmdir()
