"""What the cases are made of: random values, leaves and common outlines."""

import numpy as np
from hypothesis import strategies as st

from cntklite import Network, nodes


def normal(rng, shape):
    return rng.standard_normal(shape)


def positive(rng, shape):
    return rng.uniform(0.3, 2, shape)


def inside_unit(rng, shape):
    return rng.uniform(-0.9, 0.9, shape)


def probability(rng, shape):
    return rng.uniform(0.1, 0.9, shape)


def few_integers(rng, shape):
    return rng.integers(-1, 4, shape).astype(float)


def mostly_zeros(rng, shape):
    return rng.standard_normal(shape) * (rng.random(shape) < 0.3)


def distributions(rng, shape):
    weights = positive(rng, shape)
    return weights / weights.sum(axis=tuple(range(1, len(shape))), keepdims=True)


class Case:
    """Makes the leaves of a small graph, and later data for them."""

    def __init__(self, draw):
        self.draw = draw
        self.rng = np.random.default_rng(draw(st.integers(0, 2**32)))
        self.generators = {}
        self.differentiable = []
        self.other_roots = []
        self.count = 0

    def pick(self, *options):
        return self.draw(st.sampled_from(options))

    def integer(self, lowest, highest):
        return self.draw(st.integers(lowest, highest))

    def shape(self, most_rank=3):
        return tuple(self.draw(st.lists(st.sampled_from([3, 1, 2, 5, 9]), min_size=1, max_size=most_rank)))

    def input(self, shape, values=normal, *, sparse=False, gradient=True, **settings):
        node = (nodes.SparseInput if sparse else nodes.Input)(shape, **settings)
        self.generators[self._named(node, gradient)] = values
        return node

    def parameter(self, shape, values=normal, *, gradient=True):
        return self._named(nodes.Parameter(value=values(self.rng, shape[::-1])), gradient)

    def operand(self, shape, values=normal, *, gradient=True):
        return self.pick(self.input, self.parameter)(shape, values, gradient=gradient)

    def broadcasting(self, shape):
        """A shape that broadcasts to this one."""
        return tuple(self.pick(size, size, 1) for size in shape[: len(shape) - self.integer(0, len(shape) - 1)])

    def _named(self, node, gradient):
        self.count += 1
        node.name = f"leaf{self.count}"
        if gradient:
            self.differentiable.append(node.name)
        return node

    def lengths(self):
        count = self.rng.integers(1, 6)
        return np.ones(count, int) if self.rng.random() < 0.25 else self.rng.integers(1, 7, count)

    def data(self, lengths):
        return {
            node.name: [values(self.rng, (length, *node.declared_shape[::-1])) for length in lengths]
            for node, values in self.generators.items()
        }

    def network(self, node, precision, device):
        """It has the nodes `result`, and `loss`, which weighs each of the result's elements differently."""
        node.name = "result"
        Network(node, precision="double")  # settles its shape
        weights = (self.input if node.axis else self.parameter)(node.shape, gradient=False)
        loss = nodes.SumElements(nodes.ElementTimes(node, weights), name="loss")
        network = Network(*self.other_roots, outputs=[node, loss], precision="double")
        return network.CopyTo(precision=precision, device=device)


def unary(values=normal, gradient=True):
    return lambda case, node: node(case.operand(case.shape(), values, gradient=gradient))


def zipped(*values, gradients=(True, True, True)):
    def make(case, node):
        shape = case.shape()
        operands = zip(values, gradients, strict=False)
        return node(*(case.operand(case.broadcasting(shape), kind, gradient=wanted) for kind, wanted in operands))

    return make


def criterion(*values, gradients=(True, True), sparse=False, fewest=1):
    def make(case, node, **settings):
        shape = case.shape(2)
        if np.prod(shape) < fewest:
            shape = (*shape[1:], fewest)
        operands = zip(values, gradients, strict=False)
        inputs = [case.input(shape, kind, sparse=sparse and case.pick(False, True), gradient=g) for kind, g in operands]
        return node(*inputs, **settings)

    return make


def for_each(names, make):
    return dict.fromkeys(names.split(), make)
