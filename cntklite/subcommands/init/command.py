"""The arguments of `init`, and what it tells the user."""

import argparse
from collections.abc import Sequence
from pathlib import Path
from typing import NoReturn, get_args

from cntklite.core.errors import CntkError
from cntklite.subcommands.init.plan import TablePlan, Task, make_plan
from cntklite.subcommands.init.profile import profile
from cntklite.subcommands.init.project import free_places, write_project
from cntklite.subcommands.init.table import Table
from cntklite.system.log import Log


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        raise CntkError(f"{message}; expected cntklite init DATA --label COLUMN [--task classification|regression].")


def init(arguments: Sequence[str]) -> None:
    parser = _Parser(add_help=False, allow_abbrev=False)
    parser.add_argument("data", metavar="DATA", type=Path)
    parser.add_argument("--label", required=True)
    parser.add_argument("--task", type=str.lower, choices=get_args(Task))
    options, log = parser.parse_args(arguments), Log()

    table = Table(options.data, options.label)
    places = free_places(options.data)
    plan = make_plan(table, profile(table), options.task, log)
    log.line(_summary(table, plan))
    if not options.task and all(map(table.is_number, plan.classes)):
        other = "regression" if plan.classes else "classification"
        log.line(f"The labels are numbers, so --task {other} is the other choice.")
    write_project(table, plan, places, log)
    log.line(f"Wrote {places.config} and {places.folder}/. To train, validate and predict:")
    log.line(f"    cntklite configFile={places.config}")
    log.line("COMPLETED.")


def _summary(table: Table, plan: TablePlan) -> str:
    header = f"a header on line {table.header.start.line}" if table.header else "no header"
    task = f"classification into {len(plan.classes)} classes" if plan.classes else "regression"
    return (
        f"{table.file.name} has {len(plan.training_rows)} rows of {table.width} columns, and {header}.\n"
        f"The label is {table.describe(table.label)}, for {task}.\n"
        f"Columns to learn from: {len(plan.numeric)} of numbers, and {len(plan.categories)} of categories."
    )
