"""Measures what the peer benchmark leaves out: the whole command, a busy neighbour, and idleness.

    python tools/benchmark/whole_command.py [--rounds 3]

It needs Debian's dataset-fashion-mnist, and fails if a figure misses its target.
"""

import argparse
import itertools
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

from peer_cntklite import start_job, start_training

from cntklite.network.plan import input_sizes
from cntklite.training.options import SGDOptions
from cntklite.training.trainer import Trainer

CONFIG = f"configFile={Path(__file__).resolve().parents[2] / 'configs' / 'fashion-mnist.cntk'}"
MIN_WHOLE, MIN_BESIDE_BUSY, MAX_IDLE = 0.85, 0.4, 0.001


def steps_per_second(step: Callable[[], object], seconds: float) -> float:
    count, start = 0, time.perf_counter()
    while (elapsed := time.perf_counter() - start) < seconds:
        step()
        count += 1
    return count / elapsed


def bare_and_whole_seconds() -> tuple[float, float]:
    """Times the steps on minibatches that lie ready, and then the command's whole life, start and test included."""
    job = start_job(CONFIG)
    config = job.root.section("train")
    network, options = job.build(config), SGDOptions(config.section("SGD"))
    trainer = Trainer(network, network["ce"], [], options.rule)
    sweep = job.reader(config, "test").minibatches(input_sizes(network.nodes), options.for_epoch(0).minibatch_size)
    minibatches = [minibatch for minibatch, _ in sweep]
    start = time.perf_counter()
    for epoch in range(options.max_epochs):  # the same training, since the share of zeros changes its speed
        trainer.start_epoch(epoch, options.for_epoch(epoch))
        for minibatch in minibatches:
            trainer.step(minibatch)
    bare = time.perf_counter() - start
    with tempfile.TemporaryDirectory() as folder:
        start = time.perf_counter()
        command = [sys.executable, "-m", "cntklite", CONFIG, "numCPUThreads=2"]
        subprocess.run(command, cwd=folder, check=True, capture_output=True)
        whole = time.perf_counter() - start
    print(f"  {bare:.1f} s bare, {whole:.1f} s whole", flush=True)
    return bare, whole


def beside_busy_over_alone(step: Callable[[], object]) -> float:
    alone = steps_per_second(step, 2)
    with subprocess.Popen([sys.executable, "-c", "while True: pass"]) as neighbour:
        try:
            return steps_per_second(step, 2) / alone
        finally:
            neighbour.kill()


def cores_when_idle(step: Callable[[], object]) -> float:
    steps_per_second(step, 0.2)
    start = time.process_time()
    time.sleep(2)
    return (time.process_time() - start) / 2


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--rounds", type=int, default=3, help="of each measurement")
    rounds = range(parser.parse_args().rounds)
    trainer, minibatches = start_training("mlp")
    endless = itertools.cycle(minibatches)

    def step() -> None:
        trainer.step(next(endless))

    # Other work on the machine only adds time, and seldom the same to both.
    best_bare, best_whole = map(min, zip(*(bare_and_whole_seconds() for _ in rounds), strict=True))
    whole = best_bare / best_whole
    print(f"The whole command runs at {whole:.0%} of the bare step's rate.")
    beside = statistics.median(beside_busy_over_alone(step) for _ in rounds)
    print(f"Beside a busy process, mlp keeps {beside:.0%} of its rate.")
    idle = statistics.median(cores_when_idle(step) for _ in rounds)
    print(f"In the two seconds after its last step, the process uses {idle:.2%} of a core.")
    return int(whole < MIN_WHOLE or beside < MIN_BESIDE_BUSY or idle > MAX_IDLE)


if __name__ == "__main__":
    sys.exit(main())
