"""plotFile: a picture of each criterion over the epochs."""

import math
from collections.abc import Sequence
from pathlib import Path

from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator, PercentFormatter

from cntklite.system.files import atomic_write

_MAX_COLUMNS, _MAX_MARKERS = 3, 40

Point = tuple[int, dict[str, float], dict[str, float]]  # an epoch, and its training and validation means


def draw(path: Path, title: str, points: Sequence[Point]) -> None:
    names, epochs = list(points[-1][1]), [point[0] for point in points]
    columns = min(len(names), _MAX_COLUMNS)
    rows = math.ceil(len(names) / columns)
    figure = Figure((max(5 * columns, 6.5), 3.8 * rows), dpi=120, layout="constrained")
    marker = "o" if len(points) <= _MAX_MARKERS else ""
    figure.suptitle(title, parse_math=False)
    for index, name in enumerate(names, 1):
        axes = figure.add_subplot(rows, columns, index)
        for label, means in (("training", [p[1] for p in points]), ("validation", [p[2] for p in points])):
            if any(means):
                values = [each.get(name, math.nan) for each in means]
                axes.plot(epochs, values, label=label, marker=marker, markersize=3.5)
        axes.set_title(name, parse_math=False)
        axes.set_xlabel("epoch")
        axes.xaxis.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1, steps=[1, 2, 5, 10]))
        if name.endswith("s") and all(0 <= point[1].get(name, 0) <= 1 for point in points):  # a rate, as in the log
            axes.yaxis.set_major_formatter(PercentFormatter(1))
        axes.grid(alpha=0.3)
        axes.spines[["top", "right"]].set_visible(False)
        axes.legend(frameon=False)
    with atomic_write(path) as file:
        figure.savefig(file, format=path.suffix[1:].lower())
