"""cntklite's side of sweep.py."""

from collections.abc import Callable

import numpy as np
from peer_cntklite import CRITERION, build, samples
from sweep_cases import CLASSES, RATE, Case, serve

from cntklite.training.options import SGDOptions
from cntklite.training.trainer import Trainer

# PyTorch's learners do not divide their factors by the mean.
LEARNERS = {
    "sgd": "momentumPerMB = 0",
    "momentum": "momentumPerMB = 0.9",
    "nesterov": "momentumPerMB = 0.9 ; useNAG = true",
    "adagrad": "gradUpdateType = AdaGrad ; normWithAveMultiplier = false",
    "rmsprop": "gradUpdateType = RmsProp ; normWithAveMultiplier = false",
    "adam": "momentumPerMB = 0.9 ; gradUpdateType = Adam",
}


def description(case: Case) -> str:
    side, kernel, channels = case.side, case.kernel, case.widths[-1]
    image, one = (f"{side} : {side} : ", "1 : 1 : ") if kernel else ("", "")
    lines = [f"h0 = Input {{{image}{case.widths[0]}}} ; labels = Input {{{CLASSES}}}"]
    for k, (shape, stride) in enumerate(zip(case.weight_shapes, case.strides, strict=False)):
        lines.append(f"W{k} = ParameterTensor {{{' : '.join(map(str, shape[::-1] if kernel else shape))}}}")
        options = f"({kernel} : {kernel}), mapDims = {shape[0]}, stride = {stride}, autoPadding = false"
        product = f"Convolution (W{k}, h{k}, {options})" if kernel else f"W{k} * h{k}"
        lines.append(f"h{k + 1} = Tanh ({product} + ParameterTensor {{{one}{shape[0]}, initValue = 0}})")
        side = (side - kernel) // stride + 1
    last = len(case.strides)
    pooled = f"Pooling (h{last}, 'average', ({side} : {side}), autoPadding = false)" if kernel else f"h{last}"
    lines.append(f"W{last} = ParameterTensor {{{CLASSES} : {one}{channels}}}")
    return "\n".join([*lines, f"z = W{last} * {pooled} + ParameterTensor {{{CLASSES}, initValue = 0}}", CRITERION])


def prepare(case: Case) -> Callable[[], float]:
    sgd = f"""SGD = [ maxEpochs = 1 ; modelPath = unsaved ; minibatchSize = {case.minibatch}
        learningRatesPerSample = {RATE} ; {LEARNERS[case.learner]} ]"""
    job, network = build(description(case), sgd, f"precision = {case.precision}")
    weights, features, ids = case.data()
    for index, array in enumerate(weights):
        node = network[f"W{index}"]
        node.value = (array if array.ndim > 2 else array.T).reshape(node.shape[::-1])
    options = SGDOptions(job.root.section("SGD"))
    trainer = Trainer(network, network["ce"], [], options.rule)
    trainer.start_epoch(0, options.for_epoch(0))
    minibatch = {"h0": samples(features), "labels": samples(np.eye(CLASSES, dtype=features.dtype)[ids])}

    def step() -> float:
        trainer.sums.reset()
        trainer.step(minibatch)
        return trainer.sums.figures()["ce"].mean

    return step


if __name__ == "__main__":
    serve(prepare)
