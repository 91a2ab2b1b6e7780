"""The Python interface of TensorFlow's old Graph Transform Tool."""

from collections.abc import Sequence

from tensorflow.core.framework.graph_pb2 import GraphDef

from graphpress.graph.index import Graph
from graphpress.graph.limits import within_limits
from graphpress.transform.grammar import parse
from graphpress.transform.runner import Checking, run_steps

__all__ = ["TransformGraph"]


def TransformGraph(
    input_graph_def: GraphDef,
    inputs: Sequence[str],
    outputs: Sequence[str],
    transforms: Sequence[str],
    *,
    verify: bool = True,
    max_error: float | None = None,
) -> GraphDef:
    """Returns a transformed copy, as transform_graph does. Bad input raises ValueError."""
    inputs, outputs, transforms = (
        [each] if isinstance(each, str) else each for each in (inputs, outputs, transforms)
    )
    inputs, outputs = (",".join(names).split(",") for names in (inputs, outputs))
    steps = parse(" ".join(transforms))
    graph = Graph(within_limits(input_graph_def))
    edit = run_steps(graph, inputs, outputs, steps, Checking(verify, max_error=max_error))
    return edit.graph.to_graph_def()
