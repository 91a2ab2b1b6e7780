"""Finds which channels of which tensors must share one gain.

A weighted layer or an activation can apply any gains and undo any. Other layers hand them on.
"""

from collections.abc import Iterable, Mapping

import numpy as np

from graphpress.opset import int8
from graphpress.quantize.match.layers import Layer
from graphpress.quantize.plan.plan import Plan


class Channels:
    def __init__(self, plan: Plan) -> None:
        self._plan = plan
        self._ids: dict[str, np.ndarray] = {}
        self._parents = [0]  # A union-find forest. Channels joined to 0 have a gain of 1.
        for layer in plan.layers.values():
            if layer.residual:
                self._ids[layer.name] = self._of(layer.residual)
            elif layer.filter is None and layer.op != int8.ACTIVATION and layer.code_operands:
                self._propagate(layer)
        for tensor in plan.code_tensors():
            self._of(tensor)
        for tensor in self._ids:
            shape = plan.specs[tensor].shape
            if not shape or not shape[-1] or plan.range_owner(tensor) in plan.quantizations:
                self._pin([tensor])

    @property
    def tensors(self) -> list[str]:
        return list(self._ids)

    def resolve(
        self, preferences: Mapping[str, np.ndarray], limits: Mapping[str, np.ndarray]
    ) -> dict[str, np.ndarray]:
        """Gives each set of tied channels the smallest of its preferred gains and limits."""
        roots = np.array([self._root(each) for each in range(len(self._parents))])
        gains = np.full(len(roots), np.inf)
        for tensor, preferred in preferences.items():
            np.minimum.at(gains, roots[self._ids[tensor]], preferred)
        gains[np.isinf(gains)] = 1
        for tensor, limit in limits.items():
            np.minimum.at(gains, roots[self._ids[tensor]], limit)
        gains[0] = 1
        found = {tensor: gains[roots[ids]].astype(np.float32) for tensor, ids in self._ids.items()}
        return {tensor: values for tensor, values in found.items() if (values != 1).any()}

    def _of(self, tensor: str) -> np.ndarray:
        if tensor not in self._ids:
            first = len(self._parents)
            self._parents += range(first, first + self._plan.channels_of(tensor))
            self._ids[tensor] = np.arange(first, len(self._parents))
        return self._ids[tensor]

    def _root(self, channel: int) -> int:
        while self._parents[channel] != channel:
            self._parents[channel] = self._parents[self._parents[channel]]
            channel = self._parents[channel]
        return channel

    def _join(self, rows: Iterable[np.ndarray]) -> None:
        for column in zip(*rows, strict=True):
            roots = [self._root(int(channel)) for channel in column]
            for root in roots:
                self._parents[root] = min(roots)

    def _pin(self, tensors: Iterable[str]) -> None:
        for ids in map(self._of, tensors):
            self._join([ids, np.zeros_like(ids)])

    def _propagate(self, layer: Layer) -> None:
        specs, own = self._plan.specs, self._of(layer.name)
        shapes = [specs[tensor].shape for tensor in (layer.name, *layer.inputs)]
        rows = self._sources(layer) if all(shape and shape[-1] for shape in shapes) else []
        if rows and all(len(row) == len(own) for row in rows):
            self._join([own, *rows])
        else:
            self._pin([layer.name, *layer.inputs])

    def _sources(self, layer: Layer) -> list[np.ndarray]:
        """Rows of the input channels that the output channels come from; none if they are mixed."""
        inputs, attributes = [self._of(tensor) for tensor in layer.inputs], layer.attributes
        first, count = inputs[0], self._plan.channels_of(layer.name)
        last_axis = {-1, len(self._plan.specs[layer.inputs[0]].shape or ()) - 1}
        match layer.op:
            case int8.MUL:
                shape = self._plan.specs[layer.name].shape
                whole = int(self._plan.specs[layer.inputs[0]].shape != shape)
                self._pin([layer.inputs[1 - whole]])
                return [inputs[whole]]
            case int8.CONCAT if attributes["axis"] in last_axis:
                return [np.concatenate(inputs)]
            case int8.SLICE:
                return [first[slice(*(attributes[key][-1] for key in ("begin", "end", "strides")))]]
            case int8.RESHAPE | int8.DEPTH_TO_SPACE | int8.TILE:
                if count % len(first) == 0:
                    return [np.tile(first, count // len(first))]
                return list(first.reshape(-1, count)) if len(first) % count == 0 else []
            case int8.TRANSPOSE if attributes["perm"][-1] not in last_axis:
                return []
            case int8.MEAN if last_axis.intersection(attributes["axes"]):
                return []
        return inputs
