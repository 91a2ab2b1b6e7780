"""What a model holds, whatever it was read from."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from tensorflow.core.framework.graph_pb2 import GraphDef

from graphpress.base.errors import InputError
from graphpress.freeze.assets import asset_name
from graphpress.graph.control_flow import guarded_nodes
from graphpress.graph.index import Graph, renamed
from graphpress.graph.nodes import FEEDABLE, edge_to, node_name
from graphpress.graph.order import arrange, ports_in_order
from graphpress.graph.signatures import op_definition, output_types
from graphpress.models.methods import is_method
from graphpress.models.objects import Objects
from graphpress.models.signature import DEFAULT, Signature

_BUNDLES = ("IdentityN", "PartitionedCall", "StatefulPartitionedCall")  # Each port is a result.


@dataclass(frozen=True)
class Part:
    """A graph that one set of inputs serves. A bare GraphDef has only what its user named."""

    graph_def: GraphDef
    inputs: Sequence[str] = ()
    outputs: Sequence[str] = ()
    signatures: Mapping[str, Signature] = field(default_factory=dict)

    @staticmethod
    def of(graph_def: GraphDef, signatures: Mapping[str, Signature]) -> "Part":
        inputs = dict.fromkeys(x for each in signatures.values() for x in each.inputs.values())
        outputs = dict.fromkeys(x for each in signatures.values() for x in each.outputs.values())
        return Part(graph_def, [*inputs], [*outputs], signatures)

    def graph(self) -> Graph:
        """A read-only view. It shares its nodes with the GraphDef, so edit only a copy."""
        return Graph(self.graph_def, in_place=True)

    def guessed_outputs(self) -> list[str]:
        """Of the nodes that nothing reads, those that a call can fetch."""
        graph = self.graph()
        guarded, outputs = guarded_nodes(graph), []
        for node in (graph[name] for name in graph.likely_outputs() if name not in guarded):
            is_known = op_definition(node, graph.functions) is not None
            count = len(output_types(node, graph.functions)) if is_known else 1
            ports = ports_in_order(node, count if node.op in _BUNDLES else min(count, 1))
            outputs += [edge_to(node.name, port) for port in ports]
        return outputs

    def declared(self) -> Mapping[str, Signature]:
        """A bare GraphDef has one signature, of what was named or else can be guessed."""
        if self.signatures:
            return self.signatures
        graph = self.graph()
        outputs = graph.tensors(self.outputs, "--outputs") or self.guessed_outputs()
        inputs = graph.tensors(self.inputs, "--inputs")
        needed = graph.ancestors(outputs, inputs)
        inputs += [node.name for node in graph.placeholders() if node.name in needed]
        return {DEFAULT: Signature({x: x for x in inputs}, {x: x for x in outputs})}

    def rewritten(self, graph_def: GraphDef, first_names: Mapping[str, str] = {}) -> "Part":
        """`first_names` gives the old name of each node that has a new one."""
        names = {old: new for new, old in first_names.items()}

        def place_of(tensor: str) -> str:
            return renamed(tensor, names)

        inputs, outputs = ([*map(place_of, side)] for side in (self.inputs, self.outputs))
        # Callers go on feeding an input that nothing reads.
        lost = set(map(node_name, inputs)).difference(node.name for node in graph_def.node)
        for node in self.graph_def.node if self.signatures else ():
            if node.name in lost and node.op in FEEDABLE:
                graph_def.node.add(op="Placeholder", name=node.name, attr=node.attr)
        signatures = {name: each.moved(place_of) for name, each in self.signatures.items()}
        placeholders = [place_of(x.name) for x in self.graph_def.node if x.op in FEEDABLE]
        ends = outputs or map(place_of, self.graph().likely_outputs())
        return Part(arrange(graph_def, [*inputs, *placeholders], ends), inputs, outputs, signatures)


@dataclass(frozen=True)
class Contents:
    """The first part has the main signature, which comes first in it."""

    parts: Sequence[Part]
    tags: Sequence[str] = ("serve",)
    folder: Path | None = None  # Of the SavedModel, if it has assets. They stay there.
    scratch: object = None  # Keeps a temporary folder alive.
    objects: Objects | None = None  # Of a SavedModel from TensorFlow 2.
    unread: Sequence[str] = ()  # Signatures that the source has besides.

    @property
    def main(self) -> Part:
        return self.parts[0]

    def signatures(self) -> list[str]:
        return [name for part in self.parts for name in part.declared() if not is_method(name)]

    def other_signatures(self) -> list[str]:
        """Those that the main part's GraphDef does not serve."""
        names = (name for part in self.parts[1:] for name in part.signatures)
        return [*(name for name in names if not is_method(name)), *self.unread]

    def check_self_contained(self) -> None:
        """A GraphDef must not name a file in our temporary folder."""
        for node in self.main.graph_def.node if self.scratch else ():
            if self.folder and (name := asset_name(node, self.folder)):
                raise InputError(
                    f"node {node.name!r} needs the asset {os.fsdecode(name)}, which a GraphDef "
                    "cannot hold: save the model as a SavedModel"
                )
