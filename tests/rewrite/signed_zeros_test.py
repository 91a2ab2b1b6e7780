"""Keras's argmax tells -0 from 0, which matters only where no weights made the scores."""

import keras
import numpy as np
import pytest
import tensorflow as tf

from graphpress.graph.index import Graph
from graphpress.rewrite.edit import Edit
from graphpress.rewrite.standard_forms import standardize
from support import DATA, build, ops, run


def standardized(graph_def):
    standardize(edit := Edit(Graph(graph_def), [], ["output"]))
    return edit.graph.to_graph_def()


@pytest.mark.parametrize("pick", [keras.ops.argmax, keras.ops.argmin])
def test_a_layers_scores_are_read_as_they_are(pick):
    graph_def = build(lambda x, w: pick(tf.image.resize(w.conv(x, 5) + w(5), [20, 20]), -1))
    result = standardized(graph_def)
    assert ops(graph_def)["SelectV2"] and not ops(result)["SelectV2"]
    np.testing.assert_array_equal(run(result, DATA), run(graph_def, DATA))


def test_masked_scores_keep_the_order_of_their_zeros():
    graph_def = build(lambda x, w: keras.ops.argmax(w.conv(x, 5) * tf.nn.relu(x[..., :1]), -1))
    expected = run(graph_def, DATA)
    assert expected[DATA[..., 0] < 0].any()
    np.testing.assert_array_equal(run(standardized(graph_def), DATA), expected)
