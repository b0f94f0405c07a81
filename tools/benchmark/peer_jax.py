"""JAX peer: peer_jax.py WORKLOAD IDIOM

A whole step is one compiled function, which updates the parameters in their own memory.
"""

import sys
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import workloads as W
from jax import Array, lax

Layers = list[tuple[Array, ...]]


def dense_layer(weights: np.ndarray) -> tuple[Array, Array]:
    return jnp.asarray(weights.T), jnp.zeros(len(weights))


def kernel(weights: np.ndarray) -> Array:
    return jnp.asarray(weights.transpose(2, 3, 1, 0))


def convolved(images: Array, weights: Array, stride: int = 1) -> Array:
    padding = [(len(weights) // 2,) * 2] * 2
    return lax.conv_general_dilated(
        images, weights, (stride, stride), padding, dimension_numbers=("NHWC", "HWIO", "NHWC")
    )


def perceptron(name: str) -> tuple[Layers, Callable[..., Array]]:
    activation = jax.nn.relu if name == "mlp" else jax.nn.sigmoid

    def scores(layers: Layers, x: Array) -> Array:
        for weights, bias in layers[:-1]:
            x = activation(x @ weights + bias)
        return x @ layers[-1][0] + layers[-1][1]

    return [dense_layer(weights) for weights in W.weights(name)], scores


def one_convolution(name: str) -> tuple[Layers, Callable[..., Array]]:
    def scores(layers: Layers, x: Array) -> Array:
        (filters, bias), hidden, last = layers
        pooled = lax.reduce_window(convolved(x, filters), -jnp.inf, lax.max, (1, 2, 2, 1), (1, 2, 2, 1), "VALID")
        flat = jax.nn.relu(pooled + bias).reshape(len(x), -1)
        return jax.nn.relu(flat @ hidden[0] + hidden[1]) @ last[0] + last[1]

    filters, hidden, last = W.weights(name)
    channels_last = hidden.reshape(64, 16, 14, 14).transpose(0, 2, 3, 1).reshape(64, -1)
    return [(kernel(filters), jnp.zeros(16)), dense_layer(channels_last), dense_layer(last)], scores


def resnet(name: str) -> tuple[Layers, Callable[..., Array]]:
    def normalised(x: Array, layer: tuple[Array, ...], stride: int = 1) -> Array:
        filters, scale, bias = layer
        x = convolved(x, filters, stride)
        return (x - x.mean((0, 1, 2))) * (scale * lax.rsqrt(x.var((0, 1, 2)) + 1e-5)) + bias

    def scores(layers: Layers, x: Array) -> Array:
        remaining = iter(layers)
        x = jax.nn.relu(normalised(x, next(remaining)))
        for _, _, stride in W.RESNET_BLOCKS:
            branch = normalised(jax.nn.relu(normalised(x, next(remaining), stride)), next(remaining))
            x = jax.nn.relu(branch + (normalised(x, next(remaining), stride) if stride > 1 else x))
        weights, bias = next(remaining)
        return x.mean((1, 2)) @ weights + bias

    *filters, last = W.weights(name)
    return [*((kernel(each), jnp.ones(len(each)), jnp.zeros(len(each))) for each in filters), dense_layer(last)], scores


def tagger(name: str) -> tuple[Layers, Callable[..., Array]]:
    def scores(layers: Layers, words: Array) -> Array:
        (embedding,), (from_input, bias), (from_state,), last = layers

        def step(state: tuple[Array, Array], inputs: Array) -> Any:
            admit, forget, candidate, emit = jnp.split(inputs + state[0] @ from_state, 4, axis=1)
            cell = jax.nn.sigmoid(admit) * jnp.tanh(candidate) + jax.nn.sigmoid(forget) * state[1]
            output = jax.nn.sigmoid(emit) * jnp.tanh(cell)
            return (output, cell), output

        start = jnp.zeros((words.shape[1], W.HIDDEN))
        return lax.scan(step, (start, start), embedding[words] @ from_input + bias)[1] @ last[0] + last[1]

    embedding, from_input, from_state, last = W.weights(name)
    return [(jnp.asarray(embedding),), dense_layer(from_input), (jnp.asarray(from_state.T),), dense_layer(last)], scores


def padded(sequences: list[np.ndarray], filler: int) -> Array:
    steps = max(map(len, sequences))
    return jnp.asarray([np.pad(each, (0, steps - len(each)), constant_values=filler) for each in sequences]).T


def minibatches(name: str) -> list[tuple[Array, Array]]:
    """Features and class ids. The id of padding is -1."""
    if name in W.LSTM_TOKENS:
        columns = (zip(*sentences, strict=True) for sentences in W.atis_minibatches(name))
        return [(padded(list(words), 0), padded(list(slots), -1)) for words, slots in columns]
    features, ids = W.dense_data(name)
    if name not in W.LAYERS:
        features = features.transpose(0, 1, 3, 4, 2)
    return [(jnp.asarray(x), jnp.asarray(y)) for x, y in zip(features, ids, strict=True)]


def main(name: str, _: str) -> None:
    networks = {"mlp": perceptron, "dnn": perceptron, "conv": one_convolution, "resnet20": resnet}
    layers, scores = networks.get(name, tagger)(name)
    rate = W.DENSE[name][4] if name in W.DENSE else W.LSTM_RATE

    def criterion(layers: Layers, x: Array, y: Array) -> Array:
        picked = jnp.take_along_axis(jax.nn.log_softmax(scores(layers, x)), y[..., None], -1)[..., 0]
        return -jnp.where(y >= 0, picked, 0).sum()

    def update(layers: Layers, velocity: Layers, x: Array, y: Array) -> tuple[Layers, Layers, Array]:
        loss, gradient = jax.value_and_grad(criterion)(layers, x, y)
        velocity = jax.tree.map(lambda v, g: W.MOMENTUM * v + g, velocity, gradient)
        return jax.tree.map(lambda w, v: w - rate * v, layers, velocity), velocity, loss

    state, feeds = [layers, jax.tree.map(jnp.zeros_like, layers)], minibatches(name)
    traced = jax.jit(update, donate_argnums=(0, 1))
    # Each shape of minibatch needs its own compilation, which is not timed.
    examples = {x.shape: (x, y) for x, y in feeds}
    compiled = {shape: traced.lower(*state, *feed).compile() for shape, feed in examples.items()}

    def step(index: int) -> Array:
        x, y = feeds[index]
        *state[:], loss = compiled[x.shape](*state, x, y)
        return loss.block_until_ready()

    sizes = [int((np.asarray(y) >= 0).sum()) for _, y in feeds]
    W.measure_training(step, sizes, lambda loss: float(loss) / sizes[2])


if __name__ == "__main__":
    main(*sys.argv[1:])
