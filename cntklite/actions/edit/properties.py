"""What SetProperty and SetPropertyForSubTree can change."""

import math
from collections.abc import Sequence

from cntklite.actions.edit.draft import Draft
from cntklite.actions.edit.script import spelled_out, to_boolean
from cntklite.core.errors import CntkError, quoted
from cntklite.nodes.node import ComputationNode
from cntklite.nodes.normalization import BatchNormalization
from cntklite.nodes.parameters import LearnableParameter

_GROUPS = {
    "criterion": "criteria",
    "evaluation": "evaluations",
    "feature": "features",
    "label": "labels",
    "output": "outputs",
}
_LEARNING = {
    **dict.fromkeys(["needGradient", "needsGradient", "computeGradient"], "needGradient"),
    "learningRateMultiplier": "learningRateMultiplier",
}
_PROPERTIES = {
    **dict.fromkeys(["finalCriterion", "criteria"], "criterion"),
    "eval": "evaluation",
    **_LEARNING,
    **{name: name for name in [*_GROUPS, "recurrent", "freezeParameters"]},
}


def property_named(word: str, *, of_subtree: bool) -> str:
    kind = "property of a subtree" if of_subtree else "property"
    return spelled_out(word, _LEARNING if of_subtree else _PROPERTIES, kind)


def property_value(name: str, text: str) -> float:
    """The value of a property as a number, which for a flag is 0 or 1."""
    if name != "learningRateMultiplier":
        return float(to_boolean(text, name))
    try:
        if 0 <= float(text) < math.inf:
            return float(text)
    except ValueError:
        pass
    raise CntkError(f"{name} is {quoted(text)}; expected a number from 0.")


def set_property(draft: Draft, nodes: Sequence[ComputationNode], name: str, value: float) -> bool:
    """Sets a property, and returns whether any of the nodes has it. `recurrent` does nothing, as in CNTK."""
    if name in _GROUPS:
        members = draft.groups[_GROUPS[name]]
        for node in nodes:
            if value:
                members[node] = None
            else:
                members.pop(node, None)
    elif name == "freezeParameters":
        for node in nodes:
            if not isinstance(node, LearnableParameter | BatchNormalization):
                expected = "a parameter or a BatchNormalization"
                raise CntkError(f"the node {quoted(node.name)} is a {node.operation}; expected {expected} to freeze.")
            if value and isinstance(node, BatchNormalization):
                node.freeze()
            elif value:
                node.configure(learningRateMultiplier=0)
            elif node.is_frozen if isinstance(node, BatchNormalization) else not node.learning_rate_multiplier:
                problem = f"freezeParameters=false cannot thaw {quoted(node.name)}."
                raise CntkError(f"{problem} Set a parameter's learningRateMultiplier instead.")
    elif name != "recurrent":
        # Running statistics have no gradient, so a learner could only decay them.
        statistics = {source for node in draft.nodes.values() for source in node.running_statistics} if value else ()
        parameters = [node for node in nodes if isinstance(node, LearnableParameter) and node not in statistics]
        for node in parameters:
            node.configure(learningRateMultiplier=value)
        return bool(parameters)
    return True
