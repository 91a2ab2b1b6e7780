"""Writes a match of attention as one op."""

import functools
from collections.abc import Sequence

import numpy as np
import tensorflow as tf

from graphpress.graph.index import Graph
from graphpress.opset import int8
from graphpress.quantize.lower.caches import Versions, read_from_caches
from graphpress.quantize.match.attention import Attention, Bias
from graphpress.quantize.match.caches import Cache
from graphpress.rewrite.builder import Builder
from graphpress.rewrite.sizes import TO_THE_END

_ROLES = ("query", "key", "value")


def put_attention(
    graph: Graph, attention: Attention, rounds: bool, caches: Sequence[tuple[Cache, Versions]]
) -> None:
    """The nodes that it replaces are left for pruning."""
    add, inputs = Builder(graph, attention.name), []
    places: dict[str, list[int]] = {"output_perm": list(attention.output_order)}
    for role, (tensor, order, part) in zip(_ROLES, attention.operands, strict=True):
        if order[-1] != len(order) - 1:  # The kernels read a token's channels in one run.
            tensor, order = add.op(int8.TRANSPOSE, tensor, perm=list(order)), ()
        inputs.append(tensor)
        places[f"{role}_perm"] = [] if list(order) == sorted(order) else list(order)
        places[f"{role}_part"] = list(part)
    if attention.windows:
        inputs = _split_windows(add, inputs, places, attention.windows)
    elif in_place := read_from_caches(graph, attention, caches):
        inputs[1:], parts = in_place
        places |= parts
    if attention.biases:
        terms = [_term(add, bias) for bias in attention.biases]
        inputs.append(functools.reduce(functools.partial(add.op, "AddV2"), terms))
    if mask := attention.mask:
        inputs.append(add.op("LogicalNot", mask, T=None) if attention.inverts_mask else mask)
    result = add.op(
        int8.ATTENTION,
        *inputs,
        T=None,
        biases=int(bool(attention.biases)),
        masks=int(bool(mask)),
        scale=attention.scale,
        score_cap=attention.score_cap,
        masked_score=attention.masked_score,
        zeroes_masked=attention.zeroes_masked,
        rounds=rounds,
        **{name: value for name, value in places.items() if value},
    )
    add.finish(_with_first_axes(add, result, 2, [-1]) if attention.windows else result)


def _term(add: Builder, bias: Bias) -> str:
    if bias.factor == 1:
        return bias.tensor
    return add.op("Mul", bias.tensor, add.floats(np.array(bias.factor, np.float32)))


def _split_windows(
    add: Builder, operands: list[str], places: dict[str, list[int]], windows: int
) -> list[str]:
    """Splits the first axis of each operand, and fits the orders and parts to that."""
    for name, axes in places.items():
        if axes:
            places[name] = [-1, *axes] if name.endswith("part") else [0, *(i + 1 for i in axes)]
    split = {x: _with_first_axes(add, x, 1, [-1, windows]) for x in dict.fromkeys(operands)}
    return [split[tensor] for tensor in operands]


def _with_first_axes(add: Builder, tensor: str, count: int, sizes: list[int]) -> str:
    """Replaces the first `count` axes."""
    others = add.slice(add.op("Shape", tensor), [count], [TO_THE_END], T=tf.int32)
    shape = add.op("ConcatV2", add.ints(sizes), others, add.ints(0), N=2, T=tf.int32)
    return add.op("Reshape", tensor, shape)
