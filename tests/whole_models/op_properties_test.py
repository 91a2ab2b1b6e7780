"""Each of TensorFlow's ops that the engine has, on seeded random types, shapes and attributes."""

import functools
import inspect

import numpy as np
import pytest
import tensorflow as tf
from tensorflow.compiler.tf2xla.python import xla

from engine_checks import Traced, assert_same_results, check, values
from graphpress.graph import engine
from networks import v1

raw = tf.raw_ops
REALS = ["float32", "float32", "float64", "float16", "bfloat16"]
INTEGERS = ["int32", "int64", "int8", "uint8", "int16", "uint16", "uint32"]
NUMBERS = REALS + INTEGERS
COMPLEXES = ["complex64", "complex128"]
ANY = [*NUMBERS, "bool", "uint64", *COMPLEXES]
CASES = {}
TRIALS = 12


class Draw:
    def __init__(self, seed):
        self.random = np.random.default_rng(seed)

    def int(self, low, high):
        return int(self.random.integers(low, high + 1))

    def pick(self, *choices):
        return choices[self.int(0, len(choices) - 1)]

    def flag(self):
        return self.pick(False, True)

    def ints(self, count, low, high):
        return [self.int(low, high) for _ in range(count)]

    def shape(self, least=0, most=4):
        """Sometimes empty, and sometimes longer than a chunk."""
        shape = self.ints(self.int(least, most), 1, 4)
        if shape and self.int(0, 3) == 0:
            shape[self.int(0, len(shape) - 1)] = self.pick(0, 19, 300)
        return shape

    def axis(self, x):
        return self.int(-x.ndim, x.ndim - 1)

    def tensor(self, types, shape, **bounds):
        dtype = types if isinstance(types, np.dtype) else self.pick(*types)
        return values(dtype, *shape, seed=self.int(0, 999), **bounds)

    def broadcasting(self, shape):
        return [self.pick(size, size, 1) for size in shape[self.int(0, len(shape)) :]]


def case(*ops):
    """Registers function(draw, op), which returns what builds the op, and its inputs."""

    def register(function):
        CASES.update(dict.fromkeys(" ".join(ops).split(), function))
        return function

    return register


def with_specials(draw, x):
    if x.dtype in (np.float32, np.float64) and x.size and draw.flag():
        x.flat[draw.ints(5, 0, x.size - 1)] = [np.nan, np.inf, -np.inf, 0, 60]
    return x


def by_position(op):
    """TensorFlow's raw ops take only keywords."""
    build = getattr(raw, op)
    names = inspect.signature(build).parameters
    return lambda *arguments, **more: build(**dict(zip(names, arguments, strict=False)), **more)


@case(
    "Abs Acos Acosh Asin Asinh Atan Atanh BesselI0 BesselI0e Cos Cosh Elu Erf Erfc Erfinv Exp",
    "Expm1 Floor Ceil Inv IsFinite IsInf IsNan LeakyRelu Lgamma Log Log1p Neg Reciprocal Relu",
    "Relu6 Rint Round Rsqrt Selu Sigmoid Sign Sin Sinh Softplus Softsign Sqrt Square Tan Tanh",
)
def unary(draw, op):
    types = NUMBERS if op in ("Abs", "Neg", "Relu", "Relu6", "Round", "Sign", "Square") else REALS
    x = draw.tensor(types, draw.shape(), **({"low": -1, "high": 1} if draw.flag() else {}))
    return by_position(op), x if op in ("BesselI0", "BesselI0e", "Lgamma") else with_specials(
        draw, x
    )


@case(
    "Add AddV2 Atan2 Div DivNoNan Equal FloorDiv FloorMod Greater GreaterEqual Less LessEqual",
    "Maximum Minimum Mod Mul MulNoNan NextAfter NotEqual Pow RealDiv SquaredDifference Sub",
    "TruncateDiv TruncateMod Xdivy Xlog1py Xlogy",
)
def binary(draw, op):
    is_real = op[0] == "X" or op in ("Atan2", "DivNoNan", "MulNoNan", "NextAfter", "RealDiv")
    # A quotient of halves that is rounded before it is floored can land on the next number.
    types = ["float32", "float64", *INTEGERS] if "Div" in op or "Mod" in op else NUMBERS
    shape = draw.shape()
    x = draw.tensor(["float32", "float64"] if is_real else types, draw.broadcasting(shape))
    y = draw.tensor(x.dtype, draw.broadcasting(shape), low=0 if op == "Pow" else -3)
    if x.dtype.kind in "iu":
        y = np.where(y == 0, 2, y).astype(y.dtype)
    elif draw.flag():
        x, y = (np.asarray(np.round(each), x.dtype) for each in (x, y))
    return by_position(op), x, y


@case("BitwiseAnd BitwiseOr BitwiseXor Invert LeftShift RightShift LogicalAnd LogicalNot LogicalOr")
def bits(draw, op):
    x = draw.tensor(["bool"] if "Logical" in op else INTEGERS, draw.shape(), low=-100, high=100)
    y = draw.tensor(x.dtype, draw.broadcasting(x.shape), high=70)
    return (by_position(op), x) if op in ("Invert", "LogicalNot") else (by_position(op), x, y)


@case("AddN ClipByValue Cross Select SelectV2 BiasAdd CheckNumerics")
def several_operands(draw, op):
    x = draw.tensor(REALS if op == "CheckNumerics" else NUMBERS, [*draw.shape(2), 3])
    y, mask = draw.tensor(x.dtype, x.shape), draw.tensor(["bool"], draw.broadcasting(x.shape))
    layout = draw.pick("NHWC", "NCHW")
    bias = draw.tensor(x.dtype, [x.shape[1 if layout == "NCHW" else -1]])
    return {
        "AddN": (lambda a, b: raw.AddN(inputs=[a, b, a]), x, y),
        "BiasAdd": (lambda a, b: raw.BiasAdd(value=a, bias=b, data_format=layout), x, bias),
        "CheckNumerics": (lambda a: raw.CheckNumerics(tensor=a, message=""), x),
        "ClipByValue": (lambda a: by_position(op)(a, *np.array([1, 2], x.dtype)), x),
        "Cross": (by_position(op), x, y),
        "Select": (by_position(op), draw.tensor(["bool"], x.shape[: draw.pick(0, 1, 9)]), x, y),
        "SelectV2": (by_position(op), mask, x, draw.tensor(x.dtype, draw.broadcasting(x.shape))),
    }[op]


@case("Cast Bitcast")
def casts(draw, op):
    to = draw.pick(*ANY[: -4 if op == "Bitcast" else None])
    if op == "Bitcast":
        return lambda a: tf.bitcast(tf.bitcast(a, to), "uint8"), draw.tensor(
            ["uint8"], [3, tf.as_dtype(to).size], high=60
        )
    x = draw.tensor(ANY, draw.shape(), low=0 if to[0] == "u" else -100, high=100)
    return lambda a: raw.Cast(x=a, DstT=to), x


@case("FakeQuantWithMinMaxArgs FakeQuantWithMinMaxVars FakeQuantWithMinMaxVarsPerChannel")
def fake_quantization(draw, op):
    options = {"num_bits": draw.int(2, 8), "narrow_range": draw.flag()}
    shape = [3] if op.endswith("Channel") else []
    low, high = draw.tensor(["float32"], shape, high=0.5), draw.tensor(["float32"], shape, low=1)
    x = draw.tensor(["float32"], [4, 3])
    if op.endswith("Args"):
        return lambda a: by_position(op)(a, float(low), float(high), **options), x
    return lambda *a: by_position(op)(*a, **options), x, low, high


@case("All Any EuclideanNorm Max Mean Min Prod Sum")
def reductions(draw, op):
    types = ["bool"] if op[0] == "A" else ["float32", "float64", *INTEGERS[: 2 * (op[0] != "E")]]
    x = draw.tensor(types + INTEGERS * (op in ("Max", "Min")), draw.shape(1), low=-1, high=1)
    axes, keeps = sorted({draw.axis(x) % x.ndim for _ in range(draw.int(0, 3))}), draw.flag()
    if op == "EuclideanNorm" and not (axes and min(x.shape) > 1):
        x = abs(x)  # TensorFlow copies its input where there is nothing to reduce.
    return lambda *a: by_position(op)(*a, keep_dims=keeps), x, np.int32(axes)


@case("ArgMax ArgMin Cumprod Cumsum LogSoftmax Softmax TopKV2")
def along_an_axis(draw, op):
    types = REALS if "Soft" in op else ["float32", "float64", "int32", "int64"]
    x = draw.tensor(types, [max(size, 1) for size in draw.shape(1)], low=-1, high=1)
    axis, count = draw.axis(x), draw.int(0, x.shape[-1])
    options = {"exclusive": draw.flag(), "reverse": draw.flag()} if "Cum" in op else {}
    extra = () if "Soft" in op else (count if op == "TopKV2" else axis,)
    return lambda a: by_position(op)(a, *extra, **options), x


@case("InTopKV2 SoftmaxCrossEntropyWithLogits SparseSoftmaxCrossEntropyWithLogits")
def losses(draw, op):
    x = draw.tensor(["float32"], draw.ints(2, 1, 6))
    ids = draw.tensor(INTEGERS[:2], x.shape[:1], low=0, high=x.shape[1] - (op != "InTopKV2"))
    if op == "InTopKV2":
        return by_position(op), x, ids, np.asarray(2, ids.dtype)
    return by_position(op), x, ids if "Sparse" in op else draw.tensor(x.dtype, x.shape)


@case("MatMul BatchMatMul BatchMatMulV2 BatchMatMulV3")
def products(draw, op):
    (rows, depth, columns), turns = draw.ints(3, 1, 40), (draw.flag(), draw.flag())
    batch = draw.ints(draw.int(0, 2) * (op != "MatMul"), 1, 3)
    types = ["float32", "float32", "float64", "int32", "int64", *COMPLEXES]
    a = draw.tensor(types, batch + [rows, depth][:: -1 if turns[0] else 1])
    batch = draw.broadcasting(batch) if op[-2] == "V" else batch
    b = draw.tensor(a.dtype, batch + [depth, columns][:: -1 if turns[1] else 1])
    rest = (a.dtype, *turns) if op.endswith("3") else turns
    if draw.flag():
        return lambda x: by_position(op)(x, b, *rest), a
    return lambda x, y: by_position(op)(x, y, *rest), a, b


@case("Einsum")
def einsum(draw, op):
    sizes = dict(zip("abcde", draw.ints(5, 1, 5), strict=True))
    dots, dtype = (
        draw.pick("", "..."),
        draw.pick("float32", "float32", "float64", "int32", "complex64"),
    )
    terms = [
        "".join(draw.pick(*sizes) for _ in range(draw.int(0, 4))) for _ in range(draw.pick(1, 2, 2))
    ]
    kept = [label for label in draw.random.permutation(sorted(set("".join(terms)))) if draw.flag()]
    equation = ",".join(dots + term for term in terms) + f"->{''.join(kept)}{dots}"
    arrays = [
        draw.tensor([dtype], [*(draw.broadcasting([2, 3]) if dots else []), *map(sizes.get, term)])
        for term in terms
    ]
    return lambda a: raw.Einsum(inputs=[a, *arrays[1:]], equation=equation), arrays[0]


@case(
    "Conv2D Conv2DBackpropInput Conv3D Conv3DBackpropInputV2 DepthwiseConv2dNative AvgPool",
    "AvgPool3D MaxPool MaxPool3D MaxPoolV2 ExtractImagePatches",
)
def windows(draw, op):
    rank, dtype = 2 + ("3D" in op), draw.pick("float32", "float32", "float64")
    dtype = "float32" if "Pool3D" in op else dtype
    taps, padding = draw.ints(rank, 1, 3), draw.pick("SAME", "VALID")
    strides = [1, *([draw.int(1, 2)] * rank if "Depth" in op else draw.ints(rank, 1, 3)), 1]
    x = draw.tensor([dtype], [draw.int(1, 2), *draw.ints(rank, 5, 8), draw.int(1, 9)])
    filter_ = draw.tensor([dtype], [*taps, x.shape[-1], draw.int(1, 5)])
    options = {"strides": strides, "padding": padding}
    if "Pool" in op:
        return lambda a: by_position(op)(a, [1, *taps, 1], **options), x
    if op == "ExtractImagePatches":
        rates = [1, *draw.ints(2, 1, 2), 1]
        return lambda a: by_position(op)(a, [1, *taps, 1], rates=rates, **options), x
    if "Backprop" in op:
        y = tf.nn.convolution(x, filter_, strides[1:-1], padding).numpy()
        return lambda a: by_position(op)(x.shape, filter_, a, **options), y
    if draw.flag():
        return lambda a, b: by_position(op)(a, b, **options), x, filter_
    return lambda a: by_position(op)(a, filter_, **options), x


@case("FusedBatchNorm FusedBatchNormV2 FusedBatchNormV3 LRN")
def norms(draw, op):
    x, layout = draw.tensor(["float32"], draw.ints(4, 2, 6)), draw.pick("NHWC", "NCHW")
    if op == "LRN":
        return lambda a: raw.LRN(input=a, depth_radius=draw.int(0, 3), alpha=0.3, beta=0.75), x
    constants = [draw.tensor(["float32"], [x.shape[layout.index("C")]], low=0.5) for _ in range(4)]
    options = {"is_training": draw.flag(), "data_format": layout}
    return lambda a: by_position(op)(a, *constants, **options)[0], x


@case("ResizeArea ResizeBicubic ResizeBilinear ResizeNearestNeighbor ScaleAndTranslate")
def resizing(draw, op):
    x, size = draw.tensor(["float32", "uint8"], draw.ints(4, 1, 9)), draw.ints(2, 2, 14)
    if op == "ScaleAndTranslate":
        kernels = "box gaussian keyscubic lanczos1 lanczos3 lanczos5 mitchellcubic triangle"
        rest = draw.tensor(["float32"], [2], low=0.3), draw.tensor(["float32"], [2])
        rest += draw.pick(*kernels.split()), draw.flag()
        return lambda a: by_position(op)(a, size, *rest), x
    flags = draw.pick([False], [True], [False, op != "ResizeArea"][: 1 + (op != "ResizeArea")])
    return lambda a: by_position(op)(a, size, *flags), x


@case(
    "Cholesky LogMatrixDeterminant Lu MatrixDeterminant MatrixInverse MatrixSolve",
    "MatrixTriangularSolve",
)
def linear_algebra(draw, op):
    size, batch = draw.int(1, 6), draw.ints(draw.int(0, 2), 1, 3)
    x = draw.tensor(["float32", "float64", *COMPLEXES], [*batch, size, size], low=-1, high=1)
    x = x @ x.swapaxes(-1, -2).conj() + np.eye(size, dtype=x.dtype) * size
    if op not in ("Cholesky", "MatrixTriangularSolve"):
        x = x[..., draw.random.permutation(size), :]
    flags = [
        draw.flag()
        for _ in range(
            {"MatrixInverse": 1, "MatrixSolve": 1, "MatrixTriangularSolve": 2}.get(op, 0)
        )
    ]
    sides = [draw.tensor(x.dtype, [*batch, size, 3])] * ("Solve" in op)
    return lambda *a: by_position(op)(*a, *flags), x, *sides


@case("Qr Svd SelfAdjointEigV2 Eig")
def decompositions(draw, op):
    """Vectors' signs are arbitrary, so it compares their projections."""
    rows, columns = draw.ints(2, 1, 9)
    shape = [*draw.ints(draw.int(0, 2), 1, 3), rows, rows if "Eig" in op else columns]
    x = draw.tensor(["float32", "float64", *COMPLEXES], shape)
    is_full, has_vectors = draw.flag(), draw.int(0, 3) > 0
    if op == "Qr":
        return lambda a: raw.Qr(input=a, full_matrices=is_full), x
    if op == "Eig":
        # A conjugate pair could come in either order.
        basis = np.linalg.qr(x)[0] + 0.1 * np.tri(rows)
        sizes = np.arange(1, rows + 1) * (1j if x.dtype.kind == "c" else -1) ** np.arange(rows)
        x = (basis * sizes @ np.linalg.inv(basis)).astype(x.dtype)
    options = [is_full] if op == "Svd" else []

    def decompose(a):
        first = [np.result_type(x, np.complex64)] if op == "Eig" else []
        sizes, *vectors = by_position(op)(a, *first, has_vectors, *options)
        if op == "Eig":  # The values' order is arbitrary too.
            order = tf.argsort(tf.abs(sizes))
            ordered = functools.partial(tf.gather, indices=order, axis=-1, batch_dims=x.ndim - 2)
            sizes, vectors = ordered(sizes), [*map(ordered, vectors * has_vectors)]
        kept = [each[..., : sizes.shape[-1]] for each in vectors * has_vectors]
        outer = [kept[0][..., None, :] * tf.math.conj(each[..., None, :, :]) for each in kept]
        return sizes, outer, [tf.shape(each) for each in vectors * has_vectors]

    return decompose, x


@case("Igamma Igammac")
def incomplete_gamma(draw, op):
    shape, high = draw.shape(), draw.pick(2, 30)
    a = draw.tensor(["float32", "float64"], shape, low=0.01, high=high)
    return by_position(op), a, draw.tensor(a.dtype, draw.broadcasting(shape), low=-0.1, high=high)


@case("HSVToRGB RGBToHSV")
def colors(draw, op):
    x = draw.tensor(["float32", "float64"], [*draw.shape(), 3], low=-0.1, high=1.1)
    return by_position(op), x.round(draw.pick(0, 1, 9))


@case("ImageProjectiveTransformV2 ImageProjectiveTransformV3")
def warps(draw, op):
    method = draw.pick("NEAREST", "BILINEAR")
    # A blend of integers is cut off, so its last bit could move it by one.
    types = ["float32", "float16", *["uint8", "int32"] * (method == "NEAREST")]
    x = draw.tensor(types, draw.ints(4, 1, 9), high=9)
    maps = draw.tensor(["float32"], [draw.pick(1, len(x)), 8]) * np.float32([1] * 6 + [0.02] * 2)
    rest = [draw.ints(2, 1, 12), *[2.5] * op.endswith("3"), method]
    fill = draw.pick("CONSTANT", "NEAREST", "REFLECT", "WRAP")
    return lambda a, b: by_position(op)(a, b, *rest, fill), x, maps


@case("CTCBeamSearchDecoder CTCGreedyDecoder")
def decoders(draw, op):
    x = draw.tensor(["float32", "float64"], [draw.int(3, 30), draw.int(1, 4), draw.int(3, 9)])
    lengths = draw.tensor(["int32"], x.shape[1:2], low=2, high=len(x))
    width, merges = draw.pick(1, 3, 10, 100), draw.flag()
    rest = (merges, draw.int(-2, 2)) if "Greedy" in op else (width, min(width, 3), merges)
    # In a function, outputs go by name.
    decode = tf.function(lambda a, b: by_position(op)(a, b, *rest), autograph=False)
    return lambda a, b: (by_position(op)(a, b, *rest), decode(a, b)), x, lengths


@case("Empty SparseToDense")
def filling(draw, op):
    x = draw.tensor(
        ["float32", "float64", "int32", "int64", "bool"], draw.ints(draw.int(1, 3), 1, 4)
    )
    if op == "Empty":
        return lambda a: raw.Empty(shape=a, dtype=x.dtype, init=True), np.int32(x.shape)
    places = np.argwhere(x > 0)
    places = places[:, 0] if x.ndim == 1 and draw.flag() else places
    return by_position(op), places, np.int64(x.shape), draw.pick(x[x > 0], x.max()), x.min()


@case("Angle Complex ComplexAbs Conj ConjugateTranspose FFT FFT2D IFFT IFFT2D IRFFT Imag RFFT Real")
def spectra(draw, op):
    shape, length = [*draw.ints(draw.int(1, 2), 1, 6), draw.pick(1, 8, 12, 35, 64)], draw.int(1, 40)
    x = draw.tensor(["float32", "float64"], shape)
    y = draw.tensor(x.dtype, shape)
    z = x + 1j * y
    if op == "RFFT":
        return lambda a: tf.signal.rfft(a, [length]), x
    if op == "IRFFT":
        return lambda a: tf.signal.irfft(a, [length]), z
    if op == "Complex":
        return tf.complex, x, y
    if op == "ConjugateTranspose":
        return by_position(op), z, np.int32(draw.random.permutation(z.ndim))
    options = {"Tout": x.dtype} if op in ("Angle", "ComplexAbs", "Imag", "Real") else {}
    return lambda a: by_position(op)(a, **options), z


@case(
    "BroadcastTo Concat ConcatV2 ExpandDims Fill MirrorPad OnesLike Pack Pad PadV2 Rank Reshape",
    "ReverseV2 Roll Shape ShapeN Size Slice Split SplitV Squeeze StridedSlice",
    "TensorStridedSliceUpdate Tile Transpose Unpack ZerosLike",
)
def moves(draw, op):
    x = draw.tensor(ANY, draw.shape(1))
    axis, one = draw.axis(x), draw.tensor(x.dtype, [], low=1)
    pads = np.int32([draw.ints(2, 0, max(min(size - 1, 2), 0)) for size in x.shape])
    order, starts = (
        np.int32(draw.random.permutation(x.ndim)),
        np.int32([draw.int(0, size) for size in x.shape]),
    )
    build = by_position(op)
    return {
        "BroadcastTo": (build, draw.tensor(x.dtype, draw.broadcasting(x.shape)), np.int32(x.shape)),
        "Concat": (lambda a: build(axis, [a, a]), x),
        "ConcatV2": (lambda a, b: build([a, x, a], b), x, np.int32(axis)),
        "ExpandDims": (build, x, np.int32(axis)),
        "Fill": (build, np.int32(x.shape), one),
        "MirrorPad": (lambda a: build(a, pads, draw.pick("REFLECT", "SYMMETRIC")), x),
        "Pack": (lambda a: build([a, x], axis), x),
        "Pad": (build, x, pads),
        "PadV2": (build, x, pads, one),
        "Reshape": (build, x, np.int64(x.shape[::-1])),
        "ReverseV2": (build, x, np.int32([axis])),
        "Roll": (build, x, np.int32(draw.ints(2, -9, 9)), np.int32([axis, 0])),
        "ShapeN": (lambda a: build([a, a[:1]]), x),
        "Slice": (build, x, starts, np.int32([draw.pick(-1, 0)] + [-1] * (x.ndim - 1))),
        "Split": (lambda a: build(axis, a, 2), np.concatenate([x, x], axis)),
        "SplitV": (lambda a: build(a, [starts[axis], -1], axis, 2), x),
        "StridedSlice": (build, x, starts, -starts, np.int32([draw.pick(1, 2, -1)] * x.ndim)),
        "TensorStridedSliceUpdate": (lambda a, b: build(a, [0], [9], [2], b), x, x[:9:2][::-1]),
        "Tile": (build, x, np.int32(draw.ints(x.ndim, 1, 2))),
        "Transpose": (build, x, order),
        "Unpack": (lambda a: build(a, 3, axis), np.stack([x] * 3, axis)),
    }.get(op, (build, x))


@case("BatchToSpaceND DepthToSpace SpaceToBatchND SpaceToDepth")
def blocks(draw, op):
    x, block = draw.tensor(NUMBERS, [6, 6, 12, 18]), draw.pick([2], [3, 2], [1, 3])
    if "Depth" in op:
        return lambda a: by_position(op)(a, 3), x
    margins = [[before, size - before] for size in block for before in [draw.int(0, size)]]
    return lambda a: by_position(op)(a, block, margins), x


@case("MatrixBandPart MatrixDiagPartV3 MatrixDiagV3 MatrixSetDiagV3")
def diagonals(draw, op):
    x = draw.tensor(ANY, [*draw.ints(draw.int(0, 2), 1, 3), *draw.ints(2, 3, 6)])
    k, build, one = draw.int(-2, 2), by_position(op), np.ones((), x.dtype)
    diagonal = np.diagonal(x, k, -2, -1)[..., ::-1]
    sizes = draw.pick([-1, -1], x.shape[-2:])
    return {
        "MatrixBandPart": (build, x, *np.int64(draw.ints(2, -1, 3))),
        "MatrixDiagPartV3": (lambda a: build(a, k, one), x),
        "MatrixDiagV3": (lambda a: build(a, k, *sizes, one), diagonal),
        "MatrixSetDiagV3": (lambda a, b: build(a, b, k), x, diagonal),
    }[op]


@case(
    "Gather GatherNd GatherV2 OneHot ReverseSequence ScatterNd TensorScatterAdd",
    "TensorScatterMax TensorScatterMin TensorScatterSub TensorScatterUpdate UnsortedSegmentMax",
    "UnsortedSegmentMin UnsortedSegmentProd UnsortedSegmentSum",
)
def indexing(draw, op):
    x = draw.tensor(["float32", "float64", "int32", "int64"], draw.ints(draw.int(2, 4), 3, 5))
    build, depth = by_position(op), draw.int(1, x.ndim)
    ids = draw.tensor(INTEGERS[:2], [x.shape[0], depth], low=0, high=2)
    if "Segment" in op:
        return build, x, ids[:, 0] - 1, np.int32(4)
    if "Scatter" in op:
        ids = np.unique(ids, axis=0) if op.endswith("Update") else ids
        updates = draw.tensor(x.dtype, [len(ids), *x.shape[depth:]])
        if op == "ScatterNd":
            return build, ids, updates, np.asarray(x.shape, ids.dtype)
        return build, x, ids, updates
    axis, shared = draw.int(1, x.ndim - 1), draw.int(0, 1)
    return {
        "GatherV2": (lambda a, b: build(a, b, axis, shared), x, ids),
        "OneHot": (lambda a, b, c: build(a, 2, b, c, axis % 3 - 1), ids - 1, *x.flat[:2]),
        "ReverseSequence": (lambda a, b: build(a, b, axis), x, ids[:, 0] + 1),
    }.get(op, (build, x, ids))


@case(
    "Bincount BroadcastArgs Bucketize DenseBincount InvertPermutation ListDiff LowerBound Range",
    "Unique UniqueWithCounts UpperBound Where",
)
def searching(draw, op):
    x = draw.tensor(["float32", "float64", "int32", "int64"], draw.ints(2, 1, 9), low=0).round()
    build, ids, shape = by_position(op), np.int32(x), draw.shape()
    weights, is_binary = draw.pick(x, x[:0, 0]), draw.flag()
    return {
        "Bincount": (lambda a, b: build(a, 3, b), ids, weights),
        "BroadcastArgs": (build, *(np.int32(draw.broadcasting(shape)) for _ in range(2))),
        "Bucketize": (lambda a: build(a, [0.5, 1, 2]), x),
        "DenseBincount": (
            lambda a, b: build(a, 3, b, is_binary),
            ids,
            x[:0, 0] if is_binary else weights,
        ),
        "InvertPermutation": (build, draw.random.permutation(7)),
        "ListDiff": (build, ids.ravel(), np.int32([2, 0])),
        "Range": (
            build,
            *(
                np.asarray(each, x.dtype)
                for each in draw.pick([-2, x[0, 0] + 7.3, 1.7], [5, -4, -2])
            ),
        ),
        "Unique": (build, x.ravel()),
        "UniqueWithCounts": (build, x.ravel()),
        "Where": (build, draw.tensor(["bool", "float32", "int32"], shape)),
    }.get(op, (build, np.sort(x), x))


@pytest.mark.parametrize("op", sorted(CASES))
def test_it_gives_tensorflows_result(op):
    tried = 0
    for seed in range(TRIALS):
        function, *arrays = CASES[op](Draw([seed, *op.encode()]), op)
        arrays = [*map(np.asarray, arrays)]
        try:
            traced = Traced(function, arrays)
            expected = traced.in_tensorflow(*arrays)
        except (TypeError, tf.errors.OpError):  # TensorFlow lacks the type or the attribute.
            continue
        tried += 1
        assert any(node.op == op for node in traced.graph_def.node)
        try:
            # TensorFlow's beam search adds its chances as floats.
            slack = 1e5 if op == "CTCBeamSearchDecoder" and arrays[0].dtype == "float64" else 5
            assert_same_results(traced.model()(*arrays), expected, slack)
        except (AssertionError, engine.Failure) as error:
            error.add_note(f"with seed {seed}, on {[(x.dtype.name, x.shape) for x in arrays]}")
            raise
    assert tried >= TRIALS // 4


ON_COMPLEXES = """Acos Acosh AddV2 Asin Asinh Atan Atanh Cos Cosh Cumprod Cumsum DivNoNan Equal Exp
    Expm1 Log Log1p Mean Mul Neg NotEqual Pow Prod RealDiv Reciprocal Rsqrt Sigmoid Sign Sin Sinh
    Sqrt Square Sub Sum Tan Tanh"""


@pytest.mark.parametrize("dtype", COMPLEXES)
@pytest.mark.parametrize("op", ON_COMPLEXES.split())
def test_complex_numbers(op, dtype):
    x, y = values(dtype, 5, 7), values(dtype, 7, seed=1)
    x[0, :3], y[3] = y[:3], 0 if op in ("DivNoNan", "Pow") else 1
    is_binary = "y" in inspect.signature(getattr(raw, op)).parameters
    rest = [np.int32(-1)] if op in ("Cumprod", "Cumsum", "Mean", "Prod", "Sum") else [y] * is_binary
    check(by_position(op), x, *rest, slack=5)


@pytest.mark.parametrize("dtype", COMPLEXES)
def test_a_cast_reads_the_real_part_and_where_reads_both(dtype):
    x = np.array([0, 0.5, 1j, -0.25 + 1j, 0], dtype)
    truths, places = Traced(lambda a: (raw.Cast(x=a, DstT=tf.bool), tf.where(a)), [x]).model()(x)
    assert truths.tolist() == [False, True, False, True, False]
    assert places.ravel().tolist() == [1, 2, 3]


@pytest.mark.parametrize("shape", [(3, 7, 11, 4), (1, 40, 41, 27), (2, 3, 1, 200), (0, 5, 9, 16)])
def test_sums_over_pixels_in_blocks(shape):
    def sums(x):
        return (
            tf.reduce_mean(x, [1, 2], keepdims=True),
            tf.reduce_sum(x, 2),
            tf.reduce_sum(x, [1, 3]),
        )

    check(sums, values(tf.float32, *shape, low=0), slack=5)


HARD_MATRICES = {
    "zeros": np.zeros((4, 4)),
    "identity": np.eye(4),
    "of rank 1": np.outer([1, 2, 3, 4], [1, -1, 0, 2]),
    "cyclic": np.roll(np.eye(4), 1, 0),
    "defective": np.eye(4, k=1) + np.eye(4),
    "opposite values": np.diag([2, -2, 1, -1])[::-1, ::-1] + np.eye(4)[::-1],
    "huge": values("float64", 4, 4) * 1e200,
    "tiny": values("float64", 4, 4) * 1e-200,
    "large": values("float64", 60, 60),
}


@pytest.mark.parametrize("name", HARD_MATRICES)
def test_decompositions_give_back_their_matrix(name):
    x = np.float64(HARD_MATRICES[name])
    symmetric, linalg = x + x.T, tf.linalg
    traced = Traced(
        lambda a, b: (linalg.qr(a), linalg.svd(a), linalg.eig(a), linalg.eigh(b)), [x, x]
    )
    q, r, s, u, v, sizes, vectors, real_sizes, real_vectors = traced.model()(x, symmetric)
    for got, wanted in [
        (q @ r, x),
        (u * s @ v.T, x),
        (vectors * sizes, x @ vectors),
        (real_vectors * real_sizes @ real_vectors.T, symmetric),
    ]:
        np.testing.assert_allclose(got, wanted, 0, 1e-11 * abs(x).max())
    for basis in (q, u, v, real_vectors):
        np.testing.assert_allclose(basis.T @ basis, np.eye(len(x)), 0, 1e-12)
    np.testing.assert_allclose(np.linalg.norm(vectors, axis=0), 1)


@pytest.mark.parametrize("seed", range(TRIALS))
def test_xlas_slices_clamp_their_starts(seed):
    draw = Draw(seed)
    x = draw.tensor(NUMBERS, draw.ints(draw.int(1, 4), 1, 5))
    block = draw.tensor(x.dtype, [draw.pick(size, draw.int(1, size)) for size in x.shape])
    starts = np.int32(draw.ints(x.ndim, -1, 5))
    traced = Traced(
        lambda a, b, c: (xla.dynamic_slice(a, c, block.shape), xla.dynamic_update_slice(a, b, c)),
        [x, block, starts],
    )
    firsts = np.clip(starts, 0, np.subtract(x.shape, block.shape))
    place, updated = tuple(map(slice, firsts, firsts + block.shape)), x.copy()
    updated[place] = block
    assert_same_results(traced.model()(x, block, starts), [x[place], updated], slack=0)


@pytest.mark.parametrize("dtype", ["float16", "bfloat16"])
def test_every_half_and_every_tie_between_two_converts_exactly(dtype):
    halves = np.arange(1 << 16, dtype=np.uint16).view(tf.as_dtype(dtype).as_numpy_dtype)
    with np.errstate(invalid="ignore", over="ignore"):
        floats = np.float32(halves)
        ties = floats[1:] / 2 + floats[:-1] / 2
        near = np.concatenate([floats, ties, np.nextafter(ties, 0), np.nextafter(ties, np.inf)])
        near = near[~(abs(near) < 1e-37)]  # Denormals count as zero.
        expected = [floats, near.astype(halves.dtype)]
    traced = Traced(lambda a, b: (tf.cast(a, tf.float32), tf.cast(b, dtype)), [halves, near])
    for got, wanted in zip(traced.model()(halves, near), expected, strict=True):
        np.testing.assert_array_equal(np.float32(got), np.float32(wanted))


@pytest.mark.parametrize("op", ["Elu", "Exp", "Log", "Softplus"])
def test_our_own_exponentials_and_logarithms_are_good_to_the_last_places(op):
    sizes = np.geomspace(1e-30, 1e38 if op == "Log" else 85, 200_000, dtype=np.float32)
    x = sizes if op == "Log" else np.concatenate([sizes, -sizes])
    exact = {
        "Elu": lambda x: np.where(x < 0, np.expm1(x), x),
        "Exp": np.exp,
        "Log": np.log,
        "Softplus": lambda x: np.logaddexp(x, 0),
    }[op](np.float64(x))
    np.testing.assert_allclose(Traced(by_position(op), [x]).model()(x)[0], exact, 5e-7)


@pytest.mark.parametrize(
    "op", ["conv", "depthwise", "transposed", "volume", "pool", "depth_to_space"]
)
def test_channels_may_come_first(op):
    """TensorFlow runs few of these on a CPU, so channels last are the reference."""

    def layer(x, layout):
        volume_layout = layout[:-2] + "DHW" if layout == "NCHW" else "NDHWC"
        size = lambda *hw: [2, 5, *hw] if layout == "NCHW" else [2, *hw, 5]  # noqa: E731
        return {
            "conv": lambda: tf.nn.conv2d(x, values("float32", 3, 2, 4, 5), (2, 1), "SAME", layout),
            "depthwise": lambda: v1.nn.depthwise_conv2d(
                x, values("float32", 3, 2, 4, 2), [1] * 4, "SAME", data_format=layout
            ),
            "transposed": lambda: tf.nn.conv2d_transpose(
                x, values("float32", 3, 2, 5, 4), size(10, 18), (2, 3), "SAME", layout
            ),
            "volume": lambda: tf.nn.conv3d(
                x, values("float32", 2, 3, 2, 4, 5), [1] * 5, "VALID", volume_layout
            ),
            "pool": lambda: tf.nn.avg_pool2d(x, (2, 3), (1, 2), "SAME", layout),
            "depth_to_space": lambda: (
                tf.nn.space_to_depth(tf.nn.depth_to_space(x, 2, layout), 2, layout) * 2
            ),
        }[op]()

    last = values("float32", 2, *[3] * (op == "volume"), 5, 6, 4)
    first = np.moveaxis(last, -1, 1)
    (expected,) = Traced(lambda x: layer(x, "NHWC"), [last]).in_tensorflow(last)
    results = Traced(lambda x: layer(x, "NCHW"), [first]).model()(first)
    assert_same_results(results, [np.moveaxis(expected, -1, 1)])


def test_every_op_that_computes_has_a_case():
    """control_flow_test.py has the structural ones, and c_api_test.py has Dequantize."""
    elsewhere = (
        "Int8",
        "Xla",
        "TensorList",
        "TensorArray",
        "Assign",
        "Var",
        "State",
        "Placeholder",
    )
    structural = """Assert Case Const DeepCopy Dequantize EmptyTensorList EnsureShape Enter Exit
        GuaranteeConst Identity IdentityN If IsVariableInitialized LoopCond Merge NextIteration NoOp
        PartitionedCall PreventGradient ReadVariableOp Snapshot StopGradient Switch While"""
    computing = {op for op in engine.op_names() if not op.startswith(elsewhere)}
    assert computing - set(structural.split()) == CASES.keys()
