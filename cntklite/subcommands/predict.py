"""`cntklite predict`: a model's predictions for the rows of a table, as CSV."""

import argparse
from contextlib import ExitStack
from pathlib import Path

from cntklite.backends import select_backend
from cntklite.core.errors import CntkError
from cntklite.network.network import Network
from cntklite.preprocessing.dates import DATE_ORDERS
from cntklite.preprocessing.notation import Notation
from cntklite.preprocessing.numbers import DECIMAL_MARKS
from cntklite.readers.named_table.matching import open_matched
from cntklite.system.cores import thread_count
from cntklite.system.files import write_stdout
from cntklite.system.log import Log
from cntklite.tabular.output import Write, write_predictions, writing
from cntklite.tabular.prediction import Predictor


def add_notation_arguments(parser: argparse.ArgumentParser) -> None:
    decimal_help = "the decimal mark, where a number such as 1.230 leaves it open"
    parser.add_argument("--decimal", choices=list(DECIMAL_MARKS), type=str.lower, help=decimal_help)
    dates_help = "the order in a date such as 03/04/2024, where the table leaves it open"
    parser.add_argument("--dates", choices=DATE_ORDERS, type=str.lower, help=dates_help)


def given_notation(arguments: argparse.Namespace) -> Notation:
    return Notation(arguments.decimal or "", arguments.dates or "")


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("model", metavar="MODEL", type=Path, help="a model that was trained with init's config")
    parser.add_argument("data", metavar="DATA", type=Path, help="a table with the model's columns, in any order")
    parser.add_argument("--output", metavar="FILE", type=Path, help="the CSV file to write, else standard output")
    keep_help = "copy this column, such as an id, in front of the predictions; may be repeated"
    parser.add_argument("--keep", metavar="COLUMN", action="extend", nargs=1, default=[], help=keep_help)
    add_notation_arguments(parser)


def main(arguments: argparse.Namespace) -> None:
    if arguments.model.is_dir() and (inside := min(arguments.model.glob("models/*.dnn"), default=None)):
        raise CntkError(f"'{arguments.model}' is a folder; expected a model, such as '{inside}'.")
    backend = select_backend("cpu", 1)  # each of the predictor's threads has rows of its own
    log, predictor = Log(), Predictor(Network.Load(arguments.model, device=backend), thread_count(0))
    with ExitStack() as files:
        matched = files.enter_context(open_matched(arguments.data, predictor.encoding, given_notation(arguments), log))
        write: Write = write_stdout
        if arguments.output:
            write = files.enter_context(writing(arguments.output, arguments.data))
        count = write_predictions(predictor, matched, arguments.keep, write, log=log)
    if arguments.output:
        log.line(f"Wrote {count} predictions to {arguments.output}.")
    log.line("COMPLETED.")
