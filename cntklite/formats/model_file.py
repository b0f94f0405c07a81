"""CNTK's binary model format, versions 1 to 31."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

from cntklite.common.binary import BinaryReader, BinaryWriter, encode_string
from cntklite.common.errors import CntkError, Location, UnsupportedError, located, quoted
from cntklite.common.files import read_bytes, replacing
from cntklite.common.types import PRECISIONS, DType, precision_name
from cntklite.nodes.node import REGISTRY, ComputationNode
from cntklite.nodes.normalization import FIRST_VERSION_WITH_VARIANCE, convert_inverse_deviations

SAVED_VERSION = 30  # 31 only adds a node, so this lets more releases of CNTK load our files
NEWEST_VERSION = 31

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


def save(path: Path, model: StoredModel) -> None:
    nodes = sorted(model.nodes, key=lambda node: node.name.lower())
    with replacing(path) as file:
        writer = BinaryWriter(file, model.dtype)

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
        writer.string("ERootNodes", "ECN")


def load(path: Path, named_at: Location | None = None) -> StoredModel:
    reader = BinaryReader(read_bytes(path, "model", named_at), str(path))
    with located(Location(str(path))):
        return _ModelReader(reader).read()


class _ModelReader:
    def __init__(self, reader: BinaryReader) -> None:
        self.reader = reader
        self.nodes: dict[str, ComputationNode] = {}

    def read(self) -> StoredModel:
        reader, version = self.reader, self._version()
        count = reader.count()
        reader.marker("BNodeList")
        for _ in range(count):
            self._read_node(version)
        reader.marker("ENodeList")
        reader.marker("BRelation")
        for _ in range(count):
            self._node().attach_inputs(*self._nodes())
        reader.marker("ERelation")
        if version < FIRST_VERSION_WITH_VARIANCE:
            convert_inverse_deviations(node for node in self.nodes.values() if node.inputs)
        reader.marker("BRootNodes")
        groups = {}
        for group, markers in GROUP_MARKERS.items():
            self._group("NodesReqMultiSeqHandling")  # defunct
            groups[group] = [node for marker in markers for node in self._group(f"{marker}Nodes")]
        if self._group("PairNodes"):
            raise UnsupportedError("the model has PairNodes, which CNTK itself stopped supporting.")
        reader.marker("ERootNodes")
        reader.marker("ECN")
        return StoredModel(list(self.nodes.values()), groups, reader.dtype)

    def _version(self) -> int:
        reader = self.reader
        if not reader.skip_marker("BCN"):
            raise self._not_a_model()
        if not reader.skip_marker("BVersion"):
            return 1
        version: int = reader.number("Q")
        reader.marker("EVersion")
        if not 1 <= version <= NEWEST_VERSION:
            raise CntkError(f"the model has format version {version}; expected 1 to {NEWEST_VERSION}.")
        return version

    def _not_a_model(self) -> CntkError:
        data = self.reader.data
        if encode_string("BCN").startswith(data):
            return self.reader.damaged("the file ends before its first marker")
        if data.startswith((encode_string("BVersion"), encode_string("BCKP"))) or b"checkpoint_version" in data[:64]:
            return CntkError("this is a checkpoint, not a model. The model's name is the same without '.ckp'.")
        if data.startswith((b"\x08\x01\x12", b"\x08\x02\x12")):
            return UnsupportedError("this is a protobuf model from CNTK's Python or C# API, which is not supported.")
        return CntkError("this is not a CNTK model: expected it to start with the marker 'BCN'.")

    def _read_node(self, version: int) -> None:
        reader = self.reader
        if version >= 7:
            precision = reader.string()
            if precision not in PRECISIONS:
                raise reader.damaged(f"found the precision {quoted(precision)}; expected float or double")
            reader.dtype = PRECISIONS[precision]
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

    def _node(self) -> ComputationNode:
        name = self.reader.string()
        if name.lower() not in self.nodes:
            raise self.reader.damaged(f"it refers to a node {quoted(name)} that it does not have")
        return self.nodes[name.lower()]

    def _nodes(self) -> list[ComputationNode]:
        return [self._node() for _ in range(self.reader.count())]

    def _group(self, marker: str) -> list[ComputationNode]:
        if not self.reader.skip_marker(f"B{marker}"):
            return []
        members = self._nodes()
        self.reader.marker(f"E{marker}")
        return members
