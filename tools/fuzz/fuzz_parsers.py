"""Fuzzes the readers' C code under the address and undefined-behaviour sanitizers. It needs gcc.

    python tools/fuzz/fuzz_parsers.py table text-format --seconds 600

Each case is a random file, mostly well formed and then damaged. It must give a result or a CntkError, and the same one
with the C parsers as with their Python twins. A failure prints the --seed that repeats it.
To fuzz another parser, add a function to TARGETS.
"""

import argparse
import ctypes
import os
import random
import subprocess
import sys
import tempfile
import time
from collections import Counter
from collections.abc import Callable
from itertools import count
from pathlib import Path
from typing import Any

import numpy as np

from cntklite.core.errors import CntkError
from cntklite.core.layout import starts_of
from cntklite.core.minibatch import SparseRows
from cntklite.core.types import PRECISIONS
from cntklite.readers.batching import shuffling
from cntklite.readers.ctf.file import TextFormat, TextFormatFile
from cntklite.readers.ctf.parser import StreamFormat
from cntklite.readers.images import scaling
from cntklite.readers.named_table import delimited, grid
from cntklite.readers.named_table.header import Expected
from cntklite.readers.native import library as native
from cntklite.readers.tables.columns import LabelColumn
from cntklite.readers.tables.dialect import candidate_dialects
from cntklite.readers.tables.parser import TableParser
from cntklite.readers.text import text_file as text
from cntklite.system.log import Log

Case = Callable[[], Any]  # it is called once with C and once without

LIBRARY_VARIABLE = "CNTKLITE_FUZZED_LIBRARY"
# The first three are setup.py's. The last has on x86-64 the code that other processors run.
BUILDS = {
    "avx512": ["-march=icelake-client"],
    "avx2": ["-mavx2", "-mbmi", "-mbmi2", "-mpopcnt"],
    "plain": [],
    "portable": ["-U__SSE2__"],
}
SPLINTERS = [
    *(bytes([byte]) for byte in b' \t\r\n,;|:."#-+eE09\0\xff'),
    *(b"\t\t", b'""', b"|#", b"nan", b"1e999", b"1e-999", b"3.5e38", b"9" * 19, b"0" * 70, b"\xef\xbb\xbf"),
]


class QuietLog(Log):
    def __init__(self) -> None:
        super().__init__()
        self.lines: list[str] = []

    def line(self, text: str = "") -> None:
        self.lines.append(text)


class GuardedFile(text.TextFile):
    """C gets each block in an allocation of its own, so that the sanitizer sees a read on either side of it."""

    def _block_up_to(self, start: text.Mark, end_offset: int) -> text.Block:
        block = super()._block_up_to(start, end_offset)
        block.guarded = np.frombuffer(block.text, np.uint8).copy()
        block.cursor.text = block.guarded.ctypes.data
        return block


def digits(chance: random.Random, fewest: int, most: int) -> str:
    return "".join(chance.choices("0123456789", k=chance.randint(fewest, most)))


def number_maker(chance: random.Random) -> Callable[[], bytes]:
    """Mostly of one form, as in real files, and at the edges of what each fast path takes."""
    forms = [
        lambda: digits(chance, 1, chance.choice([1, 1, 4])),
        lambda: digits(chance, 1, 5),
        lambda: str(chance.randint(0, 256)),
        lambda: f"{chance.choice(['', '-'])}{digits(chance, 1, 3)}.{digits(chance, 1, 8)}",
        lambda: f"{chance.choice(['', '-'])}{digits(chance, 1, 1)}.{digits(chance, 1, 2)}",
        lambda: f"{chance.choice(['', '-', '+'])}{digits(chance, 0, 4)}.{digits(chance, 1, 9)}",
        lambda: f"{digits(chance, 1, 12)}.{digits(chance, 0, 12)}e{chance.randint(-50, 25)}",
        lambda: f"{float(np.float32(chance.uniform(1, 2))) + 2**-24:.{chance.randint(14, 18)}e}",  # between two floats
    ]
    usual, oddity = chance.choice(forms), chance.choice([0, 0.02, 0.3])
    return lambda: (chance.choice(forms) if chance.random() < oddity else usual)().encode()


def damaged_file(chance: random.Random, lines: list[bytes], path: Path) -> Callable[[], text.TextFile]:
    data = bytearray(chance.choice([b"\n", b"\n", b"\r\n", b"\n\n"]).join(lines) + b"\n" * chance.randint(0, 1))
    for _ in range(chance.choice([0, 0, 1, 1, 2, 8])):
        at = chance.randint(0, len(data))
        other = chance.randint(0, len(data))
        piece = chance.choice([b"", chance.choice(SPLINTERS), chance.choice(SPLINTERS), data[other : other + 9]])
        data[at : at + chance.choice([0, 0, 1, 1, 5, 200])] = piece
    path.write_bytes(data)
    text.BLOCK_BYTES, dtype = chance.choice([64, 1000, 1 << 20]), chance.choice(list(PRECISIONS.values()))
    return lambda: GuardedFile(path, dtype, None)


def table(chance: random.Random, path: Path) -> Case:
    width, number = chance.choice([1, 3, 10, 40, 100]), number_maker(chance)
    separator = chance.choice([b" ", b" ", b"\t", b",", b";", b", ", b"  ", b"|"])
    point = b"." if b"," in separator else chance.choice([b".", b".", b","])
    names = [b"0", b"oak", b"elm", b"\xc3\xa9lm", b"a-longer-name"]
    label_columns = [chance.randrange(width) for _ in range(chance.choice([0, 1, 1, 2]))]
    start = chance.choice([0, chance.randrange(width)])
    wanted = range(start, chance.choice([width, chance.randint(start + 1, width)]))
    numeric = [column for column in wanted if column not in label_columns or chance.random() < 0.05]
    quoting = chance.choice([0, 0, 0, 0.1])

    def cell(column: int) -> bytes:
        value = chance.choice(names) if column in label_columns else number().replace(b".", point)
        return b'"%b"' % value if chance.random() < quoting else value

    lines = [separator.join(map(cell, range(width))) for _ in range(chance.randint(1, 6))]
    is_exact = chance.random() < 0.2
    file, grows = damaged_file(chance, lines, path), chance.random() < 0.2
    dialects = candidate_dialects(b"|" if separator == b"|" else chance.choice([b"", b"", separator.strip(b" ")]), b"")

    def case() -> Any:
        classes, log = {} if grows else {name: index for index, name in enumerate(names)}, QuietLog()
        labels = [LabelColumn(column, classes, "labels", grows) for column in label_columns]
        parser = TableParser(file(), numeric, labels, dialects, log, is_exact=is_exact)
        return parser.parse(), parser.empty_row, list(classes), log.lines

    return case


def text_format(chance: random.Random, path: Path) -> Case:
    aliases = chance.sample([b"x", b"xy", b"features"], chance.randint(1, 3))
    streams = [StreamFormat(a.decode(), a, chance.choice([1, 4, 30, 90]), chance.random() < 0.4) for a in aliases]
    streams = [each._replace(is_padded=not each.is_sparse and chance.random() < 0.7) for each in streams]
    number, blank, has_ids = number_maker(chance), chance.choice([b" ", b" ", b"\t", b"  "]), chance.random() < 0.5

    def sample(stream: StreamFormat) -> bytes:
        size = stream.dimension if chance.random() < 0.8 else chance.randint(0, stream.dimension)
        if stream.is_sparse:
            values = [b"%d:%b" % (chance.randrange(stream.dimension), number()) for _ in range(size % 7)]
        else:
            values = [number() for _ in range(size)]
        return blank.join([b"|" + stream.alias, *values])

    def line(row: int) -> bytes:
        parts = [sample(stream) for stream in streams if chance.random() < 0.97]
        parts += chance.sample([b"|# a comment that is rather long", b"|other 1 2"], chance.randint(0, 1))
        return (b"%d" % (row // 2) if has_ids else b"") + chance.choice([b"", blank]).join(
            chance.sample(parts, len(parts))
        )

    file = damaged_file(chance, [line(row) for row in range(chance.randint(1, 6))], path)
    form = TextFormat(streams, "", False, False, chance.choice([0, 2, 100]))

    def case() -> Any:
        log = QuietLog()
        return TextFormatFile(file(), form, [stream.name for stream in streams], log).whole(300), log.lines

    return case


def named_table(chance: random.Random, path: Path) -> Case:
    width, number, mark = chance.choice([2, 3, 10]), number_maker(chance), chance.choice([b",", b", ", b";", b"\t"])
    words = [b"", b"oak", b'"oak"', b'"a, b"', b"\xc3\xa9lm", b"a-longer-name", b"a-longer-name ", number(), number()]
    rows = [[b"c%d" % column for column in range(width)]]
    rows += [chance.choices(words, k=width) for _ in range(chance.randint(1, 30))]
    damaged_file(chance, list(map(mark.join, rows)), path)
    delimited.SAMPLED_ROWS = grid.SAMPLED_ROWS = 3  # these never come to C

    def case() -> Any:
        with path.open(encoding="utf-8", errors="surrogateescape", newline="") as file:
            table = delimited.DelimitedTable(file, "table", Expected(["c0", "c1"], True, width), QuietLog())
            rows = table.all_rows({name: place for place, name in enumerate(table.names)})
        return dict(rows.columns), rows.places

    return case


def shuffle(chance: random.Random, _: Path) -> Case:
    sizes = np.array([chance.randint(1, 9) for _ in range(chance.randint(1, 12))])
    in_samples, seed = chance.random() < 0.5, chance.getrandbits(32)
    randomizer = shuffling.BlockRandomizer(
        starts_of(sizes), sizes * 2, chance.randint(1, 9) ** (1 + in_samples), in_samples
    )
    shuffling.PART_SIZE = chance.choice([1, 7, 1000])
    return lambda: list(randomizer.order(seed))


def scale(chance: random.Random, _: Path) -> Case:
    channels, taps = chance.choice([1, 3]), chance.choice(list(scaling.TAPS.values()))
    rows, columns, height, width = (chance.randint(1, 40) for _ in range(4))
    image = np.frombuffer(chance.randbytes(rows * columns * channels), np.uint8).reshape(rows, columns, channels).copy()
    image = image.transpose(2, 0, 1)[:: chance.choice([1, -1]), :, :: chance.choice([1, -1])]
    down = scaling._filter(rows, height, chance.randint(1, height), taps, is_across=False)
    across = scaling._filter(columns, width, chance.randint(1, width), taps, is_across=True)
    return lambda: scaling._resized(image, down, across)


TARGETS = {"table": table, "named-table": named_table, "text-format": text_format, "shuffle": shuffle, "scale": scale}


def comparable(value: Any) -> Any:
    """Arrays compare bit for bit, so that the sign of zero counts."""
    if isinstance(value, np.ndarray):
        return value.shape, value.tobytes()
    if isinstance(value, SparseRows):
        return comparable(value.entries())
    if isinstance(value, dict):
        return comparable(list(value.items()))
    return [comparable(item) for item in value] if isinstance(value, list | tuple) else value


def outcome(case: Case, library: ctypes.CDLL | None) -> tuple[str, Any]:
    native.parser_library = lambda: library
    try:
        return "results", comparable(case())
    except CntkError as error:
        return "clean errors", str(error)


def run_case(target: str, seed: int, library: ctypes.CDLL, path: Path) -> str:
    case = TARGETS[target](random.Random(seed), path)
    in_c, in_python = outcome(case, library), outcome(case, None)
    if in_c != in_python:
        raise AssertionError(f"C gives {in_c!r:.300}\nand Python {in_python!r:.300}")
    return in_c[0]


def fuzz(target: str, first_seed: int, seconds: float, library_path: Path) -> None:
    library, kinds, deadline = ctypes.CDLL(library_path), Counter[str](), time.monotonic() + seconds
    for seed in count(first_seed):
        library_path.with_name("case").write_text(f"{target} --seed {seed}")  # a sanitizer ends the process at once
        kinds[run_case(target, seed, library, library_path.with_name("data.txt"))] += 1
        if time.monotonic() > deadline:
            print(f"{target}: {kinds.total()} cases from seed {first_seed} passed: {dict(kinds)}", flush=True)
            return


def usual_build() -> str:
    return native.usable_builds()[0]


def run_sanitized(build: str) -> int:
    """Builds the library, and runs this script again in a process that has the sanitizer's allocator."""
    with tempfile.TemporaryDirectory() as folder:
        library, sources = Path(folder, "parsers.so"), Path(text.__file__).parents[1].glob("native/*.c")
        flags = ["-std=gnu11", "-O2", "-g", "-fsanitize=address,undefined", "-fno-sanitize-recover=all"]
        subprocess.run(["gcc", "-shared", "-fPIC", *flags, *BUILDS[build], *sources, "-o", library], check=True)
        runtime = subprocess.check_output(["gcc", "-print-file-name=libasan.so"], text=True).strip()
        settings = {"LD_PRELOAD": runtime, "ASAN_OPTIONS": "detect_leaks=0", LIBRARY_VARIABLE: str(library)}
        settings["PYTHONMALLOC"] = "malloc"
        status = subprocess.run([sys.executable, *sys.argv], env=os.environ | settings, check=False).returncode
        if status and Path(folder, "case").exists():
            print(f"FAILED. Repeat it with: {Path(folder, 'case').read_text()} --build {build} --seconds 0")
        return status


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("targets", nargs="+", choices=list(TARGETS))
    parser.add_argument("--seconds", type=float, default=60, help="for each target")
    parser.add_argument("--seed", type=int, default=random.getrandbits(40), help="of the first case")
    parser.add_argument("--build", choices=list(BUILDS), default=usual_build())
    options = parser.parse_args()
    if LIBRARY_VARIABLE not in os.environ:
        return run_sanitized(options.build)
    for target in options.targets:
        fuzz(target, options.seed, options.seconds, Path(os.environ[LIBRARY_VARIABLE]))
    return 0


if __name__ == "__main__":
    sys.exit(main())
