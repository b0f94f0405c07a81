"""The checkpoint from the middle of an epoch, which an interrupted run leaves."""

import io
import json
import zlib
from collections.abc import Mapping
from dataclasses import astuple, replace
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from cntklite.core.types import Array
from cntklite.formats.binary import trailer
from cntklite.system.files import atomic_write, read_bytes
from cntklite.system.log import Log
from cntklite.system.ranks import Ranks
from cntklite.training.options import EpochSettings, UpdateRule
from cntklite.training.storage.checkpoints import CHECKPOINT_VERSION, opened
from cntklite.training.storage.model_files import ModelFiles
from cntklite.training.trainer import Trainer, overwrite

_REMEDY = "from the start of the epoch"


class Conditions(NamedTuple):
    """What decides the course of an epoch, apart from the model."""

    scheduled: EpochSettings
    update: UpdateRule
    epoch_samples: int
    samples_seen: int
    method: object  # of sharing the work among ranks
    data: str  # the checksum of the data and of the readers' options

    def checksum(self, version: int = CHECKPOINT_VERSION) -> int:
        """Returns the number that a partial epoch of this format version has for these conditions."""
        course = self.epoch_samples, self.samples_seen, self.method
        listed = [astuple(self.scheduled), self.update.describe(), *course, self.data]
        if version == 2:
            scheduled = replace(self.scheduled, dropout_rate=self.scheduled.dropout_rate or 0.0)
            listed = [astuple(scheduled), _as_in_version_2(self.update), *course]
        return zlib.crc32(json.dumps(listed).encode())


def _as_in_version_2(update: UpdateRule) -> list[object]:
    """Lists the options of all the learners of that version, in its order and with its defaults."""
    own: dict[str, object] = {
        "nesterov": False, "normalises_factors": True, "variance_time_constant": 720_000, "target_denominator": 1,
        "epsilon": 1e-8, "gamma": 0.99, "increase": 1.2, "decrease": 0.75, "lowest": 0.1, "highest": 10,
    }  # fmt: skip
    nesterov, *others = (own | vars(update.rule)).values()
    newer = [option for option in (update.weight_decay, update.averaging_time_constant) if option]
    penalties, clipping = (update.l1_weight, update.l2_weight), (update.clipping_threshold, update.clips_elements)
    general = *penalties, *clipping, update.kind, update.noise_deviation, update.regularises_normalization
    return [update.uses_momentum, nesterov, *general, *others, *newer]


class PartialEpoch(NamedTuple):
    """Saves and resumes the middle of one epoch. It goes on only with the same model, ranks and conditions."""

    files: ModelFiles
    ranks: Ranks
    epoch: int
    conditions: Conditions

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
            with atomic_write(self.files.partial, "checkpoint") as file:
                np.savez(file, checkpoint_version=CHECKPOINT_VERSION, partial=json.dumps(about), **entries)

    def resume(self, trainer: Trainer, log: Log) -> bool:
        """Starts the epoch where it was left, with what a search had chosen. False means that the file does not fit."""
        path = self.files.partial
        with opened(path, read_bytes(path, "checkpoint"), _REMEDY) as entries:
            about = json.loads(str(entries["partial"]))
            if about["origin"] != self._origin(int(entries["checkpoint_version"])):
                if about["origin"]["epoch"] == self.epoch:
                    log.warn(f"'{path}' is of other options, data or ranks, so epoch {self.epoch + 1} starts again.")
                return False
            rate, size = about["rate"], about["size"]
            trainer.start_epoch(self.epoch, replace(self.conditions.scheduled, learning_rate=rate, minibatch_size=size))
            rank = self.ranks.rank
            overwrite(trainer.model_arrays(), _numbered(entries, f"model_{rank if trainer.has_own_model else 0}_"))
            trainer.restore(_numbered(entries, f"state_{rank}_"))
        return True

    def _origin(self, version: int = CHECKPOINT_VERSION) -> dict[str, int]:
        return {
            "epoch": self.epoch,
            "ranks": self.ranks.count,
            "model": trailer.content_checksum(read_bytes(self.files.model(self.epoch), "model")),
            "conditions": self.conditions.checksum(version),
        }


def interrupted_epoch(path: Path) -> int | None:
    """Returns the number of epochs that were done before this partial one, or None if there is no such file."""
    if not path.exists():
        return None
    with opened(path, read_bytes(path, "checkpoint"), _REMEDY) as entries:
        return int(json.loads(str(entries["partial"]))["origin"]["epoch"])


def _numbered(entries: Mapping[str, Array], prefix: str) -> list[Array]:
    return [entries[f"{prefix}{index}"] for index in range(sum(name.startswith(prefix) for name in entries))]
