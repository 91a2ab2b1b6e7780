"""Writes a match of attention as one op."""

from collections.abc import Sequence

from graphpress.graph.index import Graph
from graphpress.graph.nodes import make_node
from graphpress.opset import int8
from graphpress.quantize.lower.caches import Versions, read_from_caches
from graphpress.quantize.match.attention import Attention
from graphpress.quantize.match.caches import Cache
from graphpress.rewrite.builder import Builder


def put_attention(
    graph: Graph, attention: Attention, rounds: bool, caches: Sequence[tuple[Cache, Versions]]
) -> None:
    """The nodes that it replaces are left for pruning."""
    add, inputs, orders = Builder(graph, attention.name), [], {}
    for role, (tensor, order) in zip(("query", "key", "value"), attention.operands, strict=True):
        if order[-1] != len(order) - 1:  # The kernels read a token's channels in one run.
            tensor = add.op(int8.TRANSPOSE, tensor, perm=list(order))
        elif list(order) != sorted(order):
            orders[f"{role}_perm"] = list(order)
        inputs.append(tensor)
    if in_place := read_from_caches(attention, caches):
        inputs[1:], places = in_place
        orders |= places
    if bias := attention.bias:
        inputs.append(add.op("Neg", bias) if attention.subtracts_bias else bias)
    if mask := attention.mask:
        inputs.append(add.op("LogicalNot", mask, T=None) if attention.inverts_mask else mask)
    node = make_node(
        int8.ATTENTION,
        attention.name,
        inputs,
        biases=int(bool(bias)),
        masks=int(bool(mask)),
        scale=attention.scale,
        masked_score=attention.masked_score,
        zeroes_masked=attention.zeroes_masked,
        rounds=rounds,
        output_perm=list(attention.output_order),
        **orders,
    )
    graph.put(node)
