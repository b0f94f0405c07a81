"""Makes a node for either language."""

from collections.abc import Mapping, Sequence
from typing import Any

from cntklite.core.errors import Location, MissingFileError
from cntklite.core.shape import is_known
from cntklite.nodes.node import ComputationNode
from cntklite.nodes.parameters import LearnableParameter
from cntklite.system.log import Log


def make_node(
    node_class: type[ComputationNode],
    inputs: Sequence[ComputationNode],
    settings: Mapping[str, Any],
    where: Location | None,
    check_log: Log | None,
) -> ComputationNode:
    """Makes a node. With `check_log`, a parameter's absent file is only a warning, unless it gives the shape."""
    try:
        node = node_class(*inputs, **settings)
    except MissingFileError as error:
        if not (check_log and node_class is LearnableParameter):
            raise
        node = LearnableParameter(**{**settings, "init": "zero", "initFromFilePath": ""})
        if not is_known(node.shape):
            raise
        check_log.warn(error.message, where)
    node.location = where
    return node
