"""Writes the HTK files of the speech example to configs/data/speech. It is seeded, and takes no arguments.

The speech is invented. Each phone has three states, and a frame is its state's mean plus noise.
"""

import struct
from pathlib import Path

import numpy as np

FOLDER = Path(__file__).resolve().parents[2] / "configs/data/speech"
PHONES = ["sil", "aa", "iy", "uw", "m", "n", "s", "t"]
STATES = [f"{phone}_s{number}" for phone in PHONES for number in (2, 3, 4)]
FRAME_TIME = 100_000  # 10 ms, in HTK's units
MFCC, COMPRESSED = 6, 0o2000
WIDTH = 13


def segments(rng: np.random.RandomState, phones: int, phone_count: int = len(PHONES)) -> tuple[np.ndarray, np.ndarray]:
    """Returns the states of an utterance that has so many phones between two silences, and the frames of each."""
    spoken = np.array([0, *rng.randint(1, phone_count, phones), 0])
    states = (3 * spoken[:, None] + np.arange(3)).ravel()
    return states, rng.randint(2, 7, len(states))


def label_lines(states: np.ndarray, lengths: np.ndarray, names: list[str]) -> str:
    """Returns an utterance's part of a master label file, after its name."""
    ends = (lengths.cumsum() * FRAME_TIME).tolist()
    lines = (f"{start} {end} {names[state]}\n" for start, end, state in zip([0, *ends], ends, states, strict=False))
    return "".join(lines) + ".\n"


def header(frames: int, frame_bytes: int, kind: int) -> bytes:
    return struct.pack(">iiHH", frames, FRAME_TIME, frame_bytes, kind)


def compressed(frames: np.ndarray) -> bytes:
    """Returns a file with 16 bits for each value. Its scales and offsets count as four frames."""
    scales, offsets = np.full(WIDTH, 64), np.zeros(WIDTH)
    numbers = np.array([scales, offsets], ">f4").tobytes() + (frames * scales).round().astype(">i2").tobytes()
    return header(len(frames) + 4, 2 * WIDTH, MFCC | COMPRESSED) + numbers


def write_part(folder: Path, part: str, count: int, means: np.ndarray, rng: np.random.RandomState) -> list[str]:
    """Writes an archive of features, its script and its labels. Returns the utterances' keys."""
    keys, script, labels, features, first = [f"{part}{number:02}" for number in range(count)], [], [], [], 0
    for key in keys:
        states, lengths = segments(rng, rng.randint(3, 8))
        features.append(means[states.repeat(lengths)] + rng.normal(0, 1.2, (lengths.sum(), WIDTH)))
        script.append(f"{key}.mfc=.../{part}.htk[{first},{first + lengths.sum() - 1}]\n")
        labels.append(f'"{key}.lab"\n{label_lines(states, lengths, STATES)}')
        first += lengths.sum()
    (folder / f"{part}.htk").write_bytes(compressed(np.concatenate(features)))
    (folder / f"{part}.scp").write_text("".join(script), newline="\n")
    (folder / f"{part}.mlf").write_text("#!MLF!#\n" + "".join(labels), newline="\n")
    return keys


def main(folder: Path) -> None:
    rng = np.random.RandomState(0)
    means = rng.normal(size=(len(STATES), WIDTH))
    folder.mkdir(exist_ok=True)
    (folder / "states.txt").write_text("".join(f"{state}\n" for state in STATES), newline="\n")
    write_part(folder, "train", 60, means, rng)
    keys = write_part(folder, "test", 10, means, rng)
    (folder / "outputs.scp").write_text("".join(f"output/speech/{key}.htk\n" for key in keys), newline="\n")


if __name__ == "__main__":
    main(FOLDER)
