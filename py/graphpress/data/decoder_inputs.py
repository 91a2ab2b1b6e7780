"""The inputs of a decoder's step: some tokens, their position, and caches."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from graphpress.graph.index import Graph
from graphpress.graph.library import with_bodies
from graphpress.graph.session import Feeds, TensorSpec


@dataclass(frozen=True)
class DecoderInputs:
    tokens: str
    index: str
    caches: Sequence[str]
    specs: Mapping[str, TensorSpec]

    @staticmethod
    def of(
        graph: Graph, placeholders: Sequence[str], specs: Mapping[str, TensorSpec]
    ) -> "DecoderInputs | None":
        """None unless those are all its inputs, and no size of a cache is open but the batch."""
        integers = [name for name in placeholders if specs[name].dtype.is_integer]
        by_rank = {len(specs[name].shape or ()): name for name in integers}
        caches = [name for name in placeholders if name not in integers]
        if len(integers) != 2 or by_rank.keys() != {0, 2} or not caches:
            return None
        open_sizes = (specs[by_rank[2]].shape or ())[:1].count(None)
        shapes = [specs[name].shape or () for name in caches]
        if any(len(x) < 3 or (None in x[1:] and x.count(None) > open_sizes) for x in shapes):
            return None
        ops = (node.op for node in with_bodies(graph.nodes.values(), graph.functions))
        is_step = "XlaDynamicUpdateSlice" in ops
        return DecoderInputs(by_rank[2], by_rank[0], caches, specs) if is_step else None

    def typed(self, name: str, value: object) -> np.ndarray:
        return np.asarray(value, self.specs[name].dtype.as_numpy_dtype)

    def prompt(self, ids: np.ndarray) -> Feeds:
        """The feeds for [batch, tokens] ids at the start of a text."""
        feeds = {self.tokens: self.typed(self.tokens, ids), self.index: self.typed(self.index, 0)}
        for name in self.caches:
            shape = [size or len(ids) for size in self.specs[name].shape or ()]
            feeds[name] = np.zeros(shape, self.specs[name].dtype.as_numpy_dtype)
        return feeds
