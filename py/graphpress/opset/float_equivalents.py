"""What each 8-bit op computes on real values, in TensorFlow's own ops.

Each function adds nodes, and returns the last. It stops before the op's epilogue: the multiplier,
bias, residual, activation and rounding, which change no shape. The build imports this file, so it
needs no other package.
"""

from collections.abc import Callable
from typing import TYPE_CHECKING, TypeAlias

if TYPE_CHECKING:
    from graphpress.opset.float_builder import FloatBuilder

_Builder: TypeAlias = "FloatBuilder"

_ARITHMETIC = {"ADD": "AddV2", "SUB": "Sub", "MUL": "Mul", "DIV": "RealDiv"}
_LARGEST_INT32 = 2**31 - 1


def like(op: str, *names: str) -> Callable[..., str]:
    """A float op that takes the same operands, and the attributes of these names."""
    return lambda add, *operands: add.op(op, *operands, **add.attributes(*names))


def with_list_input(op: str, name: str, *others: str) -> Callable[..., str]:
    """A float op that takes as an input what ours has as the attribute `name`."""
    return lambda add, x: add.op(op, x, add.ints(add[name]), **add.attributes(*others))


def identity(add: _Builder, x: str) -> str:
    return x


def convolution(op: str) -> Callable[..., str]:
    def equivalent(add: _Builder, x: str, filter: str) -> str:
        x, padding = add.padded(x)
        return add.op(op, x, filter, padding=padding, **add.attributes("strides", "dilations"))

    return equivalent


def matmul(add: _Builder, x: str, filter: str) -> str:
    """TensorFlow's matrix products take no vector, and ours do."""
    return add.op("Einsum", filter, x, N=2, equation="io,...i->...o")


def batch_matmul(add: _Builder, a: str, b: str) -> str:
    product = add.op("BatchMatMulV2", a, b, **add.attributes("adj_x", "adj_y"))
    return product if add["scale"] == 1 else add.op("Mul", product, add.scalar(add["scale"]))


def attention(add: _Builder, query: str, key: str, value: str, *tables: str) -> str:
    def ordered(x: str, name: str) -> str:
        return add.op("Transpose", x, add.ints(add[name])) if add[name] else x

    def read(x: str, role: str) -> str:
        if part := add[f"{role}_part"]:
            fixed = sum(1 << axis for axis, index in enumerate(part) if index >= 0)
            whole, ends = fixed ^ ((1 << len(part)) - 1), [index + 1 for index in part]
            x = add.slice(x, part, ends, shrink_axis_mask=fixed, begin_mask=whole, end_mask=whole)
        if role != "query" and add["has_groups"]:
            x = add.op("ExpandDims", x, add.ints(-2))
        x, heads = ordered(x, f"{role}_perm"), role != "query" and add["key_heads"]
        return add.gather(x, add.ints(heads), "float32", -3) if heads else x

    operands = read(query, "query"), read(key, "key")
    x = add.op("Mul", add.op("BatchMatMulV2", *operands, adj_y=True), add.scalar(add["scale"]))
    if cap := add["score_cap"]:
        x = add.op("Mul", add.op("Tanh", add.op("RealDiv", x, add.scalar(cap))), add.scalar(cap))
    if add["biases"]:
        x = add.op("AddV2", x, tables[0])
    if add["masks"]:
        x = add.op("SelectV2", tables[-1], x, add.scalar(add["masked_score"]))
    x = add.op("Softmax", x)
    if add["masks"] and add["zeroes_masked"]:
        x = add.op("SelectV2", tables[-1], x, add.scalar(0))
    return ordered(add.op("BatchMatMulV2", x, read(value, "value")), "output_perm")


def embedding(add: _Builder, ids: str, table: str) -> str:
    table = add.op("Transpose", table, add.ints([1, 0])) if add["transposed"] else table
    return add.gather(table, ids, "float32")


def group_matmul(add: _Builder, x: str, *_: str) -> str:
    """Only the weights' shape is right. portable_groups.py decodes their values."""
    return matmul(add, x, _ones(add, add["shape"]))


def group_embedding(add: _Builder, ids: str, *_: str) -> str:
    return add.gather(_ones(add, add["shape"][::-1]), ids, "float32")


def _ones(add: _Builder, shape: list[int]) -> str:
    return add.op("Fill", add.ints(shape), add.scalar(1))


def rotary(add: _Builder, x: str, cosines: str, sines: str) -> str:
    halves = add.op("Split", add.ints(-1), x, num_split=2)
    swapped = add.op("ConcatV2", add.op("Neg", f"{halves}:1"), halves, add.ints(-1), N=2)
    return add.op("AddV2", add.op("Mul", x, cosines), add.op("Mul", swapped, sines))


def arithmetic(add: _Builder, a: str, b: str) -> str:
    return add.op(_ARITHMETIC[add["operation"]], a, b)


def max_pool(add: _Builder, x: str) -> str:
    x, padding = add.padded(x, add.LOWEST)
    return add.op("MaxPool", x, padding=padding, **add.attributes("ksize", "strides"))


def average_pool(add: _Builder, x: str) -> str:
    def pooled(tensor: str) -> str:
        tensor, padding = add.padded(tensor)
        return add.op("AvgPool", tensor, padding=padding, **add.attributes("ksize", "strides"))

    if add["padding"] != "EXPLICIT":
        return pooled(x)
    return add.op("RealDiv", pooled(x), pooled(add.op("OnesLike", x)))  # Padding takes no part.


def concat(add: _Builder, *parts: str) -> str:
    if len(parts) == 1:
        return parts[0]
    return add.op("ConcatV2", *parts, add.ints(add["axis"]), N=len(parts))


def pad(add: _Builder, x: str) -> str:
    return add.op("Pad", x, add.pairs("paddings"))


def reshape(add: _Builder, x: str, shape: str) -> str:
    if kept := add["kept_axes"]:
        first = add.slice(add.op("Shape", x), [0], [kept], T=add.INT32)
        shape = add.op("ConcatV2", first, shape, add.ints(0), N=2, T=add.INT32)
    return add.op("Reshape", x, shape)


def strided_slice(add: _Builder, x: str) -> str:
    begin, end, strides = (
        [max(-_LARGEST_INT32, min(bound, _LARGEST_INT32)) for bound in add[name]]
        for name in ("begin", "end", "strides")
    )
    return add.slice(x, begin, end, strides)


def resize(op: str) -> Callable[..., str]:
    def equivalent(add: _Builder, x: str) -> str:
        size = add.ints(add["size"])
        if add["relative"]:
            # With an open batch, TensorFlow infers the sizes only if they are taken one by one.
            shape, ints = add.op("Shape", x), {"T": add.INT32}
            sides = (add.slice(shape, [i], [i + 1], shrink_axis_mask=1, **ints) for i in (1, 2))
            size = add.op("Mul", add.op("Pack", *sides, N=2, **ints), size, **ints)
        return add.op(op, x, size, **add.attributes("align_corners", "half_pixel_centers"))

    return equivalent


def _normalized(add: _Builder, x: str, axes: str, centers: bool = True) -> str:
    centered = add.op("Sub", x, add.op("Mean", x, axes, keep_dims=True)) if centers else x
    variance = add.op("Mean", add.op("Square", centered), axes, keep_dims=True)
    factor = add.op("Rsqrt", add.op("AddV2", variance, add.scalar(add["epsilon"])))
    return add.op("Mul", centered, factor)


def layer_norm(add: _Builder, x: str, gamma: str, beta: str) -> str:
    normal = _normalized(add, x, add.ints(-1), add["centers"] is not False)
    return add.op("AddV2", add.op("Mul", normal, gamma), beta)


def group_norm(add: _Builder, x: str, gamma: str, beta: str) -> str:
    ints, zero, groups = {"T": add.INT32}, add.ints(0), add.ints([add["groups"]])
    shape = add.op("Shape", x)
    width = add.op("FloorDiv", add.slice(shape, [-1], [_LARGEST_INT32], **ints), groups, **ints)
    sizes = add.op(
        "ConcatV2", add.slice(shape, [0], [-1], **ints), groups, width, zero, N=3, **ints
    )
    last = add.op("Sub", add.op("Rank", x), add.ints(1), **ints)
    pixel_axes = add.op("Range", add.ints(1), last, add.ints(1), T=None)
    axes = add.op("ConcatV2", pixel_axes, add.ints([-1]), zero, N=2, **ints)
    normal = add.op("Reshape", _normalized(add, add.op("Reshape", x, sizes), axes), shape)
    return add.op("AddV2", add.op("Mul", normal, gamma), beta)
