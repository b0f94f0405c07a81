"""Compiles kernels with the real NVRTC, which needs no GPU: the kernel files, every formula, and all that jobs launch.

    python tools/gpu/compile_kernels.py ARCHITECTURE [--cuda 12] [--precision double] [--jobs JOB...]

The jobs run on count.py's driver, so their kernels are those for a card of 132 multiprocessors.
"""

import argparse
import re
import sys
import time
from concurrent.futures import ThreadPoolExecutor

import count_jobs
import numpy as np
from count_driver import CountingDriver, compile_kernel

from cntklite.backends.cuda.compiler import KERNELS, CompileError, Compiler, kernel_file
from cntklite.matrix.instructions import FORMULAS

JOBS = ["mlp", "dnn", "conv", "resnet20", "lstm", "speech", "without-cublas"]
ELF_MACHINE_OF_CUDA = 190


def every_formula() -> str:
    calls = (f"formula_{name}({', '.join(['*x'] * operands)})" for name, operands in FORMULAS.items())
    statements = "".join(f"    *x = {call};\n" for call in calls)
    return f'#include "map.cuh"\nextern "C" __global__ void every_formula(real *x)\n{{\n{statements}}}\n'


def train(job: str, *config: str) -> None:
    if job == "lstm":
        trainer, minibatch = count_jobs.tagger(*config), count_jobs.sentences(20)
    elif job == "speech":
        trainer, minibatch = count_jobs.speech(*config), count_jobs.utterances(np.random.default_rng(0))
    elif job == "without-cublas":
        trainer, minibatch = count_jobs.dense("dnn", "cuBLAS = false", *config)
    else:
        trainer, minibatch = count_jobs.dense(job, *config)
    trainer.step(minibatch)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("architecture", help="such as sm_90")
    parser.add_argument("--cuda", type=int, choices=[12, 13], default=13)
    parser.add_argument("--precision", choices=["float", "double"], default="float")
    parser.add_argument("--jobs", nargs="+", choices=JOBS, default=JOBS)
    options = parser.parse_args()
    driver, compiler = CountingDriver(), Compiler(options.architecture, options.cuda)
    for job in options.jobs:
        train(job, f"precision = {options.precision}")
    launched = {driver.source(work) for work in set(driver.take_work()) if work.kind == "kernel"}
    sources = launched | {every_formula()} | {kernel_file(path.name) for path in KERNELS.glob("*.cu")}

    def compiles(source: str) -> bool:
        try:
            return compile_kernel(compiler, source, options.precision)[18] == ELF_MACHINE_OF_CUDA
        except CompileError as error:
            print(*re.findall(r"__global__ void (.*)", source), error, sep="\n", file=sys.stderr)
            return False

    start = time.process_time()
    with ThreadPoolExecutor(2) as pool:
        compiled = sum(pool.map(compiles, sources))
    seconds = time.process_time() - start
    print(f"NVRTC {compiler.version} compiled {compiled} of {len(sources)} sources in {seconds:.0f} s of CPU time.")
    return int(compiled < len(sources))


if __name__ == "__main__":
    sys.exit(main())
