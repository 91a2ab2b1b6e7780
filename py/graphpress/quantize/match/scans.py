"""Reads a While node as a scan: one trip for each step of some sequences, and one result a trip."""

from dataclasses import dataclass, field

import tensorflow as tf
from tensorflow.core.framework.node_def_pb2 import NodeDef

from graphpress.graph.index import Graph
from graphpress.graph.library import Body
from graphpress.graph.loops import Loop
from graphpress.graph.nodes import attribute, control_inputs, data_inputs, edge_to
from graphpress.quantize.match.layers import Unsupported


@dataclass
class Scan:
    """Its keys are tensors of the body, and its values tensors outside."""

    length: str | int = 0
    sequences: dict[str, str] = field(default_factory=dict)  # By the step that a trip reads.
    starts: dict[str, str] = field(default_factory=dict)  # By the floats that it carries,
    ends: dict[str, str] = field(default_factory=dict)  # where something reads their last value.
    result: str = ""  # Of a trip.
    stacks: list[str] = field(default_factory=list)  # The nodes outside that stack the results.
    gives_all_steps: bool = False  # If not, they get the last result alone.


def read_scan(loop: Loop) -> Scan:
    graph, body, node = loop.graph, loop.body, loop.node
    inputs = dict(zip(body.arguments, data_inputs(node), strict=True))
    readers = graph.readers()[node.name]
    _require(not control_inputs(node))
    counters = {name for name in inputs if _counts_trips(loop, name, inputs[name])}
    scan = Scan(_trip_count(loop, inputs, counters))
    for index, name in enumerate(body.arguments):
        port, dtype = edge_to(node.name, index), attribute(body.graph[name], "dtype")
        own = [reader for reader in readers if port in reader.input]
        if dtype == tf.float32 and loop.is_carried(name):
            scan.starts[name] = inputs[name]
            scan.ends |= {name: port} if own else {}
        elif dtype == tf.variant and loop.is_carried(name):
            _require(not scan.result and all(x.op == "TensorListStack" for x in own))
            _read_results(loop, scan, index, counters)
            scan.stacks = [reader.name for reader in own]
        else:
            _require(not own and (name in counters or not loop.is_carried(name)))
    for step in (x for x in body.graph.nodes.values() if x.op == "TensorListGetItem"):
        items, place = map(loop.source, step.input[:2])
        _require(items in inputs and not loop.is_carried(items) and place in counters)
        _require(graph[inputs[items]].op == "TensorListFromTensor")
        scan.sequences[step.name] = graph[inputs[items]].input[0]
    return scan


def _require(condition: object) -> None:
    if not condition:
        raise Unsupported("the loop is no scan")


def _number(graph: Graph, edge: str) -> str | int:
    """A scalar's value, or else the first tensor that has it."""
    while graph[edge].op == "Identity" or _is_of_a_scalar(graph, graph[edge]):
        edge = graph[edge].input[0]
    value = graph.constant(edge)
    return edge if value is None or value.shape else int(value)


def _is_of_a_scalar(graph: Graph, node: NodeDef) -> bool:
    """Keras takes the largest of its one length."""
    axes = graph.constant(node.input[1]) if node.op == "Max" else None
    return axes is not None and not axes.size


def _counts_trips(loop: Loop, argument: str, start: str) -> bool:
    body = loop.body
    step = body.graph[loop.source(body.results[body.arguments.index(argument)])]
    if step.op not in ("Add", "AddV2") or attribute(step, "T") != tf.int32:
        return False
    terms = [_number(body.graph, edge) for edge in step.input[:2]]
    return terms == [argument, 1] and _number(loop.graph, start) == 0


def _trip_count(loop: Loop, inputs: dict[str, str], counters: set[str]) -> str | int:
    """The condition must hold each of its counters below one and the same limit."""
    graph, target = loop.graph, loop.node.attr["cond"].func
    condition = Body.of(graph.functions[target.name], graph.functions, target.attr)
    in_body = dict(zip(condition.arguments, loop.body.arguments, strict=True))
    limits, stack = set[str | int](), list(condition.results)
    while stack:
        test = condition.graph[stack.pop()]
        if test.op in ("Identity", "LogicalAnd"):
            stack += test.input
            continue
        _require(test.op == "Less")
        counter, limit = (_number(condition.graph, edge) for edge in test.input[:2])
        _require(in_body.get(str(counter)) in counters)
        if isinstance(limit, str):
            _require(limit in in_body and not loop.is_carried(in_body[limit]))
            limit = _number(graph, inputs[in_body[limit]])
        limits.add(limit)
    _require(len(limits) == 1 and not condition.effects)
    return limits.pop()


def _read_results(loop: Loop, scan: Scan, index: int, counters: set[str]) -> None:
    body, room = loop.body, loop.graph[loop.node.input[index]]
    write = body.graph[loop.source(body.results[index])]
    _require(write.op == "TensorListSetItem" and room.op == "TensorListReserve")
    _require(loop.source(write.input[0]) == body.arguments[index])
    place, count = _number(body.graph, write.input[1]), _number(loop.graph, room.input[1])
    scan.result, scan.gives_all_steps = write.input[2], place in counters
    _require(count == scan.length if scan.gives_all_steps else (place, count) == (0, 1))
