"""What a config asks to be trained, and how that differs from what a stored model was trained from."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property, partial
from itertools import zip_longest
from pathlib import Path
from typing import Literal

from cntklite.config.options import INPUT_FILES
from cntklite.core.errors import quoted
from cntklite.network.network import Network
from cntklite.readers.base.reader import Reader
from cntklite.system.files import input_path
from cntklite.training.origin.checksums import DataChecksums, network_checksum, value_checksum
from cntklite.training.origin.record import Options, TrainingRecord, option_changes


@dataclass
class Request:
    """One train command. The network is built, and the data is read, only when something asks for them."""

    command: str
    later_commands: Sequence[str]
    max_epochs: int
    precision: str
    options: Options
    reader_options: Options
    readers: Mapping[str, Reader]  # those that can change the model, by their sections' names
    can_build: bool  # a command that starts from modelPath.0 needs no builder
    build: Callable[[], Network]
    load: Callable[[Path], Network]
    bind_readers: Callable[[Network], Mapping[str, int]]  # readies them for a network, and returns its inputs
    _data: dict[str, list[tuple[str, str]]] = field(default_factory=dict, init=False)

    def __post_init__(self) -> None:
        sources = [path for reader in self.readers.values() for path in reader.source_files()]
        self._checksums = DataChecksums(sources)
        places = {place for path in sources for place in (path, path.parent)}  # a folder may hold a file's parts
        self.reader_options = {
            name: value
            for name, value in self.reader_options.items()
            if not (name.rpartition(".")[2] in INPUT_FILES and input_path(value) in places)  # their content counts
        }

    @cached_property
    def built(self) -> Network:
        return self.build()

    def new_record(self, start: Literal["builder", "model.0", "unknown"], network: Network) -> TrainingRecord:
        """Returns the record of a run that begins with this network."""
        checksum = "" if start == "unknown" else network_checksum(network)
        data = {key: [found for _, found in files] for key, files in self._data_for(network).items()}
        origin = self.precision, start, checksum, data, self.reader_options, self.options
        return TrainingRecord(self.command, value_checksum(origin), 0, self.max_epochs, *origin)

    def continued_record(self, record: TrainingRecord, network: Network) -> TrainingRecord:
        """Returns the record of a run that goes on from a model with this one."""
        return self.new_record("unknown", network)._replace(run=record.run, start=record.start, network=record.network)

    def builder_changes(self, record: TrainingRecord, trained: Network) -> list[str]:
        """Returns a phrase if the builder no longer gives the network that the trained model started from."""
        if not self.can_build or network_checksum(self.built) == record.network:
            return []
        before, now = (_structure(network) for network in (trained, self.built))
        for name in now | before:
            if before.get(name) != now.get(name):
                how = "is new" if name not in before else "is gone" if name not in now else "differs"
                return [f"the network has changed (the node {quoted(name)} {how})"]
        return ["the network has changed (a setting, a tag, or the weights that it starts from)"]

    def data_changes(self, record: TrainingRecord, trained: Network) -> list[str]:
        """Returns a phrase for each change of the data. A cvReader that only one run follows is one of the options."""
        shared = tuple(f"{key}." for key in self.readers if key in record.data)
        before, now = (
            {name: value for name, value in options.items() if name.startswith(shared)}
            for options in (record.reader_options, self.reader_options)
        )
        if changes := option_changes(before, now):
            return changes  # the reader may no longer fit the model
        for key, files in self._data_for(trained).items():
            if key in record.data:
                pairs = zip_longest(files, record.data[key], fillvalue=(f"the list of the {key}'s files", ""))
                changes += [f"{name} has changed" for (name, found), recorded in pairs if found != recorded]
        return list(dict.fromkeys(changes))

    def _data_for(self, network: Network) -> dict[str, list[tuple[str, str]]]:
        if not self._data:
            inputs = partial(self.bind_readers, network)
            self._data = {key: self._checksums.of_reader(reader, inputs) for key, reader in self.readers.items()}
        return self._data


def _structure(network: Network) -> dict[str, object]:
    return {node.name: (node.operation, node.shape, [each.name for each in node.inputs]) for node in network.nodes}
