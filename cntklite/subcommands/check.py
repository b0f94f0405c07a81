"""`cntklite check`: finds a config's errors without running it."""

from argparse import ArgumentParser, Namespace

from cntklite.actions.runner import check_commands
from cntklite.subcommands.dispatch import reject_stray_words


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("config", metavar="key=value", nargs="*", help="configFile=FILE and overrides, as for a run")
    parser.add_argument("--strict", action="store_true", help="fail if there is any warning")


def main(arguments: Namespace) -> None:
    reject_stray_words(arguments.config)
    check_commands(arguments.config, strict=arguments.strict)
