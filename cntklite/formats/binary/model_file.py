"""CNTK's binary model format, versions 1 to 31."""

from collections.abc import Mapping, Sequence
from io import BufferedReader
from pathlib import Path
from types import MappingProxyType
from typing import BinaryIO, NamedTuple, cast

import numpy as np

from cntklite.core.binary import BinaryReader, BinaryWriter, encode_string
from cntklite.core.errors import CntkError, Location, UnsupportedError, quoted
from cntklite.core.types import PRECISIONS, DType, precision_name
from cntklite.formats.binary import trailer
from cntklite.nodes.node import REGISTRY, ComputationNode
from cntklite.nodes.normalization import FIRST_VERSION_WITH_VARIANCE, convert_inverse_deviations
from cntklite.system.files import atomic_write

SAVED_VERSION = 30  # 31 only adds a node, so this lets more releases of CNTK load our files
NEWEST_VERSION = 31
_FIRST_VERSION_WITH_PRECISION = 7
# CNTK skips an empty section of PairNodes, and stopped writing one long before this version. So ours announces the
# trailer, and a file that has lost its trailer is not taken for one that never had any.
_FIRST_VERSION_WITH_TRAILER = 30
_SETTINGS_KEY = "settings"  # the record with the nodes' settings that CNTK's format has no field for
_HALF = np.dtype(np.float16)
_STORED_PRECISIONS = {**PRECISIONS, "half": _HALF}

# Each group of nodes, and what its markers have been called.
GROUP_MARKERS = {
    "features": ("Feature",),
    "labels": ("Label",),
    "criteria": ("Criterion", "Criteria"),
    "evaluations": ("Eval",),
    "outputs": ("Output",),
}


class StoredModel(NamedTuple):
    nodes: Sequence[ComputationNode]
    groups: Mapping[str, Sequence[ComputationNode]]
    dtype: DType
    version: int = SAVED_VERSION
    is_half: bool = False  # whether the file has numbers of half precision, which become floats
    records: Mapping[str, object] = MappingProxyType({})  # by name: anything that JSON can hold. CNTK ignores them.
    format_name: str = "binary"


def save(path: Path, model: StoredModel) -> None:
    nodes = sorted(model.nodes, key=lambda node: node.name.lower())
    with atomic_write(path, "model") as file:
        sealing = trailer.SealingWriter(file)
        writer = BinaryWriter(cast(BinaryIO, sealing), model.dtype)

        def names(members: Sequence[ComputationNode]) -> None:
            writer.number("Q", len(members))
            writer.string(*(member.name for member in members))

        writer.string("BCN", "BVersion")
        writer.number("Q", SAVED_VERSION)
        writer.string("EVersion")
        writer.number("Q", len(nodes))
        writer.string("BNodeList")
        for node in nodes:
            writer.string(precision_name(model.dtype), node.operation, node.name)
            node.Save(writer)
        writer.string("ENodeList", "BRelation")
        for node in nodes:
            writer.string(node.name)
            names(node.inputs)
        writer.string("ERelation", "BRootNodes")
        for group, (marker, *_) in GROUP_MARKERS.items():
            writer.string(f"B{marker}Nodes")
            names(model.groups[group])
            writer.string(f"E{marker}Nodes")
        writer.string("BPairNodes")
        names([])
        writer.string("EPairNodes", "ERootNodes", "ECN")
        settings = {node.name: own for node in nodes if (own := settings_without_field(node))}
        sealing.seal({**model.records, _SETTINGS_KEY: settings} if settings else model.records)


def settings_without_field(node: ComputationNode) -> dict[str, object]:
    """Returns the node's settings for which CNTK's format has no place, unless they have their defaults."""
    values = {setting: getattr(node, setting.attribute) for setting in node.declared_settings() if not setting.saved}
    return {setting.key: value for setting, value in values.items() if value != setting.default}


def read(file: BufferedReader, location: Location) -> StoredModel:
    """Reads a model from an open file. Of any other file, however large, only the start is read."""
    from cntklite.formats import other_files  # a job that loads no model starts sooner without it

    head, marker = file.peek(other_files.HEAD_SIZE)[: other_files.HEAD_SIZE], encode_string("BCN")
    if not marker.startswith(head[: len(marker)]):
        raise other_files.identify(head)
    return _ModelReader(BinaryReader(file.read(), location.file)).read()


class _ModelReader:
    def __init__(self, reader: BinaryReader) -> None:
        self.reader = reader
        self.nodes: dict[str, ComputationNode] = {}
        self.precisions: set[DType] = set()

    def read(self) -> StoredModel:
        from cntklite.formats.binary.limits import check_sizes  # a job that loads no model starts sooner without these
        from cntklite.formats.binary.sequence_sums import separate_sequence_sums

        reader = self.reader
        is_sealed = trailer.is_sealed(reader.data)  # first, so that damage is not reported as something else
        version = self._version()
        count = reader.count()
        reader.marker("BNodeList")
        if version < _FIRST_VERSION_WITH_PRECISION:
            reader.guess_precision()
        for _ in range(count):
            self._read_node(version)
        reader.marker("ENodeList")
        self._read_relations()
        groups = self._read_groups()
        announces_trailer = self._skip_pair_nodes() and version >= _FIRST_VERSION_WITH_TRAILER
        reader.marker("ERootNodes")
        reader.marker("ECN")
        if announces_trailer and not is_sealed:
            raise reader.damaged("the checksum that ends the file is missing")
        records = trailer.read_records(reader.data, reader.position) if is_sealed else {}
        self._configure(records.pop(_SETTINGS_KEY, {}))
        separate_sequence_sums(self.nodes, groups.values())
        nodes = list(self.nodes.values())
        if not nodes:
            raise CntkError("the model has no nodes.")
        if version < FIRST_VERSION_WITH_VARIANCE:
            convert_inverse_deviations(nodes)
        check_sizes(nodes, len(reader.data))
        dtype = PRECISIONS["double" if PRECISIONS["double"] in self.precisions else "float"]
        return StoredModel(nodes, groups, dtype, version, _HALF in self.precisions, records)

    def _configure(self, settings: object) -> None:
        if not (isinstance(settings, dict) and all(isinstance(own, dict) for own in settings.values())):
            raise self.reader.damaged("expected a record of each node's settings")
        for name, own in settings.items():
            node = self._node(name)
            if not own.keys() <= {setting.key for setting in node.declared_settings() if not setting.saved}:
                raise self.reader.damaged(f"its records give {quoted(name)} a setting that it cannot have")
            node.configure(**own)

    def _read_relations(self) -> None:
        self.reader.marker("BRelation")
        waiting = set(self.nodes.values())
        while waiting:
            if (node := self._node()) not in waiting:
                raise self.reader.damaged(f"it lists the inputs of {quoted(node.name)} twice")
            waiting.remove(node)
            node.attach_inputs(*self._nodes())
        self.reader.marker("ERelation")

    def _read_groups(self) -> dict[str, list[ComputationNode]]:
        self.reader.marker("BRootNodes")
        groups = {}
        for group, markers in GROUP_MARKERS.items():
            self._group("NodesReqMultiSeqHandling")  # defunct, and may name nodes that are gone
            groups[group] = [self._node(name) for name in self._group(*(f"{marker}Nodes" for marker in markers))]
        return groups

    def _skip_pair_nodes(self) -> bool:
        """Reads past the section of PairNodes, and says whether there was one."""
        start = self.reader.position
        if self._group("PairNodes"):
            raise UnsupportedError("the model has PairNodes, which CNTK itself stopped supporting.")
        return self.reader.position > start

    def _version(self) -> int:
        reader = self.reader
        reader.marker("BCN")
        if not reader.skip_marker("BVersion"):
            return 1
        version: int = reader.number("Q")
        reader.marker("EVersion")
        if not 1 <= version <= NEWEST_VERSION:
            raise CntkError(f"the model has format version {version}; expected 1 to {NEWEST_VERSION}.")
        return version

    def _read_node(self, version: int) -> None:
        reader = self.reader
        if version >= _FIRST_VERSION_WITH_PRECISION and (precision := reader.string()):
            if precision not in _STORED_PRECISIONS:
                raise reader.damaged(f"found the precision {quoted(precision)}; expected float, double or half")
            reader.dtype = _STORED_PRECISIONS[precision]
        self.precisions.add(reader.dtype)
        operation, name = reader.string(), reader.string()
        if operation not in REGISTRY:  # a payload has no length, so there is no reading on
            raise UnsupportedError(
                f"node {quoted(name)} has the operation {quoted(operation)}, which is not supported."
            )
        if name.lower() in self.nodes:
            raise reader.damaged(f"two nodes are called {quoted(name)}")
        node = self.nodes[name.lower()] = REGISTRY[operation].blank(name)
        node.location = Location(reader.name)
        node.Load(reader, version)

    def _node(self, name: str | None = None) -> ComputationNode:
        """The node of this name, or by default the one whose name comes next in the file."""
        name = self.reader.string() if name is None else name
        if name.lower() not in self.nodes:
            raise self.reader.damaged(f"it refers to a node {quoted(name)} that it does not have")
        return self.nodes[name.lower()]

    def _nodes(self) -> list[ComputationNode]:
        return [self._node() for _ in range(self.reader.count())]

    def _group(self, *spellings: str) -> list[str]:
        """The names in a section, if that comes next. It may end in another spelling than it began with."""
        reader = self.reader
        if not any(reader.skip_marker(f"B{marker}") for marker in spellings):
            return []
        names = [reader.string() for _ in range(reader.count())]
        if not any(reader.skip_marker(f"E{marker}") for marker in spellings[1:]):
            reader.marker(f"E{spellings[0]}")
        return names
