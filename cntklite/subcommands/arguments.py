"""The arguments of the subcommands that take a model."""

import argparse
from pathlib import Path
from typing import NoReturn

from cntklite.core.errors import CntkError, printable


class ModelParser(argparse.ArgumentParser):
    def __init__(self, command: str, description: str) -> None:
        super().__init__(f"cntklite {command}", description=description, allow_abbrev=False)
        self.add_argument("model", metavar="MODEL", type=Path, help="a model in CNTK's binary format")

    def error(self, message: str) -> NoReturn:
        raise CntkError(f"{printable(message)}; see {self.prog} --help.")


def protect_model(model: Path, target: Path) -> None:
    if model.exists() and target.exists() and target.samefile(model):
        raise CntkError(f"'{target}' is the model itself; expected another file to write.")
