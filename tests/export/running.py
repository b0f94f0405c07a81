"""Checks an exported model, and runs it in ONNX Runtime on what `evaluate` takes."""

import numpy as np
import onnx
import onnxruntime


def session_for(model):
    onnx.checker.check_model(model, full_check=True)
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    return onnxruntime.InferenceSession(model.SerializeToString(), options)


def padded(sequences):
    """The padding is NaN, so that any use of it shows."""
    batch = np.full((len(sequences), max(map(len, sequences)), *sequences[0].shape[1:]), np.nan)
    for row, sequence in zip(batch, sequences, strict=True):
        row[: len(sequence)] = sequence
    return batch


def run(session, inputs):
    """The inputs are lists of sequences. If the graph has lengths, so are the results that have a time axis."""
    feed, types = {}, {"tensor(float)": np.float32, "tensor(double)": np.float64, "tensor(int64)": np.int64}
    for port in session.get_inputs():
        if port.name not in inputs:
            data = [len(sequence) for sequence in inputs[port.name.removesuffix("_lengths")]]
        else:
            data = padded(inputs[port.name]) if has_time(port) else np.concatenate(inputs[port.name])
        feed[port.name] = np.asarray(data, types[port.type])
    ports = session.get_outputs()
    results = {port.name: value for port, value in zip(ports, session.run(None, feed), strict=True)}
    given = next((value for name, value in feed.items() if name not in inputs), None)
    for port in ports:
        if has_time(port) and given is not None:
            pairs = list(zip(results[port.name], results.pop(f"{port.name}_lengths", given), strict=True))
            assert port.name in inputs or not any(row[length:].any() for row, length in pairs), "padding is zeros"
            results[port.name] = [row[:length] for row, length in pairs]
    return results


def has_time(port):
    return len(port.shape) > 1 and str(port.shape[1]).startswith("time")
