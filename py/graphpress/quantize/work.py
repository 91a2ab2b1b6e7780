"""Counts the multiply-adds of one call, those in loops, branches and functions too."""

from collections.abc import Mapping

import tensorflow as tf
from tensorflow.core.framework.node_def_pb2 import NodeDef

from graphpress.errors import InputError
from graphpress.graph import cost
from graphpress.graph.control_flow import ENTER, EXIT
from graphpress.graph.index import Graph
from graphpress.graph.library import Body, callees, with_bodies
from graphpress.graph.nodes import attribute, data_inputs, set_attributes
from graphpress.graph.session import Feeds, Runner, TensorSpec, known_specs

_LOOPS = ("While", "StatelessWhile")
_Specs = Mapping[str, TensorSpec]


def multiply_adds_by_node(graph: Graph, specs: _Specs, feeds: Feeds | None) -> dict[str, int]:
    """A loop counts as often as it runs on `feeds`; without them, or inside another, once."""
    counts = {
        node.name: _count(graph, node, specs)
        for node in graph.nodes.values()
        if any(inner.op in cost.OPS for inner in with_bodies([node], graph.functions))
    }
    counters = {
        name: counter for name, counter in _counters(graph, specs).items() if name in counts
    }
    if counters and feeds is not None:
        (needed := graph.copy()).prune([*counters.values(), *feeds])
        trips = Runner(needed.to_graph_def(), [*counters.values()], optimized=False)(feeds)
        counts |= {name: counts[name] * max(int(trips[x]), 1) for name, x in counters.items()}
    return counts


def _count(graph: Graph, node: NodeDef, specs: _Specs) -> int:
    if node.op in cost.OPS:
        is_known = all(edge in specs for edge in (node.name, *data_inputs(node)))
        return max(cost.multiply_adds(node, specs) if is_known else 0, 1)
    # Of a branch's functions, one runs. A loop's condition is next to nothing.
    return max((_in_body(graph, node, f, specs) for f in callees(node, graph.functions)), default=0)


def _in_body(graph: Graph, caller: NodeDef, function: str, specs: _Specs) -> int:
    try:
        body = Body.of(graph.functions[function], graph.functions, caller.attr)
        # A branch's first input is its condition.
        for name, edge in zip(body.arguments[::-1], data_inputs(caller)[::-1], strict=False):
            dtype, shape = specs[edge]
            set_attributes(body.graph[name], dtype=dtype, shape=tf.TensorShape(shape))
        inner_specs = known_specs(body.graph)
    except (InputError, KeyError):
        return 1  # Its size is unknown, but it is not nothing.
    return sum(_count(body.graph, node, inner_specs) for node in body.graph.nodes.values())


def _counters(graph: Graph, specs: _Specs) -> dict[str, str]:
    """For each loop or node in one, the tensor that ends as the number of its trips."""

    def is_counter(tensor: str) -> bool:
        return tensor in specs and specs[tensor].dtype.is_integer and not specs[tensor].shape

    readers, counters = graph.readers(), {}
    frames: dict[str, list[NodeDef]] = {}
    for node in graph.in_order():
        if node.op in _LOOPS and is_counter(node.name):
            counters[node.name] = node.name
        elif node.op in ENTER:
            frames.setdefault(attribute(node, "frame_name"), []).append(node)
    inner: set[str] = set()
    for stack in frames.values():  # Of TensorFlow 1's loops, the outer ones first.
        if stack[0].name in inner:
            continue
        frame, inside, exits = attribute(stack[0], "frame_name"), set(), []
        while stack:
            if (node := stack.pop()).name in inside:
                continue
            inside.add(node.name)
            if node.op in EXIT and _frame_of(graph, node) == frame:
                exits.append(node.name)
            else:
                stack += readers[node.name]
        inner |= inside
        counters |= dict.fromkeys(inside, min(filter(is_counter, exits), default=""))
    return {name: counter for name, counter in counters.items() if counter}


def _frame_of(graph: Graph, exit: NodeDef) -> str | None:
    merge = graph[graph[exit.input[0]].input[0]]
    enters = (graph[edge] for edge in merge.input if graph[edge].op in ENTER)
    return next((attribute(enter, "frame_name") for enter in enters), None)
