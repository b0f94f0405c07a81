"""Trains one workload of tools/benchmark on GPU 0, and prints its samples per second and third loss as JSON.

    python tools/gpu/benchmark.py WORKLOAD CONTENDER [SECONDS]

Every contender takes each minibatch from host memory, computes in float with TF32 off, and keeps its loss on the
device. The clock stops only when the GPU has finished.
"""

import json
import statistics
import sys
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import NamedTuple

sys.path.insert(0, str(Path(__file__).resolve().parents[1] / "benchmark"))

import workloads

WINDOWS = 5


class Contender(NamedTuple):
    step: Callable[[int], object]  # launches the training step for that minibatch
    total_loss: Callable[[], float]  # of all steps so far, once they have ended


def cntklite(name: str, *config: str) -> Contender:
    from peer_cntklite import start_training

    trainer, minibatches = start_training(name, None, "deviceId = 0", *config)
    if not trainer.network.backend.gpu:
        sys.exit(trainer.network.backend.notice)
    return Contender(lambda index: trainer.step(minibatches[index]), lambda: trainer.sums.figures()["ce"].total)


def pytorch(name: str, *, graphs: bool, device: str = "cuda") -> Contender:
    import torch
    from peer_torch import network

    torch.set_float32_matmul_precision("highest")
    torch.backends.cudnn.allow_tf32, torch.backends.cudnn.benchmark = False, True
    model, total = network(name).to(device), torch.zeros((), device=device)
    optimizer = torch.optim.SGD(model.parameters(), workloads.DENSE[name][4], workloads.MOMENTUM, fused=True)
    data = [torch.from_numpy(array) for array in workloads.dense_data(name)]
    minibatches = list(zip(*(array.pin_memory() if device == "cuda" else array for array in data), strict=True))
    features, labels = (array.to(device, copy=True) for array in minibatches[0])

    def train() -> None:
        optimizer.zero_grad()
        loss = torch.nn.functional.cross_entropy(model(features), labels, reduction="sum")
        loss.backward()
        optimizer.step()
        total.add_(loss.detach())

    launch = train
    if graphs:
        initial = [parameter.detach().clone() for parameter in model.parameters()]
        side_stream, graph = torch.cuda.Stream(), torch.cuda.CUDAGraph()
        side_stream.wait_stream(torch.cuda.current_stream())
        with torch.cuda.stream(side_stream):  # PyTorch must have run a few steps, off the default stream
            for _ in range(3):
                train()
        torch.cuda.synchronize()
        optimizer.zero_grad()
        with torch.cuda.graph(graph):
            train()
        with torch.no_grad():  # those steps are undone, so that the losses can be compared
            for parameter, value in zip(model.parameters(), initial, strict=True):
                parameter.copy_(value)
                optimizer.state[parameter]["momentum_buffer"].zero_()
            total.zero_()
        launch = graph.replay

    def step(index: int) -> None:
        features.copy_(minibatches[index][0], non_blocking=True)
        labels.copy_(minibatches[index][1], non_blocking=True)
        launch()

    return Contender(step, total.item)


CONTENDERS: dict[str, Callable[[str], Contender]] = {
    "cntklite": cntklite,
    "cntklite, no graphs": lambda name: cntklite(name, "cudaGraphs = false"),
    "cntklite, own product": lambda name: cntklite(name, "cuBLAS = false"),
    "PyTorch eager": partial(pytorch, graphs=False),
    "PyTorch graphs": partial(pytorch, graphs=True),
}


def measure(name: str, contender: Contender, seconds: float) -> dict[str, float]:
    size, count = workloads.DENSE[name][2:4]
    contender.step(0)
    contender.step(1)
    before = contender.total_loss()
    contender.step(2)
    check = (contender.total_loss() - before) / size

    rates = []
    for _ in range(WINDOWS):
        steps, start = 0, time.perf_counter()
        while time.perf_counter() - start < seconds / WINDOWS:
            contender.step(steps % count)
            steps += 1
        contender.total_loss()
        rates.append(steps * size / (time.perf_counter() - start))
    return {"rate": statistics.median(rates), "check": check}


if __name__ == "__main__":
    workload, contender_name, *duration = sys.argv[1:]
    print(json.dumps(measure(workload, CONTENDERS[contender_name](workload), float(*duration or [3]))))
