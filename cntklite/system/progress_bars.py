"""Draws progress bars with rich, which is imported only once some work has taken long enough to need one."""

from rich.console import Console
from rich.filesize import decimal
from rich.progress import BarColumn, Progress, ProgressColumn, Task, TaskProgressColumn, TextColumn, TimeRemainingColumn
from rich.segment import Segment, Segments
from rich.table import Column
from rich.text import Text

_WIDEST_BAR = 30


class _RateColumn(ProgressColumn):
    def render(self, task: Task) -> Text:
        speed, unit = task.speed or 0, task.fields["unit"]
        return Text(f"{decimal(int(speed))}/s" if unit == "B" else f"{speed:,.0f}{unit}/s", "progress.data.speed")


class Bars(Progress):
    """Bars below the log on standard error. They are drawn only on request, and vanish when they are stopped."""

    def __init__(self) -> None:
        def one_line() -> Column:
            return Column(no_wrap=True, overflow="ellipsis")

        super().__init__(
            TextColumn("{task.description}", "bold", markup=False, table_column=one_line()),
            BarColumn(_WIDEST_BAR),
            TaskProgressColumn(),
            _RateColumn(one_line()),
            TimeRemainingColumn(table_column=one_line()),
            TextColumn("left {task.fields[remark]}", markup=False, table_column=one_line()),
            console=Console(stderr=True),
            auto_refresh=False,
            transient=True,
            redirect_stdout=False,
            redirect_stderr=False,
        )
        self.start()
        self.console.show_cursor()  # a process that is killed could not bring it back

    def print_above(self, text: str) -> None:
        """Writes a line exactly as it is, which `print` would wrap and highlight."""
        self.console.print(Segments([Segment(text), Segment.line()]), crop=False)
