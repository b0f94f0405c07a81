"""Runs CNTK's configs, data and models. What is not named here is private, and may change."""

from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from cntklite import nodes
    from cntklite.api import load_model, run
    from cntklite.core.errors import CntkError
    from cntklite.core.layout import MBLayout
    from cntklite.evaluation.wrapper import Eval
    from cntklite.matrix.pool import MatrixPool
    from cntklite.network.network import Network
    from cntklite.readers.api.data_iter import DataIter
    from cntklite.readers.api.data_reader import DataReader
    from cntklite.readers.systemds.cache_data_input import CacheDataInput
    from cntklite.subcommands.init.fit import fit

__all__ = [
    "CacheDataInput",
    "CntkError",
    "DataIter",
    "DataReader",
    "Eval",
    "MBLayout",
    "MatrixPool",
    "Network",
    "fit",
    "load_model",
    "nodes",
    "run",
]

# These are imported on first use, so that the command starts sooner, and can prepare its process for NumPy.
_MODULES = {
    "CacheDataInput": "readers.systemds.cache_data_input",
    "CntkError": "core.errors",
    "DataIter": "readers.api.data_iter",
    "DataReader": "readers.api.data_reader",
    "Eval": "evaluation.wrapper",
    "MBLayout": "core.layout",
    "MatrixPool": "matrix.pool",
    "Network": "network.network",
    "fit": "subcommands.init.fit",
    "load_model": "api",
    "run": "api",
}


def __getattr__(name: str) -> object:
    if name == "nodes":
        return import_module("cntklite.nodes")
    if name not in _MODULES:
        raise AttributeError(f"module 'cntklite' has no attribute '{name}'")
    return getattr(import_module(f"cntklite.{_MODULES[name]}"), name)


def __dir__() -> list[str]:
    return sorted({*globals(), *__all__})
