"""Writes configs/data/digits-*.txt from scikit-learn's copy of the UCI handwritten digits.

Usage: prepare_digits.py PATH/TO/sklearn/datasets/data/digits.csv.gz
"""

import sys
from pathlib import Path

import numpy as np

NAMES = ["zero", "one", "two", "three", "four", "five", "six", "seven", "eight", "nine"]
DATA = Path(__file__).resolve().parents[2] / "configs" / "data"


def main(source: str) -> None:
    table = np.loadtxt(source, int, delimiter=",")
    is_held_out = np.random.RandomState(0).permutation(len(table)) < len(table) // 5
    for part, rows in (("train", table[~is_held_out]), ("test", table[is_held_out])):
        lines = [" ".join([NAMES[row[-1]], *map(str, row[:-1])]) + "\n" for row in rows]
        (DATA / f"digits-{part}.txt").write_text("".join(lines))
    (DATA / "digits-labels.txt").write_text("".join(f"{name}\n" for name in NAMES))


if __name__ == "__main__":
    main(*sys.argv[1:])
