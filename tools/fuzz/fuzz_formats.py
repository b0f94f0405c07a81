"""Feeds cntklite damaged LibSVM, IDX, SystemDS or image files, or tables for `init`. Only a CntkError may come of it.

    python tools/fuzz/fuzz_formats.py libsvm|idx|systemds|init|images [SECONDS [SEED]]

For LibSVM it builds the C parser with the address sanitizer, and requires the same result of it as of its Python twin.
A failure keeps its input, and says where.
"""

import contextlib
import ctypes
import gzip
import io
import json
import os
import random
import resource
import shutil
import struct
import sys
import tempfile
import time
import warnings
import zipfile
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
from fuzz_parsers import LIBRARY_VARIABLE, run_sanitized, usual_build
from PIL import Image

import cntklite
from cntklite.readers.native import library as native
from cntklite.readers.text import text_file as text

MAX_SECONDS, MAX_BYTES = 5, 4 << 30

WORDS = [
    *(bytes([byte]) for byte in b"\0\t\n\r \"#+,-.09:;e|\xff"),
    *b"qid: nan 1e38 1e39 1e-400 -0 .5 5. NA \xef\xbb\xbf".split(),
    b"9" * 18, b"9" * 19, b"0." + b"3" * 80,
]  # fmt: skip
NUMBERS = [struct.pack(">i", value) for value in (0, 1, 2, 16, -1, 1000, 2**16, 2**31 - 1, -(2**31))]
NUMBERS += [struct.pack(">d", value) for value in (np.nan, np.inf, 1e300)] + [bytes([byte]) for byte in range(15)]


def damaged(data: bytes, pieces: list[bytes]) -> bytes:
    for _ in range(random.choice([0, 1, 1, 1, 2, 3, 8])):
        at, other = random.randint(0, len(data)), random.randint(0, len(data))
        piece = random.choice([*random.choices(pieces, k=4), random.randbytes(1), data[other : other + 40], b""])
        data = data[:at] + piece + data[at + random.choice([0, 1, len(piece), len(piece), len(piece), other]) :]
    return data


def write(name: str, data: bytes, pieces: list[bytes], *, may_pack: bool = True) -> str:
    data = damaged(data, pieces)
    Path(name).write_bytes(damaged(gzip.compress(data, 1), pieces) if may_pack and random.random() < 0.1 else data)
    return name


def number() -> str:
    return random.choice(["{:.0f}", "{:.3f}", "{!r}", "{:e}"]).format(random.gauss(0, 10.0 ** random.randint(-5, 9)))


def outcome(name: str, **params: Any) -> Any:
    """The values of the first batch, or the error's message."""
    try:
        streams = next(iter(cntklite.DataIter(name, batch_size=40, round_batch=False, **params))).streams
    except cntklite.CntkError as error:
        return str(error)
    parts = [
        [each] if isinstance(each, np.ndarray) else [each.rows, each.columns, each.values] for each in streams.values()
    ]
    assert all(np.isfinite(part[-1]).all() for part in parts)
    return [array.tobytes() for part in parts for array in part]


def fuzz_libsvm() -> Any:
    query = random.choice(["", "qid:7 "])
    rows = (
        f"{number()} {query}" + " ".join(f"{random.randrange(50)}:{number()}" for _ in range(random.randrange(6)))
        for _ in range(random.randint(1, 12))
    )
    params = {"data_libsvm": write("data", "\n".join(rows).encode(), WORDS), "data_shape": 50}
    params["dtype"], text.BLOCK_BYTES = random.choice(["float32", "float64"]), random.choice([16, 100, 1 << 20])
    results = []
    for library in (ctypes.CDLL(os.environ[LIBRARY_VARIABLE]), None):
        native.parser_library = lambda library=library: library
        results.append(outcome("LibSVMIter", **params, numCPUThreads=1))
    assert results[0] == results[1]
    return results[0]


def fuzz_idx() -> Any:
    count, (code, dtype) = random.randint(1, 5), random.choice([(8, "u1"), (11, ">i2"), (13, ">f4"), (14, ">f8")])
    images = struct.pack(">HBB3I", 0, code, 3, count, 2, 3) + np.arange(6 * count).astype(dtype).tobytes()
    labels = struct.pack(">HBBI", 0, 8, 1, count) + bytes(range(count))
    files = {"image": write("images", images, NUMBERS), "label": write("labels", labels, NUMBERS)}
    return outcome("MNISTIter", **files, labelDim=random.choice([None, 5]))


def fuzz_systemds() -> Any:
    columns, sync = random.choice([1, 2, 1000]), random.randbytes(16)
    data, nnz = b"SEQ\x06\x0fa.MatrixIndexes\x0da.MatrixBlock" + bytes(6) + sync, 0
    for index in (1, 2):
        kind, cell = random.randrange(4 if columns < 9 else 3), struct.pack(">id", 0, 1.5)
        ultra_sparse = struct.pack(">i", 1) + bytes(4 * (columns > 1)) + cell
        dense = np.ones(2 * columns, ">f8").tobytes()
        content = [b"", ultra_sparse, struct.pack(">3i", 1, 0, 1) + cell, dense][kind]
        block = struct.pack(">iib", 2, columns, kind) + content
        with contextlib.suppress(cntklite.CntkError):
            source = cntklite.CacheDataInput(damaged(block, NUMBERS))
            random.choice([source.read_matrix_block, source.read_matrix_block, source.read_utf])()
        data += struct.pack(">iiqq", 16 + len(block), 16, index, 1) + block + struct.pack(">i", -1) + sync
        nnz += [0, 1, 1, 2 * columns][kind]
    metadata = {"rows": 4, "cols": columns, "rows_in_block": 2, "cols_in_block": 1000, "nnz": nnz, "format": "binary"}
    if random.random() < 0.3:
        metadata[random.choice(list(metadata))] = random.choice([-1, 0, 1, 3, 2**31, 2**61, 2**64, 1.5, None, []])
    Path("x.mtd").write_text(json.dumps(metadata))
    if random.random() < 0.1:
        write("x.mtd", json.dumps(metadata).encode(), WORDS, may_pack=False)
    stream = {"file": write("x", data, NUMBERS, may_pack=False)} | random.choice([{}, {}, {}, {"labelDim": 3}])
    return outcome("SystemDSReader", x=stream)


def fuzz_init() -> Any:
    """Whatever config it writes must run."""
    kinds = [number, lambda: random.choice("01"), lambda: random.choice(["a", "b c", '"d,e"', "$x$"])]
    columns, separator = random.choices(kinds, k=random.randint(2, 5)), random.choice(",,;\t |")
    header = [[f"c{index}" for index in range(len(columns))]] * random.randint(0, 1)
    rows = header + [[cell() for cell in columns] for _ in range(random.randint(1, 20))]
    write("t.csv", "\n".join(map(separator.join, rows)).encode(), WORDS)
    Path("t.cntk").unlink(missing_ok=True)
    shutil.rmtree("t-model", ignore_errors=True)
    try:
        cntklite.run("init", "t.csv", "--label", random.choice(["1", "-1", "c1"]))
    except cntklite.CntkError as error:
        assert [path.name for path in Path().iterdir()] == ["t.csv"]
        return str(error)
    return cntklite.run("configFile=t.cntk", "trial=[maxEpochs=1]", "numCPUThreads=1")


def fuzz_images() -> Any:
    mode, kind = random.choice([("RGB", "JPEG"), ("CMYK", "TIFF"), ("P", "GIF"), ("RGBA", "WebP"), ("1", "BMP")])
    image = io.BytesIO()
    Image.frombytes("RGB", (5, 4), random.randbytes(60)).convert(mode).save(image, random.choice([kind, kind, "TIFF"]))
    with zipfile.ZipFile("all.zip", "w", random.choice([zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED])) as container:
        container.writestr("a", image.getvalue())
    write("all.zip", Path("all.zip").read_bytes(), NUMBERS, may_pack=False)
    write("a.png", image.getvalue(), NUMBERS, may_pack=False)
    lines = random.choice([b"a.png\t1\n", b"7 .../A.png 0\n8 a.png 2", b'"all.zip@/a",2\r\n'])
    features = {"width": 3, "height": 2, "channels": random.choice([1, 3])}
    return outcome("ImageReader", file=write("map", lines, WORDS), x=features, y={"labelDim": 3})


TARGETS = {"libsvm": fuzz_libsvm, "idx": fuzz_idx, "systemds": fuzz_systemds, "init": fuzz_init, "images": fuzz_images}


def fuzz(target: Callable[[], Any], seconds: float) -> None:
    folder = tempfile.mkdtemp(prefix="cntklite-fuzz-")
    print(f"Any input that fails stays in {folder}.", flush=True)
    os.chdir(folder)
    warnings.simplefilter("error")
    end, runs, refused = time.monotonic() + seconds, 0, 0
    while time.monotonic() < end:
        start = time.process_time()
        with contextlib.redirect_stderr(io.StringIO()):
            result = target()
        assert time.process_time() - start < MAX_SECONDS
        assert not (isinstance(result, str) and "\n" in result), result
        runs, refused = runs + 1, refused + isinstance(result, str)
    shutil.rmtree(folder)
    print(f"{runs} inputs: {runs - refused} were read, and {refused} refused cleanly.")


def main(targets: dict[str, Callable[[], Any]], sanitized: str, usage: str) -> int | str:
    """Fuzzes the target that the command line names. The one called `sanitized` runs with the address sanitizer."""
    if not sys.argv[1:] or sys.argv[1] not in targets:
        return usage
    name, seconds, seed = (*sys.argv[1:], *("600", "0")[len(sys.argv) - 2 :])
    if name != sanitized:  # the sanitizer reserves terabytes
        resource.setrlimit(resource.RLIMIT_AS, (MAX_BYTES, MAX_BYTES))
    elif LIBRARY_VARIABLE not in os.environ:
        return run_sanitized(usual_build())
    random.seed(seed)
    fuzz(targets[name], float(seconds))
    return 0


if __name__ == "__main__":
    sys.exit(main(TARGETS, "libsvm", __doc__))
