"""Replaces the cuDNN op that Keras traces for an LSTM or a GRU on a GPU with a plain loop."""

import functools
from typing import Any

import tensorflow as tf
from tensorflow.core.framework.attr_value_pb2 import NameAttrList
from tensorflow.core.framework.node_def_pb2 import NodeDef

from graphpress.graph.index import Graph
from graphpress.graph.nodes import attribute, make_node

_GATES = {"lstm": 4, "gru": 3}


def replace_cudnn(graph: Graph) -> None:
    """Each becomes a call with the same results. Other kinds than Keras makes stay as they are."""
    for node in [node for node in graph.nodes.values() if _is_as_in_keras(node)]:
        dtype = attribute(node, "T")
        types = [dtype] * 4 + [tf.int32]
        layer = functools.partial(
            _layer, attribute(node, "rnn_mode"), attribute(node, "time_major")
        )
        specs = zip(([None] * 3, [None] * 3, None, [None], [None]), types, strict=True)
        with tf.Graph().as_default() as scratch:
            traced = tf.function(layer, autograph=False)
            traced(*(tf.compat.v1.placeholder(each, shape) for shape, each in specs))
        made = scratch.as_graph_def()
        graph.functions |= {each.signature.name: each for each in made.library.function}
        (name,) = (each.attr["f"].func.name for each in made.node if "f" in each.attr)
        attributes = {"Tin": types, "Tout": [dtype] * 3, "f": NameAttrList(name=name)}
        graph.replace(make_node("PartitionedCall", node.name, node.input, **attributes))


def _is_as_in_keras(node: NodeDef) -> bool:
    usual = {"input_mode": "linear_input", "direction": "unidirectional", "num_proj": 0}
    if node.op != "CudnnRNNV3" or attribute(node, "rnn_mode") not in _GATES:
        return False
    return all(attribute(node, name) == value for name, value in usual.items())


def _layer(mode: str, time_major: bool, *inputs: Any) -> tuple[tf.Tensor, ...]:
    """The parameters are each gate's input weights, its recurrent weights, then both biases."""
    x, first_h, first_c, parameters, lengths = inputs
    gates, axis = _GATES[mode], 0 if time_major else 1
    x = x if time_major else tf.transpose(x, [1, 0, 2])
    h = tf.squeeze(first_h, axis)
    c = tf.reshape(first_c, tf.shape(h)) if mode == "lstm" else h
    steps, features, units = tf.shape(x)[0], tf.shape(x)[2], tf.shape(h)[1]
    rows = gates * units
    sizes = [rows * features, rows * units, rows, rows]
    kernel, recurrent, bias, recurrent_bias = tf.split(parameters, tf.stack(sizes), num=4)
    driven = tf.matmul(x, tf.reshape(kernel, [rows, features]), transpose_b=True) + bias
    recurrent = tf.reshape(recurrent, [rows, units])

    def step(t: tf.Tensor, h: tf.Tensor, c: tf.Tensor, results: tf.TensorArray) -> tuple:
        a = tf.split(driven[t], gates, 1)
        b = tf.split(tf.matmul(h, recurrent, transpose_b=True) + recurrent_bias, gates, 1)
        first, second = tf.sigmoid(a[0] + b[0]), tf.sigmoid(a[1] + b[1])
        if mode == "lstm":  # The gates are input, forget, cell and output.
            new_c = second * c + first * tf.tanh(a[2] + b[2])
            new_h = tf.sigmoid(a[3] + b[3]) * tf.tanh(new_c)
        else:  # Reset, update and new.
            new_c = new_h = second * h + (1 - second) * tf.tanh(a[2] + first * b[2])
        live = (t < lengths)[:, None]
        results = results.write(t, tf.where(live, new_h, tf.zeros_like(new_h)))
        return t + 1, tf.where(live, new_h, h), tf.where(live, new_c, c), results

    start = 0, h, c, tf.TensorArray(x.dtype, steps)
    _, h, c, results = tf.while_loop(lambda t, *_: t < steps, step, start)
    y = results.stack() if time_major else tf.transpose(results.stack(), [1, 0, 2])
    return y, tf.expand_dims(h, axis), tf.expand_dims(c, axis)
