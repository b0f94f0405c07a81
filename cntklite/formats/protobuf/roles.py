"""Tells a model's losses, metrics and labels from the rest. The file itself only lists its outputs."""

from collections.abc import Iterable

from cntklite.core.graph import ordered_components
from cntklite.formats.protobuf.graph import ALIASES, Graph, Variable

# The operations and blocks of each group.
_JUDGES = {
    "criteria": {"CrossEntropyWithSoftmax", "SquaredError", "Logistic", "BinaryCrossEntropy", "ForwardBackward"}
    | {"LambdaRank", "NCE"},
    "evaluations": {"ClassificationError", "EditDistanceError", "NDCG"},
}
# A Trainer adds these outputs, which sum its loss and its metric over the minibatch, whatever they are made of.
_TRAINERS_SUMS = {"aggregateLoss": "criteria", "aggregateEvalMetric": "evaluations"}


def find_groups(graph: Graph) -> dict[str, list[Variable]]:
    roles = {output: role for output in graph.outputs if (role := _role(output))}
    sums = [output for output in graph.outputs if output.name in _TRAINERS_SUMS]
    for total in sums:
        summed = _reached([total]) - {total}
        nearest = [output for output in graph.variables if output in summed and output in graph.outputs]
        roles[nearest[-1] if nearest else total] = _TRAINERS_SUMS[total.name]

    inputs = [variable for variable in graph.variables if variable.operation == "Input"]
    predictions = [output for output in graph.outputs if output not in roles and output not in sums]
    needed = _reached(predictions) if predictions else set(inputs)
    return {
        "features": [variable for variable in inputs if variable in needed],
        "labels": [variable for variable in inputs if variable not in needed],
        **{group: [output for output in graph.outputs if roles.get(output) == group] for group in _JUDGES},
        "outputs": graph.outputs,
    }


def _role(variable: Variable) -> str | None:
    while True:
        kind = variable.function.block_kind if variable.function else ""
        for group, judges in _JUDGES.items():
            if (kind or variable.operation) in judges:
                return group
        if variable.operation not in ALIASES:
            return None
        variable = variable.inputs[0]


def _reached(roots: Iterable[Variable]) -> set[Variable]:
    return {variable for part in ordered_components(roots, lambda variable: variable.inputs) for variable in part}
