"""Networks pickle and deep-copy, and keep their records."""

import copy
import pickle
import sys

import numpy as np
import pytest

from cntklite import Network, nodes
from tests.support import DEVICES, assert_close, build

COPIERS = pytest.mark.parametrize("copier", [copy.deepcopy, lambda x: pickle.loads(pickle.dumps(x))], ids="dp")


@DEVICES
@COPIERS
def test_a_copy_of_a_network_that_has_run_is_equal_and_independent(copier, device):
    description = """x = Input {2, tag = "feature"} ; y = Input {3, tag = "label"} ; W = ParameterTensor {3:4}
        z = Times (W, BatchNormalizationLayer {} (Dropout (RecurrentLSTMLayer {4} (x))), tag = "output")
        errs = ClassificationError (y, z, topN = 2, tag = "evaluation")"""
    network, data = build(description).CopyTo(precision="double", device=device), {"x": np.ones((2, 2))}
    network.records["table"] = {"columns": ["a", "b"]}
    expected = network.evaluate(data)
    twin = copier(network)
    network["W"].value = 0
    network.records["table"]["columns"].clear()
    assert_close(twin.evaluate(data), expected, 0)
    assert (twin.precision, twin["errs"].top_n, twin.records) == ("double", 2, {"table": {"columns": ["a", "b"]}})
    assert (twin.backend.name, twin.backend.instruction_set) == (network.backend.name, network.backend.instruction_set)
    assert [[node.name for node in group] for group in twin.groups.values()] == [["x"], ["y"], [], ["errs"], ["z"]]


@COPIERS
def test_a_loop_deeper_than_pythons_stack_is_copied(copier):
    previous = nodes.PastValue(defaultHiddenActivation=0)
    y = nodes.Plus(nodes.Input(1, name="x"), previous)
    for _ in range(sys.getrecursionlimit()):
        y = nodes.Pass(y)
    previous.attach_inputs(y)
    network = Network(y)
    assert [node.prototype() for node in copier(network).nodes] == [node.prototype() for node in network.nodes]


def test_a_node_that_is_copied_along_belongs_to_the_copy():
    x = nodes.Input(1)
    network, twin_of_x = copy.deepcopy((Network(nodes.Exp(x)), x))
    assert twin_of_x is network[x] is not x


def test_records_are_saved_and_loaded():
    network = Network(nodes.Exp(nodes.Input(1)))
    network.records["mine"] = {"a": [1, "b"]}
    network.CopyTo().save("model.dnn")
    assert Network.Load("model.dnn").records == {"mine": {"a": [1, "b"]}}
