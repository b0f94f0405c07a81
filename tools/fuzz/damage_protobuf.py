"""Damages protobuf models, and requires a model or a clean error each time.

    python tools/fuzz/damage_protobuf.py [--copies 10000] [--seed 0] [MODEL ...]

Without a MODEL, it takes those in tests/data/protobuf. A third of the copies are cut short or have bytes changed. The
others are still whole messages, but with a changed or missing entry, so they get past the parser.
The limits on time and memory are those of damage_models.py. What loads is then evaluated.
"""

import argparse
import sys
import tempfile
import warnings
from collections import Counter
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from cntklite.formats.protobuf.schema import dictionary_class

ROOT = Path(__file__).resolve().parents[2]
sys.path.insert(0, str(ROOT))
from tools.fuzz.damage_models import check_copies, peak_megabytes  # noqa: E402

SIZES = [0, 1, 2, 3, 5, 64, 5000, 2**17, 2**21, 2**31 - 1, 2**32, 2**63, 2**64 - 3, 2**64 - 2, 2**64 - 1]
INTEGERS = [0, 1, 2, 3, 13, -1, -2, -3, -50, 10**6, *range(2**31 - 5, 2**31), -(2**31)]
REALS = [0.0, 1.0, -1.0, 1e30, np.inf, np.nan]


def values_in(dictionary: Any) -> Iterator[Any]:
    pending = [entry.value for entry in dictionary.entries]
    while pending:
        value = pending.pop()
        yield value
        pending += [entry.value for entry in value.dictionary.entries] + list(value.list.items)


def pick(choices: Sequence[Any], rng: np.random.Generator) -> Any:
    return choices[rng.integers(len(choices))]


def change_list(items: Any, rng: np.random.Generator, new_item: Any) -> None:
    if len(items) and rng.random() < 0.5:
        del items[int(rng.integers(len(items)))]
    else:
        items.insert(int(rng.integers(len(items) + 1)), new_item)


def with_changed_entry(data: bytes, rng: np.random.Generator) -> bytes:
    """The kind of entry is picked first, since most entries are names and versions."""
    message = dictionary_class().FromString(data)
    values: dict[str, list[Any]] = {}
    for value in values_in(message):
        values.setdefault(value.WhichOneof("held"), []).append(value)
    value = pick(values[kind := pick(list(values), rng)], rng)
    match kind:
        case "flag":
            value.flag = not value.flag
        case "integer":
            value.integer = pick(INTEGERS, rng)
        case "count":
            value.count = pick([pick(SIZES, rng), int(rng.integers(100))], rng)
        case "single" | "double":
            setattr(value, kind, pick(REALS, rng))
        case "text":
            value.text = pick([pick(values["text"], rng).text] * 3 + [b"", b"\xff\0"], rng)
        case "axis":
            value.axis.index, value.axis.is_ordered = pick(INTEGERS, rng), rng.random() < 0.5
        case "shape" if len(value.shape.sizes) and rng.random() < 0.6:
            value.shape.sizes[int(rng.integers(len(value.shape.sizes)))] = pick(SIZES, rng)
        case "shape":
            change_list(value.shape.sizes, rng, pick(SIZES, rng))
        case "list":
            change_list(value.list.items, rng, pick(list(value.list.items) or values["text"], rng))
        case "dictionary":
            change_list(value.dictionary.entries, rng, pick(message.entries, rng))
        case "array":
            value.array.singles.data = np.full(len(value.array.singles.data) // 4, pick(REALS, rng), "f").tobytes()
    return bytes(message.SerializeToString())


def damaged(data: bytes, rng: np.random.Generator) -> bytes:
    match rng.integers(6):
        case 0:
            return data[: rng.integers(len(data))]
        case 1:
            changed = np.frombuffer(data, np.uint8).copy()
            changed[rng.integers(len(data), size=rng.integers(1, 4))] ^= np.uint8(rng.integers(1, 256))
            return changed.tobytes()
    return with_changed_entry(data, rng)


def check(
    models: Sequence[Path], numbers: range, scratch: Path, *, measures: bool = True
) -> tuple[Counter[str], float]:
    """The outcomes, and the slowest load. It prints each failure, with the number that makes that copy again."""
    paths = ((models[number % len(models)], number) for number in numbers)
    copies = ((path, f"copy {n}", damaged(path.read_bytes(), np.random.default_rng(n))) for path, n in paths)
    return check_copies(copies, {}, scratch, np.random.default_rng(0), measures=measures)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("models", metavar="MODEL", type=Path, nargs="*")
    parser.add_argument("--copies", type=int, default=10_000)
    parser.add_argument("--seed", type=int, default=0, help="the number of the first copy")
    options = parser.parse_args()
    models = options.models or sorted((ROOT / "tests/data/protobuf").rglob("*.model"))
    warnings.simplefilter("error")
    with tempfile.TemporaryDirectory() as folder:
        numbers = range(options.seed, options.seed + options.copies)
        outcomes, slowest = check(models, numbers, Path(folder, "damaged.model"))
    print(f"{dict(outcomes)}. The slowest load took {slowest:.2f} s, and the process at most {peak_megabytes()} MB.")
    return int("FAILED" in outcomes)


if __name__ == "__main__":
    sys.exit(main())
