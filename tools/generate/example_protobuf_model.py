"""Runs under CNTK 2.7's Python 3.6, and trains configs/data/five-digits.model on the digits 0 to 4."""

from pathlib import Path

import cntk
import numpy as np
from cntk import layers

DATA = Path(__file__).resolve().parents[2] / "configs" / "data"
CLASSES = ["zero", "one", "two", "three", "four"]

rows = np.loadtxt(str(DATA / "digits-train.txt"), str)
rows = rows[np.isin(rows[:, 0], CLASSES)]
images, labels = rows[:, 1:].reshape(-1, 1, 8, 8).astype(np.float32), (rows[:, :1] == CLASSES).astype(np.float32)

image, label = cntk.input_variable((1, 8, 8), name="image"), cntk.input_variable(5)
convolve, pool = layers.Convolution2D(3, 8, cntk.relu), layers.MaxPooling((2, 2), 2)
z = layers.Sequential([convolve, pool, layers.Dense(32, cntk.relu), layers.Dense(5)])(image / 16)
learner = cntk.momentum_sgd(z.parameters, cntk.learning_parameter_schedule_per_sample(0.02), 0.9)
loss = cntk.cross_entropy_with_softmax(z, label)
loss.train((images, labels), minibatch_size=32, max_epochs=20, parameter_learners=[learner])
cntk.softmax(z).save(str(DATA / "five-digits.model"))
