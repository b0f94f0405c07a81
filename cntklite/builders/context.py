"""What a builder needs to know about the job."""

from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from cntklite.backends import Backend
from cntklite.common.log import Log


@dataclass(frozen=True)
class BuildContext:
    precision: str
    backend: Backend
    log: Log
    trace_level: int
    include_folders: list[Path]
    seeds: Iterator[int]  # for BrainScript's parameters; they count on from one network to the next
    ndl_seeds: Iterator[int]  # the same for NDL's, which are counted apart
