"""Feeds the speech readers damaged HTK or Kaldi files. Only a CntkError may come of it.

    python tools/fuzz/fuzz_speech.py htk|mlf|kaldi [SECONDS [SEED]]

For master label files it builds the C parser with the address sanitizer, and requires the same result of it as of its
Python twin. A failure keeps its input, and says where.
"""

import ctypes
import os
import random
import struct
import sys
from pathlib import Path
from typing import Any

import kaldiio
import numpy as np
from fuzz_formats import NUMBERS, WORDS, main, write
from fuzz_parsers import LIBRARY_VARIABLE

import cntklite
from cntklite.readers.native import library as native
from cntklite.readers.text import text_file

SPEECH_WORDS = [
    *WORDS,
    *b'[ ] = / ... \n.\n #!MLF!# "a.lab" 99999 50000 sil ark: scp: \0B \4 CM2'.split(b" "),
    b"s" * 64,
]
EITHER_ORDER = [*NUMBERS, *(number[::-1] for number in NUMBERS)]
LENGTHS = {"a": 3, "b": 1, "c": 9}


def write_all(files: dict[str, tuple[bytes, list[bytes]]], damaged: list[str]) -> None:
    """Damages one file, so that the others do not hide it."""
    chosen = random.choice(damaged)
    for name, (data, pieces) in files.items():
        if name == chosen:
            write(name, data, pieces)
        else:
            Path(name).write_bytes(data)


def outcome(config: str) -> Any:
    try:
        reader = cntklite.DataReader(config)
        reader.StartMinibatchLoop(4)
        return [[np.vstack(rows).tolist() for rows in each.values()] for each in iter(reader.GetMinibatch, None)]
    except cntklite.CntkError as error:
        return str(error)


def packing() -> str:
    modes = ["frameMode = true", "frameMode = false", "frameMode = false ; truncated = true"]
    return f"{random.choice(modes)} ; nbruttsineachrecurrentiter = 2 ; maxErrors = {random.choice([0, 9])}"


def htk_job(damaged: list[str]) -> str:
    order, unit = random.choice("<>"), random.choice([1, 100_000])
    features = struct.pack(f"{order}iiHH", 9, 100_000, 8, 9) + np.arange(18).astype(f"{order}f4").tobytes()
    if random.random() < 0.5:
        features = struct.pack(f"{order}iiHH4f18h", 13, 100_000, 4, 0o2000 | 9, 2, 2, 0, 0, *range(18))
    script = "".join(f"{key}.mfc=.../f.htk[0,{length - 1}]\n" for key, length in LENGTHS.items())
    labels = "#!MLF!#\n"
    for key, length in LENGTHS.items():
        states = random.choices(["sil", "a_s2", "s" * 64], k=length)
        lines = (f"{step * unit} {(step + 1) * unit} {state} 1\n" for step, state in enumerate(states))
        labels += f'"*/{key}.lab"\n{"".join(lines)}.\n'
    texts = {
        "f.scp": script,
        "l.mlf": labels,
        "states": f"sil\na_s2\n{'s' * 64}",
        "targets": f"sil 01\na_s2 1 0\n{'s' * 64} 11",
    }
    write_all(
        {"f.htk": (features, EITHER_ORDER)} | {name: (text.encode(), SPEECH_WORDS) for name, text in texts.items()},
        damaged,
    )
    targets = "labelMappingFile = states ; labelToTargetMappingFile = targets ; targetDim = 2"
    maps = random.choice(["labelMappingFile = states", "labelMappingFile = states", targets, "labelType = category"])
    return f"""readerType = {random.choice(["HTKMLFReader", "HTKDeserializers"])} ; {packing()}
        x = [ scpFile = f.scp ; dim = 6 ] ; y = [ mlfFile = l.mlf ; labelDim = 3 ; {maps} ]"""


def fuzz_htk() -> Any:
    return outcome(htk_job(["f.htk", "f.scp", "states", "targets"]))


def fuzz_mlf() -> Any:
    config, results = htk_job(["l.mlf"]), []
    text_file.BLOCK_BYTES = random.choice([16, 100, 1 << 20])
    for library in (ctypes.CDLL(os.environ[LIBRARY_VARIABLE]), None):
        native.parser_library = lambda library=library: library
        results.append(outcome(config))
    assert results[0] == results[1]
    return results[0]


KALDI_TRANSFORMS = sorted(Path(__file__).resolve().parents[2].glob("tests/data/kaldi/transform.*"))


def kaldi_labels(length: int) -> bytes:
    pair = struct.pack("<BiBf", 4, 1, 4, random.choice([1, 0.5]))
    counts = [random.choice([1, 1, 1, 0, 2]) for _ in range(length)]
    start = struct.pack("<2sBi", b"\0B", 4, length)
    posterior = b"".join(struct.pack("<Bi", 4, count) + pair * count for count in counts)
    text = b"".join(b"[ %s] " % (b"2 0.5 " * count) for count in counts)
    return random.choice(
        [start + struct.pack("<Bi", 4, 2) * length, start + posterior, b"1 " * length + b"\n", text + b"\n"]
    )


def fuzz_kaldi() -> Any:
    matrices = {
        key: np.arange(2.0 * length, dtype=random.choice("fd")).reshape(-1, 2) for key, length in LENGTHS.items()
    }
    form = random.choice([{}, {"text": True}, *({"compression_method": method} for method in (2, 3, 5))])
    kaldiio.save_ark("f.ark", matrices, scp="f.scp", **form)
    files = {
        "f.ark": Path("f.ark").read_bytes(),
        "f.scp": Path("f.scp").read_bytes().replace(b"\n", random.choice([b"\n", b"[:,0:1]\n"])),
        "f.rx": random.choice([b"scp:f.scp", b"ark,s,cs:f.ark"]),
        "counts": b"".join(b"%s %d\n" % (key.encode(), length) for key, length in LENGTHS.items()),
        "l.ark": b"".join(b"%s %s" % (key.encode(), kaldi_labels(length)) for key, length in LENGTHS.items()),
        "transform": random.choice(KALDI_TRANSFORMS).read_bytes(),
    }
    write_all({name: (data, SPEECH_WORDS + EITHER_ORDER) for name, data in files.items()}, [*files, "f.ark", "l.ark"])
    size = random.choice(["dim = 6", "dim = 9 ; featureTransform = transform"])
    return outcome(f"""readerType = Kaldi2Reader ; {packing()}
        x = [ rx = f.rx ; scpFile = counts ; {size} ] ; y = [ mlfFile = ark:l.ark ; labelDim = 3 ]""")


TARGETS = {"htk": fuzz_htk, "mlf": fuzz_mlf, "kaldi": fuzz_kaldi}

if __name__ == "__main__":
    sys.exit(main(TARGETS, "mlf", __doc__))
