"""Small models of the kinds that people built with CNTK's Python API. It runs under CNTK 2.7's Python 3.6.

Each function builds one from inputs that it declares, and record_protobuf.py does the rest. A function may instead
save its model itself. If CNTK cannot run that on a CPU, it then returns a twin that gives the same outputs.
"""

# ruff: noqa: UP006, UP035 (Python 3.6)
from typing import Any, Callable, Dict, Sequence

import cntk as C
import numpy as np
import scipy.sparse
from cntk import layers as L
from cntk import sequence as S

Model = Any  # a function of CNTK's, or a list of them
FREE = C.FreeDimension
MODELS: Dict[str, Callable[["Inputs"], Model]] = {}


class Inputs:
    """Makes input variables, and data for them."""

    def __init__(self, rng: np.random.RandomState) -> None:
        self.rng = rng
        self.data: Dict[str, Any] = {}

    def given(self, data: Any, shape: Any = None, **options: Any) -> Any:
        """A list is sequences."""
        is_listed = isinstance(data, list)
        pack = scipy.sparse.csr_matrix if options.get("is_sparse") else np.asarray
        parts = [pack(np.asarray(part, options.get("dtype", np.float32))) for part in (data if is_listed else [data])]
        variable = (S if is_listed else C).input_variable(parts[0].shape[1:] if shape is None else shape, **options)
        self.data[variable.uid] = parts if is_listed else parts[0]
        return variable

    def batch(self, *shape: int, count: int = 3, declared: Any = None, **options: Any) -> Any:
        return self.given(self.rng.uniform(-1, 1, (count, *shape)), declared, **options)

    def sequences(self, *shape: int, lengths: Sequence[int] = (5, 2, 7), declared: Any = None, **options: Any) -> Any:
        return self.given([self.rng.uniform(-1, 1, (length, *shape)) for length in lengths], declared, **options)

    def labels(self, classes: int, count: int = 3, **options: Any) -> Any:
        return self.given(np.eye(classes)[self.rng.randint(classes, size=count)], **options)

    def words(self, size: int, lengths: Sequence[int] = (5, 2, 7), is_sparse: bool = True, **options: Any) -> Any:
        data = [np.eye(size)[self.rng.randint(size, size=length)] for length in lengths]
        return self.given(data, is_sparse=is_sparse, **options)


def model(build: Callable[[Inputs], Model]) -> Callable[[Inputs], Model]:
    MODELS[build.__name__] = build
    return build


def weights(*shape: int, name: str = "") -> Any:
    return C.parameter(shape, init=0, name=name)


def normalized_convolution(x: Any, maps: int, size: Any = 3, stride: int = 1, activation: Any = C.relu) -> Any:
    convolved = L.Convolution(
        size if isinstance(size, tuple) else (size, size), maps, pad=True, strides=stride, bias=False
    )
    return activation(L.BatchNormalization(map_rank=1, normalization_time_constant=4096)(convolved(x)))


def with_criteria(z: Any, label: Any) -> Model:
    return [z, C.cross_entropy_with_softmax(z, label, name="ce"), C.classification_error(z, label, name="errs")]


def checkpoint(name: str, given: Inputs, z: Any, loss: Any, metric: Any) -> None:
    trainer = C.Trainer(z, (loss, metric), [C.adam(z.parameters, 0.1, 0.9)])
    trainer.train_minibatch({argument: given.data[argument.uid] for argument in loss.arguments})
    trainer.save_checkpoint(name + ".model")


# Dense networks


@model
def dense_classifier(given: Inputs) -> Model:
    layers = L.Sequential([L.For(range(2), lambda: L.Dense(6, C.relu)), L.Dense(3, name="z")])
    return with_criteria(layers(given.batch(4, name="features") / 255), given.labels(3, name="labels"))


@model
def dense_activations(given: Inputs) -> Model:
    kinds = [C.sigmoid, C.elu, C.selu, C.leaky_relu, C.softplus, C.softsign]
    return C.param_relu(weights(5), L.Sequential([L.Dense(5, kind) for kind in kinds])(given.batch(4)))


@model
def dense_double(given: Inputs) -> Model:
    with C.default_options(dtype=np.float64):
        return L.Sequential([L.Dense(4, C.tanh), L.BatchNormalization(), L.Dense(2)])(given.batch(3, dtype=np.float64))


@model
def dense_normalized(given: Inputs) -> Model:
    layers = [L.Dense(6), L.LayerNormalization(), L.Stabilizer(), L.Activation(C.relu), L.BatchNormalization()]
    return L.Sequential([*layers, L.Label("hidden"), L.Dense(2)])(given.batch(4, count=6))


@model
def dense_with_dropout(given: Inputs) -> Model:
    layers = [L.Dense(6, C.relu), L.Dropout(0.25, name="drop"), L.Dense(4), L.Dropout(keep_prob=0.5), L.Dense(2)]
    return L.Sequential(layers)(given.batch(4, name="x"))


@model
def logistic_regression(given: Inputs) -> Model:
    p = C.sigmoid(C.times(given.batch(4, name="x"), weights(4, name="w")) + weights(name="b"), name="p")
    return [p, C.binary_cross_entropy(p, given.given(np.array([0, 1, 1]), name="y"))]


@model
def sparse_features(given: Inputs) -> Model:
    x = given.given(given.rng.rand(4, 30) * (given.rng.rand(4, 30) < 0.2), is_sparse=True, name="x")
    return with_criteria(L.Dense(3)(L.Dense(5, C.tanh)(x)), given.labels(3, 4, is_sparse=True))


@model
def sparse_constant(given: Inputs) -> Model:
    rows = C.NDArrayView.from_csr(scipy.sparse.csr_matrix(np.eye(4, dtype="f")[[2, 0, 3]]), shape=(3, 4))
    table = C.cntk_py.Constant(rows, "table")
    return C.times(table, weights(4, 2)) + given.batch(3, 2)


@model
def dueling_q_network(given: Inputs) -> Model:
    hidden = L.Dense(8, C.relu)(given.batch(4, name="state"))
    advantage = L.Dense(3)(hidden)
    q = L.Dense(1)(hidden) + advantage - C.reduce_mean(advantage)
    error = C.abs(C.reduce_sum(q * given.labels(3, name="action"), axis=0) - given.batch(name="target"))
    return [C.element_select(C.less(error, 1), 0.5 * C.square(error), error - 0.5), q, C.argmax(q, axis=0)]


@model
def matrix_factorization(given: Inputs) -> Model:
    user = L.Embedding(4)(C.one_hot(given.given(np.array([[1], [5], [0]]), name="user"), 6, sparse_output=True))
    item = C.gather(weights(7, 4), given.given(np.array([[6], [2], [2]]), name="item"))
    return C.reduce_sum(user * item) + L.Dense(1)(C.splice(user, item))


@model
def siamese_towers(given: Inputs) -> Model:
    tower = L.Sequential([L.Dense(5, C.tanh), L.Dense(3)])
    left, right = tower(given.batch(4, count=5, name="query")), tower(given.batch(4, count=5, name="answer"))
    return [C.cosine_distance_with_negative_samples(left, right, 1, 2), C.cosine_distance(left, right)]


@model
def highway_and_clique(given: Inputs) -> Model:
    x = L.SequentialClique([L.Dense(4, C.relu), L.Dense(4, C.relu), L.Dense(4)])(given.batch(4))
    gate = L.Dense(4, C.sigmoid)(x)
    return L.ResNetBlock(L.Dense(4, C.tanh))(gate * L.Dense(4, C.relu)(x) + (1 - gate) * x)


@model
def variational_autoencoder(given: Inputs) -> Model:
    x = given.batch(6, name="x")
    hidden = L.Dense(5, C.relu)(x)
    mean, log_variance = L.Dense(2, name="mean")(hidden), L.Dense(2, name="log_variance")(hidden)
    code = mean + C.exp(log_variance / 2) * C.random.normal_like(mean, scale=1e-9)
    divergence = -0.5 * C.reduce_sum(1 + log_variance - C.square(mean) - C.exp(log_variance))
    return [C.squared_error(L.Dense(6, C.sigmoid)(code), x) + divergence, mean]


@model
def trainer_checkpoint(given: Inputs) -> Model:
    z, y = L.Sequential([L.Dense(5, C.tanh), L.Dense(2, name="z")])(given.batch(4, name="x")), given.batch(2, name="y")
    checkpoint("trainer_checkpoint", given, z, C.reduce_mean(C.square(z - y)), C.reduce_mean(C.abs(z - y)))


# Images


@model
def small_convnet(given: Inputs) -> Model:
    with L.default_options(activation=C.relu, pad=True):
        layers = [L.Convolution2D(5, 4, strides=2), L.MaxPooling((3, 3), 2, name="pooled"), L.Convolution2D(3, 4)]
        return L.Sequential([*layers, L.Dense(3, activation=None, name="z")])(given.batch(1, 12, 12, name="image"))


@model
def resnet(given: Inputs) -> Model:
    x = normalized_convolution(given.batch(3, 24, 24, name="features"), 4, 7, 2)
    x = L.MaxPooling((3, 3), 2, True)(x)
    x = C.relu(x + normalized_convolution(normalized_convolution(x, 4), 4, activation=C.alias))
    branch = normalized_convolution(normalized_convolution(x, 8, stride=2), 8, activation=C.alias)
    x = C.relu(branch + normalized_convolution(x, 8, 1, 2, C.alias))
    return with_criteria(L.Dense(5)(L.AveragePooling((3, 3), name="final_avg_pooling")(x)), given.labels(5))


@model
def vgg(given: Inputs) -> Model:
    def stage(index: int) -> Any:
        convolutions = [L.Convolution2D(3, 4, C.relu, pad=True, name=f"conv{index}_{n}") for n in (1, 2)]
        return [*convolutions, L.MaxPooling((2, 2), (2, 2), name=f"pool{index}")]

    centred = given.batch(3, 16, 16, name="data") - C.constant(np.array([0.1, 0.2, 0.3], "f").reshape(3, 1, 1))
    return L.Sequential([*map(stage, range(3)), L.Dense(8, C.relu, name="fc6"), L.Dense(4), C.softmax])(centred)


@model
def inception(given: Inputs) -> Model:
    x = L.Convolution2D(3, 4, strides=2)(given.batch(3, 17, 17))
    wide = normalized_convolution(normalized_convolution(x, 2, (1, 7)), 3, (7, 1))
    pooled = normalized_convolution(L.AveragePooling((3, 3), 1, True)(x), 2, 1)
    mixed = C.splice(normalized_convolution(x, 2, 1), wide, pooled, axis=0)
    reduced = C.splice(L.Convolution2D(3, 2, strides=2)(mixed), L.MaxPooling((3, 3), 2)(mixed), axis=0)
    return [L.Dense(4, name="z")(L.GlobalAveragePooling()(reduced)), L.Dense(4, name="aux")(mixed)]


@model
def alexnet(given: Inputs) -> Model:
    @C.BlockFunction("LocalResponseNormalization", "")
    def normalize(x: Any) -> Any:
        squares = C.reshape(C.square(x), (1, C.InferredDimension), 0, 1)
        sums = C.convolution(C.constant(0.02, (1, 5, 1, 1)), squares)
        return x / C.exp(0.75 * C.log(1 + C.reshape(sums, C.InferredDimension, 0, 2)))

    x = normalize(L.Convolution2D(11, 6, C.relu, strides=4)(given.batch(3, 35, 35)))
    x = C.local_response_normalization(L.MaxPooling((3, 3), 2)(x), 2, 1, 0.1, 0.75)
    return L.Dense(3)(C.convolution(weights(4, 3, 3, 3), x, (3, 1, 1), groups=2, auto_padding=[False, True, True]))


@model
def mobilenet(given: Inputs) -> Model:
    x = L.Convolution2D(3, 4, pad=True)(given.batch(3, 8, 8))
    x = C.clip(C.convolution(weights(4, 1, 3, 3), x, (1, 2, 2), groups=4, auto_padding=[False, True, True]), 0, 6)
    excited = L.Sequential([L.GlobalAveragePooling(), L.Dense(2, C.relu), L.Dense((4, 1, 1), C.sigmoid)])(x)
    return L.Convolution2D(1, 6)(C.convolution(weights(8, 1, 3, 3), x * excited, groups=4, auto_padding=[False]))


@model
def convolutional_autoencoder(given: Inputs) -> Model:
    x = given.batch(1, 12, 12, name="x")
    convolved = L.Convolution2D(5, 2, C.relu, pad=True)(x)
    unpooled = L.MaxUnpooling((4, 4), (4, 4))(L.MaxPooling((4, 4), (4, 4), name="code")(convolved), convolved)
    z = L.ConvolutionTranspose2D(5, 1, pad=True, bias=False)(unpooled)
    return [z, C.squared_error(z, x)]


@model
def gan(given: Inputs) -> Model:
    layers = [L.Dense(8), L.BatchNormalization(), C.relu, L.Dense((4, 3, 3))]
    layers += [
        L.ConvolutionTranspose2D(5, 3, pad=True, strides=2, output_shape=(6, 6)),
        L.BatchNormalization(map_rank=1),
    ]
    layers += [L.ConvolutionTranspose2D(5, 1, C.sigmoid, pad=True, strides=2, output_shape=(12, 12))]
    fake = C.reshape(L.Sequential(layers)(given.batch(5, count=4, name="noise")), 144)
    real = given.batch(144, count=4, name="real")
    judge = L.Dense(1, C.sigmoid)(C.leaky_relu(L.Convolution2D(5, 2, strides=2)(C.reshape(real, (1, 12, 12))), 0.2))
    return [-(C.log(judge) + C.log(1 - judge.clone("share", {real: fake.output}))), fake]


@model
def unet(given: Inputs) -> Model:
    def doubled(x: Any) -> Any:
        maps, height, width = x.shape
        cells = C.reshape(x, (maps, height, 1, width, 1))
        cells = C.splice(cells, cells, axis=-1)
        return C.reshape(C.splice(cells, cells, axis=-3), (maps, 2 * height, 2 * width))

    top = L.Convolution2D(3, 3, C.relu, pad=True)(given.batch(1, 8, 8))
    bottom = L.Convolution2D(3, 4, C.relu, pad=True)(L.MaxPooling((2, 2), 2)(top))
    return C.softmax(L.Convolution2D(1, 3)(C.splice(doubled(bottom), top, axis=0)), axis=0)


@model
def segmentation_with_crop(given: Inputs) -> Model:
    x = given.batch(2, 13, 11)
    scores = L.Convolution2D(1, 3)(L.MaxPooling((2, 2), 2, True)(L.Convolution2D(3, 3, pad=True)(x)))
    return C.crop_automatic(L.ConvolutionTranspose2D(4, 3, strides=2, init=C.bilinear(4, 4), bias=False)(scores), x)


@model
def super_resolution(given: Inputs) -> Model:
    padded = C.pad(given.batch(2, 5, 6), [(0, 0), (1, 1), (1, 1)], mode=C.ops.REFLECT_PAD)
    x = L.Convolution2D(3, 8)(padded)
    centred = x - C.reduce_mean(x, [1, 2])
    return C.depth_to_space(centred / C.sqrt(C.reduce_mean(C.square(centred), [1, 2]) + 1e-3), 2)


@model
def style_matrix(given: Inputs) -> Model:
    maps = C.reshape(L.Convolution2D(3, 4)(given.batch(2, 6, 6)), (4, -1))
    return C.times_transpose(maps, maps)


@model
def fast_rcnn(given: Inputs) -> Model:
    maps = L.Convolution2D(3, 3, C.relu, pad=True, strides=2)(given.batch(3, 16, 20, count=2, name="image"))
    regions = given.given(np.array([[[0, 0, 9, 7], [4, 2, 18, 14], [3, 3, 4, 4]]] * 2), name="rois")
    hidden = L.Dense(6, C.relu, map_rank=1)(C.roipooling(maps, regions, C.MAX_POOLING, (3, 2), 0.5))
    scores = C.times(hidden, weights(6, 4)) + weights(4)
    labels = given.given(np.eye(4)[given.rng.randint(4, size=(2, 3))], name="labels")
    losses = C.cross_entropy_with_softmax(scores, labels, axis=1)
    return [losses, C.softmax(scores, axis=1), C.classification_error(scores, labels, axis=1)]


@model
def detector_head(given: Inputs) -> Model:
    grid = C.transpose(L.Convolution2D(1, 14)(given.batch(3, 3, 4)), (1, 2, 0))
    boxes = C.reshape(grid, (-1, 7))
    return C.splice(C.sigmoid(boxes[:, 0:2]), C.exp(boxes[:, 2:4]), C.softmax(boxes[:, 4:], axis=1), axis=1)


@model
def video(given: Inputs) -> Model:
    layers = [
        L.Convolution3D(3, 3, C.relu, pad=True),
        L.MaxPooling((1, 2, 2), (1, 2, 2)),
        L.Convolution3D(3, 2, pad=True),
    ]
    return L.Sequential([*layers, L.AveragePooling((2, 2, 2), 2), L.Dense(3)])(given.batch(2, 4, 8, 8))


@model
def signals(given: Inputs) -> Model:
    bare = L.Convolution1D(3, 4, C.relu, reduction_rank=0)(given.batch(20, name="signal"))
    pooled = L.MaxPooling((2,), 2)(L.Convolution1D(4, 3, pad=True, strides=2)(bare))
    return [L.Dense(2)(L.ConvolutionTranspose1D(3, 2, strides=2, pad=True)(pooled)), L.GlobalMaxPooling()(pooled)]


@model
def convolution_corners(given: Inputs) -> Model:
    x, plane = given.batch(2, 6, 7, name="x"), given.batch(5, 6, name="plane")
    return [
        C.convolution(C.tanh(weights(3, 2, 2, 2)), x, auto_padding=[False, True, True]),
        C.convolution(weights(2, 3, 3), x, auto_padding=[False]),
        C.convolution(weights(3, 3), plane, reduction_rank=0, auto_padding=[True]),
        L.Convolution((3, 3), (), pad=True)(x),
        L.Convolution((6, 7), 3)(x),
        L.Convolution((6, 6), 2, pad=True, strides=3)(x),
        L.ConvolutionTranspose((2, 2), 2, reduction_rank=0, strides=2)(plane),
        C.pooling(x, C.AVG_POOLING, (2, 2, 2), (2, 2, 2)),
        C.pooling(x, C.MAX_POOLING, (2, 1, 1), (2, 1, 1)),
        C.pooling(x, C.AVG_POOLING, (3, 3), (2, 2), ceil_out_dim=True),
        C.pooling(x, C.AVG_POOLING, (2, 2), (2, 2), [True], include_pad=True),
        C.pooling(x, C.MAX_POOLING, (4, 4), (3, 3), [False, True, True]),
    ]


@model
def transfer_learning(given: Inputs) -> Model:
    base = small_convnet(given)
    body = C.combine([base.find_by_name("pooled").output])
    frozen = body.clone(C.CloneMethod.freeze, {base.arguments[0]: C.placeholder(name="features")})
    for constant in frozen.constants:
        constant.value = given.rng.uniform(-1, 1, constant.shape).astype("f")
    return L.Dense(2, name="prediction")(frozen(given.batch(1, 12, 12, name="features") - C.constant(0.5)))


@model
def images_of_any_size(given: Inputs) -> Model:
    x = normalized_convolution(given.batch(3, 11, 14, declared=(3, FREE, FREE), name="image"), 4, stride=2)
    pooled = L.MaxPooling((2, 2), 2)(x)
    return [L.Dense(3)(C.reduce_mean(pooled, [1, 2])), C.reduce_max(x, [1, 2]), pooled[1:3], C.reshape(x, (4, -1))]


@model
def upsampling_of_any_size(given: Inputs) -> Model:
    x = L.Convolution2D(3, 2, pad=True)(given.batch(1, 4, 9, declared=(1, 4, FREE), name="strip"))
    return [L.ConvolutionTranspose2D(2, 1, strides=2)(x), C.reduce_max(x, 1, keepdims=False), C.swapaxes(x, 0, 2)]


# Sequences


def both_ways(cell: Callable[[], Any]) -> Any:
    return L.Sequential([(L.Recurrence(cell()), L.Recurrence(cell(), go_backwards=True)), C.splice])


@model
def lstm_tagger(given: Inputs) -> Model:
    with L.default_options(initial_state=0.1):
        layers = [L.Embedding(4, name="embed"), both_ways(lambda: L.LSTM(3)), L.Dense(4, name="classify")]
    return with_criteria(L.Sequential(layers)(given.words(9, name="query")), given.words(4, name="slots"))


@model
def gru_tagger(given: Inputs) -> Model:
    def lookahead(x: Any) -> Any:
        return C.splice(x, S.future_value(x))

    layers = [L.Embedding(4), lookahead, L.BatchNormalization(), both_ways(lambda: L.GRU(3)), L.Dense(4)]
    return L.Sequential(layers)(given.words(9))


@model
def text_classifier(given: Inputs) -> Model:
    layers = [L.Embedding(4), L.Stabilizer(), L.Recurrence(L.LSTM(3, 5)), S.last, L.Dense(3)]
    return with_criteria(L.Sequential(layers)(given.words(9, name="text")), given.labels(3, name="label"))


@model
def folded_both_ways(given: Inputs) -> Model:
    x = L.Embedding(4)(given.words(9))
    ends = C.splice(L.Fold(L.GRU(3))(x), L.Fold(L.LSTM(2), go_backwards=True)(x), given.batch(2, name="extra"))
    return L.Dense(2)(L.BatchNormalization()(ends))


@model
def time_series_checkpoint(given: Inputs) -> Model:
    z = L.Dense(1)(S.last(L.Recurrence(L.LSTM(4))(given.sequences(1, name="x"))))
    y = given.batch(1, name="y")
    checkpoint("time_series_checkpoint", given, z, C.squared_error(z, y), C.squared_error(z, y))


@model
def character_model(given: Inputs) -> Model:
    stack = L.For(range(2), lambda: L.Sequential([L.Stabilizer(), L.Recurrence(L.LSTM(4))]))
    return L.Sequential([stack, L.Dense(6)])(given.words(6, is_sparse=False, sequence_axis=C.Axis("inputAxis")))


@model
def cell_options(given: Inputs) -> Model:
    with L.default_options(enable_self_stabilization=True):
        cells = [L.LSTM(3, 4, use_peepholes=True), L.GRU(3), L.RNNStep(3), L.LSTM(3, activation=C.relu)]
    x = given.sequences(3)
    for cell in cells:
        x = L.LayerNormalization()(L.Recurrence(cell, initial_state=weights(1))(x)) + x
    return x


@model
def scalar_sequences(given: Inputs) -> Model:
    x = given.sequences(name="x")
    decay = C.sigmoid(weights())
    smoothed = L.Recurrence(lambda state, now: decay * state + now)(x)
    return [smoothed, S.last(smoothed), S.unpack(smoothed, 0, True), L.Dense(2)(C.splice(x, smoothed, axis=-1))]


@model
def text_convolutions(given: Inputs) -> Model:
    x = L.Embedding(4)(given.words(9, lengths=(5, 4, 7)))
    pooled = [S.reduce_max(L.Convolution(size, 3, sequential=True, pad=True)(x)) for size in (2, 3)]
    native = S.reduce_sum(L.SequentialConvolution(3, 2, strides=2, pad=True)(x))
    return L.Dense(2)(C.splice(*pooled, native, S.reduce_sum(L.SequentialConvolution(4, 2)(x))))


@model
def attention_pooling(given: Inputs) -> Model:
    x = L.Recurrence(L.GRU(3))(given.sequences(2))
    share = S.softmax(L.Dense(1)(L.Dense(3, C.tanh)(x)))
    mean = S.reduce_sum(x) / S.reduce_sum(S.broadcast_as(1, x))
    return [L.Dense(2)(S.reduce_sum(share * x) + mean), share]


@model
def self_attention(given: Inputs) -> Model:
    x = given.sequences(4)
    keys, valid = S.unpack(L.Dense(3)(x), 0).outputs
    scores = C.times_transpose(L.Dense(3)(x), S.broadcast_as(keys, x))
    share = C.softmax(C.element_select(S.broadcast_as(valid, x), scores, -1e30), axis=-1)
    return L.LayerNormalization()(x + C.times(share, S.broadcast_as(S.unpack(L.Dense(4)(x), 0, True), x)))


@model
def frames_of_video(given: Inputs) -> Model:
    layers = [L.Convolution2D(3, 2, C.relu), L.BatchNormalization(map_rank=1), L.MaxPooling((2, 2), 2), L.Dense(3)]
    return L.Sequential([*layers, L.Fold(L.LSTM(3)), L.Dense(2)])(given.sequences(1, 6, 6))


@model
def convolutional_recurrence(given: Inputs) -> Model:
    x, kernels = given.sequences(1, 4, 4), weights(2, 2, 3, 3)
    state = C.placeholder((2, 4, 4), x.dynamic_axes)
    new = C.tanh(L.Convolution2D(3, 2, pad=True)(x) + C.convolution(kernels, state, (2, 1, 1)))
    return new.replace_placeholders({state: S.past_value(new, C.constant(0, (2, 4, 4))).output})


@model
def line_reader(given: Inputs) -> Model:
    maps = L.Convolution2D(3, 2, pad=True)(given.batch(1, 4, 7, declared=(1, 4, FREE), name="line"))
    columns = C.to_sequence(C.transpose(maps, (2, 0, 1)))
    return L.Dense(4)(both_ways(lambda: L.GRU(2))(L.Dense(3)(columns)))


def translator(use_attention: bool) -> Any:
    """As in CNTK's tutorial on sequence-to-sequence networks."""
    embed = L.Embedding(3, name="embed")
    with L.default_options(enable_self_stabilization=True, go_backwards=not use_attention):
        last = L.Recurrence if use_attention else L.Fold
        encode = L.Sequential([embed, L.Recurrence(L.LSTM(3)), last(L.LSTM(3), return_full_state=True)])
    cell, project, attend = L.LSTM(3), L.Dense(5), L.AttentionModel(2, name="attention_model")

    @C.Function
    def decode(history: Any, source: Any) -> Any:
        encoded = encode(source)

        @C.Function
        def attending(dh: Any, dc: Any, x: Any) -> Any:
            return cell(dh, dc, C.splice(x, attend(encoded.outputs[0], dh)))

        if use_attention:
            return project(L.Recurrence(attending)(embed(history)))
        return project(L.RecurrenceFrom(cell)(*encoded.outputs, embed(history)))

    return decode


def teacher_forced(given: Inputs, use_attention: bool) -> Model:
    source = given.words(5, is_sparse=False, name="source", sequence_axis=C.Axis("inputAxis"))
    target = given.words(5, (4, 6, 3), False, name="target", sequence_axis=C.Axis("labelAxis"))
    labels = S.slice(target, 1, 0)
    history = L.Delay(initial_state=C.constant(np.eye(5, dtype="f")[0]))(labels)
    return with_criteria(translator(use_attention)(history, source), labels)


def greedy(given: Inputs, use_attention: bool) -> Model:
    """This spells out UnfoldFrom, which CNTK 2.7 cannot apply inside a function."""
    decode, start = translator(use_attention), C.constant(np.eye(5, dtype="f")[0])

    @C.Function
    def translate(source: Any) -> Any:
        history = L.ForwardDeclaration()
        words = decode(S.past_value(history, start), source) >> C.hardmax
        history.resolve_to(C.combine([C.reconcile_dynamic_axes(words, S.where(S.broadcast_as(1.5, source)))]))
        words = C.combine([words])
        return S.gather(words, L.Recurrence(lambda h, x: (1 - S.past_value(x)) * h, initial_state=1)(words[..., 4]))

    return translate(given.words(5, is_sparse=False, name="source"))


MODELS["translator_training"] = lambda given: teacher_forced(given, False)
MODELS["translator_greedy"] = lambda given: greedy(given, False)
MODELS["attention_training"] = lambda given: teacher_forced(given, True)
MODELS["attention_greedy"] = lambda given: greedy(given, True)


@model
def question_answering(given: Inputs) -> Model:
    embed = L.Embedding(3)
    question = L.Fold(L.GRU(3))(embed(given.words(7, (2, 4, 3), name="question", sequence_axis=C.Axis("q"))))
    passage = embed(given.words(7, name="passage", sequence_axis=C.Axis("p")))
    return S.softmax(L.Dense(1)(L.Recurrence(L.GRU(3))(passage * S.broadcast_as(question, passage))))


@model
def sampled_softmax(given: Inputs) -> Model:
    hidden, table = L.Recurrence(L.GRU(3))(L.Embedding(3)(given.words(8))), weights(8, 3)
    chosen = C.times(C.random_sample(C.constant(np.eye(8, dtype="f")[2]), 3, True), table)
    return C.reduce_log_sum_exp(C.times_transpose(hidden, chosen)) - C.times_transpose(
        C.times(given.words(8), table), hidden
    )


@model
def sequences_of_one_length(given: Inputs) -> Model:
    steps = S.unpack(L.Embedding(3)(given.words(7, (10, 10), name="text")), 0, True)
    return L.Dense(2)(L.Convolution2D((3, 3), 2)(C.reshape(steps, (1, 10, 3))))


@model
def images_reshaped_to_one_size(given: Inputs) -> Model:
    return L.Dense(2)(C.reshape(given.batch(6, 2, declared=(FREE, 2), name="x"), 12))


@model
def sparse_sequences(given: Inputs) -> Model:
    words, table = given.words(6, lengths=(5, 3, 7), name="words"), weights(6, 3)
    embedded = C.times(words, table)
    summed = C.times(
        embedded[0], C.reshape(embedded, (1, 3)), 1, C.TIMES_REDUCE_SEQUENCE_AXIS_WITHOUT_INFERRED_INPUT_RANK
    )
    return [C.times(S.slice(words, 1, 0), table), C.times(S.last(words), table), summed]


@model
def edit_distances(given: Inputs) -> Model:
    lengths = [int(length) for length in given.rng.randint(3, 12, 40)]
    first, second = (given.words(4, lengths, False, name=name) for name in ("first", "second"))
    penalties = [(1, 1, 1), (2, 1, 1), (1, 2, 1), (1, 1, 2), (3, 1, 2), (2, 3, 1)]
    return [C.edit_distance_error(first, second, *each, squashInputs=True, tokensToIgnore=[3]) for each in penalties]


@model
def very_deep(given: Inputs) -> Model:
    x = given.batch(3) * weights(3)
    for _ in range(750):
        x = C.tanh(x) * 1.2
    return x


@model
def products_of_inputs(given: Inputs) -> Model:
    a, b = given.batch(2, 3, 4, name="a") * weights(4), given.batch(2, 4, 2, name="b")
    rows, columns = C.reshape(a, (6, 4)), C.reshape(b, (4, 4))
    return [
        C.times(rows, columns),
        C.times_transpose(rows, columns),
        C.times(a, weights(4, 2, 2), 2),
        C.times(weights(6), rows),
    ]


# What CNTK can save, but run only on a GPU


@model
def rnn_stacks(given: Inputs) -> Model:
    x, stacks = given.sequences(3, name="x"), []
    for kind, layers, bidirectional in (("lstm", 2, True), ("rnnReLU", 2, False), ("rnnTanh", 1, True)):
        packed = C.parameter((C.InferredDimension, 3), init=C.uniform(0.5, seed=layers))
        stacks.append(C.optimized_rnnstack(x, packed, 2, layers, bidirectional, kind))
    z = C.splice(*stacks, name="z")
    z.save("rnn_stacks.model")
    twin = C.misc.convert_optimized_rnnstack(z)
    return twin.clone("share", {twin.arguments[0]: x})


@model
def dilated(given: Inputs) -> Model:
    x, kernels = given.batch(2, 9, 10, name="x"), given.rng.uniform(-1, 1, (3, 2, 3, 3)).astype("f")
    spread = np.zeros((3, 2, 5, 7), "f")
    spread[:, :, ::2, ::3] = kernels

    def both(values: np.ndarray, **options: Any) -> Model:
        padded = C.convolution(
            C.parameter(init=values), x, (2, 1, 1), [True], [False, True, True], name="same", **options
        )
        return C.combine(
            [padded, C.convolution(C.parameter(init=values), x, (2, 2, 1), [True], [False], name="valid", **options)]
        )

    both(kernels, dilation=(1, 2, 3)).save("dilated.model")
    return both(spread)


@model
def half_precision(given: Inputs) -> Model:
    x, values = given.batch(4, name="x"), given.rng.uniform(-1, 1, (4, 3)).astype(np.float16)
    product = C.times(C.cast(x, np.float16), C.parameter(init=values, dtype=np.float16))
    C.cast(C.tanh(product), np.float32, name="z").save("half_precision.model")
    return C.tanh(C.times(x, C.parameter(init=values.astype("f"))), name="z")


def save_with_placeholder(name: str, z: Any) -> Model:
    for weight in z.parameters:
        weight.value = np.random.RandomState(0).uniform(-1, 1, weight.shape).astype("f")
    z.clone("freeze", {z.arguments[0]: C.placeholder(name="features")}).save(name + ".model")
    return z


@model
def dense_without_input(given: Inputs) -> Model:
    z = L.Sequential([L.Dense(4, C.relu), L.Dense(2, name="z")])(given.batch(2, 3, name="features") - 1)
    return save_with_placeholder("dense_without_input", z)


@model
def convolution_without_input(given: Inputs) -> Model:
    layers = [L.Convolution2D(3, 2), L.MaxPooling((2, 2), 2), L.Dense(2, name="z")]
    return save_with_placeholder(
        "convolution_without_input", L.Sequential(layers)(given.batch(3, 9, 9, name="features"))
    )


# Axes and names


@model
def rank_corners(given: Inputs) -> Model:
    x, number = given.batch(2, 1, 3, name="x") * weights(3), given.batch(name="number")
    total = C.reduce_sum(x, [0, 1, 2], keepdims=False)
    return [
        C.reshape(total, 1) + C.squeeze(x),
        C.splice(total, number, axis=-1),
        C.one_hot(C.argmax(C.reshape(x, 6), 0), 6),
        C.one_hot(C.abs(C.round(number)), 2),
        C.gather(weights(2, 3), C.abs(C.round(number))),
        C.reduce_max(x, C.Axis.all_static_axes()),
        C.reduce_mean(x, -1, keepdims=False),
        C.reduce_sum(number),
        C.flatten(x, 0),
        C.times(C.reshape(x, 6), weights(6)),
        C.reshape(C.reduce_min(x), ()),
        x[..., -1],
        x[[1, 0]],
        C.top_k(x, 1).outputs[1],
    ]


@model
def batch_corners(given: Inputs) -> Model:
    x, batch = given.batch(3, count=4, name="x") * weights(3), C.Axis.default_batch_axis()
    rows = C.unpack_batch(x)
    return [
        (x - C.reduce_mean(x, batch)) / C.reduce_max(C.abs(x), batch),
        C.reduce_sum(x, [batch, 0]),
        C.reduce_log_sum_exp(x, batch),
        C.reduce_mean(x, C.Axis.all_axes()),
        C.to_batch(C.softmax(rows, axis=0)),
        C.to_batch(weights(4, 2)),
    ]


@model
def sequence_corners(given: Inputs) -> Model:
    x = given.sequences(3, lengths=(5, 3, 7), name="x") * weights(3)
    return [
        S.first(x) - S.last(x),
        S.slice(x, 0, 2),
        S.slice(x, 0, -1),
        S.reduce_sum(C.times_transpose(x, x)),
        C.times(x, weights(3, 2), infer_input_rank_to_map=C.TIMES_NO_INFERRED_INPUT_RANK),
        S.past_value(x, S.last(x), 3),
        S.future_value(x, time_step=9),
        C.reduce_mean(x, C.Axis.all_axes()),
        C.reduce_mean(S.unpack(x, 0, True), 0),
        S.where(S.is_last(x)),
        L.PastValueWindow(2, -2, go_backwards=True)(x).outputs[0],
    ]


@model
def input_without_axes(given: Inputs) -> Model:
    shared = C.input_variable(3, dynamic_axes=[], name="shared")
    given.data[shared.uid] = given.rng.rand(3).astype("f")
    return L.Dense(2)(given.batch(3, name="x") * shared)


@model
def named_pairs_of_outputs(given: Inputs) -> Model:
    x = given.sequences(3, name="x")
    states = L.Recurrence(L.LSTM(2, name="cell"), return_full_state=True, name="states")(x)
    pairs = [states, C.top_k(x, 2, name="best"), C.top_k(S.last(x), 1, 0, name="top"), S.unpack(x, 0, name="padded")]
    return [output for pair in pairs for output in pair.outputs]


@model
def awkward_names(given: Inputs) -> Model:
    x = given.batch(3, name="in put/0:é") + given.batch(3, name="twin") * given.batch(3, name="twin")
    hidden = L.Dense(3, name="layer")(L.Dense(3, name="layer")(x))
    z = C.alias(L.Dense(2, name="inner")(hidden), name="outer")
    z.root_function.custom_attributes["note"] = "trained in May"
    return [z, C.alias(z, name="again"), hidden, C.combine([z.parameters[0]])]
