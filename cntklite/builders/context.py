"""What a builder needs to know about the job."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING

from cntklite.backends import Backend
from cntklite.builders.model_store import ModelStore
from cntklite.system.log import Log

if TYPE_CHECKING:
    from cntklite.builders.ndl.syntax import Definition


@dataclass(frozen=True)
class BuildContext:
    precision: str
    backend: Backend
    log: Log
    trace_level: int
    include_folders: list[Path]
    seeds: Iterator[int]  # for BrainScript's parameters; they count on from one network to the next
    ndl_seeds: Iterator[int]  # the same for NDL's, which are counted apart
    models: ModelStore
    ndl_macros: dict[str, "Definition"] = field(default_factory=dict)  # of the networks so far, which MEL may call
    only_checks: bool = False
