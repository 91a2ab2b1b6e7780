"""Chooses the layers whose weights are stored in groups."""

from collections.abc import Mapping

from graphpress.opset import groups
from graphpress.quantize.match.fusion import Candidates
from graphpress.quantize.match.layers import Layer

# Groups must not make a narrow matrix larger than this, in bytes for each weight, by padding it.
_MOST_BYTES = {4: 0.8, 8: 1.6}


def grouped_layers(
    candidates: Candidates, weight_bits: int, chosen: Mapping[str, bool]
) -> list[Layer]:
    """In 8 bits, only a transformer that gives logits has any. `chosen` is what a plan says."""
    attends = any(node.op == "Softmax" for node in candidates.graph.nodes.values())
    is_wanted = weight_bits < 8 or (attends and bool(candidates.logits))

    def gains(layer: Layer) -> bool:
        inputs, outputs = layer.matrix.shape
        size = groups.stored_bytes(inputs, outputs, weight_bits)
        return is_wanted and size <= _MOST_BYTES[weight_bits] * inputs * outputs

    layers = (x for x in candidates.layers.values() if candidates.can_group(x))
    return [x for x in layers if (chosen[x.name] if x.name in chosen else gains(x))]
