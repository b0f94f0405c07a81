"""Prints docs/reference/nodes.md from the nodes' own declarations."""

import inspect
import math
import sys
from itertools import groupby
from typing import Any

from cntklite.nodes.node import REGISTRY, ComputationNode

INTRODUCTION = """\
# Nodes

This page lists every node that a network can be made of. `make docs` writes it from the node classes.

A row shows the node's inputs, then its required settings, then its optional settings with their defaults. The same name
is a class in [`cntklite.nodes`](../guides/python.md#building-a-graph), an operation in model files and a BrainScript
function. Where [BrainScript's library](brainscript.md#library) defines a function of that name, configs get that one.

Shapes are in config order: the first dimension is the one that changes fastest in memory, which is the reverse of
NumPy's order. In formulas, a and b are the first and the second input, and a lone input is x or z. The inputs have
the names that CNTK's library gives them, even where that is just `_`. A criterion's value is a total, which the
log divides by the number of samples.
"""

FAMILIES = {
    "evaluation": "Evaluation and OneHot",
    "inputs": "Inputs",
    "parameters": "Parameters",
    "linear_algebra": "Products",
    "elementwise": "Elementwise",
    "nonlinearity": "Functions of one input",
    "reshaping": "Shapes",
    "matrix_shapes": "Shapes of matrices",
    "padding": "Padding",
    "selection": "Selection",
    "filling": "Constants",
    "reductions": "Reductions",
    "recurrent": "Recurrence",
    "rnn_stack": "Recurrent stacks",
    "sequences": "Dynamic axes",
    "packing": "Packing sequences and minibatches",
    "precompute": "Statistics",
    "convolution": "Convolution",
    "pooling": "Pooling",
    "cropping": "Cropping",
    "normalization": "Normalization",
    "training": "Criteria and dropout",
    "ranking": "Ranking",
    "labelling": "Labelling sequences",
    "similarity": "Similarity",
    "language": "Language models",
    "accumulation": "Means over an epoch",
    "sampling": "Random numbers",
    "assignment": "Assignment",
    "environment": "The environment",
    "tracing": "Tracing",
}


def literal(value: Any) -> str:
    if isinstance(value, tuple):
        return ":".join(map(literal, value)) or "None"
    if isinstance(value, float):
        return "''" if math.isnan(value) else f"{value:g}"
    return str(value).lower() if isinstance(value, bool) else repr(value)


def row(node: type[ComputationNode]) -> str:
    settings = sorted(node.config_settings(), key=lambda setting: setting.default is not None)
    arguments = [
        *node.input_names,
        *(s.key if s.default is None else f"{s.key}={literal(s.default)}" for s in settings),
    ]
    meaning = " ".join((inspect.getdoc(node) or "").split()).replace("*", r"\*").replace("|", r"\|")
    old_names = f" Also called {', '.join(old)}." if (old := vars(node).get("old_operations")) else ""
    return f"| `{node.operation}({', '.join(arguments)})` | {meaning}{old_names} |\n"


def family(node: type[ComputationNode]) -> str:
    return node.__module__.rpartition(".")[2]


def page() -> str:
    titles = FAMILIES | {name: name.capitalize() for name in map(family, REGISTRY.values()) if name not in FAMILIES}
    classes = sorted(dict.fromkeys(REGISTRY.values()), key=lambda node: list(titles).index(family(node)))
    sections = [
        f"\n## {titles[name]}\n\n| Node | Value |\n|---|---|\n" + "".join(map(row, members))
        for name, members in groupby(classes, family)
    ]
    return INTRODUCTION + "".join(sections)


if __name__ == "__main__":
    sys.stdout.write(page())
