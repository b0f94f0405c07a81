"""The functions that programs call."""

import os
from importlib import import_module
from typing import TYPE_CHECKING

from cntklite.network.network import Network

if TYPE_CHECKING:
    from cntklite.actions.job import CommandResult

MODEL_COMMANDS = ("inspect", "export")  # modules of `subcommands`, each with a help of its own


def run(*args: str) -> list["CommandResult"]:
    """Does what the `cntklite` command does with these arguments, and returns each command's figures.

    Where the command would fail, this raises CntkError.
    """
    if args and args[0] in MODEL_COMMANDS:
        import_module(f"cntklite.subcommands.{args[0]}").main(args[1:])
        return []
    from cntklite.actions.runner import check_commands, run_commands  # a program that only loads models needs none

    if args[:1] == ("check",):
        check_commands([argument for argument in args[1:] if argument != "--strict"], strict="--strict" in args)
        return []
    if args[:1] == ("init",):
        from cntklite.subcommands.init.command import init  # no other run needs it

        init(args[1:])
        return []
    return run_commands(args)


def load_model(path: str | os.PathLike[str], device: str | int = "auto") -> Network:
    """Reads a model in CNTK's binary format."""
    return Network.Load(path, device=device)
