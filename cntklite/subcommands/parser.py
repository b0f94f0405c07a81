"""The argument parser that all subcommands share."""

import argparse
from typing import NoReturn

from cntklite.core.errors import CntkError, printable


class Parser(argparse.ArgumentParser):
    """Raises CntkError where argparse would end the process."""

    def __init__(self, subcommand: str, summary: str) -> None:
        description = f"{summary[0].upper()}{summary[1:]}."
        super().__init__(f"cntklite {subcommand}", description=description, allow_abbrev=False)

    def error(self, message: str) -> NoReturn:
        raise CntkError(f"{printable(message)}; see {self.prog} --help.")
