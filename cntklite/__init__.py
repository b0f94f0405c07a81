"""Runs CNTK's configs, data and models. What is not named here is private, and may change."""

from cntklite import nodes
from cntklite.api import load_model, run
from cntklite.common.errors import CntkError
from cntklite.common.layout import MBLayout
from cntklite.matrix.pool import MatrixPool
from cntklite.network.network import Network
from cntklite.readers.cache_data_input import CacheDataInput
from cntklite.readers.data_iter import DataIter
from cntklite.readers.data_reader import DataReader

__all__ = [
    "CacheDataInput",
    "CntkError",
    "DataIter",
    "DataReader",
    "MBLayout",
    "MatrixPool",
    "Network",
    "load_model",
    "nodes",
    "run",
]
