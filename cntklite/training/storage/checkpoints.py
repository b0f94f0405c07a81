"""Checkpoints: what a run needs beside its model in order to go on."""

import io
import json
import math
import zipfile
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

import numpy as np

from cntklite.core.binary import encode_string
from cntklite.core.errors import CntkError, Location
from cntklite.core.types import Array
from cntklite.system.files import atomic_write, read_bytes
from cntklite.system.log import Log
from cntklite.training.learners.learner import Learner
from cntklite.training.learners.rules import Counts

CHECKPOINT_VERSION = 3


@dataclass
class TrainingState:
    """What a run has come to, apart from its model and its learner."""

    samples_seen: int = 0
    adjusted_rate: float | None = None  # per sample, for when the schedule has run out
    last_undone_epoch: int = -1
    previous_criterion: float = math.inf  # the mean over AutoAdjust's last interval
    recent_criteria: list[float] = field(default_factory=list)  # one for each epoch of this interval
    has_stalled: bool = False  # for continueReduce
    best_epochs: dict[str, tuple[float, int]] = field(default_factory=dict)  # by criterion: its best figure, and when
    found_rates: list[float] = field(default_factory=list)  # by the last few searches
    minibatch_size: int = 0  # of the last epoch
    record: tuple[float, int] = (math.inf, 0)  # for early stopping: the best figure, and its epoch
    ending: str = ""  # the log's line, once training has ended early
    kept_epoch: int | None = None  # whose model is then the final one, if not the last
    curves: list[tuple[int, dict[str, float], dict[str, float]]] = field(default_factory=list)  # only for a plot


def save_checkpoint(path: Path, progress: TrainingState, learner: Learner) -> None:
    """Writes a NumPy .npz file with the learner's state and the run's."""
    entries: dict[str, Any] = {
        "checkpoint_version": CHECKPOINT_VERSION,  # first, so that the model reader can say what the file is
        "progress": json.dumps(vars(progress)),
        "rule": learner.options.kind,
        "counts": json.dumps(asdict(learner.counts)),
        "unregularised": np.array(sorted(learner.unregularised), str),  # models of old releases do not say
        "parameter_names": np.array(list(learner.state), str),
    }
    for index, state in enumerate(learner.state.values()):
        entries |= {f"{name}_{index}": resident.array for name, resident in state.items()}
    for index, node in enumerate(learner.averages):  # the model has the averages
        entries[f"weights_{index}"] = node.elements
    if learner.block_velocity is not None:
        entries["block_velocity"] = learner.block_velocity
    with atomic_write(path, "checkpoint") as file:
        np.savez(file, **entries)


def load_checkpoint(path: Path, learner: Learner, log: Log) -> TrainingState:
    """Gives a new learner its stored state, and returns the rest of the checkpoint."""
    data = read_bytes(path, "checkpoint") if path.exists() else None
    if data is None or data.startswith((encode_string("BVersion"), encode_string("BCKP"))):
        reason = "does not exist" if data is None else "is CNTK's own, which cannot be read"
        log.warn(f"the checkpoint '{path}' {reason}, so momentum starts again from zero, and the rate as scheduled.")
        return TrainingState()
    with opened(path, data, "without its momentum") as entries:
        version = int(entries["checkpoint_version"])
        if (rule := "None" if version == 1 else str(entries["rule"])) == learner.options.kind:
            _fill_state(learner, entries)
        else:
            log.warn(f"the checkpoint '{path}' is of gradUpdateType={rule}, so the learner starts afresh.")
        _fill_trained_weights(learner, entries)
        if version == 1:
            return TrainingState(int(entries["samples_seen"]))
        learner.unregularised.update(entries["unregularised"].tolist())
        return TrainingState(**json.loads(str(entries["progress"])))


@contextmanager
def opened(path: Path, data: bytes, remedy: str) -> Iterator[Mapping[str, Array]]:
    """Gives the entries of a checkpoint. Whatever goes wrong in using them is put down to the file."""
    try:
        with np.load(io.BytesIO(data), allow_pickle=False) as entries:
            if (version := int(entries["checkpoint_version"])) > CHECKPOINT_VERSION:
                problem = (
                    f"the checkpoint has format version {version}; this cntklite reads up to {CHECKPOINT_VERSION}."
                )
                raise CntkError(problem, Location(str(path)))
            yield entries
    except (zipfile.BadZipFile, ValueError, TypeError, KeyError, EOFError, OSError, RuntimeError):
        problem = f"the checkpoint is damaged, or belongs to another model. Delete it to go on {remedy}."
        raise CntkError(problem, Location(str(path))) from None


def _fill_trained_weights(learner: Learner, entries: Mapping[str, Array]) -> None:
    """Where the model holds averaged weights, training goes on from the weights that were averaged."""
    parameters, stored = {node.name: node for node in learner.parameters}, set(entries)
    for index, name in enumerate(entries["parameter_names"].tolist()):
        if name in parameters and f"weights_{index}" in stored:
            parameters[name].elements[:] = entries[f"weights_{index}"]


def _fill_state(learner: Learner, entries: Mapping[str, Array]) -> None:
    """Copies what the checkpoint has for the learner. The rest, such as velocities that are new, stays zeros."""
    if "counts" in entries:
        learner.counts = Counts(**json.loads(str(entries["counts"])))
    stored = set(entries)
    if learner.block_velocity is not None and "block_velocity" in stored:
        learner.block_velocity[:] = entries["block_velocity"].reshape(learner.block_velocity.shape)
    for index, parameter in enumerate(entries["parameter_names"].tolist()):
        for name, resident in learner.state.get(parameter, {}).items():
            if f"{name}_{index}" in stored:
                resident.array[:] = entries[f"{name}_{index}"].reshape(resident.memory.shape)
