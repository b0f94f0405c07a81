"""The rate that a workload would have at the processor's peak of multiply-adds: peak.py WORKLOAD

The check is that peak, in billions of multiply-adds a second.
"""

import ctypes
import subprocess
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from itertools import pairwise
from pathlib import Path

import numpy as np
import workloads as W

RESNET18_BLOCKS = [(64, 64, 1)] * 2 + [block for n in (64, 128, 256) for block in ((n, 2 * n, 2), (2 * n, 2 * n, 1))]


def residual_blocks(blocks: list[tuple[int, int, int]], side: int) -> int:
    total = 0
    for channels, maps, stride in blocks:
        side //= stride
        shortcut = channels if stride > 1 else 0
        total += side**2 * maps * (9 * channels + 9 * maps + shortcut)
    return total


def forward_pass(model: str) -> list[int]:
    """The multiply-adds for one sample in the textbook's products and convolutions, the first layer's first."""
    if model in W.LAYERS:
        return [inputs * outputs for inputs, outputs in pairwise(W.LAYERS[model])]
    return {
        "conv": [28**2 * 5**2 * 16, 14**2 * 16 * 64, 64 * 10],
        "resnet20": [32**2 * 3**2 * 3 * 16, residual_blocks(W.RESNET_BLOCKS, 32), 64 * 10],
        "resnet18": [112**2 * 7**2 * 3 * 64, residual_blocks(RESNET18_BLOCKS, 56), 512 * 1000],
        "lstm": [0, 4 * W.HIDDEN * (W.EMBED + W.HIDDEN), W.HIDDEN * W.SLOTS],  # an embedding is only looked up
    }[model]


def multiply_adds(name: str) -> int:
    """For each sample. Training adds the weights' gradient and, past the first layer, the input's."""
    if name in W.SERVING:
        return sum(forward_pass(W.SERVING[name][0]))
    if name == "eval1":
        return sum(forward_pass("mlp"))
    layers = forward_pass("lstm" if name in W.LSTM_TOKENS else name)
    return 3 * sum(layers) - layers[0]


def compiled_loop() -> ctypes.CDLL:
    with tempfile.TemporaryDirectory() as folder:
        source, library = Path(__file__).with_suffix(".c"), Path(folder, "peak.so")
        flags = ["-O2", "-march=native", "-ffp-contract=fast", "-shared", "-fPIC"]
        subprocess.run(["cc", *flags, source, "-o", library], check=True)
        return ctypes.CDLL(str(library))


def main(name: str) -> None:
    loop = compiled_loop().multiply_add
    loop.restype = ctypes.c_long

    def work(_: int) -> int:
        return loop(ctypes.c_long(10_000_000), ctypes.c_float(0.5), ctypes.byref(ctypes.c_float()))

    with ThreadPoolExecutor(W.THREADS) as pool:
        peaks = np.array(W.rates(lambda: sum(pool.map(work, range(W.THREADS)))))
    W.report(peaks / multiply_adds(name), np.median(peaks) / 1e9)


if __name__ == "__main__":
    main(*sys.argv[1:])
