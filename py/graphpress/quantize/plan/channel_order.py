"""Chooses the order in which each tensor's codes hold its channels.

A layer that mixes channels can read and write any order, by moving its weights. Layers that work
channel by channel hand an order on, so their tensors form a family that shares it.
"""

from collections import defaultdict
from collections.abc import Callable

import numpy as np

from graphpress.opset import int8
from graphpress.quantize.match.layers import Layer
from graphpress.quantize.plan.plan import Plan

# With fewer channels there is little to gain, and more take long to sort.
_CHANNEL_COUNTS = range(16, 4097)


def tensors_to_sort(plan: Plan) -> list[str]:
    """Returns the tensors whose zeros a layer could skip, directly or after a Concat."""
    tensors = (
        tensor
        for layer in plan.layers.values()
        if not layer.reads_floats and (_mixes_channels(layer) or layer.op == int8.CONCAT)
        for tensor in layer.inputs
    )
    return [t for t in dict.fromkeys(tensors) if plan.channels_of(t) in _CHANNEL_COUNTS]


def choose_orders(
    plan: Plan, best_order: Callable[[tuple[str, ...]], np.ndarray | None]
) -> dict[str, np.ndarray]:
    """`best_order` is given those of a family's tensors that are worth sorting."""
    families, to_sort = _Families(plan), tensors_to_sort(plan)
    orders: dict[str, np.ndarray] = {}
    # A Concat's inputs have fewer channels than it has, so they come first.
    for family in sorted(families.free(), key=lambda family: plan.channels_of(family[0])):
        order = None
        if concats := families.concats_in(family):
            order = _joined_order(plan, concats[0], orders)
        elif wanted := tuple(tensor for tensor in to_sort if tensor in family):
            order = best_order(wanted)
        if order is not None:
            orders |= dict.fromkeys(family, order)
    return orders


def _joined_order(plan: Plan, concat: Layer, orders: dict[str, np.ndarray]) -> np.ndarray | None:
    if orders.keys().isdisjoint(concat.inputs):
        return None
    parts: list[np.ndarray] = []
    for tensor in concat.inputs:
        first = sum(map(len, parts))
        parts.append(first + orders.get(tensor, np.arange(plan.channels_of(tensor))))
    return np.concatenate(parts)


def _mixes_channels(layer: Layer) -> bool:
    is_product = layer.op in (int8.CONV2D, int8.MATMUL, int8.ROW_MATMUL)
    return is_product and layer.attributes.get("groups", 1) == 1


class _Families:
    def __init__(self, plan: Plan) -> None:
        self._plan = plan
        self._parents: dict[str, str] = {}
        self._concats: dict[str, Layer] = {}
        # Floats always have the graph's own order.
        self._fixed = {*plan.float_results, *(set(plan.code_tensors()) - plan.layers.keys())}
        for layer in plan.layers.values():
            if layer.residual:
                self._join(layer.name, layer.residual)
            if self._joins_channels(layer):
                self._concats[layer.name] = layer
            elif self._works_by_channel(layer):
                for tensor in layer.inputs:
                    self._join(layer.name, tensor)
            elif not _mixes_channels(layer):
                self._fixed.update([layer.name, *layer.inputs])

    def concats_in(self, family: list[str]) -> list[Layer]:
        return [self._concats[tensor] for tensor in family if tensor in self._concats]

    def free(self) -> list[list[str]]:
        """The families whose order may change."""
        families = defaultdict(list)
        for tensor in dict.fromkeys([*self._plan.layers, *self._parents]):
            families[self._root(tensor)].append(tensor)
        fixed, free = set(self._fixed), []
        for family in sorted(families.values(), key=lambda f: -self._plan.channels_of(f[0])):
            concats = self.concats_in(family)
            if fixed.isdisjoint(family) and len(concats) < 2:
                free.append(family)
            else:
                fixed.update(tensor for concat in concats for tensor in concat.inputs)
        return free

    def _root(self, tensor: str) -> str:
        while (parent := self._parents.setdefault(tensor, tensor)) != tensor:
            tensor = parent
        return tensor

    def _join(self, tensor: str, earlier: str) -> None:
        self._parents[self._root(tensor)] = self._root(earlier)

    def _channels(self, tensor: str) -> int | None:
        return (self._plan.specs[tensor].shape or (None,))[-1]

    def _is_last_axis(self, layer: Layer, axis: int) -> bool:
        return axis in (-1, len(self._plan.specs[layer.inputs[0]].shape or ()) - 1)

    def _joins_channels(self, layer: Layer) -> bool:
        return (
            layer.op == int8.CONCAT
            and self._is_last_axis(layer, layer.attributes["axis"])
            and len(layer.inputs) > 1
            and all(map(self._channels, [layer.name, *layer.inputs]))
        )

    def _works_by_channel(self, layer: Layer) -> bool:
        counts = {self._channels(tensor) for tensor in (layer.name, *layer.inputs)}
        averaged = layer.attributes["axes"] if layer.op == int8.MEAN else ()
        return (
            layer.op in int8.BY_CHANNEL
            and not layer.reads_floats
            and len(counts) == 1
            and None not in counts
            and not any(self._is_last_axis(layer, axis) for axis in averaged)
        )
