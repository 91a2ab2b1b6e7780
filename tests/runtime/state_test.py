"""Outputs that are fed back to inputs."""

import pickle
import threading

import numpy as np
import pytest
import tensorflow as tf
from hypothesis import given
from hypothesis import strategies as st
from tensorflow.compiler.tf2xla.python import xla

import graphpress
from graphpress import InputError, runtime
from graphpress.graph import engine
from support import inputs, save, v1


def written(build):
    with tf.Graph().as_default() as graph:
        build()
    save(graph.as_graph_def(), "model.pb")
    return graph.as_graph_def()


def running_sum():
    x, total = (v1.placeholder(tf.float32, [None, 2], name) for name in ("x", "total"))
    tf.identity(10 * tf.add(x, total, name="new_total"), "y")


@pytest.fixture
def summing():
    written(running_sum)
    return runtime.load("model.pb", outputs="y,new_total", state={"total": "new_total"})


def test_state_starts_as_zeros_goes_on_and_can_be_set(summing):
    ones = np.ones((3, 2), np.float32)
    assert summing.outputs == ("y",) and summing.state == {}
    assert [summing(ones)[2, 1], summing(x=ones)[2, 1], summing({"x": ones})[2, 1]] == [10, 20, 30]
    summing.state["total"][:] = 99
    assert summing(ones, total=5 * ones)[0, 0] == 60 and summing(ones)[0, 0] == 70
    np.testing.assert_array_equal(summing.state["total"], 7 * ones)
    summing.reset_state()
    assert summing(ones[:1]).tolist() == [[10, 10]]


def test_a_failed_call_keeps_the_state(summing):
    summing(np.ones((3, 2)))
    with pytest.raises(InputError):
        summing(np.ones((2, 2)))
    assert summing(np.ones((3, 2)))[0, 0] == 20


def test_each_caller_can_have_its_own(summing):
    summing([[5, 5]])
    results = {}

    def count(step):
        own = summing.with_own_state()
        results[step] = [own([[step, 0]])[0, 0] for _ in range(50)][-1]

    threads = [threading.Thread(target=count, args=(step,)) for step in range(4)]
    for action in (threading.Thread.start, threading.Thread.join):
        list(map(action, threads))
    assert results == {step: 500 * step for step in range(4)}
    assert pickle.loads(pickle.dumps(summing))([[1, 1]])[0, 0] == 10
    assert summing([[1, 1]])[0, 0] == 60


def test_a_cache_that_grows_starts_empty():
    def appending():
        x, seen = (v1.placeholder(tf.int32, [None, None], name) for name in ("x", "seen"))
        tf.reduce_sum(tf.concat([seen, x], 1, name="all"), 1, name="sum")

    written(appending)
    model = runtime.load("model.pb", outputs="sum,all", state={"seen": "all"})
    assert [model([[n], [1]]).tolist() for n in (3, 4)] == [[3, 1], [7, 2]]


def test_a_recurrent_model_streams():
    keras = tf.keras
    x, first = keras.Input((None, 8), name="x"), keras.Input((64,), name="memory")
    y, last = keras.layers.GRU(64, return_sequences=True, return_state=True)(x, initial_state=first)
    model = keras.Model({"x": x, "memory": first}, {"y": y, "new_memory": last})
    feeds = {"x": inputs(10, 12, 8), "memory": np.zeros((10, 64), np.float32)}
    (small := graphpress.load(model).quantize(feeds)).save("small")
    stream = runtime.load("small", state={"memory": "new_memory"})
    pieces = [stream(piece) for piece in np.split(feeds["x"], [1, 5], 1)]
    np.testing.assert_allclose(np.concatenate(pieces, 1), small(feeds)["y"], atol=1e-6)


def test_signatures_share_it():
    def step(factor):
        function = tf.function(lambda x, total: {"y": x + total, "next": factor * x + total})
        return function.get_concrete_function(tf.TensorSpec([1]), tf.TensorSpec([1]))

    tf.saved_model.save(tf.Module(), "two", {"serving_default": step(1), "tenfold": step(10)})
    graphpress.load("two").save("small")
    once = runtime.load("small", state={"total": "next"})
    tenfold = once.function("tenfold")
    assert [model([1])[0] for model in (once, tenfold, once)] == [1, 2, 12]


@pytest.mark.parametrize(
    ("state", "cause"),
    [
        ({"totl": "new_total"}, "'totl': use 'total'"),
        ({"total": "z"}, "'z'"),
        (["total"], "not a dict"),
    ],
)
def test_a_wrong_name_is_refused(state, cause):
    written(running_sum)
    with pytest.raises(InputError, match=cause):
        runtime.load("model.pb", outputs="y,new_total", state=state)


def test_a_model_that_is_no_decoder_writes_no_text(summing):
    with pytest.raises(InputError, match="not one step of a decoder"):
        summing.generate([1])


def test_an_update_stays_in_its_memory():
    def ring():
        x, cache = v1.placeholder(tf.float32, [1], "x"), v1.placeholder(tf.float32, [9000], "cache")
        at = v1.placeholder(tf.int32, [1], "at")
        first = xla.dynamic_update_slice(cache, x, at)
        size = tf.cast(tf.size(tf.slice(first[:9], at, [-1])), tf.float32)  # It parts the blocks.
        xla.dynamic_update_slice(first, x * size, at + 1, name="new")

    model = engine.Model(written(ring), ["x", "cache", "at"], ["new"])
    model.feed_back(0, 1)
    places = set()
    for at in range(3):
        model.set_input(0, np.float32([at + 1])), model.set_input(2, np.int32([at]))
        model.run()
        engine.call("get_output", model._handle, 0, engine.byref(tensor := engine.Tensor()))
        places.add(tensor.data)
    assert len(places) == 1 and model.output(0)[:5].tolist() == [1, 2, 3, 21, 0]


STEPS = st.tuples(st.sampled_from(["write", "write", "read", "part", "branch"]), st.integers(0, 9))


@given(st.lists(STEPS, min_size=1, max_size=7), st.lists(st.integers(0, 9), min_size=3, max_size=3))
def test_no_reader_sees_a_later_write(steps, picks):
    """Two states are written, read and passed on in any order."""

    def program(x, at, first, second, write, part, branch, total):
        versions, reads = [first, second], [x]
        for kind, pick in steps:
            version = versions[pick % len(versions)]
            if kind == "write":
                versions.append(write(version, reads[-1] + 1, at + pick % 3))
            elif kind == "branch":
                versions.append(branch(at[0] > 0, version, versions[-1]))
            else:
                reads.append(total(version if kind == "read" else part(version, at)) + reads[-1])
        return [reads[-1] * 1, *(versions[pick % len(versions)] for pick in picks)]

    def build():
        kinds = {
            "x": (tf.float32, 1),
            "at": (tf.int32, 1),
            "a": (tf.float32, 5),
            "b": (tf.float32, 5),
        }
        results = program(
            *(v1.placeholder(dtype, [size], name) for name, (dtype, size) in kinds.items()),
            xla.dynamic_update_slice,
            lambda version, at: tf.slice(version, at, [-1]),
            lambda flag, a, b: tf.cond(flag, lambda: a, lambda: b),
            tf.reduce_sum,
        )
        for name, result in zip(("y", "plain", "new_a", "new_b"), results, strict=True):
            tf.identity(result, name)

    def write(version, value, at):
        return np.where(np.arange(5) == at, value, version)

    written(build)
    names = {"inputs": "x,at,a,b", "outputs": "y,plain,new_a,new_b"}
    model = runtime.load("model.pb", **names, state={"a": "new_a", "b": "new_b"})
    state = np.zeros((2, 5))
    for x, at in np.array([[[1], [0]], [[2], [2]], [[3], [1]]]):
        y, plain, *state = program(x, at, *state, write, lambda v, at: v[at[0] :], np.where, np.sum)
        results = model(x, at) | model.state
        for key, wanted in zip(("y", "plain", "a", "b"), (y, plain, *state), strict=True):
            np.testing.assert_allclose(results[key], wanted, 1e-6)
