"""PyTorch's side of benchmark.py."""

from collections.abc import Callable

import torch
import workloads
from peer_torch import network
from torch.nn.utils.rnn import pad_sequence

PADDING = -1  # the label of a place after the end of a sentence
_CUDNN = torch.backends.cudnn
# The options of cuDNN. Matrix products outside it never use TF32 by default.
SETTINGS = {
    "defaults": {"enabled": _CUDNN.enabled, "benchmark": _CUDNN.benchmark, "allow_tf32": _CUDNN.allow_tf32},
    "no TF32": {"enabled": True, "benchmark": True, "allow_tf32": False},
    "no cuDNN": {"enabled": False, "benchmark": False, "allow_tf32": False},
}

Minibatch = tuple[torch.Tensor, torch.Tensor]


def minibatches_of(name: str) -> list[Minibatch]:
    if name in workloads.DENSE:
        return list(zip(*map(torch.from_numpy, workloads.dense_data(name)), strict=True))
    minibatches = []
    for sentences in workloads.atis_minibatches(name):
        words, slots = ([torch.tensor(ids) for ids in column] for column in zip(*sentences, strict=True))
        minibatches.append((pad_sequence(words), pad_sequence(slots, padding_value=PADDING).flatten()))
    return minibatches


class Training:
    """A workload in PyTorch. Sentences are padded, and with `graphs` each shape of minibatch gets a graph."""

    def __init__(self, name: str, setting: str, *, graphs: bool, device: str = "cuda") -> None:
        for option, value in SETTINGS[setting].items():
            setattr(_CUDNN, option, value)
        self._is_tagger = name in workloads.LSTM_TOKENS
        self._model, self._total = network(name).to(device), torch.zeros((), device=device)
        self._parameters = [parameter for parameter in self._model.parameters() if parameter.requires_grad]
        rate = workloads.LSTM_RATE if self._is_tagger else workloads.DENSE[name][4]
        self._optimizer = torch.optim.SGD(self._parameters, rate, workloads.MOMENTUM, fused=True)
        self._minibatches = minibatches_of(name)
        if device == "cuda":
            self._minibatches = [(features.pin_memory(), labels.pin_memory()) for features, labels in self._minibatches]
        self.sizes = [int((labels != PADDING).sum()) for _, labels in self._minibatches]
        self._on_device = {
            features.shape: (features.to(device, copy=True), labels.to(device, copy=True))
            for features, labels in self._minibatches
        }
        self._replays = self._capture() if graphs else {}

    def _train(self, features: torch.Tensor, labels: torch.Tensor) -> None:
        model = self._model
        self._optimizer.zero_grad()
        scores = model.out(model.lstm(model.embed(features))[0]).flatten(0, 1) if self._is_tagger else model(features)
        loss = torch.nn.functional.cross_entropy(scores, labels, ignore_index=PADDING, reduction="sum")
        loss.backward()
        self._optimizer.step()
        self._total.add_(loss.detach())

    def _capture(self) -> dict[torch.Size, Callable[[], None]]:
        initial = [parameter.detach().clone() for parameter in self._parameters]
        side_stream, replays = torch.cuda.Stream(), {}
        for shape, minibatch in self._on_device.items():
            side_stream.wait_stream(torch.cuda.current_stream())
            with torch.cuda.stream(side_stream):  # PyTorch must have run a few steps, off the default stream
                for _ in range(3):
                    self._train(*minibatch)
            torch.cuda.synchronize()
            self._optimizer.zero_grad()
            graph = torch.cuda.CUDAGraph()
            with torch.cuda.graph(graph):
                self._train(*minibatch)
            replays[shape] = graph.replay
        with torch.no_grad():  # those steps are undone, so that the losses can be compared
            for parameter, value in zip(self._parameters, initial, strict=True):
                parameter.copy_(value)
                self._optimizer.state[parameter]["momentum_buffer"].zero_()
            self._total.zero_()
        return replays

    def step(self, index: int) -> None:
        shape = self._minibatches[index][0].shape
        for target, source in zip(self._on_device[shape], self._minibatches[index], strict=True):
            target.copy_(source, non_blocking=True)
        if self._replays:
            self._replays[shape]()
        else:
            self._train(*self._on_device[shape])

    def total_loss(self) -> float:
        return self._total.item()
