"""The nodes of word-level language models."""

import numpy as np

from tests.nodes.cases.makers import mostly_zeros


def lookup_table(case, node):
    rows, columns, words = case.integer(1, 5), case.integer(1, 6), case.integer(1, 3)
    is_sparse = case.pick(False, True)
    return node(case.parameter((rows, columns)), case.input((columns * words,), mostly_zeros, sparse=is_sparse))


def class_based(case, node):
    bounds = np.cumsum([0, *(case.integer(1, 4) for _ in range(case.integer(1, 3)))])

    def labels(rng, shape):
        words = rng.integers(bounds[-1], size=shape[0])
        classes = np.searchsorted(bounds, words, "right") - 1
        return np.stack([words, classes, bounds[classes], bounds[classes + 1]], axis=1).astype(float)

    hidden = case.integer(1, 5)
    return node(
        case.input((4,), labels, gradient=False),
        case.input(case.pick((hidden,), (hidden, 1))),
        case.parameter((hidden, int(bounds[-1]))),
        case.input((len(bounds) - 1,)),
    )


CASES = {"LookupTable": lookup_table, "ClassBasedCrossEntropyWithSoftmax": class_based}
