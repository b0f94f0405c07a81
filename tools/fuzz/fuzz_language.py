"""Feeds cntklite damaged files in the binary format or of the language readers. Only a CntkError may come of it.

    python tools/fuzz/fuzz_language.py binary|lm|lu|vocabulary [SECONDS [SEED]]

For the binary format it builds the C library with the address sanitizer, and requires the same result of it as of its
Python twin, and of a file in chunks as of the whole. A failure keeps its input, and says where.
"""

import ctypes
import os
import random
import resource
import struct
import sys
from pathlib import Path
from typing import Any

import numpy as np
from fuzz_formats import MAX_BYTES, WORDS, damaged, fuzz, write
from fuzz_parsers import LIBRARY_VARIABLE, comparable, run_sanitized, usual_build

import cntklite
from cntklite.config.command_line import parse_command_line
from cntklite.core.layout import starts_of
from cntklite.core.minibatch import SparseRows
from cntklite.core.types import PRECISIONS
from cntklite.readers import create_reader
from cntklite.readers.batching import chunks
from cntklite.readers.batching.corpus import Corpus
from cntklite.readers.batching.sequences import StoredStream
from cntklite.readers.binary.writing import write_binary
from cntklite.readers.language.vocabulary import read_word_classes
from cntklite.readers.native import library as native
from cntklite.system.log import Log

NUMBERS = [struct.pack("<I", value) for value in (0, 1, 2, 3, 1000, 2**30, 2**31 - 1, 2**31, 2**32 - 1)]
NUMBERS += [struct.pack("<f", np.nan), struct.pack("<d", 1e300), struct.pack("<q", -4), b"\0", b"\1", b"nib_ktnc"]
TOKENS = [*WORDS, *b"</s> <unk> a b X \xc2\xa0 \xe2\x80\xa8 \xc2\xb2".split(), b"\n\n", b"\x0c", b"\x1f", b"9999999"]

SENTENCES = b"</s> a b </s>\n</s> b z </s>\n\n</s> a </s>\n</s> b b a b a </s>\n"
WORD_CLASSES = b"0 9 </s> 0\n1 5 a 1\n2 4 b 1\n3 1 <unk> 2\n"


def epochs(config: str, precision: str = "float", size: int = 3, epoch_size: int = 0) -> Any:
    """Returns two epochs' minibatches, or the error."""
    try:
        reader = create_reader(parse_command_line([config], Log()).root, PRECISIONS[precision], Log())
        inputs = dict(reader.dimensions)
        return [
            comparable([rows, layout.lengths])
            for epoch in range(2)
            for batch in reader.batches(inputs, size, epoch, epoch_size)
            for rows, layout in batch.streams.values()
        ]
    except cntklite.CntkError as error:
        return str(error)


def random_stream(generator: np.random.Generator, count: int, width: int) -> StoredStream:
    lengths = generator.integers(1, random.choice([2, 5]), count)
    rows = generator.integers(-1, 2, (lengths.sum(), width)).astype(float)
    return StoredStream(SparseRows.from_dense(rows) if random.random() < 0.5 else rows, starts_of(lengths))


def fuzz_binary() -> Any:
    generator, count = np.random.default_rng(random.getrandbits(32)), random.randint(1, 9)
    sizes = {name: random.randint(1, 4) for name in "xyz"[: random.randint(1, 3)]}
    streams = {name: random_stream(generator, count, width) for name, width in sizes.items()}
    corpus, path = Corpus(streams, np.ones(count, int), np.arange(count), None), Path("data.bin")
    with path.open("wb") as file:
        write_binary(file, corpus, sizes, random.choice(list(PRECISIONS.values())), random.choice([1, 200, 9999]))
    data = bytearray(path.read_bytes())
    for _ in range(random.randint(0, 2)):  # most damage that moves bytes gets no further than the header's offset
        at, piece = random.randrange(0, len(data), random.choice([1, 4, 4])), random.choice(NUMBERS)
        data[at : at + len(piece)] = piece
    path.write_bytes(damaged(bytes(data), NUMBERS) if random.random() < 0.2 else data)

    config = f"readerType = CNTKBinaryReader ; file = {path} ; randomize = {random.choice(['true', 'false'])}"
    precision, results = random.choice(list(PRECISIONS)), []
    sanitized = ctypes.CDLL(os.environ[LIBRARY_VARIABLE])
    for library, held_bytes in ((sanitized, 10**6), (None, 10**6), (sanitized, 0)):
        native.parser_library, chunks.MAX_HELD_BYTES = lambda library=library: library, held_bytes
        results.append(epochs(config, precision))
    in_c, in_python, in_chunks = results
    assert in_c == in_python
    assert isinstance(in_chunks, str) if isinstance(in_c, str) else in_chunks == in_c  # it may meet another fault first
    return in_c


def write_one_damaged(files: dict[str, bytes]) -> None:
    for name, data in files.items():
        Path(name).write_bytes(data)
    name = random.choice(list(files))
    write(name, files[name], TOKENS)


def options(**choices: list[Any]) -> str:
    return "".join(f"{key} = {random.choice(values)}\n" for key, values in choices.items())


def fuzz_lm() -> Any:
    write_one_damaged({"text": SENTENCES, "classes": WORD_CLASSES, "words": b"</s>\na\nb\n<unk>\n"})
    config = f"""readerType = LMSequenceReader ; file = text ; wordclass = classes
        features = [ dim = 0 ; {options(mode=["class", "softmax"])} ]
        labelIn = [ {options(labelMappingFile=["words", "absent"])} ]
        labels = [ {options(labelType=["nextWord", "category", "none"])} ]
        {options(nbruttsineachrecurrentiter=[0, 1, 3], cacheBlockSize=[1, 6, 2**62], maxErrors=[0, 9])}"""
    return epochs(config, size=random.choice([1, 2, 20]), epoch_size=random.choice([0, 1, 5, 2**62]))


def fuzz_lu() -> Any:
    has_classes = random.random() < 0.5
    write_one_damaged({
        "text": b"a X\nb a Y\n\nz X\nEOS Y\nb X\n",
        "words": b"a\nb\nEOS\n<unk>\n",
        "tags": b"X 0\nY 1\n" if has_classes else b"X\nY\n",
        "map": b"a b\nz a\n",
    })  # fmt: skip
    config = f"""readerType = LUSequenceReader ; file = text ; wordMap = map ; features = [ dim = 0 ]
        labelIn = [ token = words ; endSequence = EOS ; {options(useWordMap=[True, False])} ]
        labels = [ token = tags ; mode = {"class" if has_classes else "plain"} ]
        {options(nbruttsineachrecurrentiter=[1, 3, 2**62], wordContext=["0", "-1:0:9"], randomize=["none", "auto"])}
        {options(equalLength=[True, False], dataMultiPass=[True, False], restartEpochs=[True, False])}"""
    return epochs(config, size=random.choice([2, 20, 20]), epoch_size=random.choice([0, 1, 5]))


def fuzz_vocabulary() -> Any:
    """Whatever writeWordAndClass writes, the reader must accept."""
    config = f"""command = words ; words = [ action = writeWordAndClass ; inputFile = {write("text", SENTENCES, TOKENS)}
        outputVocabFile = vocabulary ; outputWord2Cls = classes ; outputCls2Index = firsts ; makeMode = false
        endSequence = "</s>" ; {options(beginSequence=['"</s>"', '"<s>"'], cutoff=[0, 1], vocabSize=[1, 3, 99])}
        nbrClass = {(class_count := random.randint(0, 3))} ]"""
    try:
        cntklite.run(config)
    except cntklite.CntkError as error:
        return str(error)
    vocabulary = read_word_classes(Path("vocabulary"), None)
    assert set(vocabulary.classes) == set(range(class_count or 1))
    return vocabulary


TARGETS = {"binary": fuzz_binary, "lm": fuzz_lm, "lu": fuzz_lu, "vocabulary": fuzz_vocabulary}


def main(name: str, seconds: str = "600", seed: str = "0") -> int:
    if name != "binary":  # the sanitizer reserves terabytes
        resource.setrlimit(resource.RLIMIT_AS, (MAX_BYTES, MAX_BYTES))
    elif LIBRARY_VARIABLE not in os.environ:
        return run_sanitized(usual_build())
    random.seed(seed)
    fuzz(TARGETS[name], float(seconds))
    return 0


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]) if sys.argv[1:2] and sys.argv[1] in TARGETS else __doc__)
