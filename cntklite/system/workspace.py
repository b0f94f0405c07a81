"""The working directory of one run, and the files that it reads and so must not replace."""

import os
import re
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from pathlib import Path

from cntklite.core.errors import CntkError, Location, printable
from cntklite.system.host import host
from cntklite.system.permissions import Gate, gates_of

_DRIVE = re.compile(r"[A-Za-z]:")
_IMAGE_SUFFIXES = (".png", ".jpg", ".jpeg", ".bmp", ".gif", ".tif", ".tiff", ".pgm", ".ppm", ".webp")


class Workspace:
    """One run's view of the file system. Each thread that calls `run` has its own."""

    def __init__(self, *, owns_process: bool = False) -> None:
        self.directory = Path()  # what the config's relative paths start from
        self.warn: Callable[[str, Location | None], None] = lambda message, location: None
        # Of the models in use, as they were when first seen: training removes an old model before it saves the new.
        self.model_gates: set[Gate] = set()
        self._owns_process = owns_process
        self._roles: dict[Path, set[str]] = {}  # what each protected file is to the run, such as "data file"
        self._roles_elsewhere: dict[Path, set[str]] = {}  # the same for commands that have not started
        self._listed: dict[tuple[int, int], Path] = {}  # by device and inode
        self._image_listings: list[Callable[[], Iterable[Path]]] = []

    def enter(self, directory: Path) -> None:
        """Only the command changes the process's directory. In a program, other threads depend on it."""
        if self._owns_process:
            os.chdir(directory)
        else:
            os.scandir(directory).close()  # raises as chdir would
            self.directory = directory

    def protect(self, path: Path, role: str, *, is_in_use: bool = True) -> None:
        roles = self._roles if is_in_use else self._roles_elsewhere
        roles.setdefault(path.absolute(), set()).add(role)
        if role == "model" and is_in_use:
            self.model_gates.update(gates_of([path]))

    def protect_listed(self, path: Path, status: os.stat_result) -> None:
        """Protects a data file that a script lists. Checking an output takes no longer if there are millions."""
        self._listed[status.st_dev, status.st_ino] = path

    def models_in_use(self) -> list[Path]:
        return [path for path, roles in self._roles.items() if "model" in roles]

    def protect_images(self, listing: Callable[[], Iterable[Path]]) -> None:
        """There may be millions, so they are listed only if an output is about to replace an image."""
        self._image_listings.append(listing)

    def is_folder_of_a_file(self, path: Path) -> bool:
        """Whether a protected file lies under this path, or will once it is written."""
        folder = Path(os.path.realpath(path))
        return any(folder in Path(os.path.realpath(file)).parents for file in (*self._roles, *self._roles_elsewhere))

    def _clash(self, output: Path, role: str, *, feeds_commands: bool) -> tuple[Path, str] | None:
        """The protected file that this output would replace, and its role.

        A file may be replaced by another of the same role, as a model is by its next version. An output that
        `feeds_commands` may be the input of a command that has not started.
        """
        if output.exists() and not output.is_file():  # such as /dev/null, which loses nothing
            return None
        for protected in (self._roles,) if feeds_commands else (self._roles, self._roles_elsewhere):
            for path, roles in protected.items():
                if (others := roles - {role}) and is_same_file(path, output):
                    return path, min(others)
        if self._listed and output.exists():
            status = output.stat()
            if listed := self._listed.get((status.st_dev, status.st_ino)):
                return listed.absolute(), "data file"
        if self._image_listings and output.suffix.lower() in _IMAGE_SUFFIXES and output.exists():
            images = (path for listing in self._image_listings for path in listing() if path.name == output.name)
            return next(((path.absolute(), "image") for path in images if is_same_file(path, output)), None)
        return None

    def check_output(self, path: Path, role: str, named_at: Location | None, *, feeds_commands: bool) -> None:
        if clash := self._clash(path, role, feeds_commands=feeds_commands):
            protected, its_role = clash
            name = "" if protected == path.absolute() else f" '{protected}'"
            problem = f"writing '{path}' would destroy the job's {its_role}{name}. Give the output another name."
            raise CntkError(printable(problem), named_at)
        if unfit := set(host.FORBIDDEN_IN_NAMES).intersection(str(path).removeprefix(path.drive)):
            # After a colon, Windows would write a hidden part of another file.
            problem = f"'{path}' has {min(unfit)}, which this system forbids in names. Give the output another name."
            raise CntkError(printable(problem), named_at)
        drive = next((part for part in path.parent.parts if _DRIVE.fullmatch(part)), None)
        if drive and not path.drive:
            problem = f"'{path.parent}' has a Windows drive, so the output goes into a folder named {drive}."
            self.warn(problem, None)


def is_same_file(first: Path, second: Path) -> bool:
    """Whether two names lead to one file, through any links, or would if that file were written."""
    try:
        return first.samefile(second)
    except OSError:
        return os.path.realpath(first) == os.path.realpath(second)


_current: ContextVar[Workspace | None] = ContextVar("workspace", default=None)


def current_workspace() -> Workspace:
    """Outside a run nothing is remembered, so a program may save over a model that it has loaded."""
    return _current.get() or Workspace()


@contextmanager
def new_workspace(*, owns_process: bool = False) -> Iterator[Workspace]:
    workspace = Workspace(owns_process=owns_process)
    token = _current.set(workspace)
    try:
        yield workspace
    finally:
        _current.reset(token)
