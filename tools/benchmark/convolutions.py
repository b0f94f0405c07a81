"""Compares single convolutional layers of many kinds with PyTorch's.

    python tools/benchmark/convolutions.py --env DIR [--threads 2] [--rounds 3] [--only REGEX]

A case is a convolution with bias and ReLU, an average over the image, and cross entropy. It is timed as a training
step and as an evaluation. An image of more than 3 channels stands for a hidden layer's: its channels are adjacent, as
a layer would leave them, and its gradient is worked out too. PyTorch gets the better of its two layouts, ready made.
It fails if a case is below 0.9 times PyTorch.
"""

import argparse
import os
import re
import subprocess
import sys
import time
from collections.abc import Callable
from functools import lru_cache
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

MIN_RATIO = 0.9
SECONDS, MIN_CALLS = 0.03, 2
Calls = tuple[Callable[[], Any], Callable[[], Any]]  # a training step, and an evaluation


class Case(NamedTuple):
    samples: int
    side: int
    channels: int
    maps: int
    kernel: int
    stride: int = 1
    groups: int = 1
    precision: str = "float"
    pooling: int = 0  # the side of a max pooling's window, which moves by 2

    def __str__(self) -> str:
        extras = [
            f"{key} {getattr(self, key)}" for key, usual in self._field_defaults.items() if getattr(self, key) != usual
        ]
        return ", ".join(
            [f"{self.samples} x {self.side}^2 x {self.channels} to {self.maps}, kernel {self.kernel}", *extras]
        )

    @property
    def is_hidden(self) -> bool:
        return self.channels > 3

    def data(self) -> tuple[np.ndarray, np.ndarray]:
        rng, dtype = np.random.default_rng(0), np.float32 if self.precision == "float" else np.float64
        images = rng.standard_normal((self.samples, self.channels, self.side, self.side), dtype)
        return images, rng.integers(self.maps, size=self.samples)


CASES = [
    *(Case(16, 28, 1, 32, 5), Case(16, 28, 1, 6, 3), Case(16, 32, 3, 64, 3), Case(16, 32, 3, 10, 5)),
    *(Case(2, 224, 3, 64, 7, 2), Case(2, 224, 3, 96, 11, 4), Case(1, 224, 3, 32, 3, 2), Case(1, 28, 1, 16, 5)),
    *(Case(4, 56, 64, 256, 1), Case(4, 56, 256, 64, 1), Case(8, 14, 1024, 256, 1), Case(8, 7, 512, 2048, 1)),
    *(Case(4, 28, 256, 512, 1, 2), Case(16, 17, 37, 21, 1), Case(1, 7, 2048, 512, 1), Case(1, 56, 64, 64, 1)),
    *(Case(4, 56, 64, 64, 3), Case(8, 14, 256, 256, 3), Case(8, 7, 512, 512, 3), Case(1, 224, 32, 32, 3)),
    *(Case(32, 32, 8, 8, 3), Case(16, 15, 19, 45, 3), Case(16, 31, 5, 7, 3), Case(64, 2, 256, 256, 3)),
    *(Case(1, 7, 512, 512, 3), Case(1, 28, 128, 128, 3), Case(1, 32, 16, 16, 3), Case(4, 64, 32, 3, 3)),
    *(Case(4, 56, 64, 128, 3, 2), Case(8, 14, 256, 512, 3, 2), Case(16, 35, 27, 33, 3, 2), Case(1, 28, 128, 256, 3, 2)),
    *(Case(16, 16, 32, 64, 5), Case(2, 27, 96, 256, 5), Case(32, 7, 48, 128, 5), Case(16, 14, 20, 50, 5, 3)),
    *(Case(4, 28, 32, 32, 7), Case(4, 28, 16, 24, 11)),
    *(Case(2, 27, 96, 256, 5, groups=2), Case(4, 28, 128, 128, 3, groups=32)),
    *(Case(4, 112, 32, 32, 3, groups=32), Case(8, 14, 512, 512, 3, groups=512), Case(4, 56, 144, 144, 3, 2, 144)),
    *(Case(1, 28, 240, 240, 5, groups=240), Case(16, 28, 19, 19, 7, groups=19), Case(8, 28, 32, 64, 3, groups=32)),
    *(Case(16, 28, 1, 32, 5, precision="double"), Case(4, 28, 64, 64, 3, precision="double")),
    *(Case(4, 14, 256, 512, 1, precision="double"), Case(4, 28, 33, 31, 5, 2, precision="double")),
    *(Case(16, 32, 3, 32, 5, pooling=3), Case(16, 28, 32, 48, 3, pooling=2)),
]  # fmt: skip


def cntklite_calls(case: Case) -> list[Calls]:
    from peer_cntklite import CRITERION, build, samples

    from cntklite.training.options import SGDOptions
    from cntklite.training.trainer import Trainer

    side, kernel = case.side, f"{case.kernel} : {case.kernel} : {case.channels // case.groups}"
    result = (side - 1) // case.stride + 1
    result = (result - case.pooling) // 2 + 1 if case.pooling else result
    window = f"({case.pooling} : {case.pooling})"
    shape, image, (images, ids) = f"{side} : {side} : {case.channels}", "features", case.data()
    if case.is_hidden:
        shape, images = f"{case.channels} : {side} : {side}", images.transpose(0, 2, 3, 1).copy()
        image = (
            f"TransposeDimensions (TransposeDimensions (features + ParameterTensor {{{case.channels}}}, 1, 2), 2, 3)"
        )
    job, network = build(
        f"""features = Input {{{shape}}} ; labels = Input {{{case.maps}}}
        W = ParameterTensor {{{kernel} : {case.maps}}}
        filtered = Convolution (W, {image}, ({kernel}), mapDims = {case.maps}, groups = {case.groups},
            stride = ({case.stride} : {case.stride} : {case.channels}), autoPadding = (true : true : false))
        h = ReLU (filtered + ParameterTensor {{1 : 1 : {case.maps}}})
        y = {f"Pooling (h, 'max', {window}, stride = 2, autoPadding = false)" if case.pooling else "h"}
        z = NewReshape (Pooling (y, 'average', ({result} : {result}), autoPadding = false), {case.maps})
        {CRITERION}""",
        "SGD = [ maxEpochs = 1 ; modelPath = unsaved ; learningRatesPerSample = 1e-6 ]",
        f"precision = {case.precision}",
    )
    options = SGDOptions(job.root.section("SGD"))
    trainer = Trainer(network, network["ce"], [], options.rule)
    trainer.start_epoch(0, options.for_epoch(0))
    minibatch = {"features": samples(images), "labels": samples(np.eye(case.maps, dtype=images.dtype)[ids])}
    return [(lambda: trainer.step(minibatch), lambda: network.evaluate({"features": images}))]


def torch_calls(case: Case) -> list[Calls]:
    import torch

    def in_layout(layout: torch.memory_format) -> Calls:
        images, ids = map(torch.from_numpy, case.data())
        layer = torch.nn.Conv2d(
            case.channels, case.maps, case.kernel, case.stride, case.kernel // 2, groups=case.groups
        )
        layer, images = layer.to(images.dtype).to(memory_format=layout), images.to(memory_format=layout)
        shift = torch.zeros(case.channels, 1, 1, dtype=images.dtype, requires_grad=True)
        optimizer = torch.optim.SGD([shift, *layer.parameters()], 1e-6, 0.9, fused=True)

        def scores() -> torch.Tensor:
            maps = layer(images + shift if case.is_hidden else images).relu_()
            return (torch.nn.functional.max_pool2d(maps, case.pooling, 2) if case.pooling else maps).mean((2, 3))

        def step() -> None:
            optimizer.zero_grad()
            torch.nn.functional.cross_entropy(scores(), ids, reduction="sum").backward()
            optimizer.step()

        return step, torch.inference_mode()(scores)

    torch.set_flush_denormal(True)
    return [in_layout(torch.contiguous_format), in_layout(torch.channels_last)]


def best_seconds(call: Callable[[], Any]) -> float:
    """A single thread is timed by the processor's clock, which other work on the machine disturbs less."""
    clock = time.thread_time if os.environ["PEERS_THREADS"] == "1" else time.perf_counter
    found: list[float] = []
    while len(found) < MIN_CALLS or sum(found[1:]) < SECONDS:
        start = clock()
        call()
        found.append(clock() - start)
    return min(found)


def serve(peer: str) -> None:
    """Answers the number of a case with its two times."""
    calls_for = lru_cache(maxsize=1)(torch_calls if peer == "torch" else cntklite_calls)
    for line in sys.stdin:
        idioms = calls_for(CASES[int(line)])
        times = [min(map(best_seconds, calls)) for calls in zip(*idioms, strict=True)]
        time.sleep(0.02)  # until its threads have stopped spinning
        print(*times, flush=True)


def ask(peer: subprocess.Popen[str], number: int) -> list[float]:
    print(number, file=peer.stdin, flush=True)
    return list(map(float, peer.stdout.readline().split()))


def main() -> int:
    from run import environment

    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--env", required=True, type=Path, help="the DIR given to setup.sh")
    parser.add_argument("--threads", type=int, default=2)
    parser.add_argument("--rounds", type=int, default=3, help="turns for each; the best counts")
    parser.add_argument("--only", default="", help="the cases whose description matches this")
    parser.set_defaults(corpus=Path(), seconds=SECONDS)
    args, ratios = parser.parse_args(), []
    peers = [
        subprocess.Popen(
            [python, __file__, "serve", peer],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            text=True,
            env=environment(args, peer),
        )
        for peer, python in (("cntklite", sys.executable), ("torch", args.env / "torch-python"))
    ]
    print(f"{'':66}{'step, ms':>9}{'ratio':>7}{'evaluation, ms':>16}{'ratio':>7}")
    for number, case in enumerate(CASES):
        if re.search(args.only, str(case)):
            times = np.min([[ask(peer, number) for peer in peers] for _ in range(args.rounds)], axis=0)
            own, ratio = 1000 * times[0], times[1] / times[0]
            ratios += list(ratio)
            print(f"{case!s:66}{own[0]:9.2f}{ratio[0]:7.2f}{own[1]:16.2f}{ratio[1]:7.2f}", flush=True)
    for peer in peers:
        peer.communicate()
    print(f"The least ratio is {min(ratios):.2f}, and the median {np.median(ratios):.2f}.")
    return min(ratios) < MIN_RATIO


if __name__ == "__main__":
    sys.exit(serve(sys.argv[2]) if sys.argv[1:2] == ["serve"] else main())
