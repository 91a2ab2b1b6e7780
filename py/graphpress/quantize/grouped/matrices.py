"""Measures, widens and rounds the matrices of a graph's grouped layers."""

import math
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence

import numpy as np
from tqdm import tqdm

from graphpress.base.heap import release_freed_memory
from graphpress.graph.index import Graph
from graphpress.graph.session import Feeds
from graphpress.opset import int8
from graphpress.opset.groups import WIDTHS, GroupedWeights
from graphpress.quantize.calibrate.observing import observe
from graphpress.quantize.grouped.allocation import allocate_bits, error_of
from graphpress.quantize.grouped.inputs import InputMoments
from graphpress.quantize.grouped.rounding import Rounding
from graphpress.quantize.match.layers import Layer
from graphpress.quantize.plan.sharing import Fingerprint, Roundings, fingerprint
from graphpress.quantize.verify.gradients import Noises, output_errors

# With the scales, these are under the size of the usual 4-bit formats, which widen some layers too.
_MOST_MEAN_BITS, _BITS_OF_LOGITS = 4.5, 6
_ERROR_SHARE_OF_A_WIDENING = 0.5


class Matrices:
    """Layers with the same matrix, as a tied embedding and its logits have, share one rounding.

    `earlier` is how other signatures rounded theirs. `vocabularies` are the sizes of any logits.
    """

    def __init__(
        self,
        graph: Graph,
        layers: Iterable[Layer],
        earlier: Roundings,
        vocabularies: Collection[int | None],
    ) -> None:
        self._graph, self._vocabularies = graph, vocabularies
        self.keys: dict[str, Fingerprint] = {}  # By layer.
        self._users: dict[Fingerprint, list[Layer]] = defaultdict(list)
        for layer in layers:
            self.keys[layer.name] = key = ("grouped", *fingerprint(layer.matrix))
            self._users[key].append(layer)
        self._earlier = {key: x for key, x in earlier.items() if isinstance(x, GroupedWeights)}
        self._moments: dict[tuple[str, ...], InputMoments] = {}  # By the tensors that they pool.
        self._sensitivities: dict[Fingerprint, float] = {}
        self._rounded: dict[tuple[Fingerprint, int], GroupedWeights] = {}

    def _inputs(self, key: Fingerprint) -> tuple[str, ...]:
        return tuple(x.inputs[0] for x in self._users[key] if x.op == int8.GROUP_MATMUL)

    def _rounding(self, key: Fingerprint) -> Rounding:
        users, moments = self._users[key], self._moments.get(self._inputs(key))
        is_table = any(layer.op == int8.GROUP_EMBEDDING for layer in users)
        return Rounding(users[0].matrix, moments.seen() if moments else None, is_table)

    def calibrate(
        self, samples: Iterable[Feeds], count: int, origin: object, wants_covariances: bool
    ) -> None:
        for key, users in self._users.items():
            if (tensors := self._inputs(key)) and (matrix := users[0].grouped):
                depth = matrix.inputs
                self._moments[tensors] = InputMoments(
                    depth, count * len(tensors), wants_covariances
                )
        self._rounded.clear()
        release_freed_memory()
        pairs = [(tensor, each) for tensors, each in self._moments.items() for tensor in tensors]
        observe(self._graph, pairs, samples, origin)
        for each in self._moments.values():
            each.finish()

    def measure(self, ends: Sequence[str], are_logits: bool, samples: Sequence[Feeds]) -> None:
        """Finds how strongly each matrix's rounding reaches these tensors."""
        variances, multipliers = {}, {}
        for key in self._users:
            rounding = self._rounding(key)
            variances[key] = rounding.output_variances()
            multipliers[key] = rounding.multipliers.astype(np.float64)
            del rounding  # It holds a copy of its matrix.

        def noises(values: Feeds) -> Noises[Fingerprint]:
            for key, layer in self._all_users():
                tensor, variance = layer.nodes[0], variances[key]
                if layer.op == int8.GROUP_EMBEDDING:
                    scaled = values[tensor] / multipliers[key]
                    variance = np.square(scaled).mean(-1, keepdims=True) * multipliers[key] ** 2
                yield key, tensor, variance

        tensors = [layer.nodes[0] for _, layer in self._all_users()]
        outputs = dict.fromkeys(ends)
        errors = {}
        if samples:
            release_freed_memory()
            errors = output_errors(self._graph, outputs, tensors, samples, noises, are_logits)
        self._sensitivities = {key: errors.get(key, 0.0) for key in self._users}

    def _all_users(self) -> Iterator[tuple[Fingerprint, Layer]]:
        return ((key, layer) for key, users in self._users.items() for layer in users)

    def widths(self, given: Mapping[str, int], target: float, widenings: int) -> dict[str, int]:
        """By layer. Each widening halves the error, at any size. Without `measure`, all get 8."""
        sizes = {key: users[0].weight_count for key, users in self._users.items()}
        fixed = {key: each.bits for key, each in self._earlier.items()}
        for name, width in given.items():
            fixed[self.keys[name]] = max(width, fixed.get(self.keys[name], 0))
        free = {key: each for key, each in self._sensitivities.items() if key not in fixed}
        most = sum(sizes[key] * self._allowance(key) for key in free)
        bits = allocate_bits(free, sizes, target, most / max(sum(map(sizes.__getitem__, free)), 1))
        if widenings:
            target = error_of(free, bits) * _ERROR_SHARE_OF_A_WIDENING**widenings
            wider = allocate_bits(free, sizes, target or -math.inf)
            bits = {key: max(bits[key], wider[key]) for key in bits}
        bits |= fixed
        return {name: bits.get(key, WIDTHS[-1]) for name, key in self.keys.items()}

    def _allowance(self, key: Fingerprint) -> float:
        """The bits for each weight that this matrix adds to what all may share."""
        matrix = self._users[key][0].grouped
        gives_logits = self._inputs(key) and matrix and matrix.outputs in self._vocabularies
        return _BITS_OF_LOGITS if gives_logits else _MOST_MEAN_BITS

    def rounded(self, widths: Mapping[str, int]) -> dict[str, GroupedWeights]:
        """By layer."""
        self._rounded |= {(key, each.bits): each for key, each in self._earlier.items()}
        wanted = {name: (self.keys[name], bits) for name, bits in widths.items()}
        new = [each for each in dict.fromkeys(wanted.values()) if each not in self._rounded]
        for key, bits in tqdm(new, "Rounding", unit="layer", leave=False, disable=None):
            self._rounded[key, bits] = self._rounding(key).rounded(bits)
        return {name: self._rounded[each] for name, each in wanted.items()}
