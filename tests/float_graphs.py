"""Graphs of one input that between them use every kind of float layer of the engine."""

import numpy as np
import tensorflow as tf

from networks import small_network, v1

ONES = [1, 1, 1, 1]
BORDER = [[0, 0], [1, 2], [2, 0], [0, 0]]


def convolutions(x, w):
    wide = w.conv(x, 70)
    return (
        w.conv(wide, 131, 1),
        w.conv(wide, 33, 3, 2, "VALID"),
        w.conv(wide, 5, 2, dilations=3),
        w.conv(x, 17, 1, 2),
        w.conv(x, 16, 5, 1, BORDER),
        w.conv(tf.pad(x, BORDER), 9, 3, 2),
        w.conv(tf.pad(x, [[0, 0], [1, 1], [0, 0], [1, 0]]), 4),
        tf.nn.conv2d(wide, w(3, 3, 10, 21), 1, "SAME"),
        w.conv(long := tf.tile(x, [1, 1, 11, 1]), 70, 5),
        w.conv(long, 6, 3, 2, BORDER),
        w.conv(long, 20, 3, dilations=(2, 1)),
        w.conv(long[:, :1], 2, 3),
    )


def windows(x, w):
    x = w.conv(x, 21, 1)
    return (
        tf.nn.depthwise_conv2d(x, w(3, 3, 21, 1), ONES, "SAME"),
        tf.nn.depthwise_conv2d(tf.pad(x, BORDER), w(3, 3, 21, 1), [1, 2, 2, 1], "VALID"),
        tf.nn.depthwise_conv2d(
            tf.pad(x, [[0, 0], [4, 4], [4, 4], [0, 0]]), w(2, 3, 21, 3), ONES, "SAME"
        ),
        tf.nn.max_pool2d(x - 9, 3, 2, "SAME"),
        tf.nn.max_pool2d(tf.pad(x - 9, BORDER), 2, 2, "VALID"),
        tf.nn.avg_pool2d(x, (3, 4), 1, "SAME"),
    )


def fusions(x, w):
    """Each has a tensor that a careless fusion would change under another reader."""
    a, b, c, d = (w.conv(x, 20) for _ in range(4))
    alias, late = tf.identity(b), w.conv(x, 20, 1)
    return (
        tf.nn.relu(a * w(20)) + a,
        tf.nn.relu6(alias + w(20)) * b,
        c,
        tf.nn.relu(c),
        (tf.nn.relu(d + late) + 1) * w(20) - w(1, 1, 20),
        tf.nn.relu(w.batch_norm(w.batch_norm(w.conv(x, 7) - 2) + w.conv(x, 7))),
        (twice := w.conv(x, 3)) + twice,
        tf.nn.relu(w.batch_norm(x * 3) + x),
        w.conv(x, 3) + w(12, 1, 1) + w(1, 12, 12, 3),
        3 - w.conv(x, 1) * w(5),
    )


def products(x, w):
    rows = tf.reshape(x, [-1, 36])
    return (
        tf.matmul(rows, w(36, 100)),
        tf.matmul(rows, w(7, 36), transpose_b=True),
        tf.matmul(rows, rows, transpose_a=True),
        tf.matmul(x, w(3, 9)),
        tf.matmul(x, x, adjoint_b=True),
        tf.matmul(tf.reshape(x, [1, -1])[:, :400], w(400, 70)),
    )


def arithmetic(x, w):
    size, row = tf.abs(x) + 0.1, x[:, :1]
    unary = (tf.sigmoid, tf.tanh, tf.math.erf, tf.negative, tf.nn.elu, tf.exp, tf.floor, tf.square)
    binary = (tf.maximum, tf.minimum, tf.math.squared_difference, tf.subtract, tf.multiply)
    tests = (tf.equal, tf.not_equal, tf.less, tf.less_equal, tf.greater, tf.greater_equal)
    return (
        *(op(x * 3) for op in unary),
        *(op(size) for op in (tf.math.log, tf.math.rsqrt, tf.sqrt)),
        *(op(x, row) for op in binary),
        *(tf.cast(op(x, row), tf.float32) for op in tests),
        tf.math.erfc(x),
        tf.nn.leaky_relu(x, 0.3),
        x / size,
        size**x,
        x // 0.25,
        tf.nn.softmax(x),
    )


def integers(x, w):
    whole = tf.cast(x * 20, tf.int32)
    results = (
        whole // -7 + whole % 5 - whole * 3,
        tf.maximum(-tf.cast(whole, tf.int64), 3),
        tf.cast(tf.abs(x) * 100, tf.uint8),
        tf.cast(whole, tf.bool),
        whole < 4,
        tf.reduce_mean(whole, [0, 2]),
        tf.reduce_max(whole, 1),
        tf.argmax(x, 1),
        tf.gather(w(4, 5, 2), whole % 5, axis=1),
    )
    return tuple(tf.cast(result, tf.float32) for result in results)


def shapes(x, w):
    sizes = tf.shape(x)
    batch, height, width, _ = tf.unstack(sizes)
    return (
        tf.reshape(x, [batch, tf.reduce_prod(sizes[1:])]),
        tf.reshape(x, tf.concat([sizes[:1], [height * width // 4, -1]], 0)),
        tf.fill([batch, tf.raw_ops.Rank(input=x)], tf.cast(tf.size(x), tf.float32)),
        tf.cast(tf.range(batch * 9, 0, -2), tf.float32),
        tf.broadcast_to(x[0, :, :1], tf.cast(tf.shape(x, tf.int64), tf.int32)),
        v1.image.resize_bilinear(x, sizes[1:3] * batch + 1, align_corners=True),
        tf.image.resize(x, [5, 19]),
        tf.image.resize(x, [17, 7], "nearest"),
    )


def moves(x, w):
    return (
        x[:, ::-2, 3, None, ..., 1:],
        tf.slice(x, [0, 2, 1, 0], [-1, 3, -1, 2]),
        *tf.split(x, 2, 1),
        *tf.split(x, [1, -1, 4], 2),
        tf.stack(tf.unstack(x, axis=3)[::-1], 1),
        tf.concat([x, x[..., :0], w.conv(x, 2)], -1),
        tf.reverse(x, [1, -1]),
        tf.pad(x, BORDER, "REFLECT"),
        tf.pad(x, BORDER, "SYMMETRIC"),
        tf.pad(x, [[1, 0], [0, 0], [0, 2], [3, 0]]),
        tf.tile(tf.transpose(x, [0, 3, 1, 2]), [1, 2, 1, 3]),
        tf.nn.depth_to_space(w.conv(x, 8), 2),
        tf.squeeze(tf.expand_dims(x[:, :1], -1), [1]),
        tf.stop_gradient(tf.identity_n([x, -x])[1]),
        x,
        x,
        tf.constant(np.float32([[2, 2, 2]])),
    )


def reductions(x, w):
    x = w.conv(x, 37, 1)
    return (
        *(tf.reduce_mean(x, axes) for axes in ([1, 2], [-1], [0, 2], [1, 3], [])),
        tf.reduce_sum(x + 1),
        tf.reduce_max(x, [0, 3], keepdims=True),
        tf.reduce_min(x, 2),
        tf.reduce_prod(x, 1),
    )


def indexing(x, w):
    rows = tf.reshape(x, [-1, 6])[:5]
    ids = tf.cast(rows > 0, tf.int32) + np.int32([0, 1, 2, 0, 1, 2])
    results = (
        tf.gather(rows, ids, batch_dims=1),
        tf.gather_nd(rows, ids[:, :2]),
        tf.tensor_scatter_nd_add(rows, ids[:2, :1], rows[:2]),
        tf.math.unsorted_segment_max(rows, ids[:, 1] - 2, 1),
        tf.math.bincount(ids),
        tf.searchsorted(tf.sort(rows), rows),
        tf.one_hot(ids, 3, axis=1),
        tf.unique_with_counts(ids[0])[2],
        tf.reverse_sequence(rows, ids[:, 2], 1),
        tf.math.cumsum(rows, 1, exclusive=True),
        tf.where(ids[:, :1] > 0, rows, 0.0),
        tf.pad(tf.roll(rows, 2, 1), [[1, 0], [0, 2]], constant_values=3),
        tf.batch_to_space(tf.space_to_batch(x, [2, 5], [[0, 0], [1, 2]]), [5, 2], [[1, 0], [0, 1]]),
        tf.linalg.set_diag(tf.linalg.band_part(rows, 1, 2), tf.linalg.diag_part(rows, k=1)),
    )
    return tuple(tf.cast(result, tf.float32) for result in results)


def volumes_and_resampling(x, w):
    volume, strides = tf.reshape(x, [-1, 4, 6, 6, 3]), [1, 2, 1, 2, 1]
    smaller = tf.nn.conv3d(volume, filter_ := w(2, 3, 2, 3, 4), strides, "SAME")
    return (
        tf.nn.conv3d_transpose(smaller, filter_, tf.shape(volume), strides, "SAME"),
        tf.nn.avg_pool3d(volume, 2, 2, "SAME"),
        tf.nn.conv2d_transpose(x, w(3, 3, 2, 3), [tf.shape(x)[0], 24, 24, 2], 2),
        tf.nn.local_response_normalization(x, 1),
        *(tf.image.resize(x, [5, 19], method) for method in ("area", "bicubic", "lanczos3")),
    )


def algebra(x, w):
    rows = tf.reshape(x, [-1, 4])[:4]
    square, doubles = tf.tanh(rows) + 5 * tf.eye(4), tf.cast(x, tf.float64)
    spectrum = tf.signal.rfft(x[0, :, :, 0], [14])
    results = (
        tf.linalg.solve(square, rows),
        tf.linalg.det(square),
        tf.linalg.lu(square)[0],
        tf.linalg.cholesky(square),
        tf.einsum("...ab,cb->c...a", x, w(2, 3)),
        tf.signal.irfft(spectrum * spectrum),
        tf.abs(tf.signal.fft2d(spectrum)),
        tf.nn.max_pool2d(tf.nn.conv2d(doubles, np.float64(w(2, 2, 3, 2)), 2, "SAME"), 2, 1, "SAME"),
        tf.abs(tf.cast(x, tf.float16)),
    )
    return tuple(tf.cast(result, tf.float32) for result in results)


def decompositions_and_decoders(x, w):
    rows = tf.reshape(x, [-1, 4])[:5]
    square, scores = rows[:4] + tf.linalg.diag([9.0, 20, 40, 80]), x[0]
    spectrum = tf.signal.fft(tf.cast(rows, tf.complex128))
    lengths = tf.fill(tf.shape(scores)[1:2], 6)
    results = (
        tf.linalg.qr(rows)[0],
        tf.abs(tf.linalg.svd(tf.transpose(rows))[1]),
        tf.abs(tf.linalg.eigh(square)[1]),
        tf.sort(tf.abs(tf.linalg.eig(square)[0])),
        tf.abs(tf.reduce_sum(tf.exp(spectrum / 9) * tf.math.conj(spectrum), 0)),
        tf.math.igamma(tf.abs(rows) + 1, rows * rows),
        tf.image.hsv_to_rgb(tf.image.rgb_to_hsv(tf.sigmoid(x))),
        tf.raw_ops.ImageProjectiveTransformV3(
            images=x,
            transforms=[[0.9, 0.2, -3, 0.1, 1.2, 2, 0.01, 0]],
            output_shape=[7, 15],
            fill_value=1.0,
            interpolation="BILINEAR",
            fill_mode="REFLECT",
        ),
        tf.sparse.to_dense(tf.nn.ctc_greedy_decoder(scores, lengths)[0][0]),
        tf.nn.ctc_beam_search_decoder(scores, lengths, 4, 2)[1],
    )
    return tuple(tf.cast(result, tf.float32) for result in results)


GRAPHS = (
    decompositions_and_decoders,
    indexing,
    volumes_and_resampling,
    algebra,
    small_network,
    convolutions,
    windows,
    fusions,
    products,
    arithmetic,
    integers,
    shapes,
    moves,
    reductions,
)


def assert_close(actual, expected):
    """The tolerance that docs/android.md states."""
    assert (actual.dtype, actual.shape) == (expected.dtype, expected.shape)
    np.testing.assert_allclose(actual, expected, 0, 1e-4 * np.abs(expected).max(initial=0))
