"""Counts the multiply-adds of one call, those in loops, branches and functions too."""

from collections.abc import Mapping

import tensorflow as tf
from tensorflow.core.framework.node_def_pb2 import NodeDef

from graphpress.base.errors import InputError
from graphpress.graph import cost
from graphpress.graph.control_flow import ENTER, EXIT, MERGE, SWITCH
from graphpress.graph.index import Graph
from graphpress.graph.library import Body, callees
from graphpress.graph.loops import WHILE
from graphpress.graph.nodes import attribute, data_inputs, make_node, set_attributes
from graphpress.graph.session import Feeds, Runner, TensorSpec, known_specs
from graphpress.rewrite.bodies import has_products

_Specs = Mapping[str, TensorSpec]


def multiply_adds_by_node(graph: Graph, specs: _Specs, feeds: Feeds | None) -> dict[str, int]:
    """A loop counts as often as it runs on `feeds`; without them, or inside another, once."""
    counts = {
        node.name: _count(graph, node, specs)
        for node in graph.nodes.values()
        if has_products(graph, node)
    }
    if feeds is None or not any(node.op in (*WHILE, *ENTER) for node in graph.nodes.values()):
        return counts
    graph = graph.light_copy()
    counters = {n: x for n, x in _counters(graph, specs).items() if n in counts}
    if counters:
        graph.prune([*counters.values(), *feeds])
        trips = Runner(graph, [*counters.values()], optimized=False)(feeds)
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
        return 1  # Unknown, but the node must still count as a layer.
    return sum(_count(body.graph, node, inner_specs) for node in body.graph.nodes.values())


def _counters(graph: Graph, specs: _Specs) -> dict[str, str]:
    """For each loop or node in one, the tensor that ends as the number of its trips. Adds nodes."""

    def is_counter(tensor: str) -> bool:
        return tensor in specs and specs[tensor].dtype.is_integer and not specs[tensor].shape

    readers, counters = graph.readers(), {}
    frames: dict[str, list[NodeDef]] = {}
    for node in graph.in_order():
        if node.op in WHILE and is_counter(node.name):
            counters[node.name] = node.name
        elif node.op in ENTER:
            frames.setdefault(attribute(node, "frame_name"), []).append(node)
    inner: set[str] = set()
    for stack in frames.values():  # Of TensorFlow 1's loops, the outer ones first.
        if stack[0].name in inner:
            continue
        frame, inside, switches = attribute(stack[0], "frame_name"), set(), []
        while stack:
            if (node := stack.pop()).name in inside:
                continue
            inside.add(node.name)
            if node.op in SWITCH and _frame_of(graph, node) == frame:
                switches.append(node.name)
            if node.op not in EXIT or _frame_of(graph, graph[node.input[0]]) != frame:
                stack += readers[node.name]
        inner |= inside
        if switch := min(filter(is_counter, switches), default=None):
            # Its own Exit is gone, if nothing read it.
            exit = make_node("Exit", graph.free_name(switch), [switch], T=specs[switch].dtype)
            counters |= dict.fromkeys(inside, graph.put(exit))
    return counters


def _frame_of(graph: Graph, switch: NodeDef) -> str | None:
    """Returns the frame of the loop whose variable a Switch handles."""
    merge = graph[switch.input[0]]
    enters = (graph[x] for x in merge.input if merge.op in MERGE and graph[x].op in ENTER)
    return next((attribute(enter, "frame_name") for enter in enters), None)
