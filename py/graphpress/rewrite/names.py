"""Transforms that rename and merge nodes."""

import hashlib
import itertools
import re
import string

from tensorflow.core.framework.node_def_pb2 import NodeDef

from graphpress.base.errors import InputError
from graphpress.graph import control_flow
from graphpress.graph.index import renamed
from graphpress.graph.nodes import (
    FEEDABLE,
    VARIABLES,
    control_inputs,
    data_inputs,
    is_stateful,
    node_name,
    set_inputs,
)
from graphpress.rewrite.edit import Edit

_NODE_NAME = re.compile(r"[A-Za-z0-9.][A-Za-z0-9_./>-]*")


def rename_node(edit: Edit, old_node_name: str, new_node_name: str) -> None:
    edit.graph.require([old_node_name], "old_node_name")
    old, new = node_name(old_node_name), new_node_name.removesuffix(":0")
    if not _NODE_NAME.fullmatch(new):
        raise InputError(f"new_node_name={new!r} is no node name: use letters, digits and _./-")
    if new != old and new in edit.graph.nodes:
        raise InputError(f"new_node_name={new!r} is taken: choose another")
    edit.rename({old: new})


def obfuscate_names(edit: Edit) -> None:
    """Placeholders keep their names, to be fed, and variables theirs, to be restored."""
    nodes = edit.graph.nodes
    kept = edit.named | {name for name, node in nodes.items() if node.op in (*FEEDABLE, *VARIABLES)}
    taken = {name.lower() for name in kept}
    # Lower case only, since Python's tf.Graph ignores case in names.
    spellings = (
        "".join(letters)
        for length in itertools.count(1)
        for letters in itertools.product(string.digits + string.ascii_lowercase, repeat=length)
    )
    short = (name for name in spellings if name not in taken)
    edit.rename({name: next(short) for name in nodes if name not in kept})


def merge_duplicate_nodes(edit: Edit) -> None:
    graph, named, fed = edit.graph, edit.named, edit.fed
    first_by_digest: dict[bytes, str] = {}
    duplicates: dict[str, str] = {}

    def redirect(node: NodeDef) -> None:
        if any(node_name(edge) in duplicates for edge in node.input):
            set_inputs(node, (renamed(edge, duplicates) for edge in node.input))

    for node in graph.in_order():
        redirect(node)
        if node.name in fed or node.op in (*FEEDABLE, *control_flow.OPS) or is_stateful(node):
            continue
        inputs = [*data_inputs(node), *sorted(control_inputs(node))]
        essence = NodeDef(op=node.op, device=node.device, input=inputs, attr=node.attr)
        essence.attr.pop("_class", None)
        digest = hashlib.sha256(essence.SerializeToString(deterministic=True)).digest()
        first = first_by_digest.setdefault(digest, node.name)
        if first != node.name and node.name not in named:
            duplicates[node.name] = first
    graph.nodes = {name: node for name, node in graph.nodes.items() if name not in duplicates}
    for node in graph.nodes.values():  # The back edges of loops.
        redirect(node)


def sort_by_execution_order(edit: Edit) -> None:
    edit.graph.nodes = {node.name: node for node in edit.graph.in_order()}
