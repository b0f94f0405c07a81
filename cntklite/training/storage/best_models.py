"""saveBestModelPerCriterion: for each criterion, a copy of the model with the lowest validation figure."""

import math
from pathlib import Path

from cntklite.network.network import Network
from cntklite.system.files import atomic_write, read_bytes, remove_leftovers
from cntklite.system.log import Log
from cntklite.training.criteria import Figures
from cntklite.training.storage.checkpoints import ModelFiles, TrainingState


def note_best_epochs(progress: TrainingState, validation: Figures, epochs_done: int, log: Log) -> None:
    parts = []
    for name, figure in validation.items():
        lowest, epoch = progress.best_epochs.get(name, (math.inf, 0))
        if figure.mean < lowest:
            lowest, epoch = progress.best_epochs[name] = figure.mean, epochs_done
        parts.append(f"{name} = {lowest:f} (Epoch {epoch})")
    log.line(f"Best epoch per criterion so far: [Validate] {'; '.join(parts)}")


def copy_model(source: Path, target: Path) -> None:
    model = read_bytes(source, "model")
    with atomic_write(target) as file:
        file.write(model)


def copy_best_models(progress: TrainingState, files: ModelFiles, last: Network, log: Log) -> None:
    """The last epoch's model is saved after these, since a run is over once that exists."""
    for name, (_, epoch) in sorted(progress.best_epochs.items()):
        source, target = files.model(epoch), files.best(name)
        remove_leftovers(target)
        if epoch == files.max_epochs:
            last.Save(target)
        else:
            copy_model(source, target)
        log.line(f"Best epoch for criterion '{name}' is {epoch} and model {source} copied to {target}")
