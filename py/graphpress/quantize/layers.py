"""Reads one float node as an 8-bit layer, or says why it cannot be one."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import tensorflow as tf
from tensorflow.core.framework.node_def_pb2 import NodeDef

from graphpress.graph.index import Graph
from graphpress.graph.nodes import Shape, attribute, control_inputs
from graphpress.graph.session import TensorSpec

# Their output has the quantization of their input.
KEEPS_CODES = ("Int8MaxPool", "Int8Pad", "Int8Reshape")


@dataclass
class Layer:
    op: str
    nodes: list[str]  # The float nodes that it replaces. The last one names its result.
    inputs: list[str]
    attributes: dict[str, Any] = field(default_factory=dict)
    filter: np.ndarray | None = None  # In float.
    bias: np.ndarray | None = None
    residual: str | None = None

    @property
    def name(self) -> str:
        return self.nodes[-1]

    @property
    def operands(self) -> list[str]:
        return self.inputs if self.residual is None else [*self.inputs, self.residual]


class Unsupported(Exception):
    """Its message says why a node stays float."""


@dataclass
class _Site:
    graph: Graph
    specs: Mapping[str, TensorSpec]
    node: NodeDef

    def __getitem__(self, name: str) -> Any:
        return attribute(self.node, name)

    def constant(self, index: int, what: str) -> np.ndarray:
        value = self.graph.constant(self.node.input[index])
        if value is None:
            raise Unsupported(f"its {what} computed at run time")
        return value

    def weights(self) -> np.ndarray:
        weights = self.constant(1, "weights are")
        if not weights.size or not np.isfinite(weights).all():
            raise Unsupported("its weights are empty or not finite")
        return weights

    def input_shape(self) -> Shape:
        return self.specs[self.node.input[0]].shape or ()

    def layer(self, op: str, inputs: int = 1, **attributes: Any) -> Layer:
        return Layer(op, [self.node.name], list(self.node.input[:inputs]), attributes)

    def window(self, *names: str) -> dict[str, Any]:
        if self["data_format"] != "NHWC":
            raise Unsupported(f"its layout is {self['data_format']}, not NHWC")
        window = {name: self[name] for name in ("strides", *names)}
        if any(len(sizes) != 4 or sizes[0] != 1 or sizes[3] != 1 for sizes in window.values()):
            raise Unsupported("its window moves across the batch or the channels")
        paddings = self["explicit_paddings"] or []
        return window | {"padding": self["padding"], "explicit_paddings": paddings}


def _convolution(site: _Site) -> Layer:
    layer = site.layer("Int8DepthwiseConv2D", **site.window("dilations"))
    layer.filter = site.weights()
    if site.node.op == "Conv2D":
        height, width, group_inputs, _ = layer.filter.shape
        channels = (site.input_shape() or (None,))[-1]
        groups = channels // group_inputs if channels else 1
        if groups > 1 and group_inputs == 1:
            layer.filter = layer.filter.reshape(height, width, groups, -1)
        else:
            layer.op, layer.attributes["groups"] = "Int8Conv2D", groups
    return layer


def _matmul(site: _Site) -> Layer:
    weights = site.weights()
    if site["transpose_a"] or site["adj_x"] or weights.ndim != 2:
        raise Unsupported("its input is transposed, or its weights are not one matrix")
    layer = site.layer("Int8MatMul")
    layer.filter = weights.T if site["transpose_b"] or site["adj_y"] else weights
    return layer


def _pool(site: _Site) -> Layer:
    layer = site.layer(f"Int8{site.node.op}", **site.window("ksize"))
    edges = layer.attributes["explicit_paddings"]
    if any(edge >= site["ksize"][index // 2] for index, edge in enumerate(edges)):
        raise Unsupported("its padding is as large as its window")
    return layer


def _mean(site: _Site) -> Layer:
    axes = site.constant(1, "axes are").ravel().tolist()
    return site.layer("Int8Mean", axes=axes, keep_dims=site["keep_dims"])


def _concat(site: _Site) -> Layer:
    inputs = list(site.node.input)
    axis_index = 0 if site.node.op == "Concat" else -1
    axis = site.constant(axis_index, "axis is").item()
    del inputs[axis_index]
    return Layer("Int8Concat", [site.node.name], inputs, {"axis": axis, "N": len(inputs)})


def _pad(site: _Site) -> Layer:
    if site.node.op == "PadV2" and site.constant(2, "value is") != 0:
        raise Unsupported("it pads with a value other than zero")
    return site.layer("Int8Pad", paddings=site.constant(1, "paddings are").ravel().tolist())


def _reshape(site: _Site) -> Layer:
    if site.node.op == "Reshape" and site.graph.constant(site.node.input[1]) is not None:
        return site.layer("Int8Reshape", shape=site.constant(1, "shape is").ravel().tolist())
    shape = site.specs[site.node.name].shape
    if shape is None or shape.count(None) > 1 or 0 in shape:
        raise Unsupported("its shape is computed at run time")
    sizes = [-1 if size is None else size for size in shape]
    if sizes and -1 not in sizes:
        sizes[0] = -1
    return site.layer("Int8Reshape", shape=sizes)


_READERS: dict[str, Callable[[_Site], Layer]] = {
    **dict.fromkeys(("Conv2D", "DepthwiseConv2dNative"), _convolution),
    **dict.fromkeys(("MatMul", "BatchMatMul", "BatchMatMulV2"), _matmul),
    **dict.fromkeys(("Add", "AddV2"), lambda site: site.layer("Int8Add", inputs=2)),
    "Mul": lambda site: site.layer("Int8Mul", inputs=2),
    **dict.fromkeys(("MaxPool", "AvgPool"), _pool),
    "Mean": _mean,
    **dict.fromkeys(("Concat", "ConcatV2"), _concat),
    **dict.fromkeys(("Pad", "PadV2"), _pad),
    **dict.fromkeys(("Reshape", "Squeeze", "ExpandDims"), _reshape),
}


def read_layer(graph: Graph, specs: Mapping[str, TensorSpec], node: NodeDef) -> Layer:
    if node.op in ("BiasAdd", "Relu", "Relu6"):
        raise Unsupported("it follows no layer that can take it in")
    if node.op not in _READERS:
        raise Unsupported("no 8-bit kernel")
    if attribute(node, "T") != tf.float32:
        raise Unsupported("its type is not float32")
    if control_inputs(node):
        raise Unsupported("it waits for a control dependency")
    return _READERS[node.op](_Site(graph, specs, node))
