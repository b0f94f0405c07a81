"""Converters for the operations that draw random numbers."""

from typing import Any

from cntklite import nodes
from cntklite.formats.protobuf.dictionary import damaged
from cntklite.formats.protobuf.operations.call import Call, Converter
from cntklite.nodes.node import ComputationNode


def _generator(call: Call) -> dict[str, Any]:
    """Format versions before 3 keep it elsewhere, or not at all. It decides no result that could be repeated."""
    return {key: call.attributes.get(key, int, 0) for key in ("rngSeed", "rngOffset")}


def _dropout(call: Call) -> ComputationNode:
    return nodes.Dropout(call.operand, dropoutRate=call.attributes.get("dropoutRate", float), **_generator(call))


def _distribution(call: Call) -> ComputationNode:
    kind = call.attributes.get("randomDistributionType", str)
    numbers = call.attributes.listed("randomDistributionArgs", float)
    if len(numbers) != (expected := 1 if kind == "bernoulli" else 2):
        raise damaged(f"its distribution has {len(numbers)} arguments; expected {expected}")
    location, scale = numbers[0], numbers[-1] - numbers[0] if kind == "uniform" else numbers[-1]
    settings: dict[str, Any] = {"distribution": kind, "location": location, **_generator(call)}
    if kind != "bernoulli":
        settings["scale"] = scale
    if not call.operands(0, 1):
        settings["shape"] = call.shape("newShape")
    return nodes.RandomDistribution(*call.inputs, **settings)


def _sampler(node_class: type[ComputationNode], call: Call) -> ComputationNode:
    count, repeats = call.attributes.get("numSamples", int), call.attributes.get("allowDuplicates", bool)
    return node_class(call.operand, count, allowDuplicates=repeats, **_generator(call))


CONVERTERS: dict[str, Converter] = {
    "Dropout": _dropout,
    "RandomDistribution": _distribution,
    "RandomSample": lambda call: _sampler(nodes.RandomSample, call),
    "RandomSampleInclusionFrequency": lambda call: _sampler(nodes.RandomSampleInclusionFrequency, call),
}
