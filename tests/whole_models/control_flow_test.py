"""Loops, branches, calls, lists, shapes that depend on values, and state."""

import keras
import numpy as np
import pytest
import tensorflow as tf

import graphpress
from engine_checks import Traced, assert_same_results, check, values
from flow_graphs import FLOW_GRAPHS
from graphpress.graph import engine
from graphpress.graph.carried_state import carry
from graphpress.graph.index import Graph
from networks import Weights, v1
from support import build, inputs, ops, quantize, run

both_forms = pytest.mark.parametrize("flow", [1, 2])


@both_forms
@pytest.mark.parametrize("function", FLOW_GRAPHS)
def test_one_model_gives_tensorflows_results_as_shapes_and_branches_change(function, flow):
    batches = [
        values("float32", n, 3, 4, 3, seed=seed) for seed, n in enumerate([2, 2, 1, 5, 2, 3])
    ]
    traced = Traced(lambda x: function(x, Weights()), batches[:1], flow, free=True)
    model = traced.model()
    for x in batches:
        assert_same_results(model(x), traced.in_tensorflow(x), slack=5)


def test_lists_that_grow_shrink_and_share_items():
    def lists(x):
        raw, kind = tf.raw_ops, {"element_dtype": tf.float32, "element_shape": [3]}
        empty = raw.EmptyTensorList(max_num_elements=-1, **kind)
        one = raw.TensorListPushBack(input_handle=empty, tensor=x[0])
        two, other = (raw.TensorListPushBack(input_handle=one, tensor=x[i]) for i in (1, 2))
        shorter, last = raw.TensorListPopBack(input_handle=two, **kind)
        longer = raw.TensorListResize(input_handle=other, size=5)
        spread = raw.TensorListScatterIntoExistingList(
            input_handle=longer, tensor=x[:2], indices=[5, 3]
        )
        fresh = raw.TensorListScatterV2(
            tensor=x, indices=[4, 0, 2], element_shape=[3], num_elements=-1
        )
        return (
            *(
                raw.TensorListStack(input_handle=each, **kind)
                for each in (empty, one, two, other, shorter, longer, spread, fresh)
            ),
            raw.TensorListGather(input_handle=spread, indices=[5, 4, 0], **kind),
            raw.TensorListGetItem(input_handle=longer, index=4, **kind),
            raw.TensorListLength(input_handle=spread),
            last,
        )

    check(lists, values("float32", 3, 3))


@both_forms
def test_a_long_loop_changes_its_list_in_place(flow):
    """Copying it in each turn would take hours."""
    x = np.ones(200_000, np.float32)
    traced = Traced(lambda x: tf.scan(tf.add, x), [x], flow)
    np.testing.assert_array_equal(traced.model()(x)[0], np.cumsum(x))


def test_an_endless_loop_is_stopped_and_the_model_lives_on():
    traced = Traced(lambda x: tf.while_loop(tf.identity, tf.identity, [x]), [np.array(True)])
    model = traced.model()
    with pytest.raises(engine.Failure, match="passed 10000000 iterations"):
        model(np.array(True))
    assert not model(np.array(False))[0]


@both_forms
def test_what_fails_in_a_branch_fails_only_if_the_branch_is_taken(flow):
    def branches(x):
        return tf.cond(x, lambda: tf.gather([1.0], [5]), lambda: tf.constant([2.0]))

    model = Traced(branches, [np.array(True)], flow).model()
    assert model(np.array(False))[0] == 2
    with pytest.raises(engine.Failure, match="id 5 is not in a table"):
        model(np.array(True))


def test_a_branch_that_is_never_taken_may_have_any_ops():
    def dropout(x):
        training = v1.placeholder_with_default(False, [])
        return tf.cond(training, lambda: tf.nn.dropout(x, 0.5), lambda: x * 2)

    check(dropout, values("float32", 3), flow=1)


@pytest.mark.parametrize("in_function", [False, True])
def test_an_assertion_is_checked_if_the_engine_has_its_ops(in_function):
    def checked(x):
        checks = (
            tf.debugging.assert_less(x, 5.0, "big"),
            tf.debugging.assert_less(tf.math.digamma(x), 0.0),
        )
        with tf.control_dependencies(checks):
            return x + 1

    x = np.float32([1, 4])
    model = Traced(tf.function(checked, autograph=False) if in_function else checked, [x]).model()
    np.testing.assert_array_equal(model(x)[0], x + 1)
    with pytest.raises(engine.Failure, match=r"node '.*Assert.*assertion failed"):
        model(x * 2)


def test_a_stateful_rnn_carries_its_state_and_each_model_has_its_own():
    keras.utils.set_random_seed(0)
    x = keras.Input(batch_shape=(2, 3, 4))
    layer = keras.layers.LSTM(5, stateful=True)
    keras_model = keras.Model(
        x, keras.layers.GRU(3, stateful=True)(keras.layers.RepeatVector(2)(layer(x)))
    )
    graph_def = graphpress.load(keras_model).graph_def
    batches = [inputs(2, 3, 4, seed=seed) for seed in range(4)]
    expected = [keras_model(x).numpy() for x in batches]
    first, second = engine.Model(graph_def), engine.Model(graph_def)
    for model in (first, second):
        assert_same_results([model(x)[0] for x in batches], expected)


@pytest.mark.parametrize("resource", [False, True])
def test_a_counter_in_either_kind_of_variable(resource):
    with tf.Graph().as_default() as graph:
        x = v1.placeholder(tf.float32, [2], "input")
        total = v1.get_variable("total", initializer=[1.0, 2.0], use_resource=resource)
        with tf.control_dependencies([total.assign_add(x)]):
            lowered = total.assign_sub([0.5, 0.5])
        tf.identity(lowered * 2, "output")
    (frozen := Graph(graph.as_graph_def())).prune(["output"])
    carry(frozen, "total", np.float32([1, 2]))
    model, x = engine.Model(frozen.to_graph_def(), None, ["output"]), np.float32([1, 10])
    assert [model(x)[0].tolist() for _ in range(3)] == [[3, 23], [4, 42], [5, 61]]
    assert "not frozen" in "".join(engine.unsupported_ops(graph.as_graph_def(), ["output"]))


def test_an_update_that_the_engine_lacks_is_not_skipped():
    with tf.Graph().as_default() as graph:
        handle = tf.raw_ops.VarHandleOp(dtype=tf.float32, shape=[2], shared_name="carried_state/v")
        update = tf.raw_ops.ResourceScatterAdd(resource=handle, indices=[0], updates=[1.0])
        with tf.control_dependencies([update]):
            tf.identity(tf.raw_ops.ReadVariableOp(resource=handle, dtype=tf.float32), "output")
    assert engine.unsupported_ops(graph.as_graph_def()) == ["ResourceScatterAdd"]


def test_an_outlier_keeps_its_own_range_past_a_loop():
    """Its codes wait for the loop, and so pass from one schedule to the next."""

    def network(x, w):
        codes = tf.nn.relu(w.conv(x, 32))
        looped = tf.while_loop(
            lambda i, y: i < 2, lambda i, y: (i + 1, y * 0.9), [0, w.conv(codes, 32)]
        )[1]
        return w.conv(tf.nn.relu(w.conv(looped, 32) + codes), 32)

    graph_def, data = build(network), inputs(8, 12, 12, 3)
    result, _ = quantize(graph_def, data, max_error=np.inf)
    assert ops(result) == {"Placeholder": 1, "Int8Region": 1, "Identity": 1}
    batch = data[:3] * np.float32([1, 50, 1]).reshape(3, 1, 1, 1)
    expected, actual = run(graph_def, batch), run(result, batch)
    errors = np.square(actual - expected).sum((1, 2, 3)) / np.square(expected).sum((1, 2, 3))
    assert errors.max() < 3e-3
