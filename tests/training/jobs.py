"""Small training jobs, and ways to run them in pieces and on several ranks. As a script, it is one of those ranks."""

import json
import os
import signal
import subprocess
import sys
from pathlib import Path
from unittest import mock

import numpy as np

import cntklite
from cntklite.system.interruption import Interrupted
from cntklite.training.trainer import Trainer

MPIEXEC = str(Path(sys.executable).with_name("mpiexec"))
CNTKLITE = [sys.executable, "-m", "cntklite"]

ROWS = 41
X = np.sin(np.arange(ROWS * 3).reshape(ROWS, 3) ** 2).round(2)
Y = (X @ [[1, 0], [-1, 0.5], [0, 2]] + 0.3 * np.cos(np.arange(ROWS * 2).reshape(ROWS, 2) ** 2)).round(2)

LINEAR = "x = Input {3} ; W = Parameter (2, 3, initValue = 0) ; z = W * x"
NOISY = """x = Input {3} ; normalised = BatchNormalizationLayer {disableRegularization = true} (LinearLayer {5} (x))
    z = LinearLayer {2} (Dropout (Tanh (normalised)))
    spread = SumElements (Abs (EpochAccumulator (x)), tag = 'eval')"""
EMBEDDED = "words = SparseInput {7} ; z = LinearLayer {2} (Tanh (EmbeddingLayer {4} (words)))"
RECURRENT = """words = SparseInput {7} ; z = LinearLayer {2} (Dropout (h))
    h = Tanh (EmbeddingLayer {4} (words) + LinearLayer {4} (PastValue (4, h)))"""
RANKED = f"""{LINEAR} ; query = Input {{1}}
    ndcg = NDCG1Eval (Abs (Slice (0, 1, y)), Slice (0, 1, z), query, tag = 'eval')"""
READER = """[ readerType = CNTKTextFormatReader ; file = frames.txt ; input = [ x = [ dim = 3 ; format = dense ]
    y = [ dim = 2 ; format = dense ] ; words = [ dim = 7 ; format = sparse ]
    query = [ dim = 1 ; format = dense ] ] ]"""
IN_ORDER = "reader=[randomize=false]"
VALIDATED = f"cvReader={READER}"
TRUNCATED = "reader=[file=sequences.txt;truncated=true;truncationLength=2]"


def write_data():
    lines = [
        f"|x {a} {b} {c} |y {d} {e} |words {row**2 % 7}:1 |query {int(row**0.55)}\n"
        for row, (a, b, c, d, e) in enumerate(np.hstack([X, Y]))
    ]
    Path("frames.txt").write_text("".join(lines))
    Path("sequences.txt").write_text("".join(f"{int(row**0.55)} {line}" for row, line in enumerate(lines)))


def job(folder, sgd="", network=LINEAR, *more):
    """The arguments of a run that leaves `folder/model`."""
    return [
        f"modelPath = {folder}/model ; precision = double ; deviceId = -1 ; numCPUThreads = 1 ; reader = {READER}",
        f"train = [ SGD = [ maxEpochs = 3 ; minibatchSize = 8 ; learningRatesPerSample = 0.015625 ; {sgd} ]\n"
        f"BrainScriptNetworkBuilder = {{ y = Input {{2}} ; {network} ; sq = SquareError (y, z, tag = 'criterion') }} ]",
        *more,
    ]


def model_bytes(folder):
    return Path(folder, "model").read_bytes()


def weights(folder, name="model"):
    network = cntklite.load_model(Path(folder, name), "cpu")
    return np.concatenate([node.elements for node in network.learnable_parameters("sq")])


def interrupt(arguments, steps, signal_number=signal.SIGTERM, is_signalled=True):
    """Runs a job that gets a signal in its step of this number. Returns how it stopped."""
    step, taken = Trainer.step, []

    def counted_step(trainer, minibatch):
        taken.append(step(trainer, minibatch))
        if is_signalled and len(taken) == steps:
            os.kill(os.getpid(), signal_number)

    with mock.patch.object(Trainer, "step", counted_step):
        try:
            cntklite.run(*arguments)
        except Interrupted as stop:
            return stop
    raise AssertionError("the job ran to its end")


def launch(count, *command, **options):
    arguments = [MPIEXEC, "-n", str(count), *command]
    return subprocess.run(arguments, capture_output=True, text=True, timeout=300, check=False, **options)


def on_ranks(count, jobs):
    """Runs all the jobs in one launch. Each is its arguments, and the steps in which the last rank gets a signal.

    Returns the log, and for each job the figures of its last command.
    """
    Path("jobs.json").write_text(json.dumps(jobs))
    done = launch(count, sys.executable, __file__)
    assert done.returncode == 0, done.stderr
    return done.stderr, json.loads(done.stdout)


def _be_a_rank():
    rank, count, results = int(os.environ["PMI_RANK"]), int(os.environ["PMI_SIZE"]), {}
    for name, (arguments, interruptions) in json.loads(Path("jobs.json").read_text()).items():
        for steps in interruptions:
            interrupt(arguments, steps, is_signalled=rank == count - 1)
        results[name] = cntklite.run(*arguments)[-1].figures
    if rank == 0:
        print(json.dumps(results))


if __name__ == "__main__":
    _be_a_rank()
