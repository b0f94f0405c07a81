"""Loads a protobuf model."""

from io import BufferedReader

from cntklite.core.errors import CntkError, Location
from cntklite.core.shape import is_known
from cntklite.core.types import PRECISIONS
from cntklite.formats.binary.limits import check_sizes
from cntklite.formats.binary.model_file import StoredModel
from cntklite.formats.protobuf.conversion import Conversion
from cntklite.formats.protobuf.dictionary import DOUBLE, HALF, read_dictionary
from cntklite.formats.protobuf.graph import Graph, read_graph
from cntklite.formats.protobuf.placeholders import infer_placeholder_shapes
from cntklite.formats.protobuf.roles import find_groups
from cntklite.formats.protobuf.stand_ins import stand_ins
from cntklite.nodes.node import ComputationNode


def read(file: BufferedReader, location: Location) -> StoredModel:
    dictionary, size = read_dictionary(file)
    graph = read_graph(dictionary)
    infer_placeholder_shapes(graph)
    conversion = _convert(graph, size, location)
    groups = {group: list(map(conversion.node_of, members)) for group, members in find_groups(graph).items()}
    leaves = [variable.description for variable in graph.variables if variable.description and not variable.inputs]
    element_types = {description.get("data_type", int) for description in leaves}
    dtype = PRECISIONS["double" if DOUBLE in element_types else "float"]
    return StoredModel(conversion.nodes, groups, dtype, graph.version, HALF in element_types, format_name="protobuf")


def _convert(graph: Graph, file_size: int, location: Location) -> Conversion:
    """Makes the nodes with the first stand-in for free dimensions that they all accept."""
    errors, sizes = [], stand_ins(graph)
    for stand_in in sizes:
        try:
            conversion = Conversion(graph, stand_in, location)
            check_sizes(conversion.nodes, file_size)
            if len(sizes) > 1:
                _check_fit(conversion.nodes)
        except CntkError as error:
            errors.append(error)
        else:
            return conversion
    raise errors[0]


def _check_fit(nodes: list[ComputationNode]) -> None:
    for node in nodes:
        if is_known(node.shape):  # or else the network's validation will settle or report it
            node.Validate(True)
