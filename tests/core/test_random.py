import numpy as np
import pytest

from cntklite import Network, nodes
from cntklite.core.random import MersenneTwister64, fill_normal, fill_uniform


def test_the_twister_gives_the_value_that_the_cpp_standard_requires():
    assert MersenneTwister64.seeded(5489).words(10000)[-1] == 9981545732273789042


def test_words_do_not_depend_on_how_they_are_asked_for():
    generator = MersenneTwister64.seeded(3)
    pieces = np.concatenate([generator.words(count) for count in (0, 1, 311, 312, 5, 700)])
    np.testing.assert_array_equal(pieces, MersenneTwister64.seeded(3).words(len(pieces)))


@pytest.mark.parametrize(
    ("fill", "spread", "start"),
    [
        (fill_uniform, 0.05, [-0.03661234, -0.03635930, -0.00487851]),
        (fill_normal, 1, [-0.22770230, -0.25937725, -0.61281863]),
    ],
)
def test_distributions_start_as_cntks_do(fill, spread, start):
    values = np.empty(3)
    fill(values, spread, 1)
    np.testing.assert_allclose(values, start, atol=1e-7)


def test_a_short_normal_fill_is_the_start_of_a_long_one():
    long = np.empty(300_000)
    fill_normal(long, 1, 7)
    assert abs(long.std() - 1) < 0.01
    assert 100 < (np.abs(long) > 3.4426).sum() < 260  # the tail's share is 0.058%
    for count in range(1, 150):
        short = np.empty(count)
        fill_normal(short, 1, 7)
        np.testing.assert_array_equal(short, long[:count])


def test_the_truncated_normal_is_cntks():
    parameter = nodes.Parameter(300, init="TruncNormal", initValueScale=0.5, randomSeed=7)
    Network(parameter, precision="double")
    assert np.abs(parameter.value).max() <= 1
    found = [*parameter.value[[0, 1, -1]], parameter.value.sum()]
    assert found == pytest.approx([0.48164117, -0.82819226, 0.17812944, -4.55912815])  # from CNTK 2.7
