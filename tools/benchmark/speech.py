"""Measures the HTK readers against their three targets, and fails if one is missed.

    python tools/benchmark/speech.py FOLDER [--cntk PYTHON] [--hours H] [--rounds 3] [reading] [training] [memory]

reading   A sweep of shuffled frames with a context of 11 and their labels, from opening the files, is 5 times as fast
          as with CNTK 2.7's deserializers. PYTHON is a Python that has cntk. The default is 4 hours of speech.
training  The `dnn` network trains from HTK files at 90% of the rate of its bare step. The default is 0.5 hours.
memory    100 hours train in a randomization window of one hour within 1 GB. The files take 6 GB.

The files are written to FOLDER and deleted afterwards.
"""

import argparse
import os
import re
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterable
from contextlib import chdir
from itertools import cycle, islice
from pathlib import Path
from typing import NamedTuple

import numpy as np
import peer_cntklite

from cntklite.core.minibatch import Minibatch
from cntklite.training.options import SGDOptions
from cntklite.training.trainer import Trainer

sys.path.append(str(Path(__file__).resolve().parent.parent / "generate"))
import prepare_speech

FRAMES_PER_HOUR, STATES, CONTEXT, MINIBATCH = 360_000, 132, 11, 256
MIN_SPEEDUP, MIN_SHARE_OF_RATE, MAX_BYTES = 5, 0.9, 10**9
SGD = f"minibatchSize = {MINIBATCH} ; learningRatesPerSample = 1e-4 ; maxEpochs = 1"


class Timing(NamedTuple):
    seconds: float
    processor_seconds: float  # which other work on the machine disturbs less


def timed(work: Callable[[], object]) -> Timing:
    start, processor_start = time.perf_counter(), time.process_time()
    work()
    return Timing(time.perf_counter() - start, time.process_time() - processor_start)


def best(timings: Iterable[Timing]) -> Timing:
    return Timing(*map(min, zip(*timings, strict=True)))


def write_corpus(hours: float, width: int) -> int:
    """Writes an archive for each six minutes, with the same utterances under other keys. Returns the frames."""
    rng, names = np.random.RandomState(0), [f"s{state}" for state in range(STATES)]
    means, utterances, frames = rng.normal(size=(STATES, width)), [], []
    while (first := sum(map(len, frames))) < FRAMES_PER_HOUR // 10:
        states, lengths = prepare_speech.segments(rng, rng.randint(10, 50), STATES // 3)
        frames.append(means[states.repeat(lengths)] + rng.normal(size=(lengths.sum(), width)))
        utterances.append((first, first + lengths.sum() - 1, prepare_speech.label_lines(states, lengths, names)))
    archive = prepare_speech.header(first, 4 * width, prepare_speech.MFCC) + np.vstack(frames).astype(">f4").tobytes()
    archives = max(1, round(10 * hours))
    Path("states.txt").write_text("".join(f"{name}\n" for name in names))
    with Path("train.scp").open("w") as script, Path("train.mlf").open("w") as labels:
        labels.write("#!MLF!#\n")
        for number in range(archives):
            Path(f"{number}.htk").write_bytes(archive)
            script.writelines(f"u{number}_{a}.mfc={number}.htk[{a},{b}]\n" for a, b, _ in utterances)
            labels.writelines(f'"u{number}_{a}.lab"\n{lines}' for a, _, lines in utterances)
    os.sync()  # or writing them out would go on during the runs
    return archives * first


def reader_section(width: int, options: str = "") -> str:
    return f"""reader = [
        readerType = HTKMLFReader ; {options}
        features = [ scpFile = train.scp ; dim = {width} ; contextWindow = {CONTEXT} ]
        labels = [ mlfFile = train.mlf ; labelMappingFile = states.txt ; labelDim = {STATES} ]
    ]"""


def sweep(width: int) -> Iterable[Minibatch]:
    job = peer_cntklite.start_job(reader_section(width))
    reader = job.reader(job.root, "train")
    return (batch.streams for batch in reader.batches(reader.dimensions, MINIBATCH))


def compare(frames: int, ours: Timing, other: Timing, names: tuple[str, str]) -> float:
    for name, timing in zip(names, (ours, other), strict=True):
        rates = (frames / seconds for seconds in timing)
        print("  {:16} {:12,.0f} frames/s {:12,.0f} frames per processor second".format(name, *rates))
    print(f"  ratio {other.seconds / ours.seconds:.2f}, by processor time {other[1] / ours[1]:.2f}")
    return other.seconds / ours.seconds


def reading(arguments: argparse.Namespace) -> bool:
    frames = write_corpus(arguments.hours or 4, 40)

    def ours() -> None:
        if sum(len(minibatch["features"].rows) for minibatch in sweep(40)) != frames:
            sys.exit("cntklite did not read every frame")

    def cntks() -> Timing:
        command = [
            arguments.cntk,
            Path(__file__).with_name("speech_peer.py"),
            Path.cwd(),
            40,
            CONTEXT,
            STATES,
            MINIBATCH,
        ]
        count, *seconds = subprocess.check_output(list(map(str, command)), text=True).split()[-3:]
        if int(count) != frames:
            sys.exit("CNTK did not read every frame")
        return Timing(*map(float, seconds))

    rounds = [(timed(ours), cntks()) for _ in range(arguments.rounds)]
    return compare(frames, *map(best, zip(*rounds, strict=True)), ("cntklite", "CNTK 2.7")) >= MIN_SPEEDUP


def training(arguments: argparse.Namespace) -> bool:
    frames = write_corpus(arguments.hours or 0.5, 33)
    description = f"{peer_cntklite.dense_layers('dnn')}\n{peer_cntklite.CRITERION}"
    job, network = peer_cntklite.build(description, f"modelPath = model ; {SGD}")
    options = SGDOptions(job.root)
    trainer = Trainer(network, network["ce"], [], options.rule)
    trainer.start_epoch(0, options.for_epoch(0))
    ready = list(islice(sweep(33), 8))

    def train(minibatches: Iterable[Minibatch]) -> None:
        for minibatch in minibatches:
            trainer.step(minibatch)

    train(ready)
    rounds = [
        (timed(lambda: train(sweep(33))), timed(lambda: train(islice(cycle(ready), round(frames / MINIBATCH)))))
        for _ in range(arguments.rounds)
    ]
    return compare(frames, *map(best, zip(*rounds, strict=True)), ("from HTK files", "bare step")) >= MIN_SHARE_OF_RATE


def memory(arguments: argparse.Namespace) -> bool:
    frames = write_corpus(arguments.hours or 100, 40)
    config = f"""
        deviceId = -1 ; modelPath = model
        train = [
            BrainScriptNetworkBuilder = {{
                features = Input {{{40 * CONTEXT}}} ; labels = Input {{{STATES}}}
                z = LinearLayer {{{STATES}}} (DenseLayer {{32, activation = ReLU}} (features))
                {peer_cntklite.CRITERION}
            }}
            SGD = [ {SGD} ]
            {reader_section(40, f"randomize = {FRAMES_PER_HOUR}")}
        ]"""
    start = time.perf_counter()
    with subprocess.Popen([sys.executable, "-m", "cntklite", config], stderr=subprocess.PIPE) as process:
        log, usage = process.stderr.read().decode(), os.wait4(process.pid, 0)[2]
    if not re.search(rf"totalSamplesSeen = {frames};", log):
        sys.exit(f"it did not train on all {frames} frames:\n{log}")
    peak, seconds = 1024 * usage.ru_maxrss, time.perf_counter() - start
    print(f"  {frames / FRAMES_PER_HOUR:.1f} hours in {seconds:.0f} s, with at most {peak / 1e6:.0f} MB in memory")
    return peak < MAX_BYTES


def main() -> None:
    targets = {target.__name__: target for target in (reading, training, memory)}
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("folder", type=Path)
    parser.add_argument("targets", nargs="*", default=list(targets))
    parser.add_argument("--cntk", type=lambda name: Path(name).absolute())
    parser.add_argument("--hours", type=float)
    parser.add_argument("--rounds", type=int, default=3)
    arguments = parser.parse_intermixed_args()
    if set(arguments.targets) - set(targets) or ("reading" in arguments.targets and not arguments.cntk):
        parser.error(f"the targets are {', '.join(targets)}, and reading needs --cntk")
    missed = []
    for name in arguments.targets:
        print(name, flush=True)
        with tempfile.TemporaryDirectory(dir=arguments.folder.absolute()) as folder, chdir(folder):
            if not targets[name](arguments):
                missed.append(name)
    sys.exit(f"missed: {', '.join(missed)}" if missed else 0)


if __name__ == "__main__":
    main()
