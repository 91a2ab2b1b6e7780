"""Plain TensorFlow runs weights that are stored in 8 bits, and decodes them only once."""

import numpy as np
import pytest
import tensorflow as tf

from support import build, decibels, inputs, python, quantize, run, save, session, v1

SHAPE = (1, 6, 6, 64)
X = inputs(*SHAPE)
SHRINK = {"portable": lambda graph_def, x: quantize(graph_def, x, portable=True)[0]}


def executed_nodes(graph_def, x):
    """What is left after TensorFlow's own rewrites."""
    metadata = v1.RunMetadata()
    with session(graph_def) as opened:
        opened.run(
            "output:0", {"input:0": x}, v1.RunOptions(output_partition_graphs=True), metadata
        )
    return metadata.partition_graphs[0].node


@pytest.mark.parametrize("way", SHRINK)
def test_onednn_is_told_that_a_large_filter_is_constant(way):
    graph_def = build(lambda x, w: w.conv(tf.nn.relu(w.conv(x, 64)), 64), SHAPE)
    result = SHRINK[way](graph_def, X)
    layers = [node for node in executed_nodes(result, X) if "Conv2D" in node.op]
    assert [node.attr["is_filter_const"].b for node in layers] == [True, True]
    assert decibels(run(graph_def, X), run(result, X)) > 28


def test_a_portable_depthwise_layer_with_unequal_strides_runs_without_onednn():
    def function(x, w):
        return w.conv(tf.nn.conv2d(w.conv(x, 32), w(3, 3, 1, 32), (2, 1), "SAME") + w(32), 32)

    graph_def = build(function, SHAPE)
    save(SHRINK["portable"](graph_def, X), "small.pb"), np.save("x.npy", X)
    python(
        "import graphpress, numpy as np\n"
        "np.save('y.npy', graphpress.load('small.pb')(np.load('x.npy')))",
        TF_ENABLE_ONEDNN_OPTS="0",
    )
    assert decibels(run(graph_def, X), np.load("y.npy")) > 25
