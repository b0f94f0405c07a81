"""How a GPU is used. This stands alone, so that a job on the CPU imports nothing else of the backend."""

from typing import NamedTuple


class GpuOptions(NamedTuple):
    graphs: bool = True
    cublas: bool = True  # where it is installed
    tf32: bool = False
