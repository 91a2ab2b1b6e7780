"""A model of graphpress.runtime takes and gives what load_graph's function does."""

import collections

import numpy as np
import pytest
import tensorflow as tf

import graphpress
from graphpress import InputError, runtime
from support import DATA, build, inputs, quantize, save, small_network, v1

A, B = inputs(2, 3), np.array([1, 2, 3], np.int32)


def loaded(graph_def, **options):
    save(graph_def, "model.pb")
    return runtime.load("model.pb", **options)


def identity(dtype, shape=None):
    return loaded(build(lambda x, w: x, shape, dtype=dtype))


@pytest.fixture
def pair():
    """Its inputs and outputs are not in the order of the alphabet."""
    with tf.Graph().as_default() as graph:
        x, count = v1.placeholder(tf.float32, [None, 3], "x"), v1.placeholder(tf.int32, 3, "count")
        v1.placeholder(tf.float32, name="unused")
        tf.subtract(x, tf.cast(count, tf.float32), name="output")
        tf.reduce_max(x, name="largest")
    return loaded(graph.as_graph_def())


def assert_same(actual, expected):
    assert type(actual) is type(expected)
    if isinstance(expected, dict):
        assert list(actual) == list(expected)
        for key in expected:
            assert_same(actual[key], expected[key])
    else:
        np.testing.assert_array_equal(actual, expected, strict=True)


def test_an_8_bit_graph_gives_the_bytes_that_tensorflow_does():
    model = loaded(quantize(build(small_network), DATA)[0], threads=2)
    function = graphpress.load_graph("model.pb")
    for batch in (DATA, DATA[:1], DATA[3:6], DATA):
        assert_same(model(batch), function(batch))


def test_every_way_to_give_inputs(pair):
    expected = graphpress.load_graph("model.pb")(A, B)
    assert list(expected) == ["output", "largest"] == list(pair.outputs)
    assert pair.inputs == {"x": (np.float32, (None, 3)), "count": (np.int32, (3,))}
    for result in (
        pair(A, B),
        pair(A, count=B),
        pair(count=B, x=A),
        pair({"count": B, "x": A}),
        pair(collections.OrderedDict(count=B), x=A),
        pair([A, B]),
        pair(A.tolist(), B.tolist()),
        pair(np.float64(A), np.float32(B)),
        pair(tf.constant(A), np.uint8(B)),
    ):
        assert_same(result, expected)


@pytest.mark.parametrize(
    ("arrays", "named", "message"),
    [
        ((A,), {}, r"one array for each of \['x', 'count'\], not 1 by position"),
        ((A, B, B), {}, "not 3 by position"),
        ((A,), {"x": A}, r"\['x'\] by name"),
        ((A, B), {"other": B}, r"\['other'\] by name"),
        ((A[0], B), {}, r"'x' has shape \(None, 3\), not \(3,\)"),
        ((A, B[:2]), {}, r"'count' has shape \(3,\), not \(2,\)"),
        ((A, B + 0.5), {}, "'count' is int32, which cannot hold"),
        ((A, [1, 2, 2**31]), {}, "'count' is int32"),
        ((A, [1, 2, 2**70]), {}, "'count' is int32"),
        ((A, [1, 2, np.nan]), {}, "'count' is int32"),
        ((A.astype(str), B), {}, "'x' is float32"),
        (([[1, 2, 3], [4]], B), {}, "'x' is float32"),
        ((None, B), {}, "'x' is float32"),
    ],
)
def test_bad_inputs_are_refused_and_the_model_lives_on(pair, arrays, named, message):
    with pytest.raises(InputError, match=message):
        pair(*arrays, **named)
    assert_same(pair(A, B)["output"], A - np.float32(B))


def test_shapes_that_the_graph_cannot_take_name_the_node():
    model = loaded(build(lambda x, w: tf.reshape(x, [3], name="row"), None))
    with pytest.raises(InputError, match=r"does not run on inputs of shape \[2, 3\]: .*'row'"):
        model(A)
    assert_same(model(A[:1]), A[0])


@pytest.mark.parametrize(
    "dtype",
    [
        *("float16", "float32", "float64", "bool", "int8", "int16", "int32", "int64"),
        *("uint8", "uint16", "uint32", "uint64", "complex64", "complex128"),
    ],
)
def test_each_type_passes_through(dtype):
    values = np.array([[0, 1, -100], [3, 0, 127]]).astype(dtype)
    assert_same(identity(dtype)(values), values)


@pytest.mark.parametrize("shape", [(), (0,), (1 << 16, 4)])
def test_bfloat16_comes_and_goes_as_float32(shape):
    """The low halves hold both sides of each tie."""
    words = np.arange(1 << 16, dtype=np.uint32)[:, None] << 16 | np.uint32([0, 32767, 32768, 32769])
    floats = np.resize(np.roll(words, 70001), shape).view(np.float32)
    with np.errstate(invalid="ignore", over="ignore"):
        halves = floats.astype(tf.bfloat16.as_numpy_dtype)
        for given in (floats, halves):
            result = identity(tf.bfloat16)(given)
            assert (result.dtype, result.shape) == (np.float32, shape)
            np.testing.assert_array_equal(result, np.float32(halves))


def test_an_empty_shape_means_any_shape_only_in_old_graphs():
    graph_def = build(lambda x, w: x, [])
    with pytest.raises(InputError, match=r"has shape \(\), not \(2, 3\)"):
        loaded(graph_def)(A)
    graph_def.versions.producer = 21
    assert_same(loaded(graph_def)(A), A)


def test_any_layout_in_memory_is_read_right():
    model, values = identity(tf.float32), inputs(4, 6)
    unaligned = np.frombuffer(b"\0" + values.tobytes(), np.float32, offset=1)
    read_only = np.frombuffer(values.tobytes(), np.float32)
    broadcast = np.broadcast_to(values[0], (3, 6))
    for array in (values, values.T, values[::-1, ::2], unaligned, read_only, broadcast, values[:0]):
        assert_same(model(array), array)
    assert_same(model(values.astype(">f4")), values)
    assert_same(model(values.reshape(3, 8)), values.reshape(3, 8))
    assert_same(model(2.5), np.float32(2.5))


def test_the_caller_owns_the_results_and_keeps_the_inputs():
    model = loaded(build(lambda x, w: (tf.nn.relu(x + 1), x, tf.constant(A)), [2, 3]))
    given = A.copy()
    first, expected = model(given), [np.maximum(A + 1, 0), A, A]
    for result in model(-given).values():
        assert result.flags.owndata
        result[:] = 7
    for results in (first, model(given)):
        np.testing.assert_array_equal([*results.values()], expected)
    np.testing.assert_array_equal(given, A)


def test_named_inputs_and_outputs(pair):
    assert_same(runtime.load("model.pb", outputs="largest:0")(A), A.max())
    model = runtime.load("model.pb", inputs=["count", "unused"], outputs="output")
    assert list(model.inputs) == ["count", "unused", "x"]
    assert_same(runtime.load("model.pb", inputs="Cast", outputs="output")(A[0], A), A - A[0])
    with pytest.raises(InputError, match=r"outputs names 'largst'.*the nearest are 'largest'"):
        runtime.load("model.pb", outputs="largst")
