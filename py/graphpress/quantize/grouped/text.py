"""Has a decoder write text, to calibrate on.

GPTQ needs thousands of tokens, and a few sentences have a hundred. A model's own text is like that
which it was trained on.
"""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np
from tensorflow.core.framework.graph_pb2 import GraphDef

from graphpress.data.decoder_inputs import DecoderInputs
from graphpress.graph import engine
from graphpress.graph.index import Graph
from graphpress.graph.session import TensorSpec, thread_count
from graphpress.quantize.match.caches import Cache
from graphpress.quantize.match.fusion import Candidates
from graphpress.rewrite.sizes import read_sizes

_MOST_CACHE_VALUES = 1 << 26  # Of the texts that are written at once.


@dataclass(frozen=True)
class Decoder(DecoderInputs):
    """One step: it takes some tokens and their position, and gives the next token's logits."""

    logits: str
    new_caches: Sequence[str]
    length: int  # Of the caches, in tokens.

    @staticmethod
    def find(candidates: Candidates) -> "Decoder | None":
        """None unless it takes any batch and any number of tokens."""
        graph, specs, logits = candidates.graph, candidates.specs, candidates.logits
        given = DecoderInputs.of(graph, [node.name for node in graph.placeholders()], specs)
        caches = {cache.old: cache for cache in candidates.caches}
        if not given or caches.keys() != set(given.caches) or len(logits) != 1:
            return None
        length = min(_length(graph, specs, cache) for cache in caches.values())
        if not length or specs[given.tokens].shape != (None, None):
            return None
        new_caches = [caches[name].new for name in given.caches]
        return Decoder(
            given.tokens, given.index, given.caches, specs, next(iter(logits)), new_caches, length
        )

    def write(self, graph_def: GraphDef, count: int, length: int, seed: int) -> list[np.ndarray]:
        """Each text is [1, tokens], and starts with a random token. The engine runs the graph."""
        inputs = [self.tokens, self.index, *self.caches]
        outputs = [self.logits, *self.new_caches]
        model = engine.Model(graph_def, inputs, outputs, thread_count())
        for place in range(len(self.caches)):
            model.feed_back(1 + place, 2 + place)
        random, length = np.random.default_rng(seed), min(self.length, length)
        vocabulary = (self.specs[self.logits].shape or (0,))[-1] or 0
        texts = random.integers(0, vocabulary, (count, length))
        values = sum(x.size for x in self.prompt(texts[:1]).values())
        for some in np.array_split(
            texts, min(math.ceil(count * values / _MOST_CACHE_VALUES), count)
        ):
            for place, value in enumerate(map(self.prompt(some).__getitem__, inputs)):
                model.set_input(place, value)
            for index in range(length - 1):
                model.set_input(0, self.typed(self.tokens, some[:, index, None]))
                model.set_input(1, self.typed(self.index, index))
                model.run()
                some[:, index + 1] = _drawn(model.output(0).reshape(len(some), -1), random)
        return list(texts[:, None])


def _drawn(logits: np.ndarray, random: np.random.Generator) -> np.ndarray:
    with np.errstate(all="ignore"):
        totals = np.exp(logits - logits.max(1, keepdims=True)).cumsum(1)
        return (totals < random.random((len(logits), 1), np.float32) * totals[:, -1:]).sum(1)


def _length(graph: Graph, specs: Mapping[str, TensorSpec], cache: Cache) -> int:
    """The size of the one axis along which its updates move, or else 0."""
    shape, write = specs[cache.old].shape or (), graph[next(iter(cache.writes))]
    starts = read_sizes(graph, specs, write.input[2]) or []
    sizes = zip(starts, specs[write.name].shape or (), strict=False)
    moving = [size or 0 for start, size in sizes if start is None]
    is_input = graph[cache.old].op == "Placeholder" and shape.count(None) == 1
    return moving[0] if is_input and len(moving) == 1 else 0
