"""The functions that programs call."""

import os
from typing import TYPE_CHECKING

from cntklite.core.errors import CntkError
from cntklite.network.network import Network
from cntklite.subcommands.dispatch import run_arguments

if TYPE_CHECKING:
    from cntklite.actions.job import CommandResult


def run(*args: str | os.PathLike[str]) -> list["CommandResult"]:
    """Does what the `cntklite` command does with these arguments, and returns each command's figures.

    Where the command would fail, this raises CntkError.
    """
    return run_arguments([_text(argument) for argument in args])


def load_model(path: str | os.PathLike[str], device: str | int = "auto") -> Network:
    """Reads a model in CNTK's binary or protobuf format."""
    return Network.Load(path, device=device)


def _text(value: object) -> str:
    if not isinstance(value, str | os.PathLike):
        raise CntkError(f"found a value of type {type(value).__name__}; expected each argument of run to be a string.")
    return os.fsdecode(value)
