"""The Eval class, which picks an implementation."""

import os
from collections.abc import Mapping, MutableMapping
from importlib.metadata import entry_points
from typing import Any, Self, cast

from cntklite.core.errors import CntkError, quoted, suggestion
from cntklite.evaluation.evaluator import NativeEval, NodeGroup, Outputs, silent_job

ENTRY_POINTS = "cntklite.evaluators"
_OWN_NAMES = ("cntklite", "cntkeval", "evaldll", "cntk.eval")  # CNTK's library has had the last three


class Eval:
    """Hands every call to the implementation that `evaluator=` names, by default `NativeEval`."""

    NodeGroup = NodeGroup

    def __init__(self, config: str = "") -> None:
        options = silent_job(config).root
        name = options.text("evaluator", "cntklite")
        if name.lower().removesuffix(".dll") in _OWN_NAMES:
            self._evaluator: Any = NativeEval(config)
            return
        registered = entry_points(group=ENTRY_POINTS)
        if name not in registered.names:
            known = ["cntklite", *sorted(registered.names)]
            problem = f"evaluator is {quoted(name)}; expected {' or '.join(known)}.{suggestion(name, known)}"
            raise options.error("evaluator", problem)
        self._evaluator = registered[name].load()(config)

    def LoadModel(self, modelFileName: str | os.PathLike[str]) -> None:
        """Reads a model in CNTK's binary format."""
        self._live().LoadModel(modelFileName)

    def CreateNetwork(self, networkDescription: str) -> None:
        """Takes config text with a builder or a `modelPath`, and perhaps `outputNodeNames`."""
        self._live().CreateNetwork(networkDescription)

    def GetNodeDimensions(self, dimensions: dict[str, int], nodeGroup: str) -> dict[str, int]:
        """Enters the numbers in a sample of each input, of each output, or of each node that is a key already."""
        if nodeGroup not in list(NodeGroup):
            raise CntkError(f"the node group is {quoted(str(nodeGroup))}; expected input, output or specified.")
        if not isinstance(dimensions, MutableMapping):
            raise CntkError("GetNodeDimensions takes a dict to fill.")
        self._live().GetNodeDimensions(dimensions, NodeGroup(nodeGroup))
        return dimensions

    def StartEvaluateMinibatchLoop(self, outputNodeName: str) -> None:
        """Prepares to evaluate this node, so that the first `Evaluate` is quick."""
        self._live().StartEvaluateMinibatchLoop(outputNodeName)

    def Evaluate(self, inputs: Mapping[str, Any], outputs: Outputs | None = None) -> Outputs:
        """Runs the next samples of the sequence, and fills the outputs. A single argument is the outputs."""
        if outputs is None:
            inputs, outputs = {}, cast(Outputs, inputs)
        if not (hasattr(inputs, "items") and isinstance(outputs, MutableMapping)):
            raise CntkError("Evaluate takes a dict of inputs, and a dict of outputs to fill.")
        self._live().Evaluate(inputs, outputs)
        return outputs

    def ResetState(self) -> None:
        """The calling thread's next `Evaluate` starts a new sequence."""
        self._live().ResetState()

    def Destroy(self) -> None:
        """Frees the model. Calling it again does nothing."""
        evaluator, self._evaluator = self._evaluator, None
        if evaluator is not None:
            evaluator.Destroy()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.Destroy()

    def _live(self) -> Any:
        if (evaluator := self._evaluator) is None:
            raise CntkError("this Eval has been destroyed.")
        return evaluator
