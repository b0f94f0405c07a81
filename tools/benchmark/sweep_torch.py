"""PyTorch's side of sweep.py."""

from collections.abc import Callable
from functools import partial

import torch
import workloads
from sweep_cases import RATE, Case, serve
from torch import optim
from torch.nn import functional

OPTIMIZERS = {
    "sgd": partial(optim.SGD, fused=True),
    "momentum": partial(optim.SGD, momentum=0.9, fused=True),
    "nesterov": partial(optim.SGD, momentum=0.9, nesterov=True, fused=True),
    "adagrad": partial(optim.Adagrad, fused=True),
    "rmsprop": partial(optim.RMSprop, foreach=True),
    "adam": partial(optim.Adam, fused=True),
}


def prepare(case: Case) -> Callable[[], float]:
    def tensor(array: object) -> torch.Tensor:
        made = torch.from_numpy(array)
        is_faster_channels_last = made.ndim == 4 and made.dtype == torch.float32
        return made.to(memory_format=torch.channels_last) if is_faster_channels_last else made

    arrays, features, ids = case.data()
    features, ids, weights = tensor(features), tensor(ids), [tensor(array).requires_grad_() for array in arrays]
    biases = [torch.zeros(len(weight), dtype=weight.dtype, requires_grad=True) for weight in weights]
    optimizer = OPTIMIZERS[case.learner](weights + biases, RATE)

    def step() -> float:
        optimizer.zero_grad()
        x = features
        for weight, bias, stride in zip(weights, biases, case.strides, strict=False):
            x = functional.conv2d(x, weight, bias, stride) if case.kernel else functional.linear(x, weight, bias)
            x = x.tanh_()
        scores = functional.linear(x.mean((2, 3)) if case.kernel else x, weights[-1], biases[-1])
        loss = functional.cross_entropy(scores, ids, reduction="sum")
        loss.backward()
        optimizer.step()
        return loss.item() / case.minibatch

    return step


if __name__ == "__main__":
    torch.set_flush_denormal(True)
    torch.set_num_threads(workloads.THREADS)
    serve(prepare)
