"""Recognizes attention: a product, a softmax, and a product with its result."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np
from tensorflow.core.framework.node_def_pb2 import NodeDef

from graphpress.graph.index import Graph
from graphpress.graph.nodes import control_inputs
from graphpress.graph.products import PRODUCTS, flips_of
from graphpress.graph.session import TensorSpec
from graphpress.quantize.match.caches import repeated_heads
from graphpress.quantize.match.operands import Operand, Sources, swapped

# Each is tried on both sides of its sum, so the search doubles with each.
_MOST_BIASES = 3
_LEAST_CAP = 1e-6


class Bias(NamedTuple):
    tensor: str
    factor: float = 1.0
    is_by_window: bool = False


@dataclass
class Attention:
    """softmax(mask ? query * key * scale + biases : masked_score) * value"""

    nodes: list[str]  # The last one names the result.
    products: list[str] = field(default_factory=list)
    operands: list[Operand] = field(default_factory=list)  # The query, the key and the value.
    # The key and the value before their heads are repeated, as `repeated_heads` gives them.
    unrepeated: list[tuple[str, list[int]]] = field(default_factory=list)
    output_order: tuple[int, ...] = ()
    scale: float = 1.0
    # If not 0, the scaled product x becomes score_cap * tanh(x / score_cap).
    score_cap: float = 0.0
    biases: list[Bias] = field(default_factory=list)
    # If not 0, the first axis is split into samples and this many windows, as in a Swin block.
    windows: int = 0
    mask: str | None = None
    inverts_mask: bool = False
    masked_score: float = 0.0
    zeroes_masked: bool = False

    @property
    def name(self) -> str:
        return self.nodes[-1]

    @property
    def inputs(self) -> list[str]:
        tensors = [x.tensor for x in self.operands] + [x.tensor for x in self.biases]
        return [*tensors, self.mask] if self.mask else tensors


def find_attention(
    graph: Graph, specs: Mapping[str, TensorSpec], eligible: Collection[str], keep: Collection[str]
) -> list[Attention]:
    """Nothing outside a match reads its scores or its weights."""
    search = _Search(graph, specs, eligible, keep)
    softmaxes = (node for node in graph.in_order() if node.op == "Softmax")
    return [found for node in softmaxes if (found := search.around(node))]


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
        self.sources = Sources(graph, specs, self._is_plain)

    def around(self, softmax: NodeDef) -> Attention | None:
        found = Attention([softmax.name])
        is_match = self._is_plain(softmax.name) and self._trace_scores(found, softmax.input[0])
        if not (is_match and self._trace_weights(found) and self._is_sound(found)):
            return None
        found.unrepeated = [
            repeated_heads(self.graph, self.specs, each.tensor) for each in found.operands[1:]
        ]
        return found

    def _is_plain(self, tensor: str) -> bool:
        return tensor in self.eligible and not control_inputs(self.graph[tensor])

    def _only_reader(self, tensor: str) -> NodeDef | None:
        readers = self.readers[tensor]
        is_private = tensor not in self.keep and len(readers) == 1
        return readers[0] if is_private and self._is_plain(readers[0].name) else None

    def _is_sound(self, found: Attention) -> bool:
        with np.errstate(over="ignore"):
            factors = np.array([found.scale, *(bias.factor for bias in found.biases)], np.float32)
        return bool(np.isfinite(factors).all()) and (not found.windows or self._can_split(found))

    def _can_split(self, found: Attention) -> bool:
        """Whether all but the windows' own biases have the first axis in full, or lack it."""
        scores = self.specs[found.products[1]].shape or ()
        for each in found.operands:
            shape = self.specs[each.tensor].shape or ()
            if len(each.order) != len(scores) or each.axes[0] or shape[0] != scores[0]:
                return False
        shapes = [self.specs[x.tensor].shape for x in found.biases if not x.is_by_window]
        is_shared = (x is not None and (len(x) < len(scores) or x[0] == 1) for x in shapes)
        return all(is_shared) and found.mask is None and not any(found.output_order[:1])

    def _trace_scores(self, found: Attention, tensor: str, is_flipped: bool = False) -> bool:
        """Walks back to the first product. The mask comes last, after the biases and any cap."""
        if not self._is_plain(tensor) or self._only_reader(tensor) is None:
            return False
        node, rank = self.graph[tensor], self.sources.rank
        found.nodes.insert(0, tensor)
        if node.op in PRODUCTS:
            return self._take_product(found, node, is_flipped)
        if order := self.sources.order(node):
            swaps = order == swapped(tuple(range(len(order))))
            return swaps and self._trace_scores(found, node.input[0], not is_flipped)
        source = None
        if scaling := self.sources.scaling(node):
            source, found.scale = scaling[0], found.scale * scaling[1]
        elif found.score_cap:
            return False
        elif node.op == "Tanh" and _LEAST_CAP <= abs(found.scale) <= 1 / _LEAST_CAP:
            source, found.score_cap = node.input[0], abs(found.scale)
        elif not is_flipped:
            source = self._take_windows(found, node)
            source = source or self._take_bias(found, node) or self._take_mask(found, node)
        if source is None or rank(source) != rank(tensor):
            return False
        return self._trace_scores(found, source, is_flipped)

    def _take_product(self, found: Attention, node: NodeDef, is_flipped: bool) -> bool:
        first, second = flips_of(node)
        found.products = [node.name]
        for edge, flips in zip(node.input, (first, not second), strict=True):
            operand, factor = self.sources.operand(edge, flips, may_scale=True)
            found.operands.insert(0 if is_flipped else 1, operand)
            found.scale *= factor
        return all(len(each.order) >= 2 for each in found.operands)

    def _take_bias(self, found: Attention, node: NodeDef) -> str | None:
        sides = {"Add": (0, 1), "AddV2": (0, 1), "Sub": (0,)}.get(node.op, ())
        for index in sides if len(found.biases) < _MOST_BIASES else ():
            bias = Bias(node.input[1 - index], -found.scale if node.op == "Sub" else found.scale)
            trial = Attention([], biases=[*found.biases, bias], windows=found.windows)
            if self._trace_scores(trial, node.input[index]):
                found.biases.append(bias)
                return node.input[index]
        return None

    def _take_windows(self, found: Attention, node: NodeDef) -> str | None:
        """The scores are reshaped to [samples, windows, ...] for one sum, and then back."""
        total = self.graph[node.input[0]] if node.op == "Reshape" and not found.windows else None
        if total is None or total.op not in ("Add", "AddV2"):
            return None
        for index in (0, 1):
            split = self.graph[total.input[index]]
            is_private = (
                self._is_plain(x.name) and self._only_reader(x.name) for x in (split, total)
            )
            if split.op != "Reshape" or not all(is_private):
                continue
            before, inner, added, after = (
                self.specs[name].shape or ()
                for name in (split.input[0], split.name, total.name, node.name)
            )
            is_known = len(inner) > 3 and all(inner[1:]) and inner == added
            if is_known and before[1:] == inner[2:] == after[1:]:
                found.nodes[:0] = split.name, total.name
                found.biases.append(Bias(total.input[1 - index], found.scale, is_by_window=True))
                found.windows = inner[1] or 0
                return split.input[0]
        return None

    def _take_mask(self, found: Attention, node: NodeDef) -> str | None:
        is_last = found.mask is None and not found.biases and found.scale == 1
        if not is_last or not (choice := self._choice(node)):
            return None
        found.mask, found.inverts_mask, source, found.masked_score = choice
        return source

    def _choice(self, node: NodeDef) -> tuple[str, bool, str, float] | None:
        """The mask, whether it is true for the filler, the tensor and the filler."""
        for index in (2, 1) if node.op == "SelectV2" else ():
            if (filler := self.sources.scalar(node.input[index])) is not None:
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
        found.operands.append(
            self.sources.operand(node.input[1], flips_of(node)[1], may_scale=False)[0]
        )
        after = self._only_reader(node.name)
        if after and (order := self.sources.order(after)) and order[-1] == len(order) - 1:
            found.nodes.append(after.name)
            found.output_order = order
        return len(found.operands[-1].order) >= 2
