"""Trains the `dnn` net at minibatch 1024 on one rank and on two, each with one thread.

    python tools/benchmark/ranks.py [--rounds 3] [--link MEGABITS] [METHOD ...]

Each run is a whole `cntklite` command, and its rate is that of its median epoch. It fails if two ranks at full
precision are less than 1.6 times as fast as one. With --link, which needs root, the ranks are in two network namespaces
with a link of that speed between them (0 is unlimited), and the bytes that one sends are counted.
"""

import argparse
import re
import statistics
import subprocess
import sys
import tempfile
from contextlib import chdir
from pathlib import Path

import numpy as np
import workloads
from peer_cntklite import CRITERION, dense_layers

sys.path.append(str(Path(__file__).resolve().parents[1] / "checks"))
from two_machines import two_machines

MINIBATCH, STEPS, EPOCHS, MIN_SPEEDUP = 1024, 16, 3, 1.6
INPUTS, *_, CLASSES = workloads.LAYERS["dnn"]
METHODS = {
    "full": "DataParallelSGD",
    "8-bit": "DataParallelSGD ; DataParallelSGD = [ gradientBits = 8 ]",
    "1-bit": "DataParallelSGD ; DataParallelSGD = [ gradientBits = 1 ]",
    "averaging": f"ModelAveragingSGD ; ModelAveragingSGD = [ blockSize = {STEPS * MINIBATCH} ]",
    "block-momentum": f"BlockMomentumSGD ; BlockMomentumSGD = [ blockSize = {STEPS * MINIBATCH} ]",
}


def write_data() -> None:
    generator = np.random.default_rng(0)
    features = generator.normal(size=(4 * MINIBATCH, INPUTS))
    labels = (features @ generator.normal(size=(INPUTS, CLASSES))).argmax(1)
    np.savetxt("data.txt", np.column_stack([labels, features]), ["%d"] + ["%.3f"] * INPUTS)
    np.savetxt("labels.txt", np.arange(CLASSES), "%d")


def step_seconds(launcher: list[str], method: str, steps: int = STEPS) -> float:
    config = f"""modelPath = out/model ; makeMode = false ; deviceId = -1 ; numCPUThreads = 1
        train = [
            BrainScriptNetworkBuilder = {{ {dense_layers("dnn")} ; {CRITERION} }}
            SGD = [ maxEpochs = {EPOCHS} ; epochSize = {steps * MINIBATCH} ; minibatchSize = {MINIBATCH}
                    learningRatesPerSample = 1e-4 ; ParallelTrain = [ parallelizationMethod = {METHODS[method]} ] ]
            reader = [ readerType = UCIFastReader ; file = data.txt ; features = [ start = 1 ; dim = {INPUTS} ]
                       labels = [ dim = 1 ; labelMappingFile = labels.txt ] ]
        ]"""
    command = [*launcher, sys.executable, "-m", "cntklite", config]
    log = subprocess.run(command, capture_output=True, text=True, check=True).stderr
    return statistics.median(map(float, re.findall(r"epochTime=(\S+)s", log))) / steps


def over_link(megabits: int, method: str) -> None:
    """The difference between a run and one with epochs twice as long leaves out what is sent between epochs."""
    sent = []
    for steps in (STEPS, 2 * STEPS):
        with two_machines(megabits) as link:
            seconds = step_seconds(link.launcher, method, steps)
            sent.append(link.bytes_sent())
    print(f"{method:15} {1000 * seconds:6.1f} ms and {(sent[1] - sent[0]) / STEPS / EPOCHS:9,.0f} bytes for each step")


def on_one_machine(rounds: int, method: str) -> float:
    two_ranks = [str(Path(sys.executable).with_name("mpiexec")), "-n", "2"]
    pairs = [(step_seconds([], method), step_seconds(two_ranks, method)) for _ in range(rounds)]
    one, two = (statistics.median(seconds) for seconds in zip(*pairs, strict=True))
    print(
        f"{method:15} {1000 * one:6.1f} ms for each step on one rank, {1000 * two:6.1f} on two: {one / two:.2f} times"
    )
    return one / two


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("methods", nargs="*", metavar="METHOD", help=f"{', '.join(METHODS)}; by default all")
    parser.add_argument("--rounds", type=int, default=3, help="the median is reported")
    parser.add_argument("--link", type=int, metavar="MEGABITS")
    arguments, is_too_slow = parser.parse_args(), False
    with tempfile.TemporaryDirectory() as folder, chdir(folder):
        write_data()
        for method in arguments.methods or METHODS:
            if arguments.link is not None:
                over_link(arguments.link, method)
            else:
                is_too_slow |= on_one_machine(arguments.rounds, method) < MIN_SPEEDUP and method == "full"
    return int(is_too_slow)


if __name__ == "__main__":
    sys.exit(main())
