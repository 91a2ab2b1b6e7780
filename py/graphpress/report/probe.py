"""Reads the real value of each tensor inside a graph, whether it is held as floats or as codes."""

import re
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Sequence
from dataclasses import dataclass

import numpy as np
import tensorflow as tf
from tensorflow.core.framework.graph_pb2 import GraphDef
from tensorflow.core.framework.node_def_pb2 import NodeDef

from graphpress.base.errors import InputError
from graphpress.graph import op_libraries
from graphpress.graph.control_flow import SWITCH, guarded_nodes
from graphpress.graph.index import Graph
from graphpress.graph.nodes import data_inputs, edge_to, is_int8, node_name
from graphpress.graph.session import Feeds, Runner, clear_annotations
from graphpress.graph.signatures import input_named, output_types
from graphpress.opset import int8
from graphpress.quantize.lower.regions import unwrap_regions
from graphpress.report.coded_inputs import take_float_inputs
from graphpress.rewrite.edit import Edit
from graphpress.rewrite.functions import inline_partitionedcall

# A number at the end comes from `Graph.free_name`.
_CODES_NAME = re.compile(r"(.+)_eightbit(?:_quantize)?(?:_[0-9]+)?")
_FLOATS = {dtype.as_datatype_enum for dtype in (tf.float16, tf.float32, tf.float64)}


@dataclass(frozen=True)
class Reading:
    """One place where a graph holds a tensor of the float model."""

    tensor: str
    edge: str
    op: str
    quantization: str | None = None  # The edge of [scale, zero_point], for codes.
    gains: tuple[float, ...] = ()  # Codes stand for the value times its channel's gain.
    order: tuple[int, ...] = ()  # The channel at each place of the codes.
    center: float = 0.0  # It was taken off each value.

    @property
    def fetches(self) -> list[str]:
        return [self.edge, self.quantization] if self.quantization else [self.edge]

    def value(self, fetched: Feeds) -> np.ndarray:
        held = np.asarray(fetched[self.edge])
        if not self.quantization:
            return held
        if self.order:
            if held.shape[-1:] != (len(self.order),):
                raise InputError(
                    f"node {self.edge!r} has an order of {len(self.order)} channels for shape "
                    f"{list(held.shape)}: quantize the graph again"
                )
            held = held[..., np.argsort(self.order)]
        # There may be one for each sample.
        scale, zero_point = fetched[self.quantization].T.reshape(2, -1, *[1] * (held.ndim - 1))
        return scale * (held - zero_point) / self.gains_for(held) + self.center

    def gains_for(self, values: np.ndarray) -> np.ndarray:
        gains = np.array(self.gains or 1, np.float32)
        if self.gains and values.shape[-1:] != gains.shape:
            raise InputError(
                f"node {self.edge!r} has {gains.size} channel gains for shape "
                f"{list(values.shape)}: quantize the graph again"
            )
        return gains


class Probe:
    """A graph with its regions opened and its calls inlined, to be fed floats at `inputs`."""

    def __init__(self, graph_def: GraphDef, inputs: Iterable[str], outputs: Sequence[str]) -> None:
        self.graph = graph = Graph(graph_def)
        if any(map(is_int8, graph.nodes.values())):
            op_libraries.load_all()
        self.inputs = [name for name in inputs if node_name(name) in graph.nodes]
        take_float_inputs(graph)
        unwrap_regions(graph)
        for node in filter(is_int8, graph.nodes.values()):
            # Outside a region an outlier would be an error. Here it shows what its range clips.
            for name in ("input_lows", "input_highs"):
                node.attr.pop(name, None)
        graph.prune([*outputs, *self.inputs])
        inline_partitionedcall(Edit(graph, list(self.inputs), list(outputs)))
        clear_annotations(graph, graph.nodes.values())
        self._types = self._fetchable_tensors(outputs)
        self.outputs = [name for name in outputs if name in self._types]
        varying = self._varying_nodes()
        self._activations = [edge for edge in self._types if node_name(edge) in varying]
        self.floats = [
            edge
            for edge in self._activations
            if self._types[edge] in _FLOATS and graph[edge].op != int8.FIND_QUANTIZATION
        ]

    def _fetchable_tensors(self, outputs: Sequence[str]) -> dict[str, int]:
        """With their types, in order. Those that nothing reads may hold anything."""
        graph = self.graph
        # A Switch is outside its branches, but one of its outputs is always dead.
        running = graph.ancestors(outputs, self.inputs) - guarded_nodes(graph)
        read = {*outputs, *(edge for node in graph.nodes.values() for edge in node.input)}
        return {
            edge: dtype
            for node in graph.in_order()
            for port, dtype in enumerate(output_types(node, graph.functions))
            if (edge := edge_to(node.name, port)) in self.inputs
            or (edge in read and node.name in running and node.op not in SWITCH)
        }

    def _varying_nodes(self) -> set[str]:
        """Those that an input reaches, which leaves out weights."""
        readers, found = self.graph.readers(), set[str]()
        stack = [*map(node_name, self.inputs), *(node.name for node in self.graph.placeholders())]
        while stack:
            if (name := stack.pop()) not in found:
                found.add(name)
                stack += (node.name for node in readers[name] if node.op != "Const")
        return found

    def readings(self, other_names: Collection[str] = ()) -> list[Reading]:
        """In graph order. `other_names` tell whether the "x_1" in a name of codes was "x:1"."""
        spellings = defaultdict(set)
        for name in (*self.floats, *other_names):
            spellings[name.replace(":", "_")].add(name)
        floats, found = set(self.floats), []
        for edge in self._activations:
            node = self.graph[edge]
            if edge in floats:
                found.append(Reading(edge, edge, node.op))
            elif self._types[edge] == tf.uint8 and (match := _CODES_NAME.fullmatch(edge)):
                names = spellings[match[1]] or {match[1]}
                names = names & set(node.input[:1]) or names
                quantization, gains = self._meaning_of_codes(node)
                # Showing no figure is better than showing a wrong one.
                if quantization and len(names) == 1:
                    noted = node.attr.get("_channel_order")
                    order = tuple(noted.list.i) if noted else ()
                    center = node.attr["_center"].f if "_center" in node.attr else 0.0
                    meaning = quantization, gains, order, center
                    found.append(Reading(min(names), edge, node.op, *meaning))
        return found

    def own_quantization(self, edge: str) -> str | None:
        """None for a node that only moves codes."""
        return input_named(self.graph[edge], self.graph.functions, "output_quantization")

    def _meaning_of_codes(self, node: NodeDef) -> tuple[str | None, tuple[float, ...]]:
        gains: tuple[float, ...] = ()
        while True:
            if not gains and "_channel_gains" in node.attr:
                gains = tuple(node.attr["_channel_gains"].list.f)
            quantization = self.own_quantization(node.name)
            if quantization or not is_int8(node) or not data_inputs(node):
                return quantization, gains
            node = self.graph[node.input[0]]

    def best_readings(self, other_names: Collection[str] = ()) -> dict[str, Reading]:
        """For each tensor, that of the node which computes it, rather than of a conversion."""

        def rank(reading: Reading) -> int:
            if reading.edge in self.inputs:
                return 3
            return {int8.DEQUANTIZE: 1, int8.QUANTIZE: 2}.get(reading.op, 0)

        best: dict[str, Reading] = {}
        for reading in self.readings(other_names):
            best[reading.tensor] = min(best.get(reading.tensor, reading), reading, key=rank)
        return best

    def runner(self, fetches: Iterable[str]) -> Callable[[Feeds], Feeds]:
        run = Runner(self.graph, list(fetches))
        return lambda feeds: run({name: feeds[name] for name in self.inputs})
