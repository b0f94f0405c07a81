"""The peers that evaluate an exported model: peer_serving.py WORKLOAD IDIOM"""

import sys
from collections.abc import Callable
from typing import Any

import numpy as np
import workloads as W


def feed_for(input_names: list[str], data: np.ndarray) -> dict[str, np.ndarray]:
    """A recurrent model's other input is the length of each sequence."""
    return {name: data if name == "x" else np.full(len(data), data.shape[1], np.int64) for name in input_names}


def onnx_runtime(path: str, data: np.ndarray) -> Callable[[], Any]:
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = W.THREADS
    session = onnxruntime.InferenceSession(path, options, ["CPUExecutionProvider"])
    feed = feed_for([value.name for value in session.get_inputs()], data)
    return lambda: session.run(["z"], feed)[0]


def open_vino(path: str, data: np.ndarray) -> Callable[[], Any]:
    import openvino

    core = openvino.Core()
    model = core.read_model(path)
    feed = feed_for([value.any_name for value in model.inputs], data)
    model.reshape({name: list(value.shape) for name, value in feed.items()})
    # Left to itself, OpenVINO computes in bfloat16 where the processor can.
    options = {"INFERENCE_PRECISION_HINT": "f32", "INFERENCE_NUM_THREADS": W.THREADS, "PERFORMANCE_HINT": "LATENCY"}
    request = core.compile_model(model, "CPU", options).create_infer_request()
    return lambda: request.infer(feed, share_inputs=True)[0]


def main(name: str, idiom: str) -> None:
    start = {"session": onnx_runtime, "request": open_vino}[idiom]
    W.measure_serving(start(W.served_model(name, ".onnx"), W.serving_data(name)), name)


if __name__ == "__main__":
    main(*sys.argv[1:])
