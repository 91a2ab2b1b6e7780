"""Finds the layers of a MobileNetV3 or an EfficientNet that no fixed range suits.

In such a network a squeeze-and-excite gate rescales each sample's channels, and the tensors around
a depthwise layer have long tails. So its depthwise layers round nothing, and its 1x1 layers give
each pixel a range of its own, as a transformer's dense layers do for each token.
"""

from collections.abc import Mapping

from graphpress.graph.session import TensorSpec
from graphpress.opset import int8
from graphpress.quantize.match.layers import Layer


def layers_to_read_floats(layers: Mapping[str, Layer], specs: Mapping[str, TensorSpec]) -> set[str]:
    """`layers` are by result, each after its inputs. Without a gate, the result is empty."""
    if not any(_gates_a_depthwise(layer, layers, specs) for layer in layers.values()):
        return set()
    chosen = {name for name, layer in layers.items() if layer.is_plain_depthwise}
    expansions = {layers[name].inputs[0] for name in chosen}
    floats = set(chosen)
    for name, layer in layers.items():
        follows_floats = not floats.isdisjoint(layer.inputs)
        if (layer.is_pointwise or layer.is_dense) and (follows_floats or name in expansions):
            chosen.add(name)
        if name in chosen or (follows_floats and layer.filter is None):
            floats.add(name)
    return chosen


def _gates_a_depthwise(
    layer: Layer, layers: Mapping[str, Layer], specs: Mapping[str, TensorSpec]
) -> bool:
    """Whether it multiplies a depthwise layer's result by one computed number for each channel."""
    if layer.op != int8.MUL and layer.attributes.get("operation") != "MUL":
        return False
    return any(
        image in layers
        and layers[image].op == int8.DEPTHWISE_CONV2D
        and gate in layers
        and (specs[gate].shape or ())[1:] == (1, 1, (specs[image].shape or (0,))[-1])
        for image, gate in (layer.inputs, layer.inputs[::-1])
    )
