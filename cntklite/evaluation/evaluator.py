"""cntklite's own implementation of Eval, a thin layer over a Network."""

import math
import os
import threading
import warnings
from collections.abc import Mapping, MutableMapping, MutableSequence
from enum import StrEnum
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from cntklite.actions.job import Job
from cntklite.builders import find_builder
from cntklite.config.command_line import parse_in_place
from cntklite.core.errors import CntkError, Location, located
from cntklite.core.layout import MBLayout
from cntklite.core.types import Array
from cntklite.network.arrays import numbers
from cntklite.network.network import Network, Results
from cntklite.nodes.node import ComputationNode
from cntklite.system.log import Log

Outputs = MutableMapping[str, Any]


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
    log = _SilentLog()
    return Job(parse_in_place(texts, log), log)


class _Progress(NamedTuple):
    steps: int = 0
    nodes: tuple[ComputationNode, ...] = ()  # the outputs whose state is carried


class _Sequence(threading.local):
    """Each thread has its own."""

    progress = _Progress()


class NativeEval:
    def __init__(self, config: str) -> None:
        self._config, self._sequence = config, _Sequence()
        self._network: Network | None = None

    def LoadModel(self, modelFileName: str | os.PathLike[str]) -> None:
        self._take(silent_job(self._config), Path(modelFileName))

    def CreateNetwork(self, networkDescription: str) -> None:
        self._take(silent_job(self._config, networkDescription), None)

    def _take(self, job: Job, path: Path | None) -> None:
        options = job.root
        options.ignore("evaluator", "minibatchSize", "traceLevel", "modelPath")
        if path or (options.has("modelPath") and not find_builder(options)):
            precision = job.precision if options.has("precision") else None
            named_at = None if path else options.where("modelPath")
            path = path or options.path("modelPath")
            network = Network.Load(path, precision=precision, device=job.backend(options), named_at=named_at)
        else:
            network = job.build(options)
        if names := options.texts("outputNodeNames", []):
            with located(options.where("outputNodeNames")):
                network.groups["outputs"] = [network[name] for name in names]
        job.report_unread(misspelt_only=True)
        self._network, self._sequence = network, _Sequence()

    def GetNodeDimensions(self, dimensions: dict[str, int], nodeGroup: NodeGroup) -> None:
        network = self._network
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
        samples = {network[name]: _samples(network[name], data) for name, data in inputs.items()}
        if network.query(nodes).plan.is_sequential:
            results, progress = self._continued(network, samples, nodes, targets)
        else:
            results, progress = network.evaluate(samples, nodes), self._sequence.progress
        outputs.update(_filled(targets, {name: results[network[name].name] for name in targets}))
        self._sequence.progress = progress

    def _continued(
        self,
        network: Network,
        samples: dict[ComputationNode, Array],
        nodes: tuple[ComputationNode, ...],
        targets: Mapping[str, Any],
    ) -> tuple[Results, _Progress]:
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
            return network.evaluate({node: [rows] for node, rows in samples.items()}, nodes), _Progress(1, nodes)
        count = max(counts, default=1)
        sizes = {name: math.prod(network[name].shape) * (count if network[name].axis else 1) for name in targets}
        _check_targets(targets, sizes)  # before the state moves on
        window = MBLayout.of_window(1, count, [(0, -steps, count + 1)])  # its end is not known, but lies ahead
        return network.evaluate(samples, nodes, layout=window), _Progress(steps + count, nodes)

    def ResetState(self) -> None:
        self._sequence.progress = _Progress()

    def Destroy(self) -> None:
        self._network, self._sequence = None, _Sequence()

    def _loaded(self) -> Network:
        if (network := self._network) is None:
            raise CntkError("there is no network yet; call LoadModel or CreateNetwork first.")
        return network


def _samples(node: ComputationNode, data: Any) -> Array:
    width = math.prod(node.shape)
    flat = numbers(node, data, None if getattr(data, "dtype", None) == np.float32 else np.dtype(np.float64))
    if not flat.size or flat.size % width:
        raise node.error(f"the data has {flat.size} numbers; expected {width} for each of one or more samples.")
    return flat.reshape(-1, *node.shape[::-1])


def _check_targets(targets: Mapping[str, Any], sizes: Mapping[str, int]) -> None:
    for name, target in targets.items():
        if not isinstance(target, np.ndarray):
            if target is not None and not isinstance(target, MutableSequence):
                raise CntkError(f"the output '{name}' is a {type(target).__name__}; expected an array, a list or None.")
        elif target.dtype.kind != "f" or not target.flags.writeable:
            raise CntkError(f"the output '{name}' must be a writeable array of floating-point numbers.")
        elif target.size != sizes[name]:
            raise CntkError(f"the output '{name}' has room for {target.size} numbers; expected {sizes[name]}.")


def _filled(targets: Mapping[str, Any], results: Mapping[str, Array | list[Array]]) -> dict[str, Any]:
    """An array is overwritten, a list takes the result's length, and None gives way to a new array."""
    flat = {name: np.ravel(result) for name, result in results.items()}
    _check_targets(targets, {name: values.size for name, values in flat.items()})
    for name, target in targets.items():
        if isinstance(target, np.ndarray):
            target[...] = flat[name].reshape(target.shape)
        elif target is not None:
            del target[:]
            target.extend(flat[name].tolist())
    return {name: flat[name] if target is None else target for name, target in targets.items()}
