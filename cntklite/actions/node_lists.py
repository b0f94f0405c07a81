"""Options that list nodes by name."""

from collections.abc import Iterable

from cntklite.builders import find_builder
from cntklite.config.outline import actions_of
from cntklite.config.section import Section
from cntklite.core.errors import CntkError
from cntklite.network.network import Network
from cntklite.nodes.node import ComputationNode

_LIST_OF_ACTION = {
    "test": "evalNodeNames",
    "cv": "evalNodeNames",
    "bnstat": "evalNodeNames",
    "write": "outputNodeNames",
}


def listed_nodes(config: Section, key: str, network: Network) -> list[ComputationNode]:
    """The nodes that an option lists. CNTK skips a name that the network lacks, but here it is an error."""
    names = config.texts(key, [])
    try:
        return list(dict.fromkeys(_named(name, network) for name in names))
    except CntkError as error:
        raise config.error(key, f"{key}: {error.message}") from None


def _named(name: str, network: Network) -> ComputationNode:
    """The node of this name. Configs of 2015 call a criterion or an evaluation node by its operation."""
    if name not in network:
        tagged = {*network.groups["criteria"], *network.groups["evaluations"]}
        fitting = [node for node in tagged if name in (node.operation, *node.old_operations)]
        if len(fitting) == 1:
            return fitting[0]
    return network[name]


def check_later_node_lists(training: Section, network: Network, later_commands: Iterable[Section]) -> None:
    """Checks the names that will be looked up in a model before it is trained, so that a slip costs no training."""
    model_path = training.section("SGD").path("modelPath")
    for command in later_commands:
        actions = actions_of(command)
        if {"train", "adapt", "edit"} & set(actions):  # it may put another model in this one's place
            return
        if not find_builder(command) and command.has("modelPath") and command.path("modelPath") == model_path:
            for key in filter(None, map(_LIST_OF_ACTION.get, actions)):
                listed_nodes(command, key, network)
