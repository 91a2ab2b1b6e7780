"""Recognizes attention: a product, a softmax, and a product with its result."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np
from tensorflow.core.framework.node_def_pb2 import NodeDef

from graphpress.graph.index import Graph
from graphpress.graph.nodes import constant_size, control_inputs
from graphpress.graph.products import PRODUCTS, flips_of
from graphpress.graph.session import TensorSpec
from graphpress.quantize.match.caches import repeated_heads


class Ordered(NamedTuple):
    """A tensor, and the order of its axes that ends with tokens and then channels."""

    tensor: str
    order: tuple[int, ...]


@dataclass
class Attention:
    """softmax(mask ? query * key * scale + bias : masked_score) * value"""

    nodes: list[str]  # The last one names the result.
    products: list[str] = field(default_factory=list)
    operands: list[Ordered] = field(default_factory=list)  # The query, the key and the value.
    # The key and the value before their heads are repeated, as `repeated_heads` gives them.
    unrepeated: list[tuple[str, list[int]]] = field(default_factory=list)
    output_order: tuple[int, ...] = ()
    scale: float = 1.0
    bias: str | None = None
    subtracts_bias: bool = False
    mask: str | None = None
    inverts_mask: bool = False
    masked_score: float = 0.0
    zeroes_masked: bool = False

    @property
    def name(self) -> str:
        return self.nodes[-1]

    @property
    def inputs(self) -> list[str]:
        return [*(x.tensor for x in self.operands), *filter(None, (self.bias, self.mask))]


def find_attention(
    graph: Graph, specs: Mapping[str, TensorSpec], eligible: Collection[str], keep: Collection[str]
) -> list[Attention]:
    """Nothing outside a match reads its scores or its weights."""
    search = _Search(graph, specs, eligible, keep)
    softmaxes = (node for node in graph.in_order() if node.op == "Softmax")
    return [found for node in softmaxes if (found := search.around(node))]


def _swapped(order: tuple[int, ...]) -> tuple[int, ...]:
    return (*order[:-2], *order[:-3:-1])


class _Search:
    def __init__(
        self,
        graph: Graph,
        specs: Mapping[str, TensorSpec],
        eligible: Collection[str],
        keep: Collection[str],
    ) -> None:
        self.graph, self.specs, self.eligible, self.keep = graph, specs, eligible, keep
        self.readers = graph.readers()

    def around(self, softmax: NodeDef) -> Attention | None:
        found = Attention([softmax.name])
        is_match = self._is_plain(softmax.name) and self._trace_scores(found, softmax.input[0])
        if not (is_match and self._trace_weights(found)):
            return None
        found.unrepeated = [
            repeated_heads(self.graph, self.specs, tensor) for tensor, _ in found.operands[1:]
        ]
        return found

    def _is_plain(self, tensor: str) -> bool:
        return tensor in self.eligible and not control_inputs(self.graph[tensor])

    def _only_reader(self, tensor: str) -> NodeDef | None:
        readers = self.readers[tensor]
        is_private = tensor not in self.keep and len(readers) == 1
        return readers[0] if is_private and self._is_plain(readers[0].name) else None

    def _scalar(self, edge: str) -> float | None:
        is_scalar = self.graph[edge].op == "Const" and constant_size(self.graph[edge]) == 1
        value = self.graph.constant(edge) if is_scalar else None
        return None if value is None else float(value.item())

    def _rank(self, tensor: str) -> int:
        return len(self.specs[tensor].shape or ())

    def _order(self, node: NodeDef) -> tuple[int, ...] | None:
        order = self.graph.constant(node.input[1]) if node.op == "Transpose" else None
        return None if order is None else tuple((order % len(order)).tolist())

    def _ordered(self, tensor: str, is_flipped: bool) -> Ordered:
        order = self._order(self.graph[tensor]) if self._is_plain(tensor) else None
        if order:
            tensor = self.graph[tensor].input[0]
        order = order or tuple(range(self._rank(tensor)))
        return Ordered(tensor, _swapped(order) if is_flipped else order)

    def _trace_scores(self, found: Attention, tensor: str, is_flipped: bool = False) -> bool:
        """Walks back to the first product. The mask comes last, and the bias before it."""
        if not self._is_plain(tensor) or self._only_reader(tensor) is None:
            return False
        node = self.graph[tensor]
        found.nodes.insert(0, tensor)
        if node.op in PRODUCTS:
            first, second = flips_of(node)
            pair = [self._ordered(node.input[0], first), self._ordered(node.input[1], not second)]
            found.products, found.operands = [tensor], pair[::-1] if is_flipped else pair
            return all(len(x.order) >= 2 for x in pair)
        if order := self._order(node):
            swaps = order == _swapped(tuple(range(len(order))))
            return swaps and self._trace_scores(found, node.input[0], not is_flipped)
        source = self._take_factor(found, node)
        if source is None and found.scale == 1 and not is_flipped and found.bias is None:
            source = self._take_bias(found, node) or self._take_mask(found, node)
        if source is None or self._rank(source) != self._rank(tensor):
            return False
        return self._trace_scores(found, source, is_flipped)

    def _take_factor(self, found: Attention, node: NodeDef) -> str | None:
        for index in {"Mul": (1, 0), "RealDiv": (1,)}.get(node.op, ()):
            if factor := self._scalar(node.input[index]):
                found.scale *= factor if node.op == "Mul" else 1 / factor
                return node.input[1 - index] if np.isfinite(np.float32(found.scale)) else None
        return None

    def _take_bias(self, found: Attention, node: NodeDef) -> str | None:
        for index in {"Add": (0, 1), "AddV2": (0, 1), "Sub": (0,)}.get(node.op, ()):
            if self._trace_scores(Attention([], bias=node.name), node.input[index]):
                found.bias, found.subtracts_bias = node.input[1 - index], node.op == "Sub"
                return node.input[index]
        return None

    def _take_mask(self, found: Attention, node: NodeDef) -> str | None:
        if found.mask is not None or not (choice := self._choice(node)):
            return None
        found.mask, found.inverts_mask, source, found.masked_score = choice
        return source

    def _choice(self, node: NodeDef) -> tuple[str, bool, str, float] | None:
        """The mask, whether it is true for the filler, the tensor and the filler."""
        for index in (2, 1) if node.op == "SelectV2" else ():
            if (filler := self._scalar(node.input[index])) is not None:
                return node.input[0], index == 1, node.input[3 - index], filler
        return None

    def _trace_weights(self, found: Attention) -> bool:
        """Walks on from the softmax to the result."""
        node = self._only_reader(found.name)
        if node and self._choice(node) == (found.mask, found.inverts_mask, found.name, 0):
            found.nodes.append(node.name)
            found.zeroes_masked, node = True, self._only_reader(node.name)
        if not node or node.op not in PRODUCTS or node.input[0] != found.name or flips_of(node)[0]:
            return False
        found.nodes.append(node.name)
        found.products.append(node.name)
        found.operands.append(self._ordered(node.input[1], flips_of(node)[1]))
        after = self._only_reader(node.name)
        if after and (order := self._order(after)) and order[-1] == len(order) - 1:
            found.nodes.append(after.name)
            found.output_order = order
        return len(found.operands[-1].order) >= 2
