"""Times one sweep of generated images through cntklite's reader and a plain Pillow loop, by turns.

python tools/benchmark/images.py FOLDER [--threads 1 2]
"""

import argparse
import random
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import NamedTuple

import numpy as np
from PIL import Image, ImageEnhance

import cntklite

MINIBATCH = 64


class Case(NamedTuple):
    count: int
    size: tuple[int, int]
    suffix: str
    side_ratio: float
    scaled: int
    color_radius: float


CASES = {
    "cifar": Case(4096, (32, 32), "png", 0.8, 32, 0),
    "imagenet": Case(256, (500, 375), "jpg", 0.875, 224, 0),
    "imagenet-color": Case(256, (500, 375), "jpg", 0.875, 224, 0.4),
}


def generate(folder: Path, case: Case) -> Path:
    """Noise at three scales, which compresses about as well as a photo."""
    map_file, generator = folder / f"{case.suffix}.txt", np.random.default_rng(0)

    def noise(scale: int) -> np.ndarray:
        width, height = (max(2, side // scale) for side in case.size)
        return np.asarray(Image.fromarray(generator.integers(0, 256, (height, width, 3), np.uint8)).resize(case.size))

    if not map_file.exists():
        folder.mkdir(parents=True, exist_ok=True)
        paths = [folder.resolve() / f"{index}.{case.suffix}" for index in range(case.count)]
        for path in paths:
            pixels = 0.55 * noise(64) + 0.3 * noise(8) + 0.15 * noise(1)
            Image.fromarray(pixels.astype(np.uint8)).save(path, quality=92)
        map_file.write_text("".join(f"{path}\t{index % 10}\n" for index, path in enumerate(paths)))
    return map_file


def with_cntklite(map_file: Path, case: Case, threads: int) -> float:
    radii = "".join(f"{name}Radius = {case.color_radius} ; " for name in ("brightness", "contrast", "saturation"))
    reader = cntklite.DataReader(f"""
        readerType = ImageReader ; file = "{map_file}" ; numCPUThreads = {threads} ; labels = [ labelDim = 10 ]
        features = [ width = {case.scaled} ; height = {case.scaled} ; channels = 3
                     {radii} cropType = randomSide ; sideRatio = {case.side_ratio} ]""")
    for sweep in range(2):
        start = time.perf_counter()
        reader.StartMinibatchLoop(MINIBATCH, sweep)
        while reader.GetMinibatch():
            pass
    return time.perf_counter() - start


def with_pillow(map_file: Path, case: Case, threads: int) -> float:
    """The calls that torchvision's ImageFolder and transforms make."""

    def load(path: str) -> np.ndarray:
        image = Image.open(path).convert("RGB")
        side = round(min(image.size) * case.side_ratio)
        left, top = random.randint(0, image.width - side), random.randint(0, image.height - side)
        image = image.crop((left, top, left + side, top + side))
        image = image.resize((case.scaled, case.scaled), Image.Resampling.BILINEAR)
        image = image.transpose(Image.Transpose.FLIP_LEFT_RIGHT) if random.random() < 0.5 else image
        for enhancer in (
            (ImageEnhance.Brightness, ImageEnhance.Contrast, ImageEnhance.Color) if case.color_radius else ()
        ):
            image = enhancer(image).enhance(1 + random.uniform(-case.color_radius, case.color_radius))
        return np.asarray(image).transpose(2, 0, 1).astype(np.float32, order="C")

    paths = [line.partition("\t")[0] for line in map_file.read_text().splitlines()]
    minibatches = [paths[first : first + MINIBATCH] for first in range(0, len(paths), MINIBATCH)]
    start = time.perf_counter()
    with ThreadPoolExecutor(threads) as pool:
        list(pool.map(lambda own: len(np.stack([load(path) for path in own])), minibatches))
    return time.perf_counter() - start


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--cases", nargs="+", choices=CASES, default=list(CASES))
    parser.add_argument("--threads", nargs="+", type=int, default=[1, 2])
    parser.add_argument("--rounds", type=int, default=3)
    options = parser.parse_args()
    readers = {"cntklite": with_cntklite, "Pillow loop": with_pillow}
    for name in options.cases:
        case = CASES[name]
        map_file = generate(options.folder, case)
        for threads in options.threads:
            rounds = [[read(map_file, case, threads) for read in readers.values()] for _ in range(options.rounds)]
            rates = (f"{who} {rate:,.0f}" for who, rate in zip(readers, case.count / np.median(rounds, 0), strict=True))
            print(f"{name}, {threads} threads, images a second: {', '.join(rates)}", flush=True)


if __name__ == "__main__":
    main()
