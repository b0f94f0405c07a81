"""Turns the output of run.py into the table of docs/reference/performance.md, and draws the README's chart.

python tools/benchmark/report.py RESULTS.jsonl docs/speed.png
"""

import json
import math
import sys
from collections import defaultdict
from pathlib import Path
from typing import Any

from matplotlib.figure import Figure

Lines = dict[str, dict[str, Any]]  # one workload's, by peer

NAMES = {
    "cntk": "CNTK",
    "torch": "PyTorch",
    "numpy": "NumPy",
    "onnxruntime": "ONNX Runtime",
    "rapidfuzz": "RapidFuzz",
}
HEADING = """\
| Workload | Per second | cntklite | Best peer | Ratio | Share of the GEMM floor | Peak MB | The peer's peak MB |
|---|---|---:|---|---:|---:|---:|---:|"""


def best_peer(lines: Lines) -> tuple[str, dict[str, Any]]:
    best = max((line for peer, line in lines.items() if peer not in ("cntklite", "floor")), key=lambda x: x["rate"])
    return NAMES.get(best["peer"], best["peer"]), best


def ratio(lines: Lines) -> float:
    return lines["cntklite"]["rate"] / best_peer(lines)[1]["rate"]


def shown(rate: float) -> str:
    return f"{rate / 1e6:.3g} million" if rate >= 1e6 else f"{rate:,g}"


def row(workload: str, lines: Lines) -> str:
    ours, (name, peer) = lines["cntklite"], best_peer(lines)
    if ours["check"] is not None and not math.isclose(ours["check"], peer["check"], rel_tol=1e-4):
        sys.exit(f"{workload}: the checks {ours['check']} and {peer['check']} differ, so the work does")
    share = f"{ours['rate'] / lines['floor']['rate']:.0%}" if "floor" in lines and workload != "startup" else ""
    cells = [f"`{workload}`", ours["unit"].removesuffix("/s"), shown(ours["rate"]), f"{name} {shown(peer['rate'])}"]
    return f"| {' | '.join(cells)} | {ratio(lines):.2f} | {share} | {ours['peak_mb']} | {peer['peak_mb']} |"


def draw(workloads: dict[str, Lines], path: str) -> None:
    figure = Figure(figsize=(8, 4.2), layout="constrained")
    axes = figure.subplots()
    ratios = [ratio(lines) for lines in workloads.values()]
    bars = axes.barh(list(workloads), ratios, color="#3b7dd8")
    labels = [f"{ratio(lines):.1f} × {best_peer(lines)[0]}" for lines in workloads.values()]  # noqa: RUF001
    axes.bar_label(bars, labels, padding=4, fontsize=9)
    axes.axvline(1, color="black", linewidth=0.8)
    axes.set(xlabel="cntklite's speed over that of the fastest peer, on two cores", xlim=(0, 1.2 * max(ratios)))
    axes.invert_yaxis()
    axes.spines[["top", "right"]].set_visible(False)
    figure.savefig(path, dpi=100)


def main(results: str, picture: str) -> None:
    workloads: dict[str, Lines] = defaultdict(dict)
    for line in map(json.loads, Path(results).read_text().splitlines()):
        workloads[line["workload"]][line["peer"]] = line
    print(HEADING, *(row(workload, lines) for workload, lines in workloads.items()), sep="\n")
    draw(workloads, picture)


if __name__ == "__main__":
    main(*sys.argv[1:])
