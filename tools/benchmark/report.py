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

Lines = dict[str, dict[str, Any]]  # one workload's, by peer; cntklite's AVX2 build is the peer avx2

NAMES = {
    "cntk": "CNTK",
    "torch": "PyTorch",
    "jax": "JAX",
    "polars": "Polars",
    "openvino": "OpenVINO",
    "numpy": "NumPy",
    "onnxruntime": "ONNX Runtime",
    "rapidfuzz": "RapidFuzz",
}
HEADING = """\
| Workload | Per second | cntklite | Best peer | Ratio | With AVX2 | Share of the peak | MB, ours and the peer's |
|---|---|---:|---|---:|---:|---:|---:|"""
NOT_PEERS = ("cntklite", "avx2", "peak", "floor")


def best_peer(lines: Lines) -> tuple[str, dict[str, Any]]:
    best = max((line for peer, line in lines.items() if peer not in NOT_PEERS), key=lambda line: line["rate"])
    return NAMES.get(best["peer"], best["peer"]), best


def ratio(lines: Lines, build: str = "cntklite") -> float:
    return lines[build]["rate"] / best_peer(lines)[1]["rate"]


def shown(rate: float) -> str:
    return f"{rate / 1e6:.3g} million" if rate >= 1e6 else f"{rate:,g}"


def row(workload: str, lines: Lines) -> str:
    ours, (name, peer) = lines["cntklite"], best_peer(lines)
    for build in lines.keys() & {"cntklite", "avx2"}:
        check = lines[build]["check"]
        if check is not None and not math.isclose(check, peer["check"], rel_tol=1e-4):
            sys.exit(f"{workload}: the checks {check} and {peer['check']} differ, so the work does")
    cells = [
        f"`{workload}`",
        ours["unit"].removesuffix("/s"),
        shown(ours["rate"]),
        f"{name} {shown(peer['rate'])}",
        f"{ratio(lines):.2f}",
        f"{ratio(lines, 'avx2'):.2f}" if "avx2" in lines else "",
        f"{ours['rate'] / lines['peak']['rate']:.0%}" if "peak" in lines else "",
        f"{ours['peak_mb']}, {peer['peak_mb']}",
    ]
    return f"| {' | '.join(cells)} |"


def draw(workloads: dict[str, Lines], path: str) -> None:
    figure = Figure(figsize=(8, 0.8 + 0.23 * len(workloads)), layout="constrained")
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
        workloads[line["workload"]]["avx2" if line["idiom"] == "avx2" else line["peer"]] = line
    print(HEADING, *(row(workload, lines) for workload, lines in workloads.items()), sep="\n")
    peaks = [lines["peak"]["check"] for lines in workloads.values() if "peak" in lines]
    print(f"\nThe peak was {min(peaks):.0f} to {max(peaks):.0f} billion multiply-adds a second.")
    draw(workloads, picture)


if __name__ == "__main__":
    main(*sys.argv[1:])
