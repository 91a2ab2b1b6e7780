"""Draws a graph with Graphviz."""

import shutil
import subprocess
import textwrap
from collections import Counter, defaultdict

from graphpress.base.children import tied
from graphpress.base.errors import InputError, InstallationError, refusing_malformed_nodes
from graphpress.describe.boxes import Box, group, shared_scope
from graphpress.describe.layers import Layers
from graphpress.graph import control_flow, cost
from graphpress.graph.index import Graph
from graphpress.graph.nodes import FEEDABLE, data_inputs, is_int8, node_name
from graphpress.opset import int8

try:
    import graphviz
except ModuleNotFoundError:
    raise InstallationError("pictures need the extra [plot]: run `pip install graphviz`") from None

_FILLS = {
    "input or output": "#ffe9b0",
    "float": "#e3ecf7",
    "partly 8-bit": "#d9f0c4",
    "8-bit": "#8fd694",
}
_PLUMBING = ("Identity", "IdentityN", "NoOp", "Reshape", "Squeeze", "Shape", int8.FIND_QUANTIZATION)
_CONVERSIONS = ("QuantizeV2", "Requantize", "RequantizationRange", "Dequantize")
_OPS_SHOWN = 4
_MAX_FAN_OUT = 8
_LINES = {"fontname": "Helvetica", "fontsize": "11", "color": "#777777"}
_GRAPH_STYLE = _LINES | {"ranksep": "0.3", "nodesep": "0.25", "labelloc": "t"}
_BOX_STYLE = _LINES | {"shape": "box", "style": "rounded,filled"}
_EDGE_STYLE = _LINES | {"fontsize": "9", "arrowsize": "0.7"}


@refusing_malformed_nodes()
def draw(graph: Graph, max_boxes: int, scope: str) -> graphviz.Digraph:
    if max_boxes < 2:
        raise InputError(f"--max_boxes={max_boxes} is too few: use 2 or more")
    layers = Layers(graph)
    edges, ends = _shown_edges(layers, scope)
    # A training flag's edges would cross the whole picture.
    fan_outs = Counter(node_name(edge) for inputs in edges.values() for edge in inputs)
    hubs = {name for name in ends if fan_outs[name] > _MAX_FAN_OUT}
    edges = {
        name: [e for e in inputs if node_name(e) not in hubs] for name, inputs in edges.items()
    }
    sources = {name: list(map(node_name, inputs)) for name, inputs in edges.items()}
    boxes = group(sources, ends if len(ends) <= max_boxes // 4 else (), max_boxes)

    picture = graphviz.Digraph(graph_attr=_GRAPH_STYLE, node_attr=_BOX_STYLE, edge_attr=_EDGE_STYLE)
    prefix, kinds = shared_scope([box for box in boxes if box.last not in ends]), set()
    for index, box in enumerate(boxes):
        lines = _label(layers, box, prefix)
        lines += [f"read {fan_outs[name]} times" for name in box.nodes if name in hubs]
        kinds.add(kind := "input or output" if set(box.nodes) <= ends else _kind(layers.graph, box))
        picture.node(str(index), _text(lines), fillcolor=_FILLS[kind])
    box_of = {name: str(index) for index, box in enumerate(boxes) for name in box.nodes}
    arrows: dict[tuple[str, str], dict[str, None]] = defaultdict(dict)
    for name, inputs in edges.items():
        for edge in (edge for edge in inputs if box_of[node_name(edge)] != box_of[name]):
            arrows[box_of[node_name(edge)], box_of[name]][_shape(layers, edge)] = None
    for (source, target), shapes in arrows.items():
        picture.edge(source, target, _text([f" {shape}" for shape in shapes if shape][:2]))
    key = "".join(
        f'<td bgcolor="{fill}">{kind}</td>' for kind, fill in _FILLS.items() if kind in kinds
    )
    picture.attr(
        label=f'<<table border="0" cellspacing="6" cellpadding="4"><tr>{key}</tr></table>>'
    )
    return picture


def _shown_edges(layers: Layers, scope: str) -> tuple[dict[str, list[str]], set[str]]:
    """The data inputs of each node that is drawn, and which nodes are inputs or outputs.

    Weights, and what is computed from them alone, count as part of the node that reads them.
    """
    graph, readers = layers.graph, layers.graph.readers()
    read = {node_name(edge) for node in graph.nodes.values() for edge in data_inputs(node)}
    only_waited_for = readers.keys() - read
    hidden = layers.stored | only_waited_for | {n for n in graph.nodes if graph[n].op == "NoOp"}
    hidden = hidden if len(hidden) < len(graph.nodes) else set()
    edges = {
        node.name: [edge for edge in data_inputs(node) if node_name(edge) not in hidden]
        for node in graph.in_order()
        if node.name not in hidden and node.name.startswith(scope)
    }
    if not edges:
        raise InputError(f"--scope={scope} matches no node: give the start of some nodes' names")
    outside = sorted(
        {node_name(edge) for inputs in edges.values() for edge in inputs} - edges.keys()
    )
    ends = {name for name in edges if name not in readers or graph[name].op in FEEDABLE}
    return {name: [] for name in outside} | edges, {*ends, *outside}


def render(picture: graphviz.Digraph, format: str) -> bytes:
    if not (dot := shutil.which("dot")):
        raise InstallationError("a picture needs dot on the PATH: install Graphviz")
    source = picture.source.encode()
    result = subprocess.run(tied(dot, f"-T{format}"), input=source, capture_output=True)
    if result.returncode:
        cause = result.stderr.decode(errors="replace")[:200]
        raise InputError(f"Graphviz failed ({cause}): lower --max_boxes")
    return result.stdout


def _kind(graph: Graph, box: Box) -> str:
    nodes = [graph[name] for name in box.nodes]
    in_8_bits = [is_int8(n) or n.op.startswith("Quantized") or n.op in _CONVERSIONS for n in nodes]
    if not any(in_8_bits):
        return "float"
    in_float = (n for n, is_8_bit in zip(nodes, in_8_bits, strict=True) if not is_8_bit)
    return "8-bit" if all(n.op in (*_PLUMBING, "Min", "Max") for n in in_float) else "partly 8-bit"


def _label(layers: Layers, box: Box, prefix: str) -> list[str]:
    first, last = (_shortened(name.removeprefix(prefix)) for name in (box.first, box.last))
    ops = Counter(layers.graph[name].op for name in box.nodes)
    ranked = sorted(
        ops,
        key=lambda op: (
            op in (*_PLUMBING, *control_flow.OPS),
            "Conv" not in op and op not in cost.OPS,
        ),
    )
    parts = [
        op if ops[op] == 1 else f"{ops[op]}\N{NO-BREAK SPACE}{op}" for op in ranked[:_OPS_SHOWN]
    ]
    lines = [first] if first == last else [f"{first} \N{HORIZONTAL ELLIPSIS}", last]
    lines += textwrap.wrap(
        ", ".join(parts + ["\N{HORIZONTAL ELLIPSIS}"] * (len(ops) > _OPS_SHOWN)), 40
    )
    if (parameters := sum(layers.parameters.get(name, 0) for name in box.nodes)) >= 100:
        lines.append(f"{parameters:,} parameters")
    return lines


def _shortened(name: str) -> str:
    return name if len(name) <= 40 else "\N{HORIZONTAL ELLIPSIS}" + name[-39:]


def _text(lines: list[str]) -> str:
    """Graphviz would otherwise read backslashes, entities and angle brackets in a name."""
    escaped = (
        line.replace("&", "&amp;").replace("\\", "\\\\").replace("\n", " ") for line in lines
    )
    return graphviz.nohtml("\\n".join(escaped))


def _shape(layers: Layers, tensor: str) -> str:
    shape = layers.specs[tensor].shape if tensor in layers.specs else None
    return "\N{MULTIPLICATION SIGN}".join(
        "?" if size is None else str(size) for size in shape or ()
    )
