"""The training jobs that count.py and compile_kernels.py watch."""

import io
import sys
from contextlib import redirect_stderr
from pathlib import Path

import numpy as np

from cntklite.core.layout import MBLayout
from cntklite.core.minibatch import Minibatch, Stream
from cntklite.training.options import SGDOptions
from cntklite.training.trainer import Trainer

sys.path.insert(0, str(Path(__file__).resolve().parents[1] / "benchmark"))

import peer_cntklite
import workloads

ON_THE_GPU = "deviceId = 0"
UTTERANCES, SHORTEST, LONGEST = 8, 100, 800
FEATURES, CELLS, STATES = 80, 512, 132

SPEECH = f"""
    features = Input {{{FEATURES}}} ; labels = SparseInput {{{STATES}}}
    z = LinearLayer {{{STATES}}} (LayerStack {{3, _ => RecurrentLSTMLayer {{{CELLS}}}}} (features))
"""


def _on_the_gpu(trainer: Trainer) -> Trainer:
    if not trainer.network.backend.gpu:
        sys.exit(f"{trainer.network.backend.notice}\n`make test-gpu` installs what this tool needs.")
    return trainer


def dense(name: str, *config: str) -> tuple[Trainer, Minibatch]:
    with redirect_stderr(io.StringIO()):
        trainer, (minibatch,) = peer_cntklite.start_training(name, 1, ON_THE_GPU, *config)
    return _on_the_gpu(trainer), minibatch


def _trainer(description: str, *config: str) -> Trainer:
    sgd = "SGD = [ maxEpochs = 1 ; modelPath = unsaved ; learningRatesPerSample = 1e-4 ]"
    with redirect_stderr(io.StringIO()):
        job, network = peer_cntklite.build(f"{description}\n{peer_cntklite.CRITERION}", sgd, ON_THE_GPU, *config)
    options = SGDOptions(job.root.section("SGD"))
    trainer = Trainer(network, network["ce"], [], options.rule)
    trainer.start_epoch(0, options.for_epoch(0))
    return _on_the_gpu(trainer)


def _tokens(layout: MBLayout, classes: int) -> Stream:
    return peer_cntklite.one_hot(np.arange(layout.frame_count) % classes, layout, classes)


def speech(*config: str) -> Trainer:
    """Three layers of BrainScript's LSTM."""
    return _trainer(SPEECH, *config)


def utterances(rng: np.random.Generator) -> Minibatch:
    layout = MBLayout(rng.integers(SHORTEST, LONGEST + 1, UTTERANCES).tolist())
    features = Stream(np.ones((layout.frame_count, FEATURES), np.float32), layout)
    return {"features": features, "labels": _tokens(layout, STATES)}


def tagger(*config: str) -> Trainer:
    """The one LSTM of the benchmark's lstm-70 and lstm-1000."""
    return _trainer(peer_cntklite.TAGGER, *config)


def sentences(length: int) -> Minibatch:
    layout = MBLayout([length] * UTTERANCES)
    return {"features": _tokens(layout, workloads.VOCAB), "labels": _tokens(layout, workloads.SLOTS)}
