"""The Python interface of TensorFlow's optimize_for_inference tool."""

from collections.abc import Mapping, Sequence

from tensorflow.core.framework.graph_pb2 import GraphDef

from graphpress.graph.index import Graph
from graphpress.graph.limits import within_limits
from graphpress.transform.inference import optimize
from graphpress.transform.runner import Checking

__all__ = ["optimize_for_inference"]


def optimize_for_inference(
    input_graph_def: GraphDef,
    input_node_names: Sequence[str],
    output_node_names: Sequence[str],
    placeholder_type_enum: int | Sequence[int],
    toco_compatible: bool = False,
    placeholder_to_const_names: Mapping[str, bool | float] | Sequence[str] | None = None,
    *,
    verify: bool = True,
) -> GraphDef:
    """Returns an optimized copy, as the command does. Bad input raises ValueError.

    `placeholder_to_const_names` gives values by name, or is a list of "name=value".
    """
    pins = placeholder_to_const_names or []
    if isinstance(pins, Mapping):
        pins = [f"{name}={value}" for name, value in pins.items()]
    types = (
        placeholder_type_enum
        if isinstance(placeholder_type_enum, Sequence)
        else [placeholder_type_enum]
    )
    return optimize(
        Graph(within_limits(input_graph_def)),
        input_node_names,
        output_node_names,
        types,
        pins,
        toco_compatible,
        Checking(verify),
    ).graph.to_graph_def()
