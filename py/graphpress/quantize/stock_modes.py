"""Applies the modes whose result needs only TensorFlow's own ops."""

from collections.abc import Callable, Iterable, Sequence

from graphpress.graph.index import Graph
from graphpress.graph.session import Feeds
from graphpress.quantize import builtin_modes
from graphpress.quantize.options import Options


def apply_mode(
    graph: Graph,
    outputs: Sequence[str],
    options: Options,
    holds: Callable[[Graph], bool],
    feeds: Iterable[Feeds],
) -> tuple[Graph, list[str]]:
    """The result, and the nodes left in float so that it `holds`. `graph` stays as it is."""
    graph = graph.copy()
    match options.mode:
        case "weights":
            builtin_modes.store_weights_in_8_bits(graph)
        case "weights_rounded":
            builtin_modes.round_weights(graph, options.bitdepth)
        case "round":
            builtin_modes.simulate_rounding(graph, options.bitdepth)
        case "quantize":
            builtin_modes.simulate_quantization(graph)
    return graph, []
