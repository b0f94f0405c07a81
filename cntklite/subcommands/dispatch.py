"""The table of subcommands, and the one parser of their arguments.

A subcommand is a module with `add_arguments(parser)` and `main(arguments)`, which gets the parsed namespace.
"""

from collections.abc import Sequence
from importlib import import_module
from typing import TYPE_CHECKING, NamedTuple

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
}


def run_arguments(arguments: Sequence[str]) -> list["CommandResult"]:
    """Runs the subcommand that the first argument names, or else the commands of a config."""
    if not (arguments and arguments[0] in SUBCOMMANDS):
        from cntklite.actions.runner import run_commands  # a program that only loads models needs none

        return run_commands(arguments)
    from cntklite.subcommands.parser import Parser

    name, *rest = arguments
    module = import_module(f"cntklite.subcommands.{SUBCOMMANDS[name].module}")
    if not hasattr(module, "add_arguments"):
        (getattr(module, "main", None) or module.init)(rest)
        return []
    parser = Parser(name, SUBCOMMANDS[name].summary)
    module.add_arguments(parser)
    try:
        parsed = parser.parse_intermixed_args(rest)
    except SystemExit:  # argparse has printed the help, and a program that asked for it must go on
        return []
    module.main(parsed)
    return []
