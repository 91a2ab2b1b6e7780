"""Running a graph, and asking TensorFlow for its shapes."""

import contextlib
import re
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

import numpy as np
import tensorflow as tf
from tensorflow.core.framework.graph_pb2 import GraphDef

from graphpress.errors import InputError
from graphpress.graph.index import Graph
from graphpress.graph.nodes import (
    Shape,
    attribute,
    constant_size,
    make_node,
    port_name,
    tensor_name,
)

Feeds = Mapping[str, np.ndarray]

# Shape inference reads no constant that is longer than this.
_LARGEST_SHAPE_CONSTANT = 64


class TensorSpec(NamedTuple):
    dtype: tf.DType
    shape: Shape | None


@contextlib.contextmanager
def _in_one_line(what_failed: str) -> Iterator[None]:
    try:
        yield
    except (tf.errors.OpError, ValueError, TypeError, KeyError) as error:
        text = getattr(error, "message", str(error))
        lines = [line.strip() for line in text.splitlines() if line.strip()]
        # A failed run starts with a stack trace; the cause follows the line that names the node.
        start = max((i for i, line in enumerate(lines) if line.startswith("Node: ")), default=None)
        cause = lines[0] if start is None else " ".join(lines[start : start + 2])
        cause = re.sub(r" in binary running on .*", ": load the library that defines it", cause)
        raise InputError(f"{what_failed}: {cause[:400]}") from None


def import_graph(graph_def: GraphDef, input_specs: Mapping[str, TensorSpec] = {}) -> tf.Graph:
    with tf.Graph().as_default() as graph, _in_one_line("TensorFlow cannot load the graph"):
        with tf.name_scope("graphpress_input"):
            inputs = {port_name(k): tf.compat.v1.placeholder(*v) for k, v in input_specs.items()}
        tf.import_graph_def(graph_def, inputs, name="")
    return graph


def tensor_specs(graph: Graph, inputs: Mapping[str, TensorSpec] = {}) -> dict[str, TensorSpec]:
    """Each tensor's type and static shape, given those of `inputs`."""
    nodes = []
    for node in graph.in_order():
        if node.op == "Const" and constant_size(node) > _LARGEST_SHAPE_CONSTANT:
            shape = tf.TensorShape(node.attr["value"].tensor.tensor_shape)
            dtype = attribute(node, "dtype")
            node = make_node("Placeholder", node.name, node.input, dtype=dtype, shape=shape)
        nodes.append(node)
    specs = {
        tensor_name(tensor.name): TensorSpec(
            tensor.dtype, None if tensor.shape.rank is None else tuple(tensor.shape.as_list())
        )
        for operation in import_graph(graph.to_graph_def(nodes), inputs).get_operations()
        if operation.name in graph.nodes
        for tensor in operation.outputs
    }
    return specs | dict(inputs)


class Runner:
    """Runs a graph on the CPU."""

    def __init__(self, graph_def: GraphDef, fetches: Sequence[str]) -> None:
        config = tf.compat.v1.ConfigProto(allow_soft_placement=True, device_count={"GPU": 0})
        self._session = tf.compat.v1.Session(graph=import_graph(graph_def), config=config)
        self._fetches = {name: port_name(name) for name in fetches}

    def __call__(self, feeds: Feeds) -> dict[str, np.ndarray]:
        given = ", ".join(f"{name!r} of shape {list(value.shape)}" for name, value in feeds.items())
        with _in_one_line(f"the graph does not run{given and ' on ' + given}"):
            return self._session.run(self._fetches, {port_name(k): v for k, v in feeds.items()})
