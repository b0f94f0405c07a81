"""Writes the data of the ranker, numbers and likes examples to configs/data. It is seeded, and takes no arguments."""

import gzip
from collections.abc import Iterable, Iterator
from pathlib import Path

import numpy as np
from prepare_digits import DATA, NAMES

BLANK = 10  # the class after the digits


def write(path: Path, lines: Iterable[str]) -> None:
    """Without a time stamp, so that the same lines give the same file."""
    path.write_bytes(gzip.compress("".join(f"{line}\n" for line in lines).encode(), mtime=0))


def query_lines(rng: np.random.RandomState, count: int) -> Iterator[str]:
    """A sequence for each query, with a row for each of its documents. Two of the eight features are only noise."""
    for query in range(count):
        x = rng.normal(size=(rng.randint(8, 17), 8)).round(1)
        relevance = x[:, 0] + x[:, 1] * x[:, 2] - abs(x[:, 3]) + np.maximum(x[:, 4], x[:, 5])
        grades = np.digitize(relevance + rng.normal(0, 0.3, len(x)), [0, 0.8, 1.6, 2.4])
        for features, grade in zip(x, grades, strict=True):
            yield f"{query} |query {query} |gain {2**grade - 1} |features {' '.join(f'{v:g}' for v in features)}"


def strip_lines(rng: np.random.RandomState, part: str, rounds: int) -> Iterator[str]:
    """A sequence for each number of up to 6 digits, with a row for each column of pixels. A round uses each image."""
    rows = [line.split() for line in (DATA / f"digits-{part}.txt").read_text().splitlines()]
    unused = [rows[index] for _ in range(rounds) for index in rng.permutation(len(rows))]
    number = 0
    while unused:
        for _ in range(min(rng.randint(2, 7), len(unused))):
            name, *pixels = unused.pop()
            for step, column in enumerate(np.reshape(pixels, (8, 8)).T):
                yield f"{number} |labels {NAMES.index(name)}:{1 if step else 2} |pixels {' '.join(column)}"
            yield from [f"{number} |labels {BLANK}:1 |pixels{' 0' * 8}"] * rng.randint(1, 4)
        number += 1


def like_lines(rng: np.random.RandomState, users: int, items: int) -> list[str]:
    """Every pair once, shuffled. A user likes an item if their hidden vectors agree, but for some noise."""
    agreement = rng.normal(size=(users, 3)) @ rng.normal(size=(3, items)) + rng.normal(0, 0.2, (users, items))
    pairs = [divmod(pair, items) for pair in rng.permutation(users * items)]
    return [f"|user {user} |item {item} |likes {int(agreement[user, item] > 0)}:1" for user, item in pairs]


def main(folder: Path = DATA) -> None:
    rng = np.random.RandomState(0)
    for part, queries, rounds in (("train", 600, 2), ("test", 200, 1)):
        write(folder / f"ranker-{part}.txt.gz", query_lines(rng, queries))
        write(folder / f"numbers-{part}.txt.gz", strip_lines(rng, part, rounds))
    likes = like_lines(rng, users=200, items=100)
    write(folder / "likes-train.txt.gz", likes[:10_000])
    write(folder / "likes-test.txt.gz", likes[10_000:12_000])


if __name__ == "__main__":
    main()
