"""The table of subcommands, and the one parser of their arguments.

A subcommand is a module with `add_arguments(parser)` and `main(arguments)`, which gets the parsed namespace.
"""

from collections.abc import Sequence
from importlib import import_module
from typing import TYPE_CHECKING, NamedTuple

from cntklite.config.options import homes
from cntklite.core.errors import CntkError, quoted, suggestion
from cntklite.system.workspace import new_workspace

if TYPE_CHECKING:
    from cntklite.actions.job import CommandResult


class Subcommand(NamedTuple):
    module: str  # in this package; imported only when it runs, so that the command starts sooner
    usage: str
    summary: str


SUBCOMMANDS = {
    "check": Subcommand(
        "check",
        "[--strict] configFile=FILE[+FILE...] [key=value ...]",
        "parse a config and build its networks, but read no data and write nothing",
    ),
    "init": Subcommand(
        "init.command", "DATA --label COLUMN", "write a config that learns one column of a table from the others"
    ),
    "predict": Subcommand("predict", "MODEL DATA", "write a model's prediction for each row of a table"),
    "inspect": Subcommand("inspect", "MODEL", "show a model's inputs, outputs, criteria, parameters and nodes"),
    "export": Subcommand("export", "MODEL OUT.onnx", "write a model as an ONNX graph"),
    "convert": Subcommand(
        "convert", "OUT.bin configFile=FILE [key=value ...]", "write a reader's data in CNTK's binary format"
    ),
}


def module_for(arguments: Sequence[str]) -> str:
    """The name of the module that carries out these arguments."""
    if arguments[0] in SUBCOMMANDS:
        return f"cntklite.subcommands.{SUBCOMMANDS[arguments[0]].module}"
    return "cntklite.actions.runner"


def run_arguments(arguments: Sequence[str], *, owns_process: bool = False) -> list["CommandResult"]:
    """Runs the subcommand that the first argument names, or else the commands of a config."""
    with new_workspace(owns_process=owns_process):
        try:
            if arguments and arguments[0] in SUBCOMMANDS:
                _run_subcommand(*arguments)
                return []
            from cntklite.actions.runner import run_commands  # a program that only loads models needs none

            reject_stray_words(arguments)
            return run_commands(arguments)
        except OSError as error:
            raise CntkError(str(error)) from error
        except MemoryError:
            raise CntkError("out of memory. Try a smaller minibatchSize, or a smaller network.") from None


def reject_stray_words(arguments: Sequence[str]) -> None:
    """CNTK takes a bare word for word=true, which turns these slips into puzzles."""
    for index, argument in enumerate(arguments):
        if argument.startswith("-"):
            raise CntkError(f"there is no flag {quoted(argument)} here; see cntklite --help.")
        if "=" in argument:
            continue
        if argument.endswith((".cntk", ".config")):
            raise CntkError(f"found {quoted(argument)}; expected configFile={argument}.")
        if argument in SUBCOMMANDS:
            raise CntkError(f"the subcommand {quoted(argument)} must come first; see cntklite --help.")
        if index == 0 and argument.isalpha() and not homes(argument):
            hint = suggestion(argument, SUBCOMMANDS) or " See cntklite --help."
            raise CntkError(f"there is no subcommand {quoted(argument)}.{hint}")


def _run_subcommand(name: str, *arguments: str) -> None:
    from cntklite.subcommands.parser import Parser

    module = import_module(module_for([name]))
    parser = Parser(name, SUBCOMMANDS[name].summary)
    module.add_arguments(parser)
    try:
        parsed = parser.parse_intermixed_args(arguments)
    except SystemExit:  # argparse has printed the help, and a program that asked for it must go on
        return
    module.main(parsed)
