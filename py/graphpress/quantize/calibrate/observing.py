"""Shows a graph's tensors to observers, sample by sample."""

from collections.abc import Iterable, Sequence
from typing import Protocol

import numpy as np

from graphpress.base.errors import InputError
from graphpress.graph.index import Graph
from graphpress.graph.session import Feeds, Runner, release_held_weights
from graphpress.quantize.plan.channel_statistics import NotFinite


class Observer(Protocol):
    def add(self, values: np.ndarray) -> None: ...


def observe(
    graph: Graph,
    observers: Sequence[tuple[str, Observer]],
    samples: Iterable[Feeds],
    origin: object,
) -> None:
    """`origin` is what a message calls the samples."""
    if not observers:
        return
    tensors = list(dict.fromkeys(tensor for tensor, _ in observers))
    # A new runner also starts a graph's state anew.
    runner = Runner(graph, tensors, optimized=False)
    for index, values in enumerate(runner.each(samples)):
        for tensor, observer in observers:
            try:
                observer.add(values[tensor])
            except NotFinite:
                raise InputError(
                    f"node {tensor!r} gives NaN or infinity on sample {index} of {origin}: "
                    "remove that sample, or fix the graph"
                ) from None
    del runner
    release_held_weights()
