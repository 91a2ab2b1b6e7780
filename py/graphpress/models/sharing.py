"""Sorts a SavedModel's signatures into parts, so that a network is quantized and stored once.

TensorFlow 2 gives each signature its own inputs and its own copy of the layers, and Keras exports
every model under two signatures.
"""

import hashlib
from collections.abc import Mapping

from tensorflow.core.framework.function_pb2 import FunctionDef
from tensorflow.core.framework.node_def_pb2 import NodeDef

from graphpress.graph import cost
from graphpress.graph.carried_state import has_state, is_state
from graphpress.graph.index import Graph
from graphpress.graph.library import prune_library
from graphpress.graph.nodes import (
    FEEDABLE,
    INPUT_KEY,
    control_inputs,
    edge_to,
    is_stateful,
    node_name,
    port_of,
    set_attributes,
)
from graphpress.graph.order import arrange
from graphpress.models.contents import Part
from graphpress.models.methods import is_method
from graphpress.models.signature import Signature
from graphpress.rewrite.control_edges import is_random
from graphpress.rewrite.edit import Edit
from graphpress.rewrite.strip import cut_at_inputs

_Group = dict[str, Signature]


def split_into_parts(graph: Graph, signatures: Mapping[str, Signature]) -> list[Part]:
    """The first signature stays the first of the first part."""
    groups: list[_Group] = []
    for name, signature in signatures.items():
        inputs = set(signature.inputs.values())
        home = next((group for group in groups if inputs <= _inputs(group)), None)
        # All of a part's outputs are fetched together, which must not reset its state.
        if home is None or (not inputs and (has_state(graph) or is_method(name))):
            groups.append(home := {})
        home[name] = signature
    kept: list[_Group] = []
    for group in groups:
        # Moving a group to other inputs would break a second one that feeds the same.
        is_alone = not any(_inputs(group) & _inputs(each) for each in groups if each is not group)
        if not (is_alone and any(_absorb(graph, host, group) for host in kept)):
            kept.append(group)
    return [_part(graph, group) for group in kept]


def _inputs(group: _Group) -> set[str]:
    return {tensor for each in group.values() for tensor in each.inputs.values()}


def _outputs(group: _Group) -> list[str]:
    return [tensor for each in group.values() for tensor in each.outputs.values()]


def _part(whole: Graph, group: _Group) -> Part:
    inputs, outputs = sorted(_inputs(group)), _outputs(group)
    needed = whole.ancestors([*inputs, *outputs])
    graph = whole.light_copy([node for node in whole.nodes.values() if node.name in needed])
    computed = [tensor for tensor in inputs if graph[tensor].op not in FEEDABLE]
    cut_at_inputs(Edit(graph, computed, [*outputs, *inputs]), {}, {})
    prune_library(graph)
    for key, tensor in next(iter(group.values())).inputs.items():
        if key != tensor:
            set_attributes(graph[tensor], **{INPUT_KEY: key})
    part = Part.of(graph.to_graph_def(), group)
    arrange(part.graph_def, part.inputs, part.outputs)
    return part


def _absorb(graph: Graph, host: _Group, guest: _Group) -> bool:
    """Merges the guest's signatures into the host's, if both apply a layer to equivalent inputs.

    Inputs that are only alike in shape may hold other data, which the host's samples would not fit.
    """
    is_hidden = all(map(is_method, guest))  # Then its inputs have no keys, only positions.
    ours, theirs = _Values(graph, host, is_hidden), _Values(graph, guest, is_hidden)
    tensors = {ours.of(tensor): tensor for tensor in reversed(ours.tensors)}
    shared = {x: tensors[theirs.of(x)] for x in theirs.tensors if theirs.of(x) in tensors}
    # Other outputs would show in the main GraphDef, or update the state twice in one run.
    may_add_outputs = not is_hidden and not any(is_state(graph[name]) for name in theirs.nodes)
    shares_a_layer = may_add_outputs and any(graph[tensor].op in cost.OPS for tensor in shared)
    if not shared.keys() >= _inputs(guest) or not (
        shares_a_layer or shared.keys() >= set(_outputs(guest))
    ):
        return False
    for name in theirs.nodes.keys() - ours.nodes.keys():
        graph[name].input[:] = [shared.get(edge, edge) for edge in graph[name].input]
    host |= {name: each.moved(lambda x: shared.get(x, x)) for name, each in guest.items()}
    return True


class _Values:
    """Digests that are equal where two groups' tensors have equal values, given equal inputs."""

    def __init__(self, graph: Graph, group: _Group, by_position: bool) -> None:
        self.graph = graph
        inputs = next(iter(group.values())).inputs
        labels = map(str, range(len(inputs))) if by_position or len(inputs) == 1 else inputs
        keys = dict(zip(map(node_name, inputs.values()), labels, strict=True))
        needed = graph.ancestors([*inputs.values(), *_outputs(group)])
        self.nodes: dict[str, bytes] = {}
        self._passed_on: dict[str, bytes] = {}
        self.tensors = list(inputs.values())
        for node in (node for node in graph.in_order() if node.name in needed):
            self.nodes[node.name] = self._digest(node, keys.get(node.name))
            self.tensors += node.input
            if node.op in ("Identity", "IdentityN") and not control_inputs(node):
                for port, edge in enumerate(node.input):
                    self._passed_on[edge_to(node.name, port)] = self.of(edge)
        self.tensors += _outputs(group)

    def of(self, edge: str) -> bytes:
        # A loop's back edge has no digest yet, and stands for itself.
        source = self.nodes.get(node_name(edge), node_name(edge).encode())
        port = b"^" if edge.startswith("^") else b":%d" % port_of(edge)
        return self._passed_on.get(edge, source + port)

    def _digest(self, node: NodeDef, key: str | None) -> bytes:
        is_source = node.op in FEEDABLE or (is_stateful(node) and not node.input)
        name = node.name if is_source or is_random(node.op) else ""
        essence = NodeDef(op=node.op, name=name if key is None else key, attr=node.attr)
        self._strip(essence)
        return _hash(essence, *map(self.of, node.input))

    def _strip(self, node: NodeDef) -> None:
        """Leaves out annotations, and names functions by what they do."""
        for name in [name for name in node.attr if name.startswith("_")]:
            del node.attr[name]
        for value in node.attr.values():
            for target in (value.func, *value.list.func):
                if function := self.graph.functions.get(target.name):
                    body = FunctionDef(node_def=function.node_def, ret=function.ret)
                    body.signature.input_arg.extend(function.signature.input_arg)
                    body.signature.output_arg.extend(function.signature.output_arg)
                    for inner in body.node_def:
                        self._strip(inner)
                    target.name = _hash(body).hex()


def _hash(message: NodeDef | FunctionDef, *inputs: bytes) -> bytes:
    digest = hashlib.sha256(message.SerializeToString(deterministic=True))
    digest.update(b",".join(inputs))
    return digest.digest()
