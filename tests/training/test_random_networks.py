"""Whole training steps of random graphs: every fast path against the plain reference."""

import numpy as np
from hypothesis import given, settings
from hypothesis import strategies as st

from cntklite import MBLayout, Network, nodes
from cntklite.core.minibatch import Stream
from cntklite.training.options import EpochSettings
from cntklite.training.trainer import Trainer
from tests.support import PLAIN, POOLED, assert_close, poison_arena
from tests.training.learners.test_learner import rule_of

rules = st.fixed_dictionaries(
    {
        "gradUpdateType": st.sampled_from(["None", "FSAdaGrad", "Adam"]),  # others magnify rounding near 0
        "momentumPerMB": st.sampled_from([0, 0.9]),
        "useNAG": st.booleans(),
        "L1RegWeight": st.sampled_from([0, 0.01]),
        "L2RegWeight": st.sampled_from([0, 0.01]),
        "weightDecay": st.sampled_from([0, 0.1]),
        "clippingThresholdPerSample": st.sampled_from([np.inf, 0.1]),
        "gradientClippingWithTruncation": st.booleans(),
        "gaussianNoiseInjectStd": st.sampled_from([0, 0.01]),
        "adamEpsilon": st.just(0.01),
        "weightAveragingTimeConstant": st.sampled_from([0, 9]),
        "numSubminibatches": st.sampled_from([1, 2]),
    }
).map(lambda options: rule_of(" ; ".join(f"{key} = {value}" for key, value in options.items())))


def random_network(rng, width):
    def pick(options):
        return options[rng.integers(len(options))]

    def parameter(*shape):
        return nodes.Parameter(value=rng.normal(0, 0.7 / np.sqrt(width), shape))

    matrices, vectors = [parameter(width, width) for _ in range(2)], [parameter(width) for _ in range(2)]
    x, sparse = nodes.Input(width, name="x"), nodes.SparseInput(width, name="sparse")
    tie_breaker = nodes.Exp(x)  # no step can cancel it, so rounding never decides a maximum
    delay_class = pick([nodes.PastValue, nodes.FutureValue])
    delays = [delay_class(timeStep=pick([1, 1, 2]), shape=width) for _ in range(rng.integers(3))]
    values = [x, nodes.Times(parameter(width, width), sparse), *(nodes.Plus(delay, x) for delay in delays)]
    steps = [
        lambda a, _: nodes.Times(pick(matrices), a),
        lambda a, _: nodes.TransposeTimes(pick(matrices), a),
        lambda a, _: nodes.Times(nodes.Times(*matrices), a),
        lambda a, _: nodes.Times(nodes.TransposeDimensions(pick(matrices)), a),
        lambda a, _: pick([nodes.Plus, nodes.ElementTimes])(a, pick(vectors)),
        lambda a, _: pick([nodes.Tanh, nodes.Sigmoid, nodes.ReLU, nodes.Softmax, nodes.Dropout, nodes.Pass])(a),
        lambda a, b: pick([nodes.Plus, nodes.Minus, nodes.ElementTimes])(a, b),
        lambda a, b: nodes.Slice(nodes.RowStack(a, b), 1, width + 1),
        lambda a, b: nodes.Minus(a, nodes.ReduceElements(b, pick(["Mean", "LogSum"]))),
        lambda a, b: nodes.Plus(a, nodes.Times(pick(matrices), nodes.Hardmax(nodes.Plus(b, tie_breaker)))),
    ]
    for _ in range(rng.integers(3, 14)):
        values.append(pick(steps)(pick(values[-3:]), pick(values)))
    for delay in delays:
        delay.attach_inputs(nodes.Tanh(pick(values)), *pick([[], [pick(vectors)]]))
    loss = nodes.SquareError(nodes.Tanh(nodes.Plus(values[-1], pick(values))), x)
    penalty = nodes.SumElements(nodes.ElementTimes(*vectors))  # its gradients are the parameters themselves
    errors = nodes.ClassificationError(sparse, nodes.Plus(values[-1], tie_breaker), name="errs")
    return Network(nodes.Plus(loss, penalty, name="loss"), errors, precision="double")


def test_training_steps_agree(backends):
    examples = 30 if backends[0].gpu else 80  # on a GPU, each network brings new kernels to compile

    @settings(max_examples=max(examples, settings().max_examples))
    @given(seed=st.integers(0, 2**32), width=st.sampled_from([2, 5, 40]), rule=rules)
    def agree(seed, width, rule):
        compare_training(backends, seed, width, rule)

    agree()


def compare_training(backends, seed, width, rule):
    rng = np.random.default_rng(seed)
    network = random_network(rng, width)
    minibatches = []
    for count in rng.integers(1, 30, 3):
        layout = MBLayout(rng.integers(1, 6, count))
        dense, sparse = rng.normal(size=(2, layout.frame_count, width))
        minibatches.append({"x": Stream(dense, layout), "sparse": Stream(sparse * (sparse > 1), layout)})

    def outcome(backend):
        copy = network.CopyTo(device=backend)
        trainer = Trainer(copy, copy["loss"], [copy["errs"]], rule)
        trainer.start_epoch(1, EpochSettings(8, 0.01, 0.98, 0.3))
        for minibatch in minibatches:
            trainer.step(minibatch)
            poison_arena(trainer.plan.executable)
        totals = {name: np.array(figure.total) for name, figure in trainer.sums.figures().items()}
        return totals | {node.name: node.value for node in trainer.parameters}

    expected = outcome(PLAIN)
    assert all(np.isfinite(value).all() for value in expected.values())
    for backend in (POOLED, *backends):
        assert_close(outcome(backend), expected, 1e-9)
