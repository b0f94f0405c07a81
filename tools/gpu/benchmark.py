"""Trains one workload of tools/benchmark on GPU 0. Prints each contender's samples per second and third loss as JSON.

    python tools/gpu/benchmark.py WORKLOAD CONTENDER... [--seconds 1.5]

Every contender takes each minibatch from host memory, computes in float, and keeps its loss on the device. It sees
every minibatch twice before it is timed, and the clock stops only when the GPU has finished. The LSTMs read made-up
sentences that are as long as those of ATIS.
"""

import argparse
import json
import os
import statistics
import sys
import tempfile
import time
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Protocol

import numpy as np

sys.path.insert(0, str(Path(__file__).resolve().parents[1] / "benchmark"))

import workloads

WINDOWS = 5
SENTENCES, MEAN_WORDS, WORDS_DEVIATION, FEWEST_WORDS = 1000, 13.4, 4.5, 3


class Contender(Protocol):
    sizes: list[int]  # the samples in each minibatch

    def step(self, index: int) -> None:
        """Launches the training step for that minibatch."""

    def total_loss(self) -> float:
        """Returns the loss of all steps so far, once they have ended."""


class Cntklite:
    def __init__(self, name: str, *config: str) -> None:
        from peer_cntklite import start_training

        self._trainer, self._minibatches = start_training(name, None, "deviceId = 0", *config)
        if not self._trainer.network.backend.gpu:
            sys.exit(self._trainer.network.backend.notice)
        self.sizes = [minibatch["labels"].layout.frame_count for minibatch in self._minibatches]
        # A config's momentum is per sample, and the workload's per step.
        momenta = (workloads.MOMENTUM ** (1 / batch["labels"].layout.column_count) for batch in self._minibatches)
        self._settings = [replace(self._trainer.settings, momentum=momentum) for momentum in momenta]

    def step(self, index: int) -> None:
        self._trainer.settings = self._settings[index]
        self._trainer.step(self._minibatches[index])

    def total_loss(self) -> float:
        return self._trainer.sums.figures()["ce"].total


def pytorch(name: str, setting: str, *, graphs: bool) -> Contender:
    from benchmark_torch import Training

    return Training(name, setting, graphs=graphs)


CONTENDERS: dict[str, Callable[[str], Contender]] = {
    "cntklite": Cntklite,
    "cntklite, TF32": lambda name: Cntklite(name, "allowTF32 = true"),
    "cntklite, no graphs": lambda name: Cntklite(name, "cudaGraphs = false"),
    "cntklite, own product": lambda name: Cntklite(name, "cuBLAS = false"),
    **{
        f"PyTorch {mode}, {setting}": partial(pytorch, setting=setting, graphs=mode == "graphs")
        for mode in ("eager", "graphs")
        for setting in ("defaults", "no TF32", "no cuDNN")
    },
}


def write_sentences(corpus: Path) -> None:
    """Writes a file in the place and the form of ATIS's. As there, a few words are far more common than the rest."""
    rng, path = np.random.default_rng(0), corpus / "Tutorials" / "SLUHandsOn" / "atis.train.ctf"
    lengths = rng.gamma((MEAN_WORDS / WORDS_DEVIATION) ** 2, WORDS_DEVIATION**2 / MEAN_WORDS, SENTENCES)
    sentences = np.repeat(np.arange(SENTENCES), lengths.round().clip(FEWEST_WORDS).astype(int))
    frequencies = 1 / np.arange(1, workloads.VOCAB + 1)
    words = rng.choice(workloads.VOCAB, len(sentences), p=frequencies / frequencies.sum())
    path.parent.mkdir(parents=True)
    lines = (f"{key} |S0 {word}:1 |S2 {word % workloads.SLOTS}:1\n" for key, word in zip(sentences, words, strict=True))
    path.write_text("".join(lines))


def third_loss(contender: Contender) -> float:
    contender.step(0)
    contender.step(1)
    before = contender.total_loss()
    contender.step(2)
    return (contender.total_loss() - before) / contender.sizes[2]


def rate(contender: Contender, seconds: float) -> float:
    count = len(contender.sizes)
    for index in range(2 * count):  # by then every shape has its kernels and its graph
        contender.step(index % count)
    contender.total_loss()
    rates, index = [], 0
    for _ in range(WINDOWS):
        samples, start = 0, time.perf_counter()
        while time.perf_counter() - start < seconds / WINDOWS:
            contender.step(index)
            samples += contender.sizes[index]
            index = (index + 1) % count
        contender.total_loss()
        rates.append(samples / (time.perf_counter() - start))
    return statistics.median(rates)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("workload", choices=[*workloads.DENSE, *workloads.LSTM_TOKENS])
    parser.add_argument("contenders", nargs="+", choices=CONTENDERS)
    parser.add_argument("--seconds", type=float, default=1.5, help="for each contender; with 0, only the loss is found")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as corpus:
        write_sentences(Path(corpus))
        os.environ["PEERS_CORPUS"] = corpus
        for name in options.contenders:
            contender = CONTENDERS[name](options.workload)
            result = {"contender": name, "loss": third_loss(contender)}
            if options.seconds:
                result["rate"] = rate(contender, options.seconds)
            print(json.dumps(result), flush=True)


if __name__ == "__main__":
    main()
