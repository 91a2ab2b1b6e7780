"""Every function of keras.ops, in each type that TensorFlow runs it in."""

import inspect

import numpy as np
import pytest
from keras import ops

from engine_checks import Traced, assert_same_results, values
from graphpress.graph import engine

TYPES = ["float32", "float16", "bfloat16", "float64", "complex64"]
TYPES += ["int32", "int64", "int8", "uint8", "bool"]
IDS = np.int32([2, 0, 3, 0])
WARP = np.float32([[0.9, 0.21, 0.33, -0.17, 1.1, 0.43, 0.01, 0.02]])
CORNERS = np.float32([[[0, 0], [0, 3], [7, 0], [7, 3]]])
# Where a function's parameter has one of these names. Any other gets a tensor.
ARGUMENTS = {
    **{"k": 2, "kth": 1, "n": 2, "q": 0.3, "shift": 1, "repeats": 2, "num_classes": 3},
    **{"axis": 0, "axes": [0], "axis1": 0, "axis2": 1, "source": 0, "destination": 1},
    **{"x_min": 0, "x_max": 2, "threshold": 1, "default_value": 2, "fill_value": 2, "max_val": 3},
    **{"indices_or_sections": 2, "newshape": (2, -1), "pad_width": ((1, 2), (0, 1))},
    **{"segment_ids": IDS, "bins": np.float32([-1, 0.5, 2]), "beta": 2.0, "key": 1},
    **{"dtype": "int16", "sequence_length": 2, "sequence_stride": 1},
}


def image(x):
    return ops.reshape(ops.tile(x, (2, 3)), (1, 4, 8, 3))


def kernel(x, *shape):
    return ops.cast(values("float32", *shape), x.dtype)


CALLS = {
    "adaptive_average_pool": lambda x, y: ops.adaptive_average_pool(image(x), (3, 3)),
    "adaptive_max_pool": lambda x, y: ops.adaptive_max_pool(image(x), (3, 3)),
    "arange": lambda x, y: ops.arange(0, ops.abs(x[0, 0]) + 2, dtype=x.dtype),
    "associative_scan": lambda x, y: ops.associative_scan(ops.add, x),
    "average_pool": lambda x, y: ops.average_pool(image(x), 3, 2, "same"),
    "batch_normalization": lambda x, y: ops.batch_normalization(x, y[0], ops.abs(y[1]), -1),
    "bincount": lambda x, y: ops.bincount(ops.abs(x)),
    "broadcast_to": lambda x, y: ops.broadcast_to(x, (2, 4, 4)),
    "cond": lambda x, y: ops.cond(x[0, 0] > y[0, 0], lambda: x, lambda: y),
    "conv": lambda x, y: ops.conv(image(x), kernel(x, 3, 3, 3, 5), dilation_rate=2, padding="same"),
    "conv_transpose": lambda x, y: ops.conv_transpose(image(x), kernel(x, 3, 3, 5, 3), 2),
    "cross": lambda x, y: ops.cross(x[:, :3], y[:, :3]),
    "correlate": lambda x, y: ops.correlate(x[0], y[0, :2]),
    "depth_to_space": lambda x, y: ops.depth_to_space(x[None, None], 2),
    "depthwise_conv": lambda x, y: ops.depthwise_conv(
        image(x), kernel(x, 2, 2, 3, 2), dilation_rate=2
    ),
    "dot_product_attention": lambda x, y: ops.dot_product_attention(
        image(x), image(y), image(x), is_causal=True
    ),
    "dsplit": lambda x, y: ops.dsplit(x[None], 2),
    "einsum": lambda x, y: ops.einsum("ij,kj->ik", x, y),
    "eye": lambda x, y: ops.eye(ops.shape(x)[0], k=1, dtype=x.dtype),
    "fold": lambda x, y: ops.fold(x[None], (3, 3), 2),
    "fori_loop": lambda x, y: ops.fori_loop(0, 3, lambda i, total: total + y, x),
    "cholesky": lambda x, y: ops.cholesky(ops.matmul(x, ops.transpose(x)) + ops.diag(y[0])),
    **{
        name: lambda x, y, name=name: getattr(ops, name)((x, y))
        for name in ("fft", "fft2", "ifft2", "irfft")
    },
    **{
        name: lambda x, y, name=name: getattr(ops, name)(ops.shape(x)[0] + 3)
        for name in ("bartlett", "blackman", "hamming", "hanning", "ones", "zeros")
    },
    "full": lambda x, y: ops.full((2, 3), x[0, 0]),
    "istft": lambda x, y: ops.istft((x, y), 6, 3, 6),
    "kaiser": lambda x, y: ops.kaiser(5, x[0, 0]),
    "multi_hot": lambda x, y: ops.multi_hot(ops.abs(x), 4),
    "segment_sum": lambda x, y: ops.segment_sum(x, IDS, 5),
    "stft": lambda x, y: ops.stft(ops.reshape(x, (-1,)), 6, 3, 10),
    "view_as_complex": lambda x, y: ops.view_as_complex(x[:, :2]),
    "in_top_k": lambda x, y: ops.in_top_k(IDS, x, 2),
    "linspace": lambda x, y: ops.linspace(x[0], y[0], 5),
    "map": lambda x, y: ops.map(lambda row: row + y[0], x),
    "max_pool": lambda x, y: ops.max_pool(image(x), 3, 2, "same"),
    "meshgrid": lambda x, y: ops.meshgrid(x[0], y[0]),
    "rearrange": lambda x, y: ops.rearrange(x, "a b -> b a"),
    "scan": lambda x, y: ops.scan(lambda total, row: (total + row, total), y[0], x),
    "scatter": lambda x, y: ops.scatter(IDS[:, None], x, (5, 4)),
    "scatter_update": lambda x, y: ops.scatter_update(x, IDS[:3, None], y[:3]),
    "searchsorted": lambda x, y: ops.searchsorted(ops.sort(x[0]), y[0]),
    "select": lambda x, y: ops.select([x > y, x < y], [x, y]),
    "separable_conv": lambda x, y: ops.separable_conv(
        image(x), kernel(x, 2, 2, 3, 1), kernel(x, 1, 1, 3, 2)
    ),
    "slice": lambda x, y: ops.slice(x, (ops.cast(y[0, 0] > 0, "int32"), 1), (2, 2)),
    "slice_update": lambda x, y: ops.slice_update(
        x, (ops.cast(y[0, 0] > 0, "int32"), 1), y[:2, :2]
    ),
    "space_to_depth": lambda x, y: ops.space_to_depth(image(x), 2),
    "sparse_categorical_crossentropy": lambda x, y: ops.sparse_categorical_crossentropy(
        IDS, x, True
    ),
    "categorical_crossentropy": lambda x, y: ops.categorical_crossentropy(ops.abs(x), y, True),
    "switch": lambda x, y: ops.switch(ops.cast(x[0, 0], "int32"), [lambda a: a, ops.flip], y),
    "take": lambda x, y: ops.take(x, IDS, 1),
    "take_along_axis": lambda x, y: ops.take_along_axis(x, IDS[:, None], 1),
    "tri": lambda x, y: ops.tri(ops.shape(x)[0], dtype=x.dtype),
    "unfold": lambda x, y: ops.unfold(image(x), 2),
    "unravel_index": lambda x, y: ops.unravel_index(ops.abs(x[0]), (2, 2)),
    "vander": lambda x, y: ops.vander(x[0]),
    "vectorized_map": lambda x, y: ops.vectorized_map(lambda row: row + y[0], x),
    "where": lambda x, y: (ops.where(x > y, x, y), ops.where(x)),
    "while_loop": lambda x, y: ops.while_loop(
        lambda i, a: i < 3, lambda i, a: (i + 1, a + y), (0, x)
    ),
    **{
        name: lambda x, y, name=name: getattr(ops, name)([x, y])
        for name in ("column_stack", "concatenate", "dstack", "hstack", "stack", "vstack")
    },
    **{
        f"resize_{method}": lambda x, y, method=method: ops.image.resize(image(x), (6, 5), method)
        for method in ("bilinear", "nearest", "bicubic", "lanczos3")
    },
    "resize": lambda x, y: ops.image.resize(image(x), (2, 5), antialias=True),
    "crop_images": lambda x, y: ops.image.crop_images(image(x), 1, 1, 1, 1),
    "extract_patches": lambda x, y: ops.image.extract_patches(image(x), 2),
    "gaussian_blur": lambda x, y: ops.image.gaussian_blur(image(x)),
    "pad_images": lambda x, y: ops.image.pad_images(image(x), 1, 1, 1, 1),
    **{
        name: lambda x, y, name=name: getattr(ops.image, name)(ops.abs(image(x)) / 3)
        for name in ("hsv_to_rgb", "rgb_to_grayscale", "rgb_to_hsv")
    },
    # TensorFlow rounds each sum of halves, so these are whole numbers.
    "sobel_edges": lambda x, y: ops.image.sobel_edges(ops.round(image(x))),
    "affine_transform": lambda x, y: ops.image.affine_transform(image(x), WARP, "bilinear", "wrap"),
    "extract_patches_3d": lambda x, y: ops.image.extract_patches_3d(
        ops.reshape(image(x), (1, 4, 4, 2, 3)), 2
    ),
    "map_coordinates": lambda x, y: ops.image.map_coordinates(x, y[:2], 1, "mirror"),
    "perspective_transform": lambda x, y: ops.image.perspective_transform(
        image(x), CORNERS, CORNERS * 0.83 + 0.31
    ),
    "reconstruct_patches": lambda x, y: ops.image.reconstruct_patches(
        ops.image.extract_patches(image(x), 2), 2, (4, 8)
    ),
    "scale_and_translate": lambda x, y: ops.image.scale_and_translate(
        x, (5, 6), WARP[0, :2] + 1, WARP[0, 2:4], (0, 1), "cubic"
    ),
    "ssim": lambda x, y: ops.image.ssim(image(x), image(y), 3, filter_size=3),
    "ctc_decode": lambda x, y: ops.ctc_decode(image(x)[0], IDS + 5),
    "ctc_decode_beams": lambda x, y: ops.ctc_decode(image(x)[0], IDS + 5, "beam_search", 9, 2),
    "ctc_loss": lambda x, y: ops.ctc_loss(
        np.int32([[1, 2, 2]] * 4), image(x)[0], IDS // 2 + 2, IDS + 5
    ),
    "custom_gradient": lambda x, y: ops.custom_gradient(lambda a: (a + a, lambda *_: a))(x),
    "empty": lambda x, y: ops.shape(ops.empty((2, 3), x.dtype)) + ops.shape(x),
    "histogram": lambda x, y: ops.histogram(x[0], 5),
    "jvp": lambda x, y: ops.jvp(lambda a: a * a, (x,), (y,)),
    # The signs of these vectors are arbitrary, so each call gives what does not depend on them.
    "eig": lambda x, y: [ops.sort(ops.abs(each)) for each in ops.eig(ops.triu(x))],
    "eigh": lambda x, y: [ops.abs(each) for each in ops.eigh(x)],
    "svd": lambda x, y: [ops.abs(each) for each in ops.svd(x)],
}
# They build no graph of their inputs, or only serve training.
NOT_TRIED = {"convert_to_numpy", "dtype", "elastic_transform", "grad", "vectorize"}
# They compute doubles as floats.
THROUGH_FLOATS = ("ctc_", "perspective_transform", "resize")
FUNCTIONS = {
    name: each
    for module in (ops, ops.image, ops.linalg, ops.nn, ops.numpy)
    for name, each in vars(module).items()
    if inspect.isfunction(each)
}


def call_of(name):
    if name in CALLS:
        return CALLS[name]
    parameters = inspect.signature(FUNCTIONS[name]).parameters.values()
    needed = [p.name for p in parameters if p.default is p.empty and p.kind != p.VAR_KEYWORD]

    def call(*tensors):
        unused = iter(tensors)
        return FUNCTIONS[name](*(ARGUMENTS[n] if n in ARGUMENTS else next(unused) for n in needed))

    return call


def in_tensorflow(name, arrays):
    """Keras or TensorFlow refuses many types, each in its own way."""
    try:
        # These two test a tensor with Python's `if`, which only TensorFlow 1's graphs allow.
        traced = Traced(call_of(name), arrays, flow=1 if name in ("bartlett", "isin") else 2)
        return traced, traced.in_tensorflow(*arrays)
    except Exception:
        return None, None


@pytest.mark.parametrize("name", sorted((FUNCTIONS | CALLS).keys() - NOT_TRIED))
def test_it_gives_tensorflows_result(name):
    tried = 0
    for dtype in TYPES:
        arrays = values(dtype, 4, 4), values(dtype, 4, 4, seed=1, low=1)
        traced, expected = in_tensorflow(name, arrays)
        if not traced:
            continue
        tried += 1
        try:
            slack = 1e6 if name.startswith(THROUGH_FLOATS) and dtype == "float64" else 5
            assert_same_results(traced.model()(*arrays), expected, slack)
        except (AssertionError, engine.Failure) as error:
            error.add_note(f"on {dtype}")
            raise
    assert tried
