"""Turns the updates of a cache's parts into a chain of writes to the whole, which need no copy."""

from collections.abc import Mapping, Sequence
from typing import Any

import tensorflow as tf

from graphpress.graph.index import Graph
from graphpress.graph.nodes import attribute, make_node
from graphpress.opset import int8
from graphpress.quantize.match.attention import Attention
from graphpress.quantize.match.caches import KEPT, Cache

Versions = Mapping[str, str]  # By update: the whole cache after it.


def put_cache(graph: Graph, cache: Cache) -> Versions:
    """What it replaces is left for pruning."""
    versions, latest = {}, cache.old
    for name, part in cache.writes.items():
        node = make_node(
            int8.CACHE_WRITE,
            graph.free_name(f"{name}_eightbit_cache"),
            [latest, *graph[name].input[1:]],
            part=list(part),
            Tindices=attribute(graph[name], "Tindices"),
        )
        versions[name] = latest = graph.put(node)
    graph.put(make_node("Identity", cache.new, [latest], T=tf.float32))
    return versions


def read_from_caches(
    graph: Graph, attention: Attention, caches: Sequence[tuple[Cache, Versions]]
) -> tuple[list[str], dict[str, Any]] | None:
    """The key and the value of an Int8Attention that reads them in place, and its attributes."""
    (key, heads), (value, value_heads) = attention.unrepeated
    orders = [each.order for each in attention.operands[1:]]
    is_readable = all(
        x.order[-1] == len(x.order) - 1 and not x.part for x in attention.operands[1:]
    )
    if not is_readable or heads != value_heads or (heads and any(x[-3] != 2 for x in orders)):
        return None
    # Grouped queries may share a key by broadcasting, along an axis that was added for them.
    has_groups = not heads and all(_is_expanded(graph, x) for x in (key, value))
    if has_groups:
        key, value = (graph[x].input[0] for x in (key, value))
    inputs = []
    attributes: dict[str, Any] = {"key_heads": heads, "has_groups": has_groups}
    for role, tensor in (("key", key), ("value", value)):
        if not (found := [each for each in caches if tensor in each[1]]):
            return None
        cache, versions = found[0]
        # Both read the later version, so that nothing needs the earlier one.
        inputs.append(versions[[name for name in cache.writes if name in (key, value)][-1]])
        part = cache.writes[tensor]
        attributes[f"{role}_part"] = [] if set(part) == {KEPT} else list(part)
    return inputs, attributes


def _is_expanded(graph: Graph, tensor: str) -> bool:
    """Whether it is another tensor with a new axis just before the last."""
    axis = graph.constant(graph[tensor].input[1]) if graph[tensor].op == "ExpandDims" else None
    return axis is not None and axis.item() == -2
