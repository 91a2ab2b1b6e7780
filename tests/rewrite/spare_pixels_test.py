"""Convolutions that move to fewer pixels give the same results, for images of any size."""

import numpy as np
import pytest
import tensorflow as tf

from graphpress.graph.index import Graph
from graphpress.rewrite.edit import Edit
from graphpress.rewrite.pipeline import put_in_standard_form, simplify, spare_pixels
from support import build, inputs, run

ANY_SIZE = (None, None, None, 3)


def layer(x, w, outputs, size=1, stride=1, padding="SAME", name=None):
    x = tf.nn.conv2d(x, w(*np.broadcast_to(size, 2), x.shape[-1], outputs), stride, padding)
    return tf.nn.bias_add(x, w(outputs), name=name)


def enlarged(x, factor, method="bilinear"):
    return tf.image.resize(x, tf.shape(x)[1:3] * factor, method)


def multiplies(graph, x):
    convolutions = [node for node in graph.nodes.values() if node.op == "Conv2D"]
    return sum(
        run(graph.to_graph_def(), x, node.name)[..., 0].size * graph.constant(node.input[1]).size
        for node in convolutions
    )


def share_of_work(network, x, shape=ANY_SIZE, pinned=(), outputs=("output",)):
    """It also checks the results."""
    original = build(network, shape)
    edit = Edit(simplify(Graph(original), outputs, ["input"]), ["input"], list(outputs))
    put_in_standard_form(edit)
    before = multiplies(edit.graph, x)
    spare_pixels(edit, pinned)
    for name in (*outputs, *pinned):
        expected, actual = run(original, x, name), run(edit.graph.to_graph_def(), x, name)
        assert actual.shape == expected.shape
        np.testing.assert_allclose(actual, expected, atol=2e-5)
    return multiplies(edit.graph, x) / before


@pytest.mark.parametrize("seed", range(16))
def test_a_block_before_strided_readers_computes_only_their_pixels(seed):
    random = np.random.default_rng(seed)
    size, stride = random.integers(1, 5, 2), [2, 3, (1, 2), (3, 2)][seed % 4]
    activation = random.choice([tf.nn.relu, tf.nn.silu, tf.nn.gelu, tf.nn.leaky_relu])
    padding = ["SAME", "VALID", [[0, 0], [2, 0], [1, 1], [0, 0]]][seed % 3]

    def network(x, w):
        inner = layer(activation(layer(x, w, 16, size, 1, padding)), w, 3)
        inner *= tf.reduce_mean(x, [1, 2], keepdims=True)
        x = activation(inner + x if padding == "SAME" else inner)
        return layer(x, w, 3, 1, stride) + tf.nn.max_pool2d(x, 1, stride, "VALID")

    assert share_of_work(network, inputs(2, *random.integers(9, 14, 2), 3)) < 0.65


@pytest.mark.parametrize(
    "other_reader",
    [
        lambda x, w: layer(x, w, 4, 3, 2),
        lambda x, w: layer(x, w, 4, 1, 3),
        lambda x, w: layer(x, w, 4, 1, 2, [[0, 0], [1, 0], [1, 0], [0, 0]]),
        lambda x, w: tf.cast(tf.shape(x), tf.float32),
        lambda x, w: x,
    ],
)
def test_pixels_that_another_reader_needs_stay(other_reader):
    def network(x, w):
        x = tf.nn.relu(layer(x, w, 8, 3))
        return layer(x, w, 4, 1, 2) + tf.reduce_mean(other_reader(x, w))

    assert share_of_work(network, inputs(2, 9, 10, 3)) == 1


@pytest.mark.parametrize("padding", ["SAME", "VALID"])
@pytest.mark.parametrize("size", [2, 3])
def test_a_pool_that_shrinks_the_image_comes_first(size, padding):
    def network(x, w):
        return tf.nn.avg_pool2d(layer(x, w, 8), size, 2, padding)

    assert share_of_work(network, inputs(2, 9, 10, 3)) < 0.3


@pytest.mark.parametrize("method", ["bilinear", "nearest"])
@pytest.mark.parametrize(
    ("shape", "resize"),
    [
        (ANY_SIZE, lambda x, method: enlarged(x, 2, method)),
        (ANY_SIZE, lambda x, method: enlarged(enlarged(x, [2, 1], method), [1, 2], method)),
        ((None, 5, 6, 3), lambda x, method: tf.image.resize(x, (13, 11), method)),
        ((None, 5, 6, 3), lambda x, method: tf.compat.v1.image.resize(x, (9, 16), method, True)),
    ],
)
def test_a_resize_that_enlarges_comes_second(method, shape, resize):
    def network(x, w):
        return tf.nn.relu(layer(resize(x, method), w, 2))

    assert share_of_work(network, inputs(2, 5, 6, 3), shape) <= 0.25


@pytest.mark.parametrize("size", [3, 5, (3, 7)])
@pytest.mark.parametrize(
    ("shape", "double"),
    [
        (ANY_SIZE, lambda x: enlarged(x, 2, "nearest")),
        (ANY_SIZE, lambda x: tf.repeat(tf.repeat(x, 2, 1), 2, 2)),
        ((2, 11, 14, 3), lambda x: tf.compat.v1.image.resize_nearest_neighbor(x, (22, 28))),
    ],
)
def test_taps_on_copies_of_a_pixel_become_one(size, shape, double):
    def network(x, w):
        return tf.nn.relu(layer(double(x), w, 4, size))

    assert 0.3 < share_of_work(network, inputs(2, 11, 14, 3), shape) < 0.55


def test_merging_taps_may_not_make_the_model_much_larger():
    def network(x, w):
        return layer(enlarged(layer(x, w, 80), 2, "nearest"), w, 80, 3)

    assert share_of_work(network, inputs(1, 4, 4, 3)) == 1


@pytest.mark.parametrize("plain_parts", [0, 1, 2])
def test_enlarged_parts_of_a_concat_get_their_own_convolutions(plain_parts):
    def network(x, w):
        small = [tf.tile(tf.nn.avg_pool2d(x, n, n, "VALID"), [1, 1, 1, 3]) for n in (2, 4)]
        parts = [tf.image.resize(each, (8, 12)) for each in small]
        parts[1:1] = [x, -x * x][:plain_parts]
        return tf.nn.relu(layer(tf.concat(parts, 3), w, 5))

    assert share_of_work(network, inputs(2, 8, 12, 3), (None, 8, 12, 3)) < 0.4


@pytest.mark.parametrize(
    "network",
    [
        lambda x, w: tf.nn.avg_pool2d(tf.nn.relu(layer(x, w, 8)), 2, 2, "SAME"),
        lambda x, w: tf.nn.avg_pool2d(layer(x, w, 8, 3), 2, 2, "SAME"),
        lambda x, w: tf.nn.max_pool2d(layer(x, w, 8), 2, 2, "SAME"),
        lambda x, w: layer(enlarged(x, 2), w, 2, 3),
        lambda x, w: layer(enlarged(x, [2, 3], "nearest"), w, 2, 3),
        lambda x, w: layer(enlarged(x, 2, "nearest"), w, 2, 4),
        lambda x, w: layer(shared := enlarged(x, 2, "nearest"), w, 3, 3) + shared,
        lambda x, w: layer(enlarged(x, 2, "nearest"), w, 2, 3, 1, "VALID"),
        lambda x, w: layer(enlarged(x, 2), w, 2, 1, 1, [[0, 0], [1, 0], [1, 0], [0, 0]]),
        lambda x, w: layer(tf.image.resize(x, (4, 4)), w, 2),
        lambda x, w: layer(tf.concat([enlarged(x, 2), enlarged(-x, 2)], 1), w, 2),
    ],
)
def test_other_orders_stay(network):
    assert share_of_work(network, inputs(2, 9, 10, 3)) == 1


def test_a_size_that_is_fixed_along_one_axis_only_stays():
    def network(x, w):
        return layer(tf.image.resize(x, [9, 2 * tf.shape(x)[2]]), w, 2)

    assert share_of_work(network, inputs(2, 6, 5, 3), (None, 6, None, 3)) == 1


def test_a_moved_resize_keeps_its_static_size_for_the_next():
    def network(x, w):
        x = tf.nn.relu(layer(tf.image.resize(x, (12, 10)), w, 3))
        return layer(tf.image.resize(x, (30, 25)), w, 3)

    assert share_of_work(network, inputs(2, 6, 5, 3), (None, 6, 5, 3)) < 0.2


@pytest.mark.parametrize("choice", [{"pinned": ["inner"]}, {"outputs": ["output", "inner"]}])
@pytest.mark.parametrize(
    "network",
    [
        lambda x, w: layer(tf.nn.relu(layer(x, w, 8, 3), "inner"), w, 4, 1, 2),
        lambda x, w: tf.nn.avg_pool2d(layer(x, w, 8, name="inner"), 2, 2, "SAME"),
        lambda x, w: layer(tf.compat.v1.image.resize_bilinear(x, (20, 20), name="inner"), w, 2),
    ],
)
def test_a_named_tensor_keeps_its_value(network, choice):
    x, shape = inputs(2, 9, 10, 3), (None, 9, 10, 3)
    assert share_of_work(network, x, shape, **choice) == 1 > share_of_work(network, x, shape)
