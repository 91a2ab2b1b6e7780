"""The ranges that quantization-aware training has left in a graph."""

import numpy as np
from tensorflow.core.framework.node_def_pb2 import NodeDef

from graphpress.graph.index import Graph
from graphpress.graph.nodes import attribute, data_inputs
from graphpress.opset.arithmetic import Quantization
from graphpress.rewrite.elementwise import ROUNDINGS


def given_quantization(graph: Graph, node: NodeDef) -> Quantization | None:
    """The 8-bit codes that a node rounds to. A narrow range lacks one of them, at its low end."""
    if node.op not in ROUNDINGS:
        return None
    values = [graph.constant(edge) for edge in data_inputs(node)[1:]]
    numbers = [value.item() for value in values if value is not None and value.size == 1]
    if len(numbers) < len(values):
        return None
    is_fake_quant = node.op.startswith("FakeQuant")
    names = ("min", "max") if is_fake_quant else ("input_min", "input_max")
    low, high = numbers[:2] or (attribute(node, name) for name in names)
    bits = numbers[2] if len(numbers) > 2 else attribute(node, "num_bits")
    narrow = int(bool(attribute(node, "narrow_range")))
    if bits != 8 or not low < high or not np.isfinite(high - low):
        return None
    if is_fake_quant:  # It slides a range that lacks zero.
        scale = (high - low) / (255 - narrow)
        return Quantization.of(scale, int(np.clip(narrow - low / scale + 0.5, narrow, 255)))
    if not attribute(node, "range_given"):
        return None
    if attribute(node, "signed_input"):
        return Quantization.of(max(-low / (128 - narrow), high / 127), 128)
    return Quantization.of(high / 255, 0) if high > 0 else None
