"""Checks an exported model, and runs it in ONNX Runtime on what `evaluate` takes."""

from collections import Counter

import numpy as np
import onnx
import onnxruntime

from cntklite.nodes.parameters import LearnableParameter

LENGTHS = (4, 1, 6, 2)


def operators(model):
    return Counter(node.op_type for node in model.graph.node)


def random_inputs(network, lengths=LENGTHS):
    rng = np.random.default_rng(0)
    return {name: [rng.normal(size=(n, *shape)) for n in lengths] for name, shape in network.inputs.items()}


def with_random_weights(network):
    """Biases, stabilizers and initial states start as zeros and ones, which would hide a wrong translation."""
    rng = np.random.default_rng(1)
    for node in network.nodes:
        if isinstance(node, LearnableParameter) and node.learning_rate_multiplier:
            node.value = rng.uniform(-0.9, 0.9, node.value.shape)
    return network


def session_for(model):
    onnx.checker.check_model(model, full_check=True)
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    options.log_severity_level = 4
    return onnxruntime.InferenceSession(model.SerializeToString(), options)


def padded(sequences):
    """The padding is NaN, so that any use of it shows."""
    batch = np.full((len(sequences), max(map(len, sequences)), *sequences[0].shape[1:]), np.nan)
    for row, sequence in zip(batch, sequences, strict=True):
        row[: len(sequence)] = sequence
    return batch


def run(session, inputs):
    """The inputs are lists of sequences. So are the results that have a time axis, where their lengths are known."""
    feed, types = {}, {"tensor(float)": np.float32, "tensor(double)": np.float64, "tensor(int64)": np.int64}
    lengths = {}  # by the name of the time axis
    for port in session.get_inputs():
        if port.name not in inputs:
            data = [len(sequence) for sequence in inputs[port.name.removesuffix("_lengths")]]
        elif has_time(port):
            data, lengths[port.shape[1]] = padded(inputs[port.name]), [*map(len, inputs[port.name])]
        else:
            data = np.concatenate(inputs[port.name])
        feed[port.name] = np.asarray(data, types[port.type])
    ports = session.get_outputs()
    results = {port.name: value for port, value in zip(ports, session.run(None, feed), strict=True)}
    for port in filter(has_time, ports):
        known = results.pop(f"{port.name}_lengths", lengths.get(port.shape[1]))
        if known is not None:
            pairs = list(zip(results[port.name], known, strict=True))
            assert port.name in inputs or not any(row[length:].any() for row, length in pairs), "padding is zeros"
            results[port.name] = [row[:length] for row, length in pairs]
    return results


def has_time(port):
    return len(port.shape) > 1 and str(port.shape[1]).startswith("time")
