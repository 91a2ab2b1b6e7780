"""A graph as plain DOT text, one line for each node and edge."""

from tensorflow.core.framework.graph_pb2 import GraphDef

from graphpress.graph.nodes import node_name


def _quoted(text: str) -> str:
    return '"' + text.replace("\\", "\\\\").replace('"', '\\"').replace("\n", "\\n") + '"'


def as_dot(graph_def: GraphDef) -> str:
    lines = ["digraph graphname {"]
    for node in graph_def.node:
        name = _quoted(node.name)
        lines.append(f"  {name} [label={_quoted(node.op)}];")
        lines += (f"  {_quoted(node_name(edge))} -> {name};" for edge in node.input)
    return "\n".join([*lines, "}\n"])
