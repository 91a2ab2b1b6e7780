"""Rewrites of a GraphDef."""

import hashlib
import logging
from collections import Counter
from collections.abc import Iterable

from tensorflow.core.framework.graph_pb2 import GraphDef
from tensorflow.core.framework.node_def_pb2 import NodeDef

from graphpress.base.errors import InputError
from graphpress.graph.control_flow import ENTER, EXIT
from graphpress.graph.index import NEXT_ITERATION, Graph, renamed
from graphpress.graph.limits import within_limits
from graphpress.graph.nodes import FEEDABLE, attribute, is_stateful, node_name
from graphpress.graph.session import load_needed_ops
from graphpress.graph.signatures import REFERENCE, input_types
from graphpress.utility.checks import InputAssertionError, InputKeyError, no_such_node
from graphpress.utility.queries import CONSTANTS

_LOG = logging.getLogger("graphpress")
_WITHOUT_REFERENCE = {"AssignSub": "Sub", "AssignAdd": "Add", "Assign": "Identity"}
_TYPED_BY_T = ("Identity", "RealDiv", "Sub")
_TABLE_INITIALIZER = "init_all_tables"
_NEVER_MERGED = (*CONSTANTS, *FEEDABLE, *EXIT, *NEXT_ITERATION, "MatMul")


def fix_ref_type_of_graph_def(graph_def: GraphDef) -> GraphDef:
    """Edits, in place, the ops that still want a variable where freezing put a constant."""
    names = {node.name for node in graph_def.node}
    for node in graph_def.node:
        if node.op == "RefSwitch":
            node.op = "Switch"
            if "moving_" in node.input[0] and f"{node.input[0]}/read" in names:
                node.input[0] += "/read"
        elif node.op in _WITHOUT_REFERENCE:
            if node.op == "Assign":
                del node.input[0]
            node.op = _WITHOUT_REFERENCE[node.op]
            for name in ("use_locking", "validate_shape"):
                node.attr.pop(name, None)
    return graph_def


def strip_unused_nodes(
    graph_def: GraphDef, input_node_names: Iterable[str], output_node_names: Iterable[str]
) -> GraphDef:
    """Makes placeholders of the inputs, and keeps what the outputs and `init_all_tables` need."""
    graph, outputs = Graph(within_limits(graph_def)), _listed(output_node_names)
    for name in (name for name in outputs if node_name(name) not in graph.nodes):
        raise InputAssertionError(no_such_node(name, graph.nodes))
    # A queue or an iterator gives several tensors, which one placeholder cannot stand for.
    cuts = [x for x in _present(graph, input_node_names) if "component_types" not in graph[x].attr]
    for name in cuts:
        graph.put(_placeholder_for(graph[name]))
    graph.prune([*outputs, *{_TABLE_INITIALIZER}.intersection(graph.nodes)])
    fed = set(cuts)
    for edge in (edge for node in graph.nodes.values() for edge in node.input):
        if ":" in edge and node_name(edge) in fed:
            raise InputError(f"a placeholder cannot give {edge!r}: name its readers as the inputs")
    return graph.to_graph_def(graph.nodes.values())


def _placeholder_for(node: NodeDef) -> NodeDef:
    type_name = "T" if node.op in _TYPED_BY_T else "dtype"
    if type_name not in node.attr:
        raise InputKeyError(
            f"the input {node.name!r} ({node.op}) has no dtype: name an Identity that follows it, "
            "or use the strip_unused_nodes of transform_graph, which cuts at any node"
        )
    shapes = {name: node.attr[name] for name in ("shape", "_output_shapes") if name in node.attr}
    return NodeDef(op="Placeholder", name=node.name, attr={"dtype": node.attr[type_name], **shapes})


def strip_equivalent_nodes(
    graph_def: GraphDef, output_node_names: Iterable[str]
) -> tuple[GraphDef, dict[str, int]]:
    """Merges nodes that compute the same, and keeps what the outputs need.

    Also returns, for each op, how many edges now lead from another node.
    """
    load_needed_ops(graph_def)
    graph = Graph(within_limits(graph_def))
    if not (outputs := _present(graph, output_node_names)):
        guesses = ", ".join(graph.likely_outputs()[:5])
        raise InputError(f"output_node_names names no node of the graph: perhaps {guesses}")
    first_by_digest: dict[bytes, str] = {}
    duplicates: dict[str, str] = {}
    equal_constants: dict[str, str] = {}  # They count as one, but each keeps its own readers.
    rewired: Counter[str] = Counter()
    # One pass is enough: only a loop's back edges are out of order, and those never move.
    for node in graph.in_order():
        rewired.update(graph[edge].op for edge in node.input if node_name(edge) in duplicates)
        node.input[:] = [renamed(edge, duplicates) for edge in node.input]
        if node.op in CONSTANTS or _may_merge(graph, node):
            inputs = [renamed(edge, equal_constants) for edge in node.input]
            essence = NodeDef(op=node.op, device=node.device, input=inputs, attr=node.attr)
            digest = hashlib.sha256(essence.SerializeToString(deterministic=True)).digest()
            if (first := first_by_digest.setdefault(digest, node.name)) != node.name:
                (equal_constants if node.op in CONSTANTS else duplicates)[node.name] = first
    graph.prune(outputs)
    return graph.to_graph_def(graph.nodes.values()), dict(rewired)


def _may_merge(graph: Graph, node: NodeDef) -> bool:
    if node.op in _NEVER_MERGED or is_stateful(node):
        return False
    if node.op in ENTER and not attribute(node, "is_constant"):  # It starts a loop's variable.
        return False
    # TensorFlow does not count the updates of a reference variable as stateful.
    updates = any(dtype > REFERENCE for dtype in input_types(node, graph.functions))
    return not updates and any(graph[edge].op not in CONSTANTS for edge in node.input)


def _listed(names: Iterable[str]) -> list[str]:
    return [names] if isinstance(names, str) else list(names)


def _present(graph: Graph, names: Iterable[str]) -> list[str]:
    """Drops the names of nodes that an earlier step removed, which callers still pass."""
    names = list(dict.fromkeys(map(node_name, _listed(names))))
    for name in (name for name in names if name not in graph.nodes):
        _LOG.warning(no_such_node(name, graph.nodes))
    return [name for name in names if name in graph.nodes]
