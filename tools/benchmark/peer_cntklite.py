"""The cntklite contender: peer_cntklite.py WORKLOAD [INSTRUCTION_SET]

Each workload is a config, built and run by the classes behind the `cntklite` command.
"""

import sys
from collections.abc import Callable
from dataclasses import replace

import numpy as np
import workloads

import cntklite.actions.runner
import cntklite.actions.train
import cntklite.cli  # `startup` pays for all that the command imports
from cntklite.actions.job import Job
from cntklite.backends.cpu.library import instruction_sets
from cntklite.config.command_line import parse_command_line
from cntklite.core.layout import MBLayout
from cntklite.core.minibatch import Minibatch, SparseRows, Stream
from cntklite.network.network import Network
from cntklite.system.log import Log
from cntklite.training.options import SGDOptions
from cntklite.training.trainer import Trainer

CRITERION = "ce = CrossEntropyWithSoftmax (labels, z) ; criterionNodes = (ce) ; outputNodes = (z)"

TAGGER = f"""
    features = SparseInput {{{workloads.VOCAB}}} ; labels = SparseInput {{{workloads.SLOTS}}} ; n = {workloads.HIDDEN}
    W0 = ParameterTensor {{{workloads.EMBED} : Inferred}}
    W1 = ParameterTensor {{4 * n : Inferred}}
    W2 = ParameterTensor {{4 * n : n}}
    W3 = ParameterTensor {{{workloads.SLOTS} : n}}
    previous (state) = PastValue (n, state, defaultHiddenActivation = 0)
    gates = W1 * (W0 * features) + ParameterTensor {{4 * n, initValue = 0}} + W2 * previous (h)
    gate (k) = Slice (k * n, (k + 1) * n, gates)
    c = Sigmoid (gate (0)) .* Tanh (gate (2)) + Sigmoid (gate (1)) .* previous (c)
    h = Sigmoid (gate (3)) .* Tanh (c)
    z = W3 * h + ParameterTensor {{{workloads.SLOTS}, initValue = 0}}
"""


IMAGE_FUNCTIONS = """
    labels = Input {10}
    zeros (shape) = ParameterTensor {shape, initValue = 0}
    filtered (W, x, side, maps, step) = Convolution (W, x, (side : side), mapDims = maps, stride = step)
    pooled (x, kind, side) = Pooling (x, kind, (side : side), stride = side, autoPadding = false)
    normalised (W, x, side, maps, step) = BatchNormalizationLayer {spatialRank = 2} (filtered (W, x, side, maps, step))
"""

ONE_CONVOLUTION = """
    W1 = ParameterTensor {64 : 14 : 14 : 16} ; W2 = ParameterTensor {10 : 64}
    maps = ReLU (filtered (W0, features, 5, 16, 1) + zeros (1 : 1 : 16))
    z = W2 * ReLU (W1 * pooled (maps, 'max', 2) + zeros (64)) + zeros (10)
"""


def start_job(*config: str) -> Job:
    log = Log()
    return Job(parse_command_line([f"numCPUThreads = {workloads.THREADS}", "deviceId = -1", *config], log), log)


def build(description: str, *config: str) -> tuple[Job, Network]:
    job = start_job(f"BrainScriptNetworkBuilder = {{ {description} }}", *config)
    return job, job.build(job.root)


def dense_layers(name: str) -> str:
    sizes, activation = workloads.LAYERS[name], "ReLU" if name == "mlp" else "Sigmoid"
    lines = [f"features = Input {{{sizes[0]}}} ; labels = Input {{{sizes[-1]}}}"]
    for layer, size in enumerate(sizes[1:]):
        lines.append(f"W{layer} = ParameterTensor {{{size} : Inferred}}")
        affine = f"W{layer} * {f'h{layer}' if layer else 'features'} + ParameterTensor {{{size}, initValue = 0}}"
        lines.append(f"z = {affine}" if layer == len(sizes) - 2 else f"h{layer + 1} = {activation} ({affine})")
    return "\n".join(lines)


def convolutional_layers(name: str) -> str:
    """The nodes are written out, so that the weights have the names that `set_weights` looks for."""
    shapes = [" : ".join(map(str, weights.shape[::-1])) for weights in workloads.weights(name)]
    lines = [IMAGE_FUNCTIONS, f"features = Input {{{' : '.join(map(str, workloads.DENSE[name][0][::-1]))}}}"]
    lines += [f"W{index} = ParameterTensor {{{shape}}}" for index, shape in enumerate(shapes) if shape.count(":") > 1]
    if name == "conv":
        return "\n".join([*lines, ONE_CONVOLUTION])
    lines.append("h0 = ReLU (normalised (W0, features, 3, 16, 1))")
    names = (f"W{index}" for index in range(1, len(shapes)))
    for k, (_, maps, stride) in enumerate(workloads.RESNET_BLOCKS):
        inner = f"ReLU (normalised ({next(names)}, h{k}, 3, {maps}, {stride}))"
        branch = f"normalised ({next(names)}, {inner}, 3, {maps}, 1)"
        shortcut = f"normalised ({next(names)}, h{k}, 1, {maps}, {stride})" if stride > 1 else f"h{k}"
        lines.append(f"h{k + 1} = ReLU ({branch} + {shortcut})")
    last, pooled = next(names), f"pooled (h{len(workloads.RESNET_BLOCKS)}, 'average', 8)"
    return "\n".join([*lines, f"{last} = ParameterTensor {{10 : 1 : 1 : 64}} ; z = {last} * {pooled} + zeros (10)"])


def set_weights(network: Network, name: str) -> None:
    """A network's arrays are [input, output], which of the shared weights only the embedding is. Kernels match."""
    for index, weights in enumerate(workloads.weights(name)):
        node, matches = network[f"W{index}"], weights.ndim > 2 or (name in workloads.LSTM_TOKENS and index == 0)
        node.value = (weights if matches else weights.T).reshape(node.shape[::-1])


def samples(rows: np.ndarray) -> Stream:
    return Stream(rows.reshape(len(rows), -1), MBLayout.of_samples(len(rows)))


def one_hot(ids: np.ndarray, layout: MBLayout, classes: int) -> Stream:
    parts = np.arange(len(ids) + 1), layout.interleave(ids), np.ones(len(ids), np.float32)
    return Stream(SparseRows.from_starts(*parts, classes), layout)


def training_minibatches(name: str, count: int | None) -> list[Minibatch]:
    if name in workloads.DENSE:
        identity = np.eye(workloads.DENSE[name][1], dtype=np.float32)
        pairs = zip(*workloads.dense_data(name, count), strict=True)
        return [{"features": samples(rows), "labels": samples(identity[ids])} for rows, ids in pairs]
    minibatches = []
    for sentences in workloads.atis_minibatches(name):
        layout = MBLayout([len(words) for words, _ in sentences])
        words, slots = (np.concatenate(column) for column in zip(*sentences, strict=True))
        features, labels = one_hot(words, layout, workloads.VOCAB), one_hot(slots, layout, workloads.SLOTS)
        minibatches.append({"features": features, "labels": labels})
    return minibatches


def start_training(name: str, count: int | None = None, *config: str) -> tuple[Trainer, list[Minibatch]]:
    is_dense = name in workloads.DENSE
    size, rate = workloads.DENSE[name][2::2] if is_dense else (workloads.LSTM_TOKENS[name], workloads.LSTM_RATE)
    # A config's momentum has unit gain, so v = 0.9 v + g; w -= rate v takes a rate ten times as high.
    sgd = f"""SGD = [ maxEpochs = 1 ; modelPath = unsaved ; minibatchSize = {size}
        momentumPerMB = {workloads.MOMENTUM} ; learningRatesPerSample = {rate / (1 - workloads.MOMENTUM)} ]"""
    layers = dense_layers(name) if name in workloads.LAYERS else convolutional_layers(name) if is_dense else TAGGER
    job, network = build(f"{layers}\n{CRITERION}", sgd, *config)
    set_weights(network, name)
    options = SGDOptions(job.root.section("SGD"))
    trainer = Trainer(network, network["ce"], [], options.rule)
    trainer.start_epoch(0, options.for_epoch(0))
    return trainer, training_minibatches(name, count)


def train(name: str) -> None:
    trainer, minibatches = start_training(name)

    # A config's momentum is per sample, and the workload's per step, however many tokens that has.
    momenta = [workloads.MOMENTUM ** (1 / minibatch["labels"].layout.column_count) for minibatch in minibatches]
    settings = [replace(trainer.settings, momentum=momentum) for momentum in momenta]

    def step(index: int) -> None:
        trainer.settings = settings[index]
        trainer.sums.reset()
        trainer.step(minibatches[index])

    sizes = [minibatch["labels"].layout.frame_count for minibatch in minibatches]
    workloads.measure_training(step, sizes, lambda _: trainer.sums.figures()["ce"].mean)


def startup(_: str) -> None:
    trainer, minibatches = start_training("mlp", 10)
    for minibatch in minibatches:
        trainer.step(minibatch)


def evaluate_one(_: str) -> None:
    _, network = build(f"{dense_layers('mlp')}\n{CRITERION}")
    set_weights(network, "mlp")
    feed = {"features": workloads.dense_data("mlp", 100)[0][0, :1]}
    workloads.measure(lambda: network.evaluate(feed)["z"][0, 0], 1)


def serve(name: str) -> None:
    model, data = cntklite.load_model(workloads.served_model(name, ".dnn"), device="cpu"), workloads.serving_data(name)
    has_steps = len(workloads.SERVING[name][1]) > 1
    feed = {"x": list(data) if has_steps else data}
    workloads.measure_serving(lambda: model.evaluate(feed)["z"], name)


def criterion(description: str, minibatch: Minibatch) -> Callable[[], float]:
    """A call that gives the value of the node `result`."""
    _, network = build(description)
    plan, answers = network.query([network["result"]])

    def call() -> float:
        plan.run(minibatch)
        return float(plan.read(answers[network["result"]])[0])

    return call


def edit(_: str) -> None:
    pairs = workloads.edit_data()
    layout = MBLayout([len(first) for first, _ in pairs])
    columns = (np.concatenate(column).astype(np.float32)[:, None] for column in zip(*pairs, strict=True))
    minibatch = {name: Stream(layout.interleave(ids), layout) for name, ids in zip("ab", columns, strict=True)}
    description = f"""a = Input {{1}} ; b = Input {{1}} ; tokens (ids) = OneHot (ids, {workloads.EDIT_TOKENS})
        result = EditDistanceError (tokens (a), tokens (b))"""
    workloads.measure(criterion(description, minibatch), len(pairs))


def ndcg(_: str) -> None:
    columns = workloads.ndcg_data()
    minibatch = {name: samples(column[:, None]) for name, column in zip(("s", "g", "q"), columns, strict=True)}
    call = criterion("s = Input {1} ; g = Input {1} ; q = Input {1} ; result = NDCG1Eval (g, s, q)", minibatch)
    workloads.measure(lambda: call() / len(columns[0]), len(columns[0]))


def topk(_: str) -> None:
    scores, ids = workloads.topk_data()
    count, classes = scores.shape
    minibatch = {"z": samples(scores), "y": one_hot(ids, MBLayout.of_samples(count), classes)}
    description = (
        f"z = Input {{{classes}}} ; y = SparseInput {{{classes}}} ; result = ClassificationError (y, z, topN=5)"
    )
    workloads.measure(criterion(description, minibatch), count)


def read_uci(name: str) -> None:
    rows, columns = (60000, 785) if name == "read-uci-int" else (20000, 364)
    job = start_job(
        f'reader = [ readerType = UCIFastReader ; file = "{workloads.text_file(name)}" ; all = [ dim = {columns} ] ]'
    )

    def read() -> float:
        corpus = job.reader(job.root, "test").load({"all": columns})
        return corpus.streams["all"].rows[:, -1].sum(dtype=np.float64)

    workloads.measure(read, rows)


def read_ctf(name: str) -> None:
    if name == "read-ctf-dense":
        path, form, inputs = workloads.text_file(name), "dense", {"features": 784, "labels": 10}
    else:
        path, form, inputs = workloads.atis_path(), "sparse", {"S0": workloads.VOCAB, "S1": 26, "S2": workloads.SLOTS}
    streams = " ; ".join(f"{stream} = [ dim = {size} ; format = {form} ]" for stream, size in inputs.items())
    job = start_job(f'reader = [ readerType = CNTKTextFormatReader ; file = "{path}" ; input = [ {streams} ] ]')
    first = next(iter(inputs))

    def sweep() -> int:
        minibatches = job.reader(job.root, "test").minibatches(inputs, 4096)
        return sum(minibatch[first].layout.frame_count for minibatch, _ in minibatches)

    workloads.measure(sweep, sweep())


CONTENDERS: dict[str, Callable[[str], None]] = {
    **dict.fromkeys([*workloads.DENSE, *workloads.LSTM_TOKENS], train),
    **dict.fromkeys(["read-uci-int", "read-uci-float"], read_uci),
    **dict.fromkeys(["read-ctf-dense", "read-ctf-sparse"], read_ctf),
    **dict.fromkeys(workloads.SERVING, serve),
    "eval1": evaluate_one,
    "edit": edit,
    "ndcg": ndcg,
    "topk": topk,
}

if __name__ == "__main__":
    if sys.argv[1] not in CONTENDERS:
        sys.exit(f"cntklite cannot run the workload {sys.argv[1]}")
    if sys.argv[2:]:
        usable = instruction_sets()  # the one list that every backend is chosen from, fastest first
        del usable[: usable.index(sys.argv[2])]
    CONTENDERS[sys.argv[1]](sys.argv[1])
