# ruff: noqa: UP
"""Prints tests/data/cntk-runs/layers.json: the criteria that CNTK 2.7 reaches on the networks of layers.cntk.

    PYTHON tools/generate/record_cntk_runs.py > tests/data/cntk-runs/layers.json

PYTHON has CNTK 2.7, so this keeps to the syntax of Python 3.6. The `cntklite` command in PATH saves each untrained
network, and CNTK then does all the training, with its own reader and learner.
"""

import json
import subprocess
import tempfile
from pathlib import Path

import cntk
from cntk.io import CTFDeserializer, MinibatchSource, StreamDef, StreamDefs

RUNS = Path(__file__).resolve().parents[2] / "tests" / "data" / "cntk-runs"
EPOCHS, MINIBATCH, RATE, MOMENTUM = 3, 8, 0.1, 0.9  # as in layers.cntk


def untrained_criterion(network: str) -> cntk.Function:
    with tempfile.TemporaryDirectory() as folder:
        arguments = ["configFile=layers.cntk", f"network={network}", "maxEpochs=0", f"modelPath={folder}/model"]
        subprocess.run(["cntklite", *arguments], cwd=RUNS, check=True)
        model = cntk.load_model(f"{folder}/model")
    return cntk.combine([output for output in model.outputs if output.name == "ce"])


def epoch_means(criterion: cntk.Function) -> "list[float]":
    rate = cntk.learning_parameter_schedule_per_sample(RATE)
    learner = cntk.momentum_sgd(criterion.parameters, rate, cntk.momentum_schedule(MOMENTUM, minibatch_size=MINIBATCH))
    trainer = cntk.Trainer(None, (criterion, None), [learner])
    streams = StreamDefs(**{each.name: StreamDef(each.name, each.shape[0]) for each in criterion.arguments})
    means = []
    for _ in range(EPOCHS):
        source = MinibatchSource(CTFDeserializer(str(RUNS / "sequences.ctf"), streams), max_sweeps=1, randomize=False)
        inputs, losses = {each: source.streams[each.name] for each in criterion.arguments}, []
        for minibatch in iter(lambda: source.next_minibatch(MINIBATCH, inputs), {}):  # noqa: B023 (used at once)
            trainer.train_minibatch(minibatch)
            losses.append(trainer.previous_minibatch_loss_average)
        means.append(sum(losses) / len(losses))
    return means


if __name__ == "__main__":
    networks = ("dense", "convolutional", "recurrent")
    print(json.dumps({name: epoch_means(untrained_criterion(name)) for name in networks}, indent=1))
