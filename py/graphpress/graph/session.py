"""Running a graph, and asking TensorFlow for its shapes."""

import contextlib
import copy
import itertools
import re
from collections import deque
from collections.abc import Iterable, Iterator, Mapping, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from typing import NamedTuple

import numpy as np
import tensorflow as tf
from tensorflow.core.framework.graph_pb2 import GraphDef
from tensorflow.core.framework.node_def_pb2 import NodeDef
from tensorflow.python.framework import op_def_registry

from graphpress.base.cpus import default_thread_count
from graphpress.base.errors import InputError, refusing_malformed_nodes
from graphpress.base.heap import release_freed_memory
from graphpress.graph import forks, op_libraries
from graphpress.graph.carried_state import is_state, stateful_ends
from graphpress.graph.held_weights import HeldWeights
from graphpress.graph.index import Graph
from graphpress.graph.limits import check_shape
from graphpress.graph.nodes import (
    Shape,
    attribute,
    constant_size,
    data_inputs,
    is_int8,
    make_node,
    port_name,
    tensor_name,
)
from graphpress.graph.randomness import random_nodes, with_fixed_seeds
from graphpress.graph.signatures import input_types, op_definition
from graphpress.graph.validity import check_attributes

Feeds = Mapping[str, np.ndarray]

# Shape inference reads no constant that is longer than this.
_LARGEST_SHAPE_CONSTANT = 64
_RUNS_AHEAD = 2


class TensorSpec(NamedTuple):
    dtype: tf.DType
    shape: Shape | None

    @staticmethod
    def of(tensor: tf.Tensor | tf.TensorSpec) -> "TensorSpec":
        shape = tensor.shape
        return TensorSpec(tensor.dtype, None if shape.rank is None else tuple(shape.as_list()))


@contextlib.contextmanager
def in_one_line(what_failed: str) -> Iterator[None]:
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


def load_needed_ops(graph_def: GraphDef) -> None:
    """Loads the op libraries if the graph uses them, so that callers need not."""
    bodies = (function.node_def for function in graph_def.library.function)
    _load_ops_of(itertools.chain(graph_def.node, *bodies))


def _load_ops_of(nodes: Iterable[NodeDef]) -> None:
    if any(map(is_int8, nodes)):
        op_libraries.load_all()


def import_graph(graph_def: GraphDef, input_specs: Mapping[str, TensorSpec] = {}) -> tf.Graph:
    load_needed_ops(graph_def)
    check_attributes(graph_def)
    graph_def = copy.deepcopy(graph_def)  # TensorFlow writes default attributes into it.
    # Saving a graph again raises its version, perhaps past the removal of an op that still runs.
    definitions = filter(None, map(op_def_registry.get, {node.op for node in graph_def.node}))
    removals = [each.deprecation.version for each in definitions if each.deprecation.version]
    if removals and min(removals) <= graph_def.versions.producer:
        graph_def.versions.producer = min(removals) - 1
    with tf.Graph().as_default() as graph, in_one_line("TensorFlow cannot load the graph"):
        with tf.name_scope("graphpress_input"):
            inputs = {port_name(k): tf.compat.v1.placeholder(*v) for k, v in input_specs.items()}
        tf.import_graph_def(graph_def, inputs, name="")
    for operation in graph.get_operations():
        for shape in (tensor.shape for tensor in operation.outputs):
            check_shape(operation.name, shape.as_list() if shape.rank else ())
    return graph


@refusing_malformed_nodes()
def tensor_specs(graph: Graph, inputs: Mapping[str, TensorSpec] = {}) -> dict[str, TensorSpec]:
    """Each tensor's type and static shape, given those of `inputs`."""
    return _infer(graph, map(_without_weights, graph.in_order()), inputs)


@refusing_malformed_nodes()
def known_specs(graph: Graph, inputs: Mapping[str, TensorSpec] = {}) -> dict[str, TensorSpec]:
    """Like `tensor_specs`, but it passes over ops that this process lacks, and stale shapes."""
    _load_ops_of(graph.nodes.values())
    foreign = {n.name for n in graph.nodes.values() if not op_definition(n, graph.functions)}
    nodes = []
    for original in graph.in_order():
        if original.name in foreign:
            continue
        nodes.append(node := without_annotations(graph, _without_weights(original)))
        if any(graph[edge].name in foreign for edge in node.input):
            node.input[:] = data_inputs(node)
            for index, dtype in enumerate(input_types(node, graph.functions)):
                if graph[node.input[index]].name in foreign:
                    name = node.input[index] = graph.free_name(f"{node.name}/foreign_{index}")
                    nodes.append(make_node("Placeholder", name, dtype=tf.as_dtype(dtype)))
    return _infer(graph, nodes, inputs)


def without_annotations(graph: Graph, original: NodeDef) -> NodeDef:
    """A copy with no placement, and no saved shape that TensorFlow can infer anew."""
    node = NodeDef()
    node.CopyFrom(original)
    clear_annotations(graph, [node])
    return node


def clear_annotations(graph: Graph, nodes: Iterable[NodeDef]) -> None:
    for node in nodes:
        node.device = ""
        node.attr.pop("_class", None)
        clear_saved_shapes(graph, node)


def clear_devices(graph: Graph) -> None:
    """Clears devices in function bodies too, or inlining would bring them back."""
    for nodes in (graph.nodes.values(), *(each.node_def for each in graph.functions.values())):
        for node in nodes:
            node.device = ""


def clear_saved_shapes(graph: Graph, node: NodeDef) -> None:
    """Removes `_output_shapes`, which may be stale, except where shapes cannot be inferred."""
    if "_output_shapes" in node.attr and node.op != "Placeholder":
        source = graph[node.input[0]] if node.op == "Identity" and node.input else node
        if not is_int8(source):
            del node.attr["_output_shapes"]


def _without_weights(node: NodeDef) -> NodeDef:
    if node.op != "Const" or constant_size(node) <= _LARGEST_SHAPE_CONSTANT:
        return node
    shape = tf.TensorShape(node.attr["value"].tensor.tensor_shape)
    dtype = attribute(node, "dtype")
    return make_node("Placeholder", node.name, node.input, dtype=dtype, shape=shape)


def _infer(
    graph: Graph, nodes: Iterable[NodeDef], inputs: Mapping[str, TensorSpec]
) -> dict[str, TensorSpec]:
    specs = {
        tensor_name(tensor.name): TensorSpec.of(tensor)
        for operation in import_graph(graph.to_graph_def(nodes), inputs).get_operations()
        if operation.name in graph.nodes
        for tensor in operation.outputs
    }
    return specs | dict(inputs)


def thread_count() -> int:
    return tf.config.threading.get_intra_op_parallelism_threads() or default_thread_count()


def open_session(graph_def: GraphDef, optimized: bool = True) -> tf.compat.v1.Session:
    """Opens a CPU session. For a single call, `optimized` costs more time than it saves."""
    config = tf.compat.v1.ConfigProto(allow_soft_placement=True, device_count={"GPU": 0})
    config.intra_op_parallelism_threads = thread_count()
    if not optimized:
        config.graph_options.rewrite_options.disable_meta_optimizer = True
        config.graph_options.optimizer_options.opt_level = tf.compat.v1.OptimizerOptions.L0
    forks.refuse_xla(forks.xla_node(graph_def))
    return forks.new_session(import_graph(graph_def), config)


def release_held_weights() -> None:
    """For when a session has ended: TensorFlow frees the arrays that it held only in a run."""
    with open_session(GraphDef(node=[NodeDef(name="nothing", op="NoOp")]), False) as session:
        session.run("nothing")
    release_freed_memory()


class Runner:
    """Runs a graph on the CPU.

    New runners of a graph and of its rewrites start from the same state and draw the same random
    numbers, so they agree on the same samples in the same order.
    """

    def __init__(self, graph: Graph, fetches: Sequence[str], optimized: bool = True) -> None:
        weights = None if optimized else HeldWeights(graph)
        graph_def = weights.graph_def if weights else graph.to_graph_def()
        carries_state = any(map(is_state, graph.nodes.values()))
        self._updates = stateful_ends(graph) if carries_state else []
        # If so, calls must run in order.
        self.remembers = carries_state or bool(random_nodes(graph_def))
        self._session = open_session(with_fixed_seeds(graph_def), optimized)
        if weights:
            with in_one_line("the graph does not run"):
                weights.assign_in(self._session)
        self._fetches = {name: port_name(name) for name in fetches}

    def __call__(self, feeds: Feeds) -> dict[str, np.ndarray]:
        given = ", ".join(f"{name!r} of shape {list(value.shape)}" for name, value in feeds.items())
        with in_one_line(f"the graph does not run{given and ' on ' + given}"):
            values = {port_name(name): value for name, value in feeds.items()}
            return self._session.run((self._fetches, self._updates), values)[0]

    def each(self, samples: Iterable[Feeds]) -> Iterator[dict[str, np.ndarray]]:
        """The results in order. The next samples run while the caller works on one."""
        with ThreadPoolExecutor(1 if self.remembers else _RUNS_AHEAD) as pool:
            running: deque[Future] = deque()
            for feeds in samples:
                running.append(pool.submit(self, feeds))
                if len(running) > _RUNS_AHEAD:
                    yield running.popleft().result()
            while running:
                yield running.popleft().result()
