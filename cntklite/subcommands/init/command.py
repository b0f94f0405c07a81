"""`cntklite init`: its arguments, and what it tells the user."""

import argparse
import os
import re
from pathlib import Path
from typing import get_args

from cntklite.core.errors import CntkError, quoted
from cntklite.preprocessing.kinds import written_kind
from cntklite.preprocessing.target import Task
from cntklite.readers.named_table.fitting import TablePlan, Wishes, plan_table
from cntklite.readers.named_table.table import listed
from cntklite.subcommands.init.config_text import MODEL_FILE, config_text
from cntklite.subcommands.predict import add_notation_arguments, given_notation
from cntklite.system.files import atomic_write, encode
from cntklite.system.log import Log

_LONGEST_NAME = 60
_PLURALS = {"number": "numbers", "date": "dates", "category": "categories", "text": "text"}


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("data", metavar="DATA", type=Path, help="a CSV, Parquet or xlsx file")
    label_help = "the column to learn: its name, its number from 1, or -1 for the last"
    parser.add_argument("--label", metavar="COLUMN", required=True, help=label_help)
    parser.add_argument("--task", type=str.lower, choices=get_args(Task), help="what to learn, if the guess is wrong")
    parser.add_argument("--query", metavar="COLUMN", default="", help="for ranking: the column that groups the rows")
    for flag, meaning in (
        ("--ignore", "leave this column out"),
        ("--categorical", "take this column's values for categories, even if they are numbers"),
        ("--keep", "learn from this column, although init would leave it out"),
    ):
        parser.add_argument(flag, metavar="COLUMN", action="append", default=[], help=f"{meaning}; may be repeated")
    add_notation_arguments(parser)


def main(arguments: argparse.Namespace) -> None:
    data, log = arguments.data, Log()
    stem = Path(data.name.removesuffix(".gz")).stem[:_LONGEST_NAME]
    name = re.sub(r"[^\w.-]+", "_", stem).strip("._-") or "table"
    config, folder = Path(f"{name}.cntk"), Path(f"{name}-model")
    if data.exists() and not data.is_file():
        raise CntkError(f"'{data}' is not a file; expected one, since training reads the table again.")
    _require_free(config, folder)
    wishes = Wishes(
        label=arguments.label,
        task=arguments.task,
        query=arguments.query,
        kinds={"category": arguments.categorical},
        ignore=arguments.ignore,
        keep=arguments.keep,
        notation=given_notation(arguments),
    )
    plan = plan_table(data, wishes, log)
    text = config_text(plan, wishes, str(data), name)
    _require_free(config, folder)  # a large table takes a while
    with atomic_write(config) as file:
        file.write(encode(text))
    for line in _summary(plan, is_guess=not arguments.task):
        log.line(line)
    log.line(f"Wrote {config}. To train and validate a model, and then to predict for new rows:")
    log.line(f"    cntklite configFile={config}")
    log.line(f"    cntklite predict {folder}/{MODEL_FILE} NEW.csv --output predictions.csv")
    log.line("COMPLETED.")


def _require_free(*paths: Path) -> None:
    for path in paths:
        if os.path.lexists(path):
            raise CntkError(f"'{path}' exists already. Move or remove it, or run init in another folder.")


def _summary(plan: TablePlan, *, is_guess: bool) -> list[str]:
    table, target = plan.table, plan.target
    task = f"classification into {len(target.classes)} classes" if target.classes else target.task
    header = "a header" if table.has_header else "no header"
    lines = [
        f"{table.source} has {len(plan.rows.places)} rows of {len(table.names)} columns, and {header}.",
        f"The label is the column {quoted(target.name)}, for {task}.",
    ]
    if is_guess and not target.query and written_kind(plan.rows, target.name) == "number":
        other = "regression" if target.classes else "classification"
        lines.append(f"The labels are numbers, so --task {other} is the other choice.")
    for kind, plural in _PLURALS.items():
        if names := [name for name in plan.kinds if plan.kinds[name] == kind]:
            lines.append(f"Columns of {plural}: {listed(names)}.")
    lines += [f"It leaves out the column {quoted(name)}, which {reason}." for name, reason in plan.left_out.items()]
    return lines + (["To learn from such a column all the same, name it with --keep."] if plan.left_out else [])
