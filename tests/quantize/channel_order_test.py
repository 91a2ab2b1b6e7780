"""Inside a region, channels that are zero together share a step, and no result changes."""

from pathlib import Path

import numpy as np
import pytest
import tensorflow as tf

from graphpress.data.images import ImageOptions
from graphpress.graph.index import Graph
from graphpress.quantize.calibrate.sparsity import ZeroPatterns, sparsest_order
from graphpress.quantize.lower.regions import unwrap_regions
from graphpress.report.file_comparison import compare_files
from support import DATA, build, calibrating, check_forms, not_whole, ops, quantize, run, save

CHANNELS = 32


def rectified(x, w, channels=CHANNELS, size=1, activation=tf.nn.relu, name=None):
    """About half of its channels seldom pass. Their sizes differ, so that they get gains."""
    bias = np.float32(w.random.choice([-1.5, 0.5], channels))
    sizes = np.float32(w.random.choice([0.2, 1.5], channels))
    return activation((w.conv(x, channels, size) + bias) * sizes, name=name)


def depthwise(x, w, multiplier=1):
    filter = w(3, 3, x.shape[-1], multiplier) * np.float32(np.sqrt(x.shape[-1]))
    return tf.nn.relu6(tf.nn.depthwise_conv2d(x, filter, [1] * 4, "SAME") - w.positive(1) / 4)


def gate(x, w):
    return x * tf.sigmoid(w.conv(tf.reduce_mean(x, [1, 2], keepdims=True), x.shape[-1], 1))


def prelu(x, w):
    return tf.nn.relu(x) - w(x.shape[-1]) * tf.nn.relu(-x)


def two_joins(x, w):
    first, second = (tf.concat([rectified(x, w, 16), rectified(x, w, 20)], 3) for _ in range(2))
    return first + second


# These hand an order on, or make one of several.
FREE = {
    "convolution": lambda x, w: rectified(x, w, size=3),
    "odd count": lambda x, w: rectified(x, w, 27, activation=tf.nn.relu6),
    "residual": lambda x, w: tf.nn.relu(x + w.conv(rectified(x, w), x.shape[-1], 1)),
    "add": lambda x, w: x + rectified(x, w, x.shape[-1]),
    "depthwise": depthwise,
    "curve": lambda x, w: depthwise(prelu(w.conv(x, CHANNELS, 1), w), w),
    "activation": lambda x, w: tf.nn.relu(w.batch_norm(tf.nn.max_pool2d(x, 2, 1, "SAME"))),
    "gate": gate,
    "average": lambda x, w: tf.nn.avg_pool2d(x, 2, 1, "SAME"),
    "resize": lambda x, w: tf.image.resize(x, [9, 9], "nearest"),
    "concat": lambda x, w: tf.concat([rectified(x, w, 18), x, rectified(x, w, 6)], 3),
}
# These must see the graph's own.
FIXED = {
    "slice": lambda x, w: x[..., 3:25],
    "padded channels": lambda x, w: tf.pad(x, [[0, 0], [0, 0], [0, 0], [3, 1]]),
    "reshape": lambda x, w: tf.reshape(x, [-1, x.shape[1], x.shape[3], x.shape[2]]),
    "multiplier": lambda x, w: depthwise(x, w, 2),
    "groups": lambda x, w: tf.nn.conv2d(rectified(x, w), w(1, 1, 16, CHANNELS), 1, "SAME"),
    "two joins": two_joins,
    "float op": lambda x, w: tf.math.cumsum(x, 3) / 4,
    "stacked": lambda x, w: tf.concat([x, rectified(x, w, x.shape[-1])], 1),
}
BLOCKS = FREE | FIXED


def network_of(*blocks):
    def network(x, w):
        x = rectified(x, w, size=3, name="first")
        for block in blocks:
            x = BLOCKS[block](x, w)
        return w.conv(rectified(x, w, name="last"), 8, 1)

    return network


def opened(graph_def):
    unwrap_regions(graph := Graph(graph_def))
    return graph


def order_of(graph, tensor):
    return list(graph[f"{tensor}_eightbit"].attr["_channel_order"].list.i)


@pytest.mark.parametrize("block", BLOCKS)
def test_each_layer_gives_the_bytes_of_the_graphs_own_order(block):
    wrapped, layers, _ = check_forms(build(network_of(block)), least_decibels=20)
    assert sorted(order_of(opened(wrapped), "last")) == list(range(CHANNELS))
    assert not any("_channel_order" in node.attr for node in layers.node)
    if block in FREE:
        assert order_of(opened(wrapped), "first")


@pytest.mark.parametrize("seed", range(8))
def test_so_do_random_networks(seed):
    blocks = np.random.default_rng(seed).choice([*FREE, *FREE, *FIXED], 4)
    check_forms(build(network_of(*blocks), seed=seed), least_decibels=12)


@pytest.mark.parametrize("seed", range(6))
def test_and_those_whose_gated_blocks_hand_on_floats(seed):
    before, *after = np.random.default_rng(seed).choice([*FREE, *FREE, *FIXED], 5)
    network = network_of(before, "depthwise", "gate", *after)
    graph_def = build(not_whole(network) if seed % 2 else network, seed=seed)
    assert ops(check_forms(graph_def, DATA if seed % 3 else None, 12)[1])["Int8FloatDepthwise"]


def test_an_inner_tensor_that_is_an_output_too_keeps_its_order():
    def network(x, w):
        return (first := rectified(x, w, size=3)), w.conv(depthwise(first, w), 8)

    check_forms(build(network))


def test_codes_keep_their_order_from_one_region_to_the_next():
    def network(x, w):
        first = rectified(x, w, size=3, name="first")
        detour = tf.math.cumsum(w.conv(first, CHANNELS), 1) / 4
        return w.conv(first, 8) + w.conv(tf.nn.relu(w.conv(detour, CHANNELS) + first), 8)

    wrapped = check_forms(build(not_whole(network)))[0]
    assert ops(wrapped)["Int8Region"] == 2 and order_of(opened(wrapped), "first")


def test_more_steps_are_zero_and_no_pair_of_weights_is_too_large():
    graph_def = build(network_of())
    graph = opened(quantize(graph_def, DATA)[0])
    zeros = run(graph_def, calibrating(DATA), "first") == 0
    own, ordered = (
        x.reshape(-1, 4).all(1).mean() for x in (zeros, zeros[..., order_of(graph, "first")])
    )
    assert ordered > 1.5 * own
    filter = np.int32(graph.constant("last_eightbit_filter"))
    assert 100 < np.abs(filter[:, :, ::2] + filter[:, :, 1::2]).max() <= 128


def test_tools_read_inner_tensors_in_the_graphs_own_order():
    save(graph_def := build(network_of("average")), "float.pb")
    save(int8 := quantize(graph_def, DATA)[0], "int8.pb")
    assert order_of(opened(int8), "first")
    np.savez("data.npz", input=DATA)
    text = compare_files(*map(Path, ("int8.pb", "float.pb", "data.npz")), (), ImageOptions())
    cells = [[cell.strip() for cell in line.split("|")] for line in text.splitlines()]
    decibels = {row[1]: float(row[4]) for row in cells if len(row) > 4 and "Int8" in row[2]}
    assert {"first", "AvgPool2D", "last"} <= decibels.keys() and min(decibels.values()) > 25


def test_channels_that_are_zero_together_are_found():
    random = np.random.default_rng(0)
    teams = random.permutation(np.arange(18) // 4)  # The last has only two.
    patterns = ZeroPatterns(18)
    for _ in range(40):
        patterns.add(np.tile(random.random(5) > [0.6, 0.6, 0.6, 0.6, 0.1], (50, 1))[:, teams])
    order = sparsest_order([patterns])
    assert sorted(order) == list(range(18))
    assert all(len(set(step)) == 1 for step in teams[order[:16]].reshape(4, 4))


def test_sparsity_counts_only_zeros_that_a_tile_of_pixels_shares():
    images = np.ones((2, 12, 12, 16))
    images[..., :4] = 0
    images[:, ::2, :, 4:8] = images[:, :, ::2, 8:12] = 0
    patterns = ZeroPatterns(16)
    patterns.add(images)
    assert patterns.sparsity == 0.25


@pytest.mark.parametrize(("bias", "expected"), [(-50, 0.5), (50, 0)])
def test_a_layer_records_the_sparsity_of_its_input(bias, expected):
    def network(x, w):
        shifts = np.float32([bias, 50] * (CHANNELS // 2))
        return w.conv(tf.nn.relu(w.conv(x, CHANNELS, 1) + shifts), CHANNELS, 1)

    graph = opened(quantize(build(network), DATA)[0])
    recorded = [
        x.attr["input_sparsity"].f for x in graph.nodes.values() if "input_sparsity" in x.attr
    ]
    assert recorded == [expected]


def test_channels_that_are_never_zero_stay_where_they_are():
    patterns = ZeroPatterns(16)
    patterns.add(np.random.default_rng(0).normal(size=(99, 16)))
    assert sparsest_order([patterns]) is None
