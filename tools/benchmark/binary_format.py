"""Compares the speed of reading CNTK's binary format with that of CNTK 2.7's CBFDeserializer.

    python tools/benchmark/binary_format.py FOLDER --cntk PYTHON [--megabytes 200] [--rounds 3] [CASE ...]

PYTHON is an interpreter that has CNTK 2.7. The writer of `cntklite convert` makes each file in FOLDER, for the time
of the run. Both sides open it and read one shuffled sweep in minibatches of 256 samples, each in a process of its own.
The best round counts. It fails if CNTK reads other values than cntklite, or takes less than twice as long.

The other interpreter runs this file too, so it keeps to the syntax of Python 3.6.
"""

import argparse
import json
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import Any

import numpy as np

MINIBATCH_SIZE, CHECKED_MINIBATCHES, LEAST_RATIO = 256, 8, 2

# The dimension of the features, how many of them are not zero if they are sparse, and the longest sequence.
CASES = {
    "wide": (784, 0, 1),
    "narrow": (20, 0, 1),
    "sequences": (40, 0, 100),
    "sparse": (10000, 20, 1),
    "words": (1000, 1, 30),
}
CLASSES = 10


def write_file(path: Path, case: str, size: float) -> None:
    from cntklite.core.layout import starts_of
    from cntklite.core.minibatch import SparseRows
    from cntklite.readers.batching.corpus import Corpus
    from cntklite.readers.batching.sequences import StoredStream
    from cntklite.readers.binary.writing import write_binary

    def sparse_rows(counts: np.ndarray, width: int) -> SparseRows:
        starts = starts_of(counts)
        indices = generator.integers(width, size=starts[-1])
        return SparseRows.from_starts(starts, indices, generator.random(starts[-1], np.float32), width)

    (dimension, filled, longest), generator = CASES[case], np.random.default_rng(0)
    sample_bytes = 4 * (2 * filled or dimension) + 24
    lengths = generator.integers(1, longest + 1, int(size / sample_bytes / (longest + 1) * 2))
    samples, starts = int(lengths.sum()), starts_of(lengths) if longest > 1 else None
    if filled:
        features = sparse_rows(generator.integers(1, 2 * filled, samples), dimension)
    else:
        features = generator.random((samples, dimension), np.float32)
    labels = sparse_rows(np.ones(samples, int), CLASSES)
    streams = {"x": StoredStream(features, starts), "y": StoredStream(labels, starts)}
    corpus = Corpus(streams, lengths, np.arange(len(lengths)), None)
    with path.open("wb") as file:
        write_binary(file, corpus, {"x": dimension, "y": CLASSES}, np.dtype(np.float32), 32 << 20)


def cntklite_reader(path: str) -> tuple:
    """Returns a function that yields a sweep's minibatches, and one that gives a minibatch's rows of each stream."""
    from cntklite.config.command_line import parse_command_line
    from cntklite.core.minibatch import SparseRows
    from cntklite.readers import create_reader
    from cntklite.readers.binary import reader  # noqa: F401 (importing is no part of the time)
    from cntklite.system.log import Log

    def sweep() -> Any:
        config = parse_command_line(["readerType=CNTKBinaryReader", f"file={path}"], Log()).root
        source = create_reader(config, np.dtype(np.float32), Log())
        return (batch.streams for batch in source.batches(dict(source.dimensions), MINIBATCH_SIZE))

    def rows(minibatch: dict, name: str) -> np.ndarray:
        values, layout = minibatch[name]
        return np.concatenate(layout.split(values.to_dense() if isinstance(values, SparseRows) else values))

    return sweep, rows


def cntk_reader(path: str) -> tuple:
    import cntk

    def sweep() -> Any:
        source = cntk.io.MinibatchSource(cntk.io.CBFDeserializer(path, {}), max_sweeps=1)
        return iter(lambda: source.next_minibatch(MINIBATCH_SIZE), {})

    def rows(minibatch: dict, name: str) -> np.ndarray:
        (data,) = [data for stream, data in minibatch.items() if stream.m_name == name]
        variable = cntk.sequence.input_variable(data.shape[-1], is_sparse=data.is_sparse)
        return np.concatenate([each.toarray() if data.is_sparse else each for each in data.as_sequences(variable)])

    return sweep, rows


def measure(side: str, path: str, rounds: int) -> None:
    """Prints the best seconds on the clock and on the processor, and checksums that depend on the order."""
    sweep, rows = {"cntk": cntk_reader, "cntklite": cntklite_reader}[side](path)
    times = []
    for _ in range(rounds):
        start = np.array([time.perf_counter(), time.process_time()])
        count = sum(1 for _ in sweep())
        times.append(np.array([time.perf_counter(), time.process_time()]) - start)
    checksums = [count]
    for _, minibatch in zip(range(CHECKED_MINIBATCHES), sweep()):  # noqa: B905 (Python 3.6)
        for values in (rows(minibatch, "x"), rows(minibatch, "y")):
            checksums.append(np.arange(1.0, len(values) + 1) @ values @ np.arange(1.0, values.shape[1] + 1))
    print(json.dumps([np.min(times, axis=0).tolist(), checksums]))


def compare(case: str, path: Path, arguments: argparse.Namespace) -> bool:
    write_file(path, case, arguments.megabytes * 1e6)
    results = []
    for python, side in ((sys.executable, "cntklite"), (arguments.cntk, "cntk")):
        output = subprocess.check_output([python, __file__, "--measure", side, str(path), str(arguments.rounds)])
        results.append(json.loads(output.splitlines()[-1]))
    (ours, our_sums), (theirs, their_sums) = results
    is_same = len(our_sums) == len(their_sums) and np.allclose(our_sums, their_sums, rtol=1e-6)
    print(
        f"{case:10} {path.stat().st_size / 1e6:5.0f} MB  cntklite {ours[0]:6.2f} s  CNTK {theirs[0]:6.2f} s  "
        f"{theirs[0] / ours[0]:4.1f} times ({theirs[1] / ours[1]:.1f} in processor time)  "
        f"{'same minibatches' if is_same else 'OTHER MINIBATCHES'}"
    )
    return is_same and theirs[0] >= LEAST_RATIO * ours[0]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("folder")
    parser.add_argument("cases", nargs="*", metavar="CASE", help=", ".join(CASES))
    parser.add_argument("--cntk", required=True, metavar="PYTHON")
    parser.add_argument("--megabytes", type=float, default=200)
    parser.add_argument("--rounds", type=int, default=3)
    arguments = parser.parse_intermixed_args()
    with tempfile.TemporaryDirectory(dir=arguments.folder) as folder:
        outcomes = [compare(case, Path(folder) / "data.bin", arguments) for case in arguments.cases or CASES]
    sys.exit(0 if all(outcomes) else 1)


if __name__ == "__main__":
    if sys.argv[1:2] == ["--measure"]:
        measure(sys.argv[2], sys.argv[3], int(sys.argv[4]))
    else:
        main()
