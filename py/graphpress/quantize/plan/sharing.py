"""Makes layers with the same weights round them alike, so that a file can hold them once.

Such layers are the steps of an unrolled recurrent layer, the towers of a Siamese network, or the
copies that a model's signatures have.
"""

import hashlib
from collections import defaultdict
from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from graphpress.opset import int8
from graphpress.opset.groups import GroupedWeights
from graphpress.quantize.match.layers import Layer
from graphpress.quantize.plan.plan import Plan, RowScaling, Weights

Fingerprint = tuple[object, ...]


class Rounded(NamedTuple):
    scaling: RowScaling  # Of the input.
    weights: Weights  # The bias is only the correction for rounding.


Roundings = dict[Fingerprint, Rounded | GroupedWeights]


def fingerprint(values: np.ndarray) -> Fingerprint:
    return values.dtype, values.shape, hashlib.sha256(values.tobytes()).digest()


class Sharing:
    """`earlier` is how other signatures rounded their weights."""

    def __init__(self, layers: Iterable[Layer], earlier: Roundings) -> None:
        self._earlier = {key: x for key, x in earlier.items() if isinstance(x, Rounded)}
        self.keys: dict[str, Fingerprint] = {}  # By layer.
        for layer in layers:
            if layer.filter is not None:
                form = layer.op == int8.DEPTHWISE_CONV2D, layer.attributes.get("groups")
                self.keys[layer.name] = *form, *fingerprint(layer.filter)

    def groups(self, layers: Iterable[Layer]) -> list[list[Layer]]:
        """Of two or more layers."""
        groups = defaultdict(list)
        for layer in layers:
            groups[self.keys[layer.name]].append(layer)
        return [group for group in groups.values() if len(group) > 1]

    def earlier(self, layer: Layer) -> Rounded | None:
        return self._earlier.get(self.keys[layer.name])

    def earlier_gains(self, plan: Plan) -> dict[str, np.ndarray]:
        """By tensor, for the layers that read codes."""
        return {
            layer.inputs[0]: rounded.scaling.gains
            for layer in plan.weighted_layers()
            if not layer.reads_floats and (rounded := self.earlier(layer))
        }

    def common_gains(self, plan: Plan) -> dict[str, np.ndarray]:
        """For the inputs of each group, the plan's least gains, which suit them all."""
        gains: dict[str, np.ndarray] = {}
        for group in self.groups(x for x in plan.weighted_layers() if not x.reads_floats):
            tensors = [layer.inputs[0] for layer in group]
            least = np.min(np.broadcast_arrays(*map(plan.gains_of, tensors)), 0)
            gains |= dict.fromkeys(tensors, least)
        return gains

    def rounded_in(self, plan: Plan) -> Roundings:
        rounded: Roundings = {}
        for layer in plan.weighted_layers():
            weights = plan.weights[layer.name]
            correction = weights._replace(bias=weights.bias - layer.bias_or_zero)
            rounded[self.keys[layer.name]] = Rounded(plan.scaling_of(layer), correction)
        return rounded
