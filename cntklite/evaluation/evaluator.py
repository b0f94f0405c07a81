"""cntklite's own implementation of Eval, a thin layer over a Network."""

import math
import os
import threading
import warnings
from collections.abc import Mapping, MutableMapping
from enum import StrEnum
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from cntklite.actions.job import Job
from cntklite.actions.trainings import has_random_weights
from cntklite.builders import find_builder
from cntklite.config.command_line import parse_in_place
from cntklite.core.errors import CntkError, Location, located
from cntklite.core.layout import MBLayout
from cntklite.core.types import Array
from cntklite.evaluation.buffers import as_samples, check_target, filled
from cntklite.network.answers import Results
from cntklite.network.network import Network, model_path
from cntklite.network.plan import CompiledNetwork
from cntklite.nodes.node import ComputationNode
from cntklite.system.files import as_on_disk
from cntklite.system.log import Log

DEFAULT_MINIBATCH_SIZE = 10240

Outputs = MutableMapping[str, Any]
Samples = dict[ComputationNode, Array]
Nodes = tuple[ComputationNode, ...]


class NodeGroup(StrEnum):
    nodeInput = "input"
    nodeOutput = "output"
    nodeSpecified = "specified"


class _SilentLog(Log):
    def line(self, text: str = "") -> None:
        pass

    def warn(self, message: str, location: Location | None = None) -> None:
        warnings.warn(f"{location}: {message}" if location else message, stacklevel=2)


def silent_job(*texts: str) -> Job:
    for text in texts:
        if not isinstance(text, str):
            raise CntkError(f"the config is of type {type(text).__name__}; expected its text.")
    log = _SilentLog()
    return Job(parse_in_place(texts, log), log)


class _Progress(NamedTuple):
    """How far the calls so far have taken a sequence."""

    steps: int = 0
    nodes: Nodes = ()  # the outputs whose state is carried


class _Sequence(threading.local):
    """The sequence that one thread is feeding."""

    progress = _Progress()


class NativeEval:
    def __init__(self, config: str) -> None:
        self._config, self._sequence = config, _Sequence()
        self._network: Network | None = None
        self._minibatch_size = DEFAULT_MINIBATCH_SIZE
        self._has_model_path = silent_job(config).root.has("modelPath")
        self._loading = threading.Lock()

    def LoadModel(self, modelFileName: str | os.PathLike[str]) -> None:
        self._take(silent_job(self._config), model_path(modelFileName))

    def CreateNetwork(self, networkDescription: str) -> None:
        self._take(silent_job(self._config, networkDescription), None)

    def _take(self, job: Job, path: Path | None) -> None:
        options = job.root
        options.ignore("evaluator", "traceLevel", "modelPath")
        minibatch_size = options.integers("minibatchSize", [DEFAULT_MINIBATCH_SIZE], lowest=1)[0]
        network = _network_of(job, path)
        if names := options.texts("outputNodeNames", []):
            with located(options.where("outputNodeNames")):
                network.groups["outputs"] = [network[name] for name in names]
        job.report_unread(misspelt_only=True)
        self._sequence, self._minibatch_size, self._network = _Sequence(), minibatch_size, network

    def GetNodeDimensions(self, dimensions: dict[str, int], nodeGroup: NodeGroup) -> None:
        network = self._loaded() if self._has_model_path else self._network
        if network is None:
            dimensions.update(dict.fromkeys(dimensions, 0))
        elif nodeGroup is NodeGroup.nodeSpecified:
            dimensions.update({name: math.prod(network[name].shape) for name in dimensions})
        else:
            shapes = network.inputs if nodeGroup is NodeGroup.nodeInput else network.outputs
            dimensions.update({name: math.prod(shape) for name, shape in shapes.items()})

    def StartEvaluateMinibatchLoop(self, outputNodeName: str) -> None:
        network = self._loaded()
        network.query([network[outputNodeName]])

    def Evaluate(self, inputs: Mapping[str, Any], outputs: Outputs) -> None:
        network = self._loaded()
        targets = dict(outputs) or dict.fromkeys(network.outputs)
        nodes = tuple(dict.fromkeys(network[name] for name in targets))
        samples = {network[name]: as_samples(network[name], data) for name, data in inputs.items()}
        if network.query(nodes).plan.is_sequential:
            parts, progress = self._continued(network, samples, nodes, targets)
        else:
            parts, progress = self._independent(network, samples, nodes), self._sequence.progress
        results = {name: _joined(parts, network[name]) for name in targets}
        for name, target in targets.items():
            check_target(network[name], target, results[name].size)
        outputs.update(filled(targets, results))
        self._sequence.progress = progress

    def _minibatches(self, samples: Samples, plan: CompiledNetwork) -> list[Samples]:
        """Cuts the samples to `minibatchSize`, unless that could change a result."""
        counts = {len(samples[node]) for node in plan.inputs if node in samples}
        size, count = self._minibatch_size, max(counts, default=0)
        if count <= size or len(counts) > 1 or plan.mixes_samples:
            return [samples]
        return [{node: rows[start : start + size] for node, rows in samples.items()} for start in range(0, count, size)]

    def _independent(self, network: Network, samples: Samples, nodes: Nodes) -> list[Results]:
        plan = network.query(nodes).plan
        if plan.mixes_samples:
            return [_as_one_sequence(network, samples, nodes)]
        return [network.evaluate(minibatch, nodes) for minibatch in self._minibatches(samples, plan)]

    def _continued(
        self, network: Network, samples: Samples, nodes: Nodes, targets: Mapping[str, Any]
    ) -> tuple[list[Results], _Progress]:
        steps, carried = self._sequence.progress
        if steps:
            for node in nodes:
                if node not in carried:
                    raise node.error("the sequence began without this output; call ResetState to add it.")
            nodes = carried
        plan = network.query(nodes).plan
        counts = {len(samples[node]) for node in plan.inputs if node in samples}
        if not plan.can_be_truncated or len(counts) > 1:
            if steps:
                raise CntkError("this network needs a whole sequence in one call; call ResetState before the next.")
            return [_as_one_sequence(network, samples, nodes)], _Progress(1, nodes)
        for name, target in targets.items():  # before the state moves on
            node = network[name]
            check_target(node, target, math.prod(node.shape) * (max(counts, default=1) if node.axis else 1))
        parts = []
        for minibatch in self._minibatches(samples, plan):
            count = max((len(minibatch[node]) for node in plan.inputs if node in minibatch), default=1)
            window = MBLayout.of_window(1, count, [(0, -steps, count + 1)])  # its end is not known, but lies ahead
            parts.append(network.evaluate(minibatch, nodes, layout=window))
            steps += count
        return parts, _Progress(steps, nodes)

    def ResetState(self) -> None:
        self._sequence.progress = _Progress()

    def Destroy(self) -> None:
        self._network, self._sequence = None, _Sequence()

    def _loaded(self) -> Network:
        """The network. A `modelPath` in the config is loaded on first use, unless another network was asked for."""
        if self._network is None and self._has_model_path:
            with self._loading:
                if self._network is None:
                    self.CreateNetwork("")
        if (network := self._network) is None:
            raise CntkError("there is no network yet; call LoadModel or CreateNetwork first.")
        return network


def _network_of(job: Job, path: Path | None) -> Network:
    """The model at `path`, or else the config's. A builder's random weights never stand in for a `modelPath`."""
    options = job.root
    if not path and (find_builder(options) or not options.has("modelPath")):
        built = job.build(options)
        if not (options.has("modelPath") and has_random_weights(built)):
            return built
    precision = job.precision if options.has("precision") else None
    named_at = None if path else options.where("modelPath")
    path = path or as_on_disk(options.path("modelPath"))
    return Network.Load(path, precision=precision, device=job.backend(options), named_at=named_at)


def _as_one_sequence(network: Network, samples: Samples, nodes: Nodes) -> Results:
    return network.evaluate({node: [rows] for node, rows in samples.items()}, nodes)


def _joined(parts: list[Results], node: ComputationNode) -> Array:
    """A node's values in all the minibatches, end to end. One that depends on no data is given once."""
    if len(parts) == 1 or node.axis is None:
        return np.ravel(parts[0][node.name])
    return np.concatenate([np.ravel(part[node.name]) for part in parts])
