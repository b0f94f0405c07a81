import math

import numpy as np
import pytest

from cntklite import MBLayout, Network, nodes
from cntklite.config.section import Section
from cntklite.config.source import SourceText
from cntklite.core.minibatch import Stream
from cntklite.matrix.passes.fusion import fuse
from cntklite.matrix.passes.schedule import hoist_updates, schedule
from cntklite.network.recording import Recording
from cntklite.training.learners.learner import Learner
from cntklite.training.learners.rules import RULES
from cntklite.training.options import EpochSettings, SGDOptions
from cntklite.training.trainer import Trainer
from tests.support import DEVICES, FAST_DEVICES, shared_json, tensor

GOLDENS = [case for case in shared_json("golden/learners.json", {"cases": []})["cases"] if "classic" not in case["id"]]
CONFIG_KEYS = {
    "l1_regularization_weight": "L1RegWeight",
    "l2_regularization_weight": "L2RegWeight",
    "gradient_clipping_threshold_per_sample": "clippingThresholdPerSample",
    "gradient_clipping_with_truncation": "gradientClippingWithTruncation",
    "need_ave_multiplier": "normWithAveMultiplier",
    "variance_time_constant": "varianceTimeConstant",
    "epsilon": "adamEpsilon",
    "gamma": "rms_gamma",
    **{name: f"rms_wgt_{name}" for name in ("inc", "dec", "max", "min")},
}


def rule_of(options):
    text = f"modelPath = m ; maxEpochs = 1 ; learningRatesPerMB = 1 ; {options}"
    return SGDOptions(Section(SourceText.of_string(text, "test"))).rule


@DEVICES
@pytest.mark.parametrize("case", GOLDENS, ids=lambda case: case["id"])
def test_weights_follow_real_cntks(case, device):
    given, learner = case["options"], case["learner"]
    options = [f"{CONFIG_KEYS[key]} = {value}" for key, value in given.items() if key in CONFIG_KEYS]
    kind = {"sgd": "momentumPerMB = 0", "momentum_sgd": "", "nesterov": "useNAG"}.get(learner)
    rule = rule_of(";".join([*options, f"gradUpdateType = {learner}" if kind is None else kind]))
    weights, x = nodes.Parameter(value=tensor(case["weights"]).ravel()), nodes.Input(6, name="x")
    loss = nodes.SumElements(nodes.ElementTimes(weights, x))
    trainer = Trainer(Network(loss, precision="double", device=device), loss, [], rule)
    for step, expected in zip(case["steps"], case["result"]["weights_after_step"], strict=True):
        count, time_constant = step["samples"], given.get("momentum_time_constant")
        momentum = (
            math.exp(-1 / time_constant) if time_constant else given.get("momentum_per_minibatch", 0) ** (1 / count)
        )
        trainer.start_epoch(0, EpochSettings(count, step["learning_rate_per_sample"], momentum, 0))
        rows = np.zeros((count, 6))
        rows[0] = tensor(step["summed_gradient"]).ravel()
        trainer.step({"x": Stream(rows, MBLayout.of_samples(count))})
        np.testing.assert_allclose(weights.value, tensor(expected).ravel(), rtol=1e-7, atol=1e-9)


def embedding_after(columns, options, *, sparse=True, device="cpu", momenta=(0.5,), rows=2):
    """Each step is an epoch of one sample, whose gradient is 1, 2, ... in its column."""
    weights = nodes.Parameter(value=np.ones((4, rows)))
    x = (nodes.SparseInput if sparse else nodes.Input)(4, name="x")
    loss = nodes.SumElements(nodes.ElementTimes(nodes.Times(weights, x), nodes.Constant(np.arange(rows) + 1)))
    trainer = Trainer(Network(loss, precision="double", device=device), loss, [], rule_of(options))
    for epoch, column in enumerate(columns):
        trainer.start_epoch(epoch, EpochSettings(1, 0.1, momenta[min(epoch, len(momenta) - 1)], 0))
        trainer.step({"x": Stream(np.eye(4)[[column]], MBLayout.of_samples(1))})
    return weights.value, trainer.learner.moves_only_touched_columns(weights)


@DEVICES
def test_adagrad_averages_its_factors_over_the_touched_columns_only(device):
    weights, _ = embedding_after([1], "gradUpdateType = AdaGrad", device=device)
    np.testing.assert_allclose(weights, 1 - np.outer([0, 1, 0, 0], [0.1 / 0.75] * 2))


@pytest.mark.parametrize(
    "options",
    [f"gradUpdateType = {kind}" for kind in ("RmsProp", "FSAdaGrad", "Adam")]
    + ["L2RegWeight = 0.3", "L2RegWeight = 0.3 ; useAdagrad", "useAdagrad ; normWithAveMultiplier = false"],
)
def test_these_treat_a_sparse_gradient_as_a_dense_one(options):
    sparse, dense = (embedding_after([0, 1, 1, 0, 2], options, sparse=kind)[0] for kind in (True, False))
    np.testing.assert_allclose(sparse, dense)


@pytest.mark.parametrize("extra", ["", "useNAG", "L1RegWeight = 1", "L2RegWeight = 1", "gaussianNoiseInjectStd = 1"])
@pytest.mark.parametrize("kind", RULES)
def test_a_learner_knows_whether_it_moves_untouched_columns(kind, extra):
    (before, skips), (after, _) = (embedding_after(steps, f"gradUpdateType={kind};{extra}") for steps in ([0], [0, 1]))
    # RmsProp leaves the weights, but not its state.
    assert np.array_equal(before[0], after[0]) == (skips or (kind == "RmsProp" and extra in ("", "useNAG")))


@pytest.mark.parametrize("options", ["", "gradUpdateType = FSAdaGrad"])
def test_an_epoch_without_momentum_builds_up_none(options):
    weights, _ = embedding_after([0, 0], options, momenta=(0, 0.5), rows=1)
    np.testing.assert_allclose(weights[0], 1 - 0.1 - 0.05, rtol=1e-6)


@FAST_DEVICES
def test_noise_is_normal_repeatable_and_new_in_each_step(device):
    def noise(steps):
        plain, noisy = (
            embedding_after([0] * steps, options, device=device, rows=500)[0]
            for options in ("", "gaussianNoiseInjectStd = 0.5")
        )
        return (noisy - plain).ravel()

    first, second = noise(1), noise(2) - noise(1)
    for draws in (first, second):
        assert [draws.mean(), draws.std(), np.mean(abs(draws) < 0.5)] == pytest.approx([0, 0.5, 0.683], abs=0.03)
    assert abs(np.corrcoef(first, second)[0, 1]) < 0.06


@pytest.mark.parametrize("kind", RULES)
def test_an_update_is_one_pass_over_the_weights(kind):
    weights = nodes.Parameter((5, 7))
    loss = nodes.SumElements(nodes.Tanh(nodes.Times(weights, nodes.Input(7))))
    recording = Recording([loss], Network(loss).dtype, training=True)
    penalties = "L1RegWeight = 1 ; L2RegWeight = 1 ; weightDecay = 1 ; clippingThresholdPerSample = 1"
    rule = rule_of(f"gradUpdateType = {kind} ; normWithAveMultiplier = false ; {penalties}")
    Learner(rule, [weights], weights.dtype).record_update(weights, *recording.gradients(loss, [weights]), None)
    instructions = fuse(hoist_updates(schedule(recording.program)), set())
    assert sum(any(output.size == 35 for output in item.outputs) for item in instructions) == 1


@pytest.mark.parametrize(("per_sample", "samples"), [(False, 8), (True, 5)])
def test_a_summed_criterion_counts_the_gaps_of_the_largest_feature_as_cntk_does(per_sample, samples):
    x, y = nodes.Input(1, dynamicAxis="t", name="x"), nodes.Input(1, name="y")
    weights = nodes.Parameter(value=[1.0])
    product = nodes.ElementTimes(weights, x)
    loss = product if per_sample else nodes.Plus(nodes.SumElements(product), nodes.SumElements(y))
    trainer = Trainer(Network(loss, features=[x], precision="double"), loss, [], rule_of("L2RegWeight = 1"))
    trainer.start_epoch(0, EpochSettings(8, 0.01, 0, 0))
    trainer.step({"x": Stream(np.zeros((5, 1)), MBLayout([4, 1])), "y": Stream(np.zeros((11, 1)), MBLayout([9, 2]))})
    assert weights.value == pytest.approx(1 - 0.01 * samples)
    assert trainer.sums.figures()[loss.name].samples == (5 if per_sample else 11)


@FAST_DEVICES
def test_a_criterion_on_an_axis_that_comes_from_the_data_counts_its_own_samples(device):
    x, weights = nodes.Input(1, name="x"), nodes.Parameter(value=[1.0])
    chosen = nodes.GatherPacked(nodes.PackedIndex(x, nodes.Where(x)), x)
    loss = nodes.ElementTimes(weights, chosen)
    trainer = Trainer(Network(loss, precision="double", device=device), loss, [], rule_of("L2RegWeight = 1"))
    trainer.start_epoch(0, EpochSettings(8, 0.01, 0, 0))
    expected = 1
    for flags in ([1, 0, 1, 0, 1], [0, 0, 1, 0, 0]):
        trainer.step({"x": Stream(np.array(flags, float)[:, None], MBLayout([5]))})
        expected -= 0.01 * sum(flags) * (1 + expected)
        assert weights.value == pytest.approx(expected)
    assert trainer.sums.figures()[loss.name].samples == 4
