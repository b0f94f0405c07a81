"""`cntklite.fit`, which trains on a table through the config that `init` writes."""

import csv
import os
from collections.abc import Sequence
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, get_args

from cntklite.actions.runner import run_commands
from cntklite.core.errors import CntkError, Location, quoted
from cntklite.network.network import Network
from cntklite.preprocessing.cells import texts_of
from cntklite.preprocessing.notation import Notation
from cntklite.preprocessing.target import Task
from cntklite.readers.named_table.fitting import TablePlan, Wishes, plan_table
from cntklite.subcommands.init.config_text import MODEL_FILE, config_text
from cntklite.system.files import encode
from cntklite.system.log import Log
from cntklite.system.workspace import new_workspace
from cntklite.tabular.prediction import WarningsLog


class _SilentLog(WarningsLog):
    """Training would only repeat the warnings of planning."""

    def warn(self, message: str, location: Location | None = None) -> None:
        pass


def fit(
    table: Any,
    label: str | int,
    *,
    task: Task | None = None,
    query: str = "",
    ignore: str | Sequence[str] = (),
    categorical: str | Sequence[str] = (),
    keep: str | Sequence[str] = (),
    decimal: str | None = None,
    dates: str | None = None,
    options: Sequence[str] = (),
    verbose: bool = False,
) -> Network:
    """Trains a model that predicts one column of a path, a pandas or Polars frame, or a dict of columns.

    The arguments are those of `cntklite init`. `options` override the config, as on the command line.
    """
    if task not in (None, *get_args(Task)):
        raise CntkError(f"task is {quoted(str(task))}; expected {' or '.join(get_args(Task))}.")
    notation = Notation(decimal or "", dates or "").checked()
    wishes = Wishes(
        str(label), task, query, {"category": _listed(categorical)}, _listed(ignore), _listed(keep), notation
    )
    plan = plan_table(table, wishes, WarningsLog())
    with TemporaryDirectory(prefix="cntklite-") as scratch:
        folder = Path(scratch)
        if isinstance(table, str | os.PathLike):
            data = Path(table).absolute()
        else:
            data = _saved(plan, folder / "table.csv")
            wishes = wishes._replace(notation=notation._replace(decimal=decimal or plan.notation.decimal or "point"))
        (folder / "fit.cntk").write_bytes(encode(config_text(plan, wishes, str(data), "fit", predicts=False)))
        del plan  # training reads the table again
        with new_workspace() as workspace:
            workspace.enter(folder)
            run_commands(["configFile=fit.cntk", *options], Log() if verbose else _SilentLog())
        return Network.Load(folder / "fit-model" / MODEL_FILE, device="cpu")


def _listed(names: str | Sequence[str]) -> list[str]:
    return [names] if isinstance(names, str) else list(map(str, names))


def _saved(plan: TablePlan, path: Path) -> Path:
    """A config reads files, so a frame becomes one."""
    with path.open("w", encoding="utf-8", errors="surrogateescape", newline="") as file:
        writer = csv.writer(file, quoting=csv.QUOTE_ALL)
        writer.writerow(plan.table.names)
        writer.writerows(zip(*(_written(plan, name) for name in plan.table.names), strict=True))
    return path


def _written(plan: TablePlan, name: str) -> list[str]:
    """A float gets a fourth decimal, since 1.230 could be read as thousands where other columns have commas."""
    cells = plan.rows.columns[name]
    is_quantity = plan.kinds.get(name) == "number" or (name == plan.target.name and not plan.target.classes)
    if isinstance(cells, list) or not is_quantity:
        return texts_of(cells)
    return [f"{text}0" if text[-4:-3] == "." and text[-3:].isdigit() else text for text in texts_of(cells)]
