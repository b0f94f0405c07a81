"""Runs under CNTK 2.7's Python 3.6: evaluate_in_cntk.py MODEL ...

For NAME.dnn it reads lists of sequences from NAME.inputs.json, and writes flat lists to NAME.json, both by node name.
NAME.log gets the shapes that CNTK's validation finds, and any error. check_with_cntk.py calls this.
"""

import json
import multiprocessing
import os
import sys
from pathlib import Path

import cntk
import numpy as np


def evaluate(path: Path) -> None:
    os.dup2(os.open(str(path.with_suffix(".log")), os.O_WRONLY | os.O_CREAT | os.O_TRUNC, 0o644), sys.stderr.fileno())
    cntk.cntk_py.set_computation_network_trace_level(1)
    model, given = cntk.load_model(str(path)), json.loads(path.with_suffix(".inputs.json").read_text())
    cntk.cntk_py.set_computation_network_trace_level(0)
    feed = {}
    for variable in model.arguments:
        sequences = [np.array(sequence, variable.dtype) for sequence in given[variable.name]]
        feed[variable] = cntk.Value.create(variable, sequences) if variable.is_sparse else sequences
    values = model.forward(feed, model.outputs)[1]
    parts = {output.name: value if isinstance(value, list) else [value] for output, value in values.items()}
    flat = {name: np.concatenate([np.ravel(part) for part in value]).tolist() for name, value in parts.items()}
    path.with_suffix(".json").write_text(json.dumps(flat))


if __name__ == "__main__":
    for model in sys.argv[1:]:
        process = multiprocessing.Process(target=evaluate, args=[Path(model)])  # some models crash CNTK
        process.start()
        process.join()
