#!/usr/bin/env python3
"""Looks for cliffs: trains networks of odd shapes in cntklite and PyTorch by turns, and prints the ratio of speeds."""

import argparse
import json
import math
import os
import re
import signal
import statistics
import subprocess
import sys
from pathlib import Path

from run import HERE, thread_environment
from sweep_cases import MAX_FLOPS, cases

LOWEST_RATIO = 0.9


class Server:
    """A contender's process. It is suspended between requests, so that its idle threads cannot spin."""

    def __init__(self, python: str | Path, name: str, threads: int) -> None:
        environment = os.environ | thread_environment(name, threads)
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
        self.process = subprocess.Popen([python, HERE / f"sweep_{name}.py"], env=environment, **pipes)

    def ask(self, request: object) -> float:
        self.process.send_signal(signal.SIGCONT)
        print(json.dumps(request), file=self.process.stdin, flush=True)
        answer = float(self.process.stdout.readline())
        self.process.send_signal(signal.SIGSTOP)
        return answer


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--env", required=True, type=Path, help="the DIR given to setup.sh")
    parser.add_argument("--only", default="", help="a regular expression that selects cases by their description")
    parser.add_argument("--turns", type=int, default=3, help="of 0.05 s for each contender; the median is reported")
    parser.add_argument("--threads", type=int, default=2)
    args = parser.parse_args()
    ours = Server(sys.executable, "cntklite", args.threads)
    theirs = Server(args.env / "torch-python", "torch", args.threads)
    ratios = {}
    try:
        for case in cases():
            if case.flops > MAX_FLOPS or not re.search(args.only, str(case)):
                continue
            losses = ours.ask(case), theirs.ask(case)
            if not math.isclose(*losses, rel_tol=1e-4):
                sys.exit(f"{case}: the losses {losses} differ, so the work does")
            turns = [(ours.ask(0.05), theirs.ask(0.05)) for _ in range(args.turns)]
            rate, rival = map(statistics.median, zip(*turns, strict=True))
            ratios[case] = rate / rival
            print(f"{ratios[case]:6.2f}  {1e3 / rate:9.3f} ms  {case}", flush=True)
    finally:
        ours.process.kill()
        theirs.process.kill()
    slowest = min(ratios, key=ratios.get)
    print(
        f"{len(ratios)} cases. Median {statistics.median(ratios.values()):.2f}; lowest {ratios[slowest]:.2f}, {slowest}"
    )
    return int(ratios[slowest] < LOWEST_RATIO)


if __name__ == "__main__":
    sys.exit(main())
