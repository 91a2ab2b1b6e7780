"""What a lossy rewrite reports of each node that it changes, so that the nodes can be ranked."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np


class Rounding(NamedTuple):
    """A tensor of the graph as it was before, and the grid that its values are put on."""

    tensor: str
    levels: int = 256
    bounds: tuple[float, float] | None = None  # If they are fixed; else the tensor's own.
    scales: Sequence[np.ndarray] = ()  # They broadcast to the tensor, and stretch the grid.
    is_weight: bool = False


Roundings = dict[str, list[Rounding]]
