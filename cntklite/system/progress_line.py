"""What the progress bar looks like."""

import math
from datetime import timedelta

from rich.console import Console
from rich.progress_bar import ProgressBar
from rich.text import Text

from cntklite.core.errors import printable

_NARROWEST_BAR, _WIDEST_BAR = 8, 30


def render(title: str, done: float, total: float, rate: float, unit: str, remark: str) -> str:
    """One line with colours, which is narrower than the terminal and so never wraps."""
    console = Console(stderr=True)
    width, done = console.width - 1, min(done, total)
    left = timedelta(seconds=math.ceil(min((total - done) / rate, 1e9))) if rate else "-:--:--"
    head = Text(printable(title), "bold")
    head.truncate(width // 3, overflow="ellipsis")
    tail = Text.assemble(
        (f"{math.floor(100 * done / total):3}% ", "magenta"),
        (f"{_with_prefix(rate)}{unit}/s ", "green"),
        (f"{left} left ", "cyan"),
        printable(remark),
    )
    bar_width = min(max(width - head.cell_len - tail.cell_len - 2, _NARROWEST_BAR), _WIDEST_BAR)
    segments = console.render(ProgressBar(total, done, bar_width))
    bar = Text.assemble(*((segment.text, segment.style or "") for segment in segments))
    bar.truncate(bar_width, pad=True)
    with console.capture() as capture:
        console.print(Text(" ").join([head, bar, tail]), end="", width=width, no_wrap=True, overflow="ellipsis")
    return capture.get()


def _with_prefix(number: float) -> str:
    scale, prefix = next((pair for pair in ((1e9, "G"), (1e6, "M"), (1e3, "k")) if number >= pair[0]), (1, ""))
    return f"{number / scale:.{0 if number >= 100 * scale else 1}f}{prefix}"
