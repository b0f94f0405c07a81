"""Does to real `cntklite` processes what the world does to long runs, and checks that no harm comes of it.

    python tools/checks/check_long_runs.py [--stops 50] [CHECK ...]

kill, terminate     SIGKILL at random moments, or SIGTERM within epochs, with a restart each time
kill-rank           the same to one of two ranks, for each parallel method
terminate-launcher  SIGTERM and SIGINT to mpiexec
full-disk           a small tmpfs fills up, and is then enlarged (needs root)
namespaces          two ranks talk over a veth pair between two network namespaces (needs root)
memory              200 epochs, on one process and on two ranks
"""

import argparse
import os
import random
import re
import signal
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import chdir, contextmanager
from pathlib import Path

from two_machines import two_machines

DATA = Path(__file__).resolve().parents[2] / "configs" / "data"
TWO_RANKS = [str(Path(sys.executable).with_name("mpiexec")), "-n", "2"]
METHODS = {
    "full precision": "parallelizationMethod = DataParallelSGD",
    "1 bit": "parallelizationMethod = DataParallelSGD ; DataParallelSGD = [ gradientBits = 1 ]",
    "averaging": "parallelizationMethod = ModelAveragingSGD ; ModelAveragingSGD = [ blockSize = 500 ]",
    "block momentum": "parallelizationMethod = BlockMomentumSGD ; BlockMomentumSGD = [ blockSize = 500 ]",
}
EPOCHS_PER_STOP, MAX_GROWTH = 6, 1 << 20
READER = f"""[ readerType = UCIFastReader ; file = "{DATA}/digits-train.txt" ; randomize = auto
    labels = [ dim = 1 ; labelMappingFile = "{DATA}/digits-labels.txt" ] ; features = [ start = 1 ; dim = 64 ] ]"""


def command(folder: str, epochs: int, method: str = "", *more: str) -> list[str]:
    """A run with dropout, momentum, shuffling and batch normalization."""
    config = f"""modelPath = {folder}/model ; deviceId = -1 ; numCPUThreads = 1 ; traceLevel = 1 ; reader = {READER}
        train = [
            BrainScriptNetworkBuilder = {{
                features = Input {{64}} ; labels = Input {{10}}
                z = Sequential (LinearLayer {{256}} : BatchNormalizationLayer {{}} : ReLU : Dropout :
                                LinearLayer {{10}}) (MeanVarNorm (features))
                ce = CrossEntropyWithSoftmax (labels, z, tag = "criterion")
            }}
            SGD = [ maxEpochs = {epochs} ; epochSize = 4000 ; minibatchSize = 64 ; learningRatesPerSample = 0.001
                    momentumPerMB = 0.9 ; dropoutRate = 0.3 ; ParallelTrain = [ {method} ] ]
        ]"""
    return [*(TWO_RANKS if method else []), sys.executable, "-m", "cntklite", config, *more]


def run(arguments: list[str], status: int = 0) -> str:
    done = subprocess.run(arguments, capture_output=True, text=True, timeout=1800, check=False)
    require(done.returncode == status, f"exit status {done.returncode}:\n{done.stderr[-2000:]}")
    return done.stderr


def require(condition: object, problem: str) -> None:
    if not condition:
        sys.exit(f"FAILED: {problem}")


def require_same_models(first: str, second: str) -> None:
    """Checkpoints hold the time of their writing, and the untrained model a checksum of its path."""
    models = [
        {path.name: path.read_bytes() for path in Path(folder).iterdir() if path.suffix not in (".ckp", ".0")}
        for folder in (first, second)
    ]
    require(models[0] == models[1], f"the files in {first} and {second} differ")


def ranks_of(launcher: int) -> list[int]:
    """They are the children of its proxy."""

    def children(pid: int) -> list[int]:
        return [int(child) for child in Path(f"/proc/{pid}/task/{pid}/children").read_text().split()]

    return [rank for proxy in children(launcher) for rank in children(proxy)]


@contextmanager
def started(arguments: list[str]) -> Iterator["subprocess.Popen[str]"]:
    with subprocess.Popen(arguments, stdout=subprocess.DEVNULL, stderr=subprocess.PIPE, text=True) as process:
        try:
            yield process
        finally:
            process.kill()


def await_lines(process: "subprocess.Popen[str]", text: str, count: int) -> None:
    for _ in range(count):
        require(any(text in line for line in process.stderr or ()), f"the run ended before it logged '{text}'")


def stop_often(stops: int, signals: list[signal.Signals], method: str = "", *, hits_rank: bool = False) -> str:
    """Most stops come within a random step or save. One kill in five comes while the process starts or loads."""
    epochs, start = EPOCHS_PER_STOP * stops + 20, time.perf_counter()
    with started(command("unbroken", epochs, method)) as process:
        await_lines(process, "Starting Epoch", 1)
        start_seconds = time.perf_counter() - start
        process.communicate()
    epoch_seconds, log, half_written = (time.perf_counter() - start - start_seconds) / epochs, "", 0
    for stop in range(stops):
        number = signals[stop % len(signals)]
        with started(command("broken", epochs, method)) as process:
            if number == signal.SIGKILL and not hits_rank and stop % 5 == 0:
                time.sleep(random.uniform(0, start_seconds))
            else:
                await_lines(process, "Finished Epoch" if stop % 2 else "Starting Epoch", random.randint(1, 3))
                time.sleep(random.uniform(0, epoch_seconds) * random.random() ** 2)
            os.kill(random.choice(ranks_of(process.pid)) if hits_rank else process.pid, number)
            log += process.communicate(timeout=60)[1]
        require(not Path("broken/model").exists(), "a stop came too late")
        half_written += any(Path().glob("broken/*.tmp"))
    run(command("broken", epochs, method))
    require_same_models("broken", "unbroken")
    if signals == [signal.SIGKILL]:
        return f"{stops} kills, {half_written} of them within a write: the same bytes"
    require(log.count("Interrupted after") == stops, "not every signal was answered")
    return f"{stops} signals, {log.count('Interrupted after minibatch')} of them within an epoch: the same bytes"


def for_each_method(check: Callable[[str], str]) -> str:
    lines = []
    for name, method in METHODS.items():
        with tempfile.TemporaryDirectory() as folder, chdir(folder):
            lines.append(f"\n  {name}: {check(method)}")
    return "".join(lines)


def full_disk(_: int) -> str:
    run(command("unbroken", 12))
    Path("disk").mkdir()
    run(["mount", "-t", "tmpfs", "-o", "size=64k", "tmpfs", "disk"])
    failures = set()
    try:
        for kilobytes in range(64, 1000, 60):
            run(["mount", "-o", f"remount,size={kilobytes}k", "disk"])
            last_line = run(command("disk", 12), status=1).splitlines()[-1]
            require("No space left on device" in last_line, last_line)
            failures.add(last_line)
        run(["mount", "-o", "remount,size=10m", "disk"])
        run(command("disk", 12))
        require_same_models("disk", "unbroken")
    finally:
        run(["umount", "disk"])
    return f"it ran out of room for {len(failures)} different files: the same bytes"


def namespaces(_: int) -> str:
    def check(method: str) -> str:
        run(command("local", 3, method))
        with two_machines() as link:
            run([*link.launcher, *command("apart", 3, method)[len(TWO_RANKS) :]])
            sent = link.bytes_sent()
        require_same_models("apart", "local")
        require(sent > 500_000, f"only {sent} bytes crossed the link")
        return f"{sent / 1e6:.1f} MB crossed the link each way: the same bytes as on one machine"

    return for_each_method(check)


def memory(method: str = "") -> str:
    """With all that keeps a history switched on."""
    watched = [f"cvReader = {READER}", "metricsFile = metrics", "saveBestModelPerCriterion = true"]
    sizes = []
    with started(command("out", 10_000, method, *watched)) as process:
        for epochs in (10, 190):
            await_lines(process, "[Validate] ce", 2 * epochs)  # the line of the best epoch has it too
            statuses = [Path(f"/proc/{pid}/status") for pid in (ranks_of(process.pid) if method else [process.pid])]
            sizes.append(max(int(re.findall(r"VmRSS:\s*(\d+)", path.read_text())[0]) << 10 for path in statuses))
        process.terminate()
        process.communicate(timeout=60)
    figures = f"{sizes[0] / 1e6:.1f} MB after 10 epochs, {sizes[1] / 1e6:.1f} MB after 200"
    require(sizes[1] - sizes[0] < MAX_GROWTH, figures)
    return figures


CHECKS: dict[str, Callable[[int], str]] = {
    "kill": lambda stops: stop_often(stops, [signal.SIGKILL]),
    "terminate": lambda stops: stop_often(stops, [signal.SIGTERM]),
    "kill-rank": lambda stops: for_each_method(
        lambda method: stop_often(-(-stops // len(METHODS)), [signal.SIGKILL], method, hits_rank=True)
    ),
    "terminate-launcher": lambda stops: for_each_method(
        lambda method: stop_often(max(stops // 12, 2), [signal.SIGTERM, signal.SIGINT], method)
    ),
    "full-disk": full_disk,
    "namespaces": namespaces,
    "memory": lambda _: memory() + for_each_method(memory),
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("checks", nargs="*", metavar="CHECK", help="by default all")
    parser.add_argument("--stops", type=int, default=50)
    arguments = parser.parse_args()
    if unknown := set(arguments.checks) - CHECKS.keys():
        parser.error(f"there is no check {unknown.pop()}")
    for name in arguments.checks or CHECKS:
        with tempfile.TemporaryDirectory() as folder, chdir(folder):
            print(f"{name}: {CHECKS[name](arguments.stops)}", flush=True)


if __name__ == "__main__":
    main()
