"""Reads what an input means from the nodes that it meets first."""

from collections.abc import Collection

import numpy as np
from tensorflow.core.framework.node_def_pb2 import NodeDef

from graphpress.graph.index import Graph
from graphpress.graph.nodes import attribute, constant_shape, constant_size, node_name
from graphpress.rewrite.affine import BATCH_NORMS
from graphpress.rewrite.constants import Constants

_LAYERS = ("Conv2D", "DepthwiseConv2dNative", "MatMul", "BatchMatMulV2")
_KEEP_CHANNELS = ("Identity", "Add", "AddV2", "Sub", "Mul", "RealDiv", "Pad", "ResizeBilinear")
_ARITHMETIC = ("Add", "AddV2", "BiasAdd", "Sub", "Mul", "RealDiv")
_MOVES = (
    *("Identity", "Cast", "Reshape", "ExpandDims", "Squeeze", "Transpose", "StridedSlice"),
    *("Slice", "Pad", "PadV2", "MirrorPad", "ReverseV2", "ResizeBilinear", "ResizeBicubic"),
    *("ResizeNearestNeighbor", "Unpack", "Split", "SplitV", "Pack", "ConcatV2"),
)
_PASS_INDICES = (*_MOVES, "Add", "AddV2", "Select", "SelectV2", "Minimum", "Maximum")


class InputHints:
    def __init__(self, graph: Graph, inputs: Collection[str]) -> None:
        self._graph, self._readers = graph, graph.readers()
        self._constants = Constants(graph, set(map(node_name, inputs)), dequantize=True)

    def reading_ops(self, name: str) -> set[str]:
        return {node.op for node in self._reached(name, _MOVES)}

    def first_weights(self, name: str) -> list[int]:
        """The shape of the weights that a tensor meets first, which tells its rank and channels."""
        node = self._next(name, (*_LAYERS, *_KEEP_CHANNELS))
        while node is not None and node.op in _KEEP_CHANNELS:
            node = self._next(node.name, (*_LAYERS, *_KEEP_CHANNELS))
        if node is None or attribute(node, "data_format") == "NCHW":
            return []
        sizes = self._stored_shape(node.input[1])
        return sizes[::-1] if attribute(node, "transpose_b") else sizes

    def table_rows(self, name: str) -> int | None:
        """Of the smallest table that the input's values index."""
        reached = self._reached(name, _PASS_INDICES)
        carriers = {node_name(name), *(n.name for n in reached if n.op in _PASS_INDICES)}
        rows = []
        for node in reached:
            if node.op in ("Gather", "GatherV2") and node_name(node.input[1]) in carriers:
                axis = self._constants.get(node.input[2]) if node.op == "GatherV2" else 0
                if axis is not None and (shape := self._stored_shape(node.input[0])):
                    rows.append(shape[int(axis)])
            elif node.op == "OneHot" and (depth := self._constants.get(node.input[1])) is not None:
                rows.append(int(depth))
        return min(filter(None, rows), default=None)

    def normalization(self, name: str) -> tuple[np.ndarray, np.ndarray, float]:
        """The scale and shift that the graph applies first, and the gain of the layer after."""
        scale, shift = np.ones(()), np.zeros(())
        while node := self._next(name, (*_MOVES, *_ARITHMETIC, *BATCH_NORMS, *_LAYERS)):
            if node.op in _LAYERS:
                return scale, shift, self._gain(node)
            if node.op not in _MOVES:
                if (step := self._affine(node)) is None:
                    break
                if len({np.size(each) for each in (scale, shift, *step)} - {1}) > 1:
                    break
                scale, shift = scale * step[0], shift * step[0] + step[1]
            name = node.name
        return scale, shift, 1.0

    def _gain(self, layer: NodeDef) -> float:
        weights = self._constants.get(layer.input[1])
        if weights is None or weights.ndim < 2 or not weights.size:
            return 1.0
        gains = np.linalg.norm(weights.reshape(-1, weights.shape[-1]).astype(np.float32), axis=0)
        after = self._next(layer.name, ("BiasAdd",)) or layer
        norm = self._next(after.name, (*BATCH_NORMS, "Mul"))
        step = self._affine(norm) if norm else None
        return float(np.median(gains) * (np.median(np.abs(step[0])) if step else 1))

    def _affine(self, node: NodeDef) -> tuple[np.ndarray, np.ndarray] | None:
        edges = [edge for edge in node.input if not edge.startswith("^")]
        known = (self._constants.get(edge) for edge in edges)
        values = [x.astype(float).ravel() for x in known if x is not None and x.dtype.kind in "fiu"]
        if len(values) != len(edges) - 1 or not all(value.size for value in values):
            return None
        one, zero, is_first = np.ones(()), np.zeros(()), self._constants.has(edges[0])
        if node.op.startswith("FusedBatchNorm"):
            scale = 1 / np.sqrt(values[3] + attribute(node, "epsilon"))
            return values[0] * scale, values[1] - values[0] * values[2] * scale
        match node.op:
            case "Add" | "AddV2" | "BiasAdd":
                return one, values[0]
            case "Sub":
                return (-one, values[0]) if is_first else (one, -values[0])
            case "Mul":
                return values[0], zero
            case "RealDiv" if not is_first and values[0].all():
                return 1 / values[0], zero
        return None

    def _next(self, name: str, ops: Collection[str]) -> NodeDef | None:
        readers = (node for node in self._readers[node_name(name)] if name in node.input)
        return next((node for node in readers if node.op in ops), None)

    def _reached(self, name: str, through: Collection[str]) -> list[NodeDef]:
        found: dict[str, NodeDef] = {}
        stack = [node_name(name)]
        while stack:
            for node in self._readers[stack.pop()]:
                if node.name not in found and node.op in through:
                    stack.append(node.name)
                found[node.name] = node
        return list(found.values())

    def _stored_shape(self, tensor: str) -> list[int]:
        node = self._graph[tensor]
        while node.op in ("Identity", "Cast", "Dequantize", "Mul"):
            node = self._graph[node.input[0]]
        if node.op == "Reshape" and (sizes := self._constants.get(node.input[1])) is not None:
            return sizes.tolist() if self._constants.has(tensor) and (sizes > 0).all() else []
        if node.op != "Const" or not constant_size(node):
            return []
        return constant_shape(node)
