"""The properties that hold for every registered node."""

import os
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from cntklite import CntkError, MBLayout, Network, nodes
from tests.nodes.cases import OPERATIONS, WITHOUT_GRADIENT, make
from tests.support import FAST_DEVICES, PLAIN, POOLED, assert_close, flat, poison_arenas, tolerance_for

every_node = pytest.mark.parametrize("operation", OPERATIONS)
# The emulator is slow, and these properties launch no kind of kernel that the comparison with the reference does not.
fewer_when_emulated = settings.get_profile("brief") if "CUDA_EMULATOR_COMPILER" in os.environ else settings()


def values_and_gradients(operation, case, network, inputs, **options):
    results = network.evaluate(inputs, "result", **options)
    if operation not in WITHOUT_GRADIENT and case.differentiable:
        gradients = network.gradients("loss", inputs, wanted(case, network), **options)
        results |= {f"gradient of {name}": value for name, value in gradients.items()}
    return results


def wanted(case, network):
    return [name if name in network else "result" for name in case.differentiable]  # a leaf may be the result


def feed(case, network, lengths):
    return {name if name in network else "result": value for name, value in case.data(lengths).items()}


@every_node
@FAST_DEVICES
@pytest.mark.emulated_once
@fewer_when_emulated
@given(data=st.data())
def test_gradient_matches_finite_differences(operation, device, data):
    case, network = make(operation, data, device=device)
    inputs = feed(case, network, case.lengths())
    if operation in WITHOUT_GRADIENT:
        with pytest.raises(CntkError, match=rf"'result' \({operation}\).*no gradient"):
            network.gradients("loss", inputs, wanted(case, network))
        return
    for name, gradient in network.gradients("loss", inputs, wanted(case, network)).items():
        arrays = inputs.get(name) or [network[name].value]
        directions = [1e-6 * case.rng.standard_normal(array.shape) for array in arrays]
        losses = []
        for move in (1, -2, 1):
            for array, direction in zip(arrays, directions, strict=True):
                array += move * direction
            losses.append(network.evaluate(inputs, "loss")["loss"][0])
        assert (losses[0] - losses[1]) / 2 == pytest.approx(flat(gradient) @ flat(directions), rel=1e-4, abs=1e-11)


@every_node
@FAST_DEVICES
@pytest.mark.emulated_once
@fewer_when_emulated
@given(data=st.data(), precision=st.sampled_from(["float", "double"]))
def test_save_then_load_changes_nothing(operation, device, data, precision):
    case, network = make(operation, data, precision, device)
    network.Save("first.dnn")
    loaded = Network.Load("first.dnn", device=device)
    loaded.Save("second.dnn")
    assert Path("first.dnn").read_bytes() == Path("second.dnn").read_bytes()
    assert loaded.precision == precision
    inputs = feed(case, network, case.lengths())
    assert_close(*(values_and_gradients(operation, case, each, inputs) for each in (loaded, network)), 0)


@every_node
@FAST_DEVICES
@pytest.mark.emulated_once
@fewer_when_emulated
@given(data=st.data())
def test_copy_is_equal_and_independent(operation, device, data):
    case, network = make(operation, data, device=device)
    inputs = feed(case, network, case.lengths())
    expected = network.evaluate(inputs)
    copy = network.CopyTo()
    assert not set(copy.nodes) & set(network.nodes)
    assert copy["result"].setting_values == network["result"].setting_values
    for node in network.nodes:
        node.setting_values.clear()
        if hasattr(type(node), "value"):
            node.value = np.nan
    assert_close(copy.evaluate(inputs), expected, 0)


@every_node
@FAST_DEVICES
@pytest.mark.emulated_once
@fewer_when_emulated
@given(data=st.data())
def test_gaps_are_ignored(operation, device, data):
    case, network = make(operation, data, device=device)
    lengths = case.lengths()
    inputs = feed(case, network, lengths)
    slots, used, placed = 3, [0, 0, 0], []
    for length in lengths:
        slot = case.rng.integers(slots)
        begin = used[slot] + case.rng.integers(2)
        used[slot] = begin + length
        placed.append((slot, begin, used[slot]))
    steps = max(used) + 1
    columns = np.concatenate([np.arange(begin, end) * slots + slot for slot, begin, end in placed])
    grids = {name: np.full((slots * steps, *sequences[0].shape[1:]), np.nan) for name, sequences in inputs.items()}
    for name, grid in grids.items():
        grid[columns] = np.concatenate(inputs[name])

    expected = values_and_gradients(operation, case, network, inputs)
    actual = values_and_gradients(operation, case, network, grids, layout=MBLayout.of_slots(slots, steps, placed))
    actual = {name: value[columns] if isinstance(expected[name], list) else value for name, value in actual.items()}
    assert_close(actual, expected, 1e-12)


def compare_over_minibatches(operation, data, precision, backends, tolerance):
    case, network = make(operation, data, precision)
    oracle, *others = (network.CopyTo(device=backend) for backend in (PLAIN, *backends))
    for _ in range(3):
        inputs = feed(case, network, case.lengths())
        expected = values_and_gradients(operation, case, oracle, inputs)
        assert all(np.isfinite(flat(value)).all() for value in expected.values())
        for other in others:
            assert_close(values_and_gradients(operation, case, other, inputs), expected, tolerance)
            poison_arenas(other)


@every_node
@given(data=st.data())
def test_pooled_equals_unpooled(operation, data):
    compare_over_minibatches(operation, data, "double", [POOLED], 1e-14)


@every_node
@given(data=st.data(), precision=st.sampled_from(["float", "double"]))
def test_compiled_equals_reference(operation, backends, data, precision):
    compare_over_minibatches(operation, data, precision, backends, tolerance_for(precision))


def test_every_registered_node_is_public():
    assert set(OPERATIONS) <= set(nodes.__all__)


def test_a_default_is_rounded_as_a_saved_setting_would_be():
    assert nodes.Setting("slope", nodes.settings.FLOAT32, 0.01).default == float(np.float32(0.01))
