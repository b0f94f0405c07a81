"""Counts what training asks of a card with 132 multiprocessors, and fails if a target is missed. It needs no GPU.

    python tools/gpu/count.py [--list] [--untimed] [replay mlp dnn conv resnet20 lstm convolution normalization]

cntklite and pycuda run on a driver that only takes notes. A launch is a kernel, a call of cuBLAS, or a copy or fill on
the device, whether or not a graph holds it. The upload of the minibatch, and the copy that delivers it, are left out.
"""

import argparse
import statistics
import sys
import time
from collections import Counter
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from functools import cache, partial
from typing import NamedTuple

import count_jobs
import numpy as np
from count_driver import LAUNCHES, CountingDriver, Work
from count_instructions import Kernel, disassemble, multiply_adds, stored_floats

from cntklite.core.minibatch import Minibatch
from cntklite.training.trainer import Trainer

MOST_LAUNCHES = {"mlp": 10, "dnn": 20, "conv": 18, "resnet20": 220}
COLD_STEPS, WARM_STEPS = 50, 150
SHORT_SENTENCE, LONG_SENTENCE = 256, 512


class Row(NamedTuple):
    title: str
    value: float
    least: float | None = None
    most: float | None = None
    is_timing: bool = False
    details: tuple[str, ...] = ()

    @property
    def is_missed(self) -> bool:
        return (self.least is not None and self.value < self.least) or (
            self.most is not None and self.value > self.most
        )

    def __str__(self) -> str:
        bounds = {"at least": self.least, "at most": self.most}
        target = "".join(f"{word} {bound:g}" for word, bound in bounds.items() if bound is not None)
        return f"{self.title:74} {round(self.value, 1):6g}  {target:12} {'MISSED' if self.is_missed else ''}".rstrip()


driver = cache(CountingDriver)


def launches(work: list[Work]) -> list[Work]:
    """Each upload is followed by a copy that delivers it."""
    found, undelivered = [], 0
    for item in work:
        if item.kind == "upload":
            undelivered += 1
        elif item.kind == "copy" and undelivered:
            undelivered -= 1
        elif item.kind in LAUNCHES:
            found.append(item)
    return found


def warm_launches(trainer: Trainer, minibatch: Minibatch) -> list[Work]:
    for _ in range(3):
        trainer.step(minibatch)
    driver().take_work()
    trainer.step(minibatch)
    return launches(driver().take_work())


@cache
def dense_launches(name: str) -> list[Work]:
    return warm_launches(*count_jobs.dense(name))


def describe(launch: Work) -> str:
    if launch.kind == "kernel":
        return f"{launch.name} (source {launch.module}): {launch.size} blocks of {launch.threads}"
    return f"{launch.name} of {launch.size} bytes" if launch.size else launch.name


def commonest(code: list[str]) -> str:
    return ", ".join(f"{count} {name}" for name, count in Counter(name.split(".")[0] for name in code).most_common(8))


def machine_code(kernels: list[Work]) -> list[Kernel]:
    with ThreadPoolExecutor() as pool:
        return list(pool.map(disassemble, map(driver().source, kernels), [kernel.name for kernel in kernels]))


def replay() -> Iterator[Row]:
    trainer, rng, steps = count_jobs.speech(), np.random.default_rng(0), []
    for _ in range(COLD_STEPS + WARM_STEPS):
        minibatch = count_jobs.utterances(rng)
        start = time.process_time()
        trainer.step(minibatch)
        milliseconds = 1000 * (time.process_time() - start)
        kinds = Counter(item.kind for item in driver().take_work(graph_contents=False))
        steps.append((milliseconds, kinds))
    warm = steps[COLD_STEPS:]
    replays = sum(kinds["graph"] > 0 and not {"capture", "kernel", "cuBLAS"} & set(kinds) for _, kinds in warm)
    details = tuple(f"{milliseconds:6.2f} ms {dict(kinds)}" for milliseconds, kinds in steps)
    title = "Warm steps that only replay graphs, %: 3 LSTM layers, 100 to 800 frames"
    yield Row(title, 100 * replays / WARM_STEPS, least=95, details=details)
    mean = statistics.mean(milliseconds for milliseconds, _ in warm)
    yield Row("Host time for such a step, ms", mean, most=2, is_timing=True)


def step_launches(name: str) -> Iterator[Row]:
    found = dense_launches(name)
    yield Row(
        f"Launches in a step of {name}", len(found), most=MOST_LAUNCHES[name], details=tuple(map(describe, found))
    )
    if name == "resnet20":
        single = Counter(launch.name for launch in found if launch.kind == "kernel" and launch.size == 1)
        details = tuple(f"{count} of {kernel}" for kernel, count in single.items())
        yield Row("Those of a single block", single.total(), most=20, details=details)


def lstm() -> Iterator[Row]:
    """What longer sentences add is launched for each time step."""
    trainer, counts, examples = count_jobs.tagger(), [], {}
    for length in (SHORT_SENTENCE, LONG_SENTENCE):
        found = warm_launches(trainer, count_jobs.sentences(length))
        counts.append(Counter((launch.name, launch.module) for launch in found))
        examples |= {(launch.name, launch.module): launch for launch in found}
    steps = LONG_SENTENCE - SHORT_SENTENCE
    rates = {examples[key]: (counts[1][key] - counts[0][key]) / steps for key in examples}
    details = tuple(f"{rate:.3g} of {describe(launch)}" for launch, rate in rates.items() if rate)
    title = "Launches for each time step of an LSTM, forward and backward"
    yield Row(title, round(sum(rates.values()), 1), most=4, details=details)

    body = [launch for launch, rate in rates.items() if launch.kind == "kernel" and rate >= 1]
    code = machine_code(body)
    details = tuple(
        f"{describe(launch)}, {kernel.registers} registers, {kernel.stack_bytes} bytes of stack"
        for launch, kernel in zip(body, code, strict=True)
    )
    yield Row("Registers of the recurrent product", max(kernel.registers for kernel in code), details=details)


def convolution() -> Iterator[Row]:
    """Takes the mean over resnet20's launches of a convolution or one of its gradients."""
    found = [launch for launch in dense_launches("resnet20") if launch.name.startswith(("convol", "correlat"))]
    uses = Counter(launch._replace(size=0, threads=0) for launch in found)
    shares, details = [], []
    for (launch, count), kernel in zip(uses.items(), machine_code(list(uses)), strict=True):
        loop = kernel.main_loop(multiply_adds)
        shares += [100 * multiply_adds(loop) / len(loop)] * count
        details.append(
            f"{count} of {launch.name} (source {launch.module}): {shares[-1]:.0f}% of {len(loop)} ({commonest(loop)}), "
            f"{kernel.registers} registers, {kernel.stack_bytes} bytes of stack"
        )
    title = "Multiply-adds among the instructions of convolution's inner loop, %"
    yield Row(title, statistics.mean(shares), least=60, details=tuple(details))


def normalization() -> Iterator[Row]:
    """The map is the widest launch of that name between resnet20's first two convolutions."""
    found = dense_launches("resnet20")
    first, second, *_ = (at for at, launch in enumerate(found) if launch.name.startswith("convol"))
    maps = [launch for launch in found[first:second] if launch.name.startswith(("map", "normal"))]
    launch = max(maps, key=lambda launch: launch.size * launch.threads)
    (kernel,) = machine_code([launch])
    loop = kernel.main_loop(stored_floats)
    details = (describe(launch), f"{stored_floats(loop)} elements in {len(loop)} instructions ({commonest(loop)})")
    title = "Instructions for each element of batch normalization's map"
    yield Row(title, len(loop) / stored_floats(loop), most=35, details=details)


COUNTS: dict[str, Callable[[], Iterator[Row]]] = {
    "replay": replay,
    **{name: partial(step_launches, name) for name in MOST_LAUNCHES},
    "lstm": lstm,
    "convolution": convolution,
    "normalization": normalization,
}


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--list", action="store_true", help="list the launches or instructions behind each row")
    parser.add_argument("--untimed", action="store_true", help="leave out the host time, which depends on the machine")
    parser.add_argument("rows", nargs="*", default=list(COUNTS), help="the default is all")
    options = parser.parse_args()
    if unknown := set(options.rows) - set(COUNTS):
        parser.error(f"there is no row {', '.join(sorted(unknown))}; expected {', '.join(COUNTS)}")
    driver()
    has_missed = False
    for name in options.rows:
        for row in COUNTS[name]():
            if not (row.is_timing and options.untimed):
                print(row, *(row.details if options.list else ()), sep="\n    ", flush=True)
                has_missed |= row.is_missed
    return int(has_missed)


if __name__ == "__main__":
    sys.exit(main())
