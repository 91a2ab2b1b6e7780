"""The quick forms of a graph give its values, and let gradients through."""

import numpy as np
import pytest
import tensorflow as tf

from graphpress.graph.index import Graph
from graphpress.quantize.verify.gradients import with_gradients
from graphpress.rewrite.quick_forms import in_quick_forms
from support import build, inputs, ops, run


def respelt(function, shape, x):
    original = build(function, shape)
    graph = Graph(original)
    before = graph.to_graph_def()
    result = in_quick_forms(graph).to_graph_def()
    assert graph.to_graph_def() == before
    expected, actual = run(original, x), run(result, x)
    assert actual.shape == expected.shape
    np.testing.assert_allclose(actual, expected, atol=1e-5)
    return ops(result)


@pytest.mark.parametrize("seed", range(24))
def test_convolutions_with_a_group_for_each_channel(seed):
    random = np.random.default_rng(seed)
    channels, multiplier, height, width, stride = random.integers(1, 4, 5).tolist()
    strides, dilation = [(stride, 1), (stride, 1), ((1, 2), 1), (1, 2)][seed % 4]
    padding = ["SAME", "VALID", [[0, 0], [2, 0], [1, 1], [0, 0]]][seed % 3]

    def network(x, w):
        weights = w(height, width, 1, channels * multiplier)
        return tf.nn.conv2d(x, weights, strides, padding, dilations=dilation)

    found = respelt(network, (None, None, None, channels), inputs(2, 9, 8, channels))
    assert ("DepthwiseConv2dNative" in found) == (channels > 1 and seed % 4 < 2)


@pytest.mark.parametrize("batch", [(2, 3), (1, 2, 3), (2, 0)])
@pytest.mark.parametrize("flips", [False, True])
def test_batched_products_with_one_matrix(batch, flips):
    def network(x, w):
        return tf.raw_ops.BatchMatMulV2(x=x, y=w(4, 5) if flips else w(5, 4), adj_y=flips)

    assert "BatchMatMulV2" not in respelt(network, (*[None] * len(batch), 5), inputs(*batch, 5))


@pytest.mark.parametrize("shape, flips_input", [((2, 5, 4), False), ((5, 4), True)])
def test_other_products_stay(shape, flips_input):
    def network(x, w):
        return tf.raw_ops.BatchMatMulV2(x=x, y=w(*shape), adj_x=flips_input)

    assert "BatchMatMulV2" in respelt(network, (2, 5, 5), inputs(2, 5, 5))


def test_gradients_pass_through_groups():
    def network(x, w):
        return tf.nn.conv2d(tf.identity(x, "inner"), w(3, 3, 1, 3), 1, "SAME")

    samples = [{"input": inputs(1, 12, 12, 3)}]
    passes = with_gradients(Graph(build(network)), {"output": None}, [], ["inner"], samples, list)
    assert passes[0][1]["inner"].any()
