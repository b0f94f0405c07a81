"""How to make a random instance of each registered node. A node without an entry fails the suite.

Each module here has `CASES` for a family of nodes, and may name those `WITHOUT_GRADIENT`.
"""

from importlib import import_module
from pkgutil import iter_modules

from cntklite.nodes.node import REGISTRY
from tests.nodes.cases.makers import Case

_FAMILIES = [import_module(f"{__name__}.{found.name}") for found in iter_modules(__path__) if found.name != "makers"]
CASES = {operation: maker for family in _FAMILIES for operation, maker in family.CASES.items()}
WITHOUT_GRADIENT = {operation for family in _FAMILIES for operation in getattr(family, "WITHOUT_GRADIENT", ())}
OPERATIONS = sorted({node_class.operation for node_class in REGISTRY.values()})


def make(operation, data, precision="double", device="cpu"):
    case = Case(data.draw)
    return case, case.network(CASES[operation](case, REGISTRY[operation]), precision, device)
