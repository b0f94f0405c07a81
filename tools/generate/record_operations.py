"""Records CNTK 2.7's values and gradients of the operations that came with its Python API.

    CNTK_PYTHON tools/generate/record_operations.py tests/data/operations.json

It needs CNTK 2.7, and so Python 3.6. tests/nodes/test_operations.py has the same expressions in BrainScript.
"""

import json
import sys
from pathlib import Path
from typing import Any, Callable  # noqa: UP035 (Python 3.6)

import cntk as C
import numpy as np

S = C.sequence
SEED = 5
CLASS_WEIGHTS = [1.0, 8, 0, 3, 2, 5]

# Each takes x, sequences of samples; b, one sample for each sequence; n, indices; and w, a parameter.
EXPRESSIONS = {
    "tan": lambda x, b, n, w: C.sin(x) / C.cos(x),  # the gradient of C.tan is wrong: it takes the cosine of the result
    "atan": lambda x, b, n, w: C.atan(3 * x),
    "straight_through": lambda x, b, n, w: C.straight_through_impl(2 * x),
    "ones_like": lambda x, b, n, w: C.ones_like(x) * x,
    "eye_like": lambda x, b, n, w: C.eye_like(w, False) * w,
    "eye_like_samples": lambda x, b, n, w: C.eye_like(C.reshape(b, -1), False) * C.reshape(b, -1),
    "squeeze": lambda x, b, n, w: C.squeeze(C.reshape(x, (1, 2, 1, 3))) * C.constant([1.0, 2, 3]),
    "pad": lambda x, b, n, w: C.pad(x, [(1, 0), (2, 1)], constant_value=0.5),
    "reflect": lambda x, b, n, w: C.pad(x, [(1, 1), (2, 1)], mode=C.ops.REFLECT_PAD),
    "symmetric": lambda x, b, n, w: C.pad(x, [(0, 2), (3, 1)], mode=C.ops.SYMMETRIC_PAD),
    "gather": lambda x, b, n, w: C.gather(w, n),
    "top_values": lambda x, b, n, w: C.combine([C.top_k(b, 2).outputs[0]]),
    "top_indices": lambda x, b, n, w: C.combine([C.top_k(b, 2).outputs[1]]),
    "top_of_columns": lambda x, b, n, w: C.combine([C.top_k(w, 3, axis=0).outputs[0]]),
    "assign": lambda x, b, n, w: C.assign(C.constant(0, w.shape), 2 * w),
    "sequence_sum": lambda x, b, n, w: S.reduce_sum(x),
    "sequence_max": lambda x, b, n, w: S.reduce_max(x),
    "unpack": lambda x, b, n, w: S.unpack(x, -1, no_mask_output=True),
    "mask": lambda x, b, n, w: C.combine([S.unpack(x, 0).outputs[1]]),
    "to_sequence": lambda x, b, n, w: C.to_sequence(b),
    "to_sequence_of_lengths": lambda x, b, n, w: C.to_sequence(b, C.reshape(C.greater(n[0], 1) + 1, ())),
    "softmax_in_time": lambda x, b, n, w: C.to_sequence_like(C.softmax(S.unpack(x, -1e9, True), axis=0), x),
    "unpack_batch": lambda x, b, n, w: C.unpack_batch(b),
    "to_batch": lambda x, b, n, w: C.to_batch(w),
    "uniform": lambda x, b, n, w: C.random.uniform((2, 3), low=1, high=3, seed=SEED),
    "gumbel": lambda x, b, n, w: C.random.gumbel((2, 3), loc=1, scale=2, seed=SEED),
    "bernoulli": lambda x, b, n, w: C.random.bernoulli((12,), mean=0.3, seed=SEED),
    "sample": lambda x, b, n, w: C.times(C.random_sample(C.constant(CLASS_WEIGHTS), 7, True, SEED), np.eye(6)),
    "distinct": lambda x, b, n, w: C.times(C.random_sample(C.constant(CLASS_WEIGHTS), 4, False, SEED), np.eye(6)),
    "frequency": lambda x, b, n, w: C.random_sample_inclusion_frequency(C.constant(CLASS_WEIGHTS), 7, True, SEED),
    "inclusion": lambda x, b, n, w: C.random_sample_inclusion_frequency(C.constant(CLASS_WEIGHTS), 4, False, SEED),
}


def flat(value: Any) -> list:
    parts = value if isinstance(value, list) else [value]
    return [float(f"{number:.7g}") for part in parts for number in np.ravel(part)]


def record(expression: Callable, data: dict) -> dict:
    """The gradients are those of the sum of the squares of the result."""
    leaves = {
        "x": S.input_variable((2, 3), needs_gradient=True),
        "b": C.input_variable((2, 3), needs_gradient=True),
        "n": C.input_variable(2),
        "w": C.parameter(init=data["w"]),
    }
    result = expression(**leaves)
    feed = {leaf: data[name] for name, leaf in leaves.items() if leaf in result.arguments}
    found = {"y": flat(result.eval(feed))}
    wanted = {name: leaf for name, leaf in leaves.items() if leaf.needs_gradient and leaf in result.inputs}
    for name, leaf in wanted.items() if result.output.needs_gradient else []:
        found[name] = flat(C.square(result).grad(feed, [leaf]))
    return found


def main() -> None:
    rng = np.random.RandomState(0)

    def draw(*shape: int) -> np.ndarray:
        return rng.uniform(-1, 1, shape).round(3).astype(np.float32)

    data = {"x": [draw(length, 2, 3) for length in (2, 4, 1)], "b": draw(3, 2, 3), "w": draw(4, 3)}
    data["n"] = np.array([[3, 0], [1, 1], [2, 3]], np.float32)
    lines = [json.dumps(name) + ": " + json.dumps(record(EXPRESSIONS[name], data)) for name in sorted(EXPRESSIONS)]
    lines.append('"data": ' + json.dumps({name: flat(value) for name, value in data.items()}))
    Path(sys.argv[1]).write_text("{\n" + ",\n".join(lines) + "\n}\n")


if __name__ == "__main__":
    main()
