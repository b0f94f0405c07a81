"""The models that a job's commands hand to one another."""

import os
from pathlib import Path

from cntklite import formats
from cntklite.backends import Backend
from cntklite.core.errors import Location
from cntklite.formats.binary.model_file import StoredModel
from cntklite.network.copying import copied_graph
from cntklite.network.network import Network
from cntklite.system.log import Log


class ModelStore:
    """They are files, except that `check` writes none. It goes on with the network that a command would have saved."""

    def __init__(self, log: Log) -> None:
        self._log = log
        self._planned: dict[str, dict[int | None, Network]] = {}  # by path, and the number that follows it
        self._trained: dict[str, tuple[Network, int]] = {}  # with the number of epochs

    def plan(self, path: Path, network: Network) -> None:
        stem, number = _split(path)
        self._planned.setdefault(stem, {})[number] = network

    def plan_training(self, path: Path, network: Network, epochs: int) -> None:
        self.plan(path, network)
        self._trained[_key(path)] = network, epochs

    def planned_start(self, path: Path) -> Network | None:
        """What an earlier command would have left for the training of this model to go on from."""
        numbered = {number: model for number, model in self._planned.get(_key(path), {}).items() if number is not None}
        return numbered[max(numbered)] if numbered else None

    def _planned_at(self, path: Path) -> Network | None:
        stem, number = _split(path)
        trained, epochs = self._trained.get(stem, (None, 0))
        return self._planned.get(stem, {}).get(number) or (trained if number is not None and number < epochs else None)

    def read(self, path: Path, named_at: Location | None) -> StoredModel:
        network = self._planned_at(path)
        if not network or path.exists():
            return formats.load(path, named_at)
        self._log.warn(f"the model '{path}' does not exist yet. Checking goes on with its network.", named_at)
        return StoredModel(*copied_graph(network.nodes, network.groups), network.dtype, records=network.records)

    def load(self, path: Path, named_at: Location | None, precision: str, backend: Backend) -> Network:
        model = self.read(path, named_at)
        return Network.assemble(model.nodes, model.groups, precision, backend, model.records)


def _key(path: Path) -> str:
    return os.path.normpath(path.absolute())


def _split(path: Path) -> tuple[str, int | None]:
    """`model.3` is the model after three epochs."""
    stem, _, suffix = _key(path).rpartition(".")
    return (stem, int(suffix)) if suffix.isdecimal() and len(suffix) < 20 else (_key(path), None)
