"""The checkpoint from the middle of an epoch, which an interrupted run leaves."""

import io
import json
import zlib
from collections.abc import Mapping
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from cntklite.core.types import Array
from cntklite.system.files import atomic_write, read_bytes
from cntklite.system.log import Log
from cntklite.system.ranks import Ranks
from cntklite.training.options import EpochSettings
from cntklite.training.storage.checkpoints import CHECKPOINT_VERSION, ModelFiles, opened
from cntklite.training.trainer import Trainer, overwrite

_REMEDY = "from the start of the epoch"


class PartialEpoch(NamedTuple):
    """`conditions` are whatever else must be the same for an epoch to go on, as JSON can hold it."""

    files: ModelFiles
    ranks: Ranks
    epoch: int
    conditions: object

    def save(self, trainer: Trainer) -> None:
        lists = {"state": trainer.snapshot()}
        if self.ranks.is_main or trainer.has_own_model:
            lists["model"] = trainer.model_arrays()
        own: dict[str, Any] = {
            f"{kind}_{self.ranks.rank}_{index}": array for kind in lists for index, array in enumerate(lists[kind])
        }
        np.savez(packed := io.BytesIO(), **own)
        entries: dict[str, Any] = {}
        for data in self.ranks.gather(packed.getvalue()):
            entries.update(np.load(io.BytesIO(data), allow_pickle=False))
        if self.ranks.is_main:
            settings = trainer.settings
            about = {"origin": self._origin(), "rate": settings.learning_rate, "size": settings.minibatch_size}
            with atomic_write(self.files.partial) as file:
                np.savez(file, checkpoint_version=CHECKPOINT_VERSION, partial=json.dumps(about), **entries)

    def resume(self, trainer: Trainer, scheduled: EpochSettings, log: Log) -> bool:
        """If the file is of this epoch, starts that where it was left, with what a search had chosen for it."""
        path = self.files.partial
        with opened(path, read_bytes(path, "checkpoint"), _REMEDY) as entries:
            about = json.loads(str(entries["partial"]))
            if about["origin"] != self._origin():
                if about["origin"]["epoch"] == self.epoch:
                    log.warn(f"'{path}' is of other options, data or ranks, so epoch {self.epoch + 1} starts again.")
                return False
            rate, size = about["rate"], about["size"]
            trainer.start_epoch(self.epoch, replace(scheduled, learning_rate=rate, minibatch_size=size))
            rank = self.ranks.rank
            overwrite(trainer.model_arrays(), _numbered(entries, f"model_{rank if trainer.has_own_model else 0}_"))
            trainer.restore(_numbered(entries, f"state_{rank}_"))
        return True

    def _origin(self) -> dict[str, int]:
        return {
            "epoch": self.epoch,
            "ranks": self.ranks.count,
            "model": zlib.crc32(read_bytes(self.files.model(self.epoch), "model")),
            "conditions": zlib.crc32(json.dumps(self.conditions).encode()),
        }


def _numbered(entries: Mapping[str, Array], prefix: str) -> list[Array]:
    return [entries[f"{prefix}{index}"] for index in range(sum(name.startswith(prefix) for name in entries))]
