"""Prints docs/reference/nodes.md from the nodes' own declarations."""

import inspect
import math
import sys
from itertools import groupby
from typing import Any

from cntklite.nodes.node import REGISTRY, ComputationNode

INTRODUCTION = """\
# Nodes

`make docs` writes this page from the node classes.

Each row is a class in `cntklite.nodes` and an operation in model files. It is also a BrainScript function with these
arguments, unless [the library](brainscript.md#library) has one of that name. Inputs come first, then required
settings, then optional ones with their defaults. Shapes are in config order, with the fastest dimension first.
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
    "reductions": "Reductions",
    "recurrent": "Recurrence",
    "rnn_stack": "Recurrent stacks",
    "sequences": "Dynamic axes",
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
    "environment": "The environment",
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
    meaning = " ".join((inspect.getdoc(node) or "").split()).replace("*", r"\*")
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
