"""Finds the rows and channels of each dense layer that matter most to the model's outputs.

A class token is one row in hundreds, yet its error may make most of the result's. A row of padding
makes none.
"""

from collections.abc import Sequence

import numpy as np

from graphpress.graph.index import Graph
from graphpress.graph.session import Feeds
from graphpress.quantize.match.layers import Layer
from graphpress.quantize.verify.gradients import Passes, with_gradients

_ROWS, _LEAST_DOMINANT_DRAWS = 256, 5
# Of each channel's weight. A few samples may miss what others need.
_EVEN_SHARE = 0.1


class Saliency:
    """A row or a channel counts by its squared gradient. All samples count alike."""

    def __init__(self, layer: Layer) -> None:
        inputs, outputs = layer.matrix.shape
        # Rows of the input, drawn with replacement.
        self.rows = np.zeros((_ROWS, inputs), np.float32)
        self.samples = 0
        self._shares = np.zeros(outputs)
        self._random = np.random.default_rng(0)

    def add(self, values: np.ndarray, gradients: np.ndarray) -> None:
        """Takes the layer's input, and the gradient at its product."""
        rows = values.reshape(-1, self.rows.shape[1])
        squares = np.square(gradients.reshape(-1, len(self._shares)), dtype=np.float64)
        if len(squares) == len(rows) and 0 < (total := squares.sum()) < np.inf:
            self.samples += 1
            self._shares += squares.sum(0) / total
            places = np.flatnonzero(self._random.random(_ROWS) < 1 / self.samples)
            drawn = self._random.choice(len(rows), len(places), p=squares.sum(1) / total)
            self.rows[places] = rows[drawn]

    @property
    def output_weights(self) -> np.ndarray:
        """How much an error in each channel of the product counts. Their mean is 1."""
        return _EVEN_SHARE + (1 - _EVEN_SHARE) * self._shares / self._shares.mean()


def row_identities(rows: np.ndarray) -> np.ndarray:
    """Numbers the distinct rows from 0."""
    numbers: dict[bytes, int] = {}
    return np.array([numbers.setdefault(row.tobytes(), len(numbers)) for row in rows])


def dominant_rows(rows: np.ndarray) -> np.ndarray:
    """Flags those of `Saliency.rows` that were drawn often, as each sample's class token is.

    They matter most, yet are so few that whatever is fitted to them may not suit other samples.
    """
    identities = row_identities(rows)
    return np.bincount(identities)[identities] >= _LEAST_DOMINANT_DRAWS


def find_saliencies(
    graph: Graph, outputs: Sequence[str], layers: Sequence[Layer], samples: Sequence[Feeds]
) -> dict[str, Saliency]:
    """By layer. It leaves out those that no gradient reaches."""

    def gathered(passes: Passes) -> dict[str, Saliency]:
        found = {layer.name: Saliency(layer) for layer in layers}
        for values, gradients in passes:
            for layer in (layer for layer in layers if layer.nodes[0] in gradients):
                found[layer.name].add(values[layer.inputs[0]], gradients[layer.nodes[0]])
        return {name: each for name, each in found.items() if each.samples}

    inputs, products = [x.inputs[0] for x in layers], [x.nodes[0] for x in layers]
    return with_gradients(graph, dict.fromkeys(outputs), inputs, products, samples, gathered)
