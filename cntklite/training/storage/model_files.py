"""The names of the files that belong to one modelPath."""

import re
from pathlib import Path

from cntklite.system.host import file_name_part


class ModelFiles:
    """`path.0` is the model before training, `path.N` the one after N epochs, and `path` the final one.

    The last epoch's model is the final one, unless `numbers_last` says that an earlier one may be chosen.
    """

    def __init__(self, path: Path, max_epochs: int, *, numbers_last: bool = False) -> None:
        self.path, self.max_epochs, self.numbers_last = path, max_epochs, numbers_last
        self.final_checkpoint = Path(f"{path}.ckp")
        self.partial = Path(f"{path}.partial")  # the state of an epoch that was interrupted
        self.lock = Path(f"{path}.lock")

    def numbered(self, epochs_done: int) -> Path:
        return Path(f"{self.path}.{epochs_done}")

    def numbered_checkpoint(self, epochs_done: int) -> Path:
        return Path(f"{self.path}.{epochs_done}.ckp")

    def model(self, epochs_done: int) -> Path:
        """Returns the name under which the model is saved after this epoch."""
        return self.path if epochs_done == self.max_epochs and not self.numbers_last else self.numbered(epochs_done)

    def checkpoint(self, epochs_done: int) -> Path:
        return Path(f"{self.model(epochs_done)}.ckp")

    def best(self, criterion: str) -> Path:
        """Returns the name of a criterion's best model. What would lead to another folder is escaped as in a URL."""
        name = re.sub(r"[/\\:%\x00-\x1f]", lambda match: f"%{ord(match[0]):02X}", criterion)
        return Path(f"{self.path}_{file_name_part(name)}")

    def numbers(self) -> list[int]:
        """Returns the numbers of the models that exist, in order."""
        pattern = re.compile(rf"{re.escape(self.path.name)}\.(0|[1-9][0-9]*)")
        files = self.path.parent.iterdir() if self.path.parent.is_dir() else ()
        return sorted(int(match[1]) for file in files if (match := pattern.fullmatch(file.name)))
