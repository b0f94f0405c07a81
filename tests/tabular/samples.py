"""Small tables, and quick ways to train on them."""

import csv
import io
from pathlib import Path

import numpy as np

import cntklite
from tests.support import write

MODEL = "t-model/models/model.dnn"
HEADER = ["income", "debt", "colour", "approve"]


def briefly(epochs=3):
    return ["numCPUThreads=1", f"trial=[maxEpochs={epochs}]"]


def loans(count=100):
    """A loan is approved if the income is above the debt. The colour says nothing."""
    random = np.random.default_rng(0)
    incomes, debts = random.integers(1, 100, (2, count)).tolist()
    colours = random.choice(["red", "green", "blue"], count).tolist()
    return [[i, d, c, "yes" if i > d else "no"] for i, d, c in zip(incomes, debts, colours, strict=True)]


def table(rows, separator=",", end="\n", **options):
    text = io.StringIO()
    csv.writer(text, delimiter=separator, lineterminator=end, **options).writerows(rows)
    return text.getvalue()


def init(text, label, *options, name="t.csv"):
    cntklite.run("init", str(write(name, text)), f"--label={label}", *options)


def train(rows, label, *options, epochs=3):
    """Returns the results of the trial, its validation, the final training and the prediction."""
    init(table(rows), label, *options)
    return cntklite.run("configFile=t.cntk", *briefly(epochs))


def read_csv(path):
    with Path(path).open(newline="", encoding="utf-8") as file:
        return list(csv.DictReader(file))


def predict(text, *options, model=MODEL):
    cntklite.run("predict", str(model), str(write("new.csv", text)), "--output", "out.csv", *options)
    return read_csv("out.csv")


def column(rows, name="prediction"):
    return [row[name] for row in rows]
