"""What summarize_graph prints: the original's text, or JSON."""

import math
import shlex
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import tensorflow as tf
from tensorflow.core.framework.node_def_pb2 import NodeDef

from graphpress.base.errors import refusing_malformed_nodes
from graphpress.describe.layers import Layers
from graphpress.graph.index import Graph
from graphpress.graph.nodes import (
    VARIABLES,
    constant_size,
    control_inputs,
    leading_values,
    variable_size,
)
from graphpress.graph.regions import region_body
from graphpress.opset import int8

_TYPE_NAMES = {"float32": "float", "float16": "half", "float64": "double"}
_VALUES_SHOWN = 3


def _every_node(graph: Graph) -> Iterator[NodeDef]:
    """Those inside functions and 8-bit regions too."""
    for node in graph.nodes.values():
        yield node
        if node.op == int8.REGION:
            yield from (n for n in _every_node(region_body(node)) if n.op != "Placeholder")
    for function in graph.functions.values():
        yield from function.node_def


def _variables(graph: Graph) -> list[NodeDef]:
    return [node for node in graph.nodes.values() if node.op in VARIABLES]


def _const_parameters(graph: Graph) -> int:
    return sum(constant_size(node) for node in _every_node(graph) if node.op == "Const")


def _variable_parameters(graph: Graph) -> int:
    return sum(map(variable_size, _variables(graph)))


def _sizes(node: NodeDef) -> list[int] | None:
    if "shape" not in node.attr or node.attr["shape"].shape.unknown_rank:
        return None
    return [dim.size for dim in node.attr["shape"].shape.dim]


def _type_number(node: NodeDef) -> int:
    return node.attr["dtype"].type if "dtype" in node.attr else 0


def _type_name(number: int) -> str:
    return _TYPE_NAMES.get(name := tf.as_dtype(number).name, name) if number else "INVALID"


@refusing_malformed_nodes()
def as_text(graph: Graph, path: str, with_structure: bool) -> str:
    inputs, outputs = graph.placeholders(), [graph[name] for name in graph.likely_outputs()]
    consts, variables = _const_parameters(graph), _variable_parameters(graph)
    waits = sum(len(control_inputs(node)) for node in graph.nodes.values())
    devices = Counter(node.device for node in graph.nodes.values() if node.device)
    ops = Counter(node.op for node in _every_node(graph))
    lines = [
        _found("inputs", "possible inputs", [_declaration(node) for node in inputs]),
        _found("variables", "variables", [_declaration(node) for node in _variables(graph)]),
        _found("outputs", "possible outputs", [f"name={n.name}, op={n.op}" for n in outputs]),
        f"Found {consts} ({_rounded(consts)}) const parameters, {variables} "
        f"({_rounded(variables)}) variable parameters, and {waits} control_edges",
        *(
            f"{count} nodes assigned to device '{device}'"
            for device, count in sorted(devices.items())
        ),
        "Op types used: "
        + ", ".join(
            f"{n} {op}" for n, op in sorted(((n, op) for op, n in ops.items()), reverse=True)
        ),
        "To use with tensorflow/tools/benchmark:benchmark_model try these arguments:",
        _benchmark_command(path, inputs, outputs),
    ]
    for node in graph.in_order() if with_structure else ():
        value = f", value={_tensor(node)}" if node.op == "Const" else ""
        lines.append(f"{node.name} ({node.op}): [{', '.join(node.input)}]{value}")
    return "\n".join(lines)


def _found(kind: str, title: str, items: Sequence[str]) -> str:
    if not items:
        return f"No {kind} spotted."
    return f"Found {len(items)} {title}: " + "".join(f"({item}) " for item in items)


def _declaration(node: NodeDef) -> str:
    if (sizes := _sizes(node)) is not None:
        shape = f"[{','.join('?' if size < 0 else str(size) for size in sizes)}]"
    else:
        shape = "<unknown>" if "shape" in node.attr else "None"
    number = _type_number(node)
    return f"name={node.name}, type={_type_name(number)}({number}), shape={shape}"


def _rounded(count: int) -> str:
    power = min((len(str(count)) - 1) // 3, 4)
    return f"{count / 1000**power:.2f}{'kMBT'[power - 1]}" if power else str(count)


def _benchmark_command(path: str, inputs: Sequence[NodeDef], outputs: Sequence[NodeDef]) -> str:
    flags = {
        "input_layer": ",".join(node.name for node in inputs),
        "input_layer_type": ",".join(_type_name(_type_number(node)) for node in inputs),
        "input_layer_shape": ":".join(",".join(map(str, _sizes(node) or ())) for node in inputs),
        "output_layer": ",".join(node.name for node in outputs),
    }
    words = [f"--{flag}={shlex.quote(value) if value else ''}" for flag, value in flags.items()]
    start = "bazel run tensorflow/tools/benchmark:benchmark_model --"
    return " ".join([start, f"--graph={shlex.quote(path)}", "--show_flops", *words])


def _tensor(node: NodeDef) -> str:
    """As TensorFlow's C++ prints one: the first values, with brackets around each row."""
    tensor = node.attr["value"].tensor
    shape = [dim.size for dim in tensor.tensor_shape.dim]
    strides = np.cumprod(shape[:0:-1]).tolist()
    text, values = "", leading_values(node, _VALUES_SHOWN)
    for index, value in enumerate(values):
        starts = sum(index % stride == 0 for stride in strides)
        ends = sum((index + 1) % stride == 0 for stride in strides)
        text += "[" * starts + " " * (not starts and index > 0) + _word(value) + "]" * ends
    if len(values) < math.prod(shape):
        open_rows = sum(len(values) % stride != 0 for stride in strides)
        text += "..." * bool(strides and len(values) % strides[0]) + "]" * open_rows + "..."
    sizes = ",".join(map(str, shape))
    return f"Tensor<type: {_type_name(tensor.dtype)} shape: [{sizes}] values: {text}>"


def _word(value: Any) -> str:
    if isinstance(value, bytes):
        return repr(value)[2:-1]
    number = value.item()
    number = number[0] if isinstance(number, tuple) else number  # A quantized type is a record.
    return f"{number:g}" if isinstance(number, float) else str(number * 1)


@refusing_malformed_nodes()
def as_json(graph: Graph) -> dict[str, Any]:
    def declaration(node: NodeDef) -> dict[str, Any]:
        return {"name": node.name, "type": _type_name(_type_number(node)), "shape": _sizes(node)}

    layers = Layers(graph)
    multiply_adds, is_complete = layers.multiply_adds()
    ops: dict[str, Counter] = defaultdict(lambda: Counter(count=0, parameters=0, multiply_adds=0))
    for name, node in layers.graph.nodes.items():
        ops[node.op].update(
            count=1,
            parameters=layers.parameters.get(name, 0),
            multiply_adds=multiply_adds.get(name, 0),
        )
    return {
        "nodes": len(graph.nodes),
        "functions": len(graph.functions),
        "inputs": list(map(declaration, graph.placeholders())),
        "variables": list(map(declaration, _variables(graph))),
        "outputs": [{"name": name, "op": graph[name].op} for name in graph.likely_outputs()],
        "const_parameters": _const_parameters(graph),
        "variable_parameters": _variable_parameters(graph),
        "control_edges": sum(len(control_inputs(node)) for node in graph.nodes.values()),
        "devices": Counter(node.device for node in graph.nodes.values() if node.device),
        "multiply_adds": sum(multiply_adds.values()),
        "multiply_adds_are_complete": is_complete,
        "op_types": dict(sorted(ops.items(), key=lambda item: (-item[1]["count"], item[0]))),
    }
