"""The files of a training run: models, checkpoints and the state of an interrupted epoch."""
