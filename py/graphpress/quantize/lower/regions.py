"""Wraps runs of 8-bit layers in region ops, which the engine runs without TensorFlow's executor."""

from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence

import tensorflow as tf
from tensorflow.core.framework.graph_pb2 import GraphDef
from tensorflow.core.framework.node_def_pb2 import NodeDef

from graphpress.graph import op_libraries
from graphpress.graph.index import Graph, renamed
from graphpress.graph.nodes import edge_to, is_int8, make_node, node_name
from graphpress.graph.regions import FORMAT_OF_LAYERS, region_body
from graphpress.graph.signatures import input_types, output_types
from graphpress.opset import int8
from graphpress.quantize.lower.lowering import Crossings


def wrap_regions(graph: Graph, keep: Sequence[str], crossings: Crossings) -> None:
    groups = _groups(graph, keep)
    if groups:
        op_libraries.load_all()
    _cross_as_floats(graph, groups, crossings)
    readers = graph.readers()
    types = {
        node.name: tf.as_dtype(output_types(node, {})[0]) for group in groups for node in group
    }
    for group in groups:
        names = {node.name for node in group}
        outputs = [
            node.name
            for node in group
            if node.name in keep or any(reader.name not in names for reader in readers[node.name])
        ]
        _wrap(graph, group, outputs, types)
    _drop_second_names(graph, keep, types.keys())
    graph.prune(keep)


def _cross_as_floats(graph: Graph, groups: list[list[NodeDef]], crossings: Crossings) -> None:
    """Codes cannot take an outlier's own range to another region, so they go as floats."""
    homes = {node.name: group for group in groups for node in group}
    floats: dict[str, str] = {}

    def put(op: str, name: str, inputs: list[str], **attributes: object) -> NodeDef:
        return graph[graph.put(make_node(op, graph.free_name(name), inputs, **attributes))]

    for group in groups:
        edges = dict.fromkeys(edge for node in group for edge in node.input)
        for codes in (edge for edge in edges if edge in crossings and homes[edge] is not group):
            quantization, attributes = crossings[codes]
            if codes not in floats:
                homes[codes].append(put(int8.DEQUANTIZE, f"{codes}_leaving", [codes, quantization]))
                floats[codes] = homes[codes][-1].name
            factors = (graph.put_constant(f"{codes}_factor", [x], tf.float32) for x in (1, 0))
            inputs = [floats[codes], quantization, *factors]
            again = put(int8.QUANTIZE, f"{codes}_entering", inputs, **attributes)
            for node in group:
                node.input[:] = [again.name if edge == codes else edge for edge in node.input]
            group.insert(0, again)


def _drop_second_names(graph: Graph, keep: Sequence[str], layers: Collection[str]) -> None:
    """An output that only renames a region's result reads the region itself.

    A network that is one region then has three nodes. Grappler leaves such a graph alone, and
    otherwise spends most of the first call copying the weights from pass to pass.
    """
    readers = graph.readers()
    for node in [graph[name] for name in keep if graph[name].op == "Identity"]:
        first = node.input[0]
        if first in layers and first not in keep and len(readers[first]) == 1:
            node.input[0] = graph[first].input[0]
            _copy_shape(graph[first], node)


def _copy_shape(source: NodeDef, target: NodeDef) -> None:
    if "_output_shapes" in source.attr:
        target.attr["_output_shapes"].CopyFrom(source.attr["_output_shapes"])


def _groups(graph: Graph, keep: Sequence[str]) -> list[list[NodeDef]]:
    """Connected layers that have the same stage and can count on the same placeholders.

    A node's stage counts the returns to TensorFlow on the way to it. No path leaves a stage and
    comes back, so no region waits for itself; and no output comes to need an input that it did not.
    """
    order = graph.in_order()
    stages = dict.fromkeys(graph.nodes, 0)
    settled = False
    while not settled:  # Loops have back edges, which one pass would miss.
        settled = True
        for node in order:
            for source in map(graph.__getitem__, node.input):
                stage = stages[source.name] + (is_int8(source) and not is_int8(node))
                settled &= stage <= stages[node.name]
                stages[node.name] = max(stages[node.name], stage)
    placeholders = frozenset(node.name for node in graph.placeholders())
    sure_inputs = dict.fromkeys(graph.nodes, placeholders)  # In every call that runs the node.
    for needed in (graph.ancestors([output]) for output in keep):
        inputs = placeholders & needed
        sure_inputs |= {name: sure_inputs[name] & inputs for name in needed}
    keys = {name: (stages[name], sure_inputs[name]) for name in graph.nodes}

    layers = [node for node in order if is_int8(node)]
    leaders = {node.name: node.name for node in layers}

    def leader(name: str) -> str:
        while leaders[name] != name:
            leaders[name] = leaders[leaders[name]]
            name = leaders[name]
        return name

    for node in layers:
        for source in map(node_name, node.input):
            if source in leaders and keys[source] == keys[node.name]:
                leaders[leader(node.name)] = leader(source)
    groups = defaultdict(list)
    for node in layers:
        groups[leader(node.name)].append(node)
    return list(groups.values())


def _wrap(
    graph: Graph, layers: list[NodeDef], outputs: list[str], types: Mapping[str, tf.DType]
) -> None:
    inner = GraphDef()
    inside = {node.name for node in layers}
    first_inputs = {node.input[0] for node in layers}
    fed: dict[str, str] = {}
    types = {
        edge: tf.as_dtype(dtype)
        for node in layers
        for edge, dtype in zip(node.input, input_types(node, {}), strict=True)
    } | dict(types)
    for edge in dict.fromkeys(edge for node in layers for edge in node.input):
        if edge in inside:
            continue
        # Lowering's constants move in. A float input stays outside, even if it is a Const.
        if graph[edge].op == "Const" and edge not in first_inputs:
            inner.node.append(graph[edge])
        else:
            fed[edge] = graph.free_name(edge) if ":" in edge else edge
            inner.node.append(make_node("Placeholder", fed[edge], dtype=types[edge]))
    for node in layers:
        inner.node.append(node)
        inner.node[-1].input[:] = [fed.get(edge, edge) for edge in node.input]
    region = make_node(
        int8.REGION,
        graph.free_name("int8_region"),
        fed,
        format_version=FORMAT_OF_LAYERS,
        graph=inner.SerializeToString(deterministic=True),
        input_names=list(fed.values()),
        output_names=outputs,
        input_types=[types[edge] for edge in fed],
        output_types=[types[name] for name in outputs],
    )
    graph.put(region)
    for port, name in enumerate(outputs):
        identity = make_node("Identity", name, [edge_to(region.name, port)], T=types[name])
        _copy_shape(graph[name], identity)
        graph.put(identity)


def unwrap_regions(graph: Graph) -> None:
    """Puts each region's layers back in the graph, under their own names, for people to see."""
    readers = graph.readers()
    for region in [node for node in graph.nodes.values() if node.op == int8.REGION]:
        body = region_body(region)
        fed, results = (
            [s.decode() for s in region.attr[n].list.s] for n in ("input_names", "output_names")
        )
        sources = dict(zip(fed, region.input, strict=False))
        own = {each.name for each in readers[region.name]} & set(map(node_name, results))
        graph.functions |= body.functions
        names = {n: n if n in own else graph.free_name(n) for n in body.nodes if n not in sources}
        for name, new_name in names.items():
            node = body[name]
            node.input[:] = [sources.get(edge) or renamed(edge, names) for edge in node.input]
            node.name = new_name
            graph.put(node)
        ports = {edge_to(region.name, i): renamed(edge, names) for i, edge in enumerate(results)}
        for reader in readers[region.name]:
            reader.input[:] = [ports.get(edge, edge) for edge in reader.input]
        del graph.nodes[region.name]
