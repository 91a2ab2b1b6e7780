"""Stripping removes what only training needs, and leaves what inference computes."""

import numpy as np
import pytest
import tensorflow as tf

from graphpress.graph.nodes import make_constant
from graphpress.optimize_for_inference_lib import optimize_for_inference
from support import assert_same, build, inputs, ops, outputs_of, run, transform, v1

SHAPE = (2, 6, 6, 4)
X = inputs(*SHAPE)
TRAINING_OPS = {"Switch", "Merge", "If", "StatelessIf", "RandomUniform", "FusedBatchNormV3"}


def optimize(graph_def, inputs=("input",), **options):
    return optimize_for_inference(graph_def, inputs, outputs_of(graph_def), 1, **options)


def flag(name="is_training"):
    return v1.placeholder(tf.bool, [], name)


def switched(x, w, training):
    x = w.conv(x, 4)

    def in_training():
        return tf.nn.dropout(v1.nn.fused_batch_norm(x, w.positive(4), w(4))[0], 0.5)

    return tf.cond(training, in_training, lambda: w.batch_norm(x))


@pytest.mark.parametrize("flow", [1, 2])
@pytest.mark.parametrize(
    "training",
    [
        flag,
        lambda: v1.placeholder_with_default(True, [], "is_training"),
        lambda: tf.logical_not(tf.equal(flag(), False)),
        lambda: tf.cast(v1.placeholder(tf.int32, [], "is_training"), tf.bool),
    ],
)
def test_branches_on_a_training_flag_go(flow, training, log):
    graph_def = build(lambda x, w: switched(x, w, training()), SHAPE, flow=flow)
    result = optimize(graph_def)
    assert_same(graph_def, result, X, {"is_training": False})
    assert set(ops(result)) == {"Placeholder", "Const", "Conv2D", "BiasAdd", "Identity"}
    assert not result.library.function
    assert "pinned to" in log.text
    assert "Verified" in log.text


@pytest.mark.parametrize(
    "name", ["training", "phase_train", "bn/keras_learning_phase", "isTraining", "is_train_ph"]
)
def test_conventional_names(name):
    graph_def = build(lambda x, w: switched(x, w, flag(name)), SHAPE, flow=1)
    result = transform(graph_def, "strip_unused_nodes fold_batch_norms")
    assert_same(graph_def, result, X, {name: False})
    assert not TRAINING_OPS & set(ops(result))


@pytest.mark.parametrize("name", ["use_pretrained", "not_training", "constrain", "mode"])
def test_other_names_are_pinned_only_on_request(name, log):
    graph_def = build(lambda x, w: tf.cond(flag(name), lambda: x * 2, lambda: -x), SHAPE, flow=1)
    assert_same(graph_def, optimize(graph_def), {"input": X, name: True})
    assert f"must be fed too: '{name}'" in log.text
    for result in (
        optimize(graph_def, placeholder_to_const_names={name: True}),
        optimize(graph_def, placeholder_to_const_names=[f"{name}:0=True"]),
        transform(graph_def, f'strip_unused_nodes(pin="{name}=true")', verify=True),
    ):
        assert_same(graph_def, result, X, {name: True})
        assert "Switch" not in ops(result)


@pytest.mark.parametrize(
    ("pin", "message"),
    [
        ("mode", "name=value"),
        ("mod=true", "nearest are 'mode'"),
        ("mode=0.5", "no bool"),
        ("input=1", "listed as an input"),
        ("output=1", "of op Identity"),
    ],
)
def test_bad_pins(pin, message):
    graph_def = build(lambda x, w: tf.where(flag("mode"), x, -x), SHAPE)
    with pytest.raises(ValueError, match=message):
        optimize(graph_def, placeholder_to_const_names=[pin])


def test_a_flag_that_is_listed_can_still_be_fed():
    graph_def = build(lambda x, w: tf.cond(flag(), lambda: x * 2, lambda: -x), SHAPE, flow=1)
    result = optimize(graph_def, ["input", "is_training:0"])
    for value in (True, False):
        assert_same(graph_def, result, {"input": X, "is_training": value})


@pytest.mark.parametrize("flow", [1, 2])
@pytest.mark.parametrize("sign", [1, -1])
def test_a_flag_inside_other_control_flow(flow, sign):
    def function(x, w):
        training = flag()

        def step(y):
            return tf.cond(training, lambda: y + 100, lambda: tf.tanh(y) + 0.5)

        def loop():
            return tf.while_loop(lambda i, y: i < 3, lambda i, y: (i + 1, step(y)), (0, x))[1]

        outer = tf.cond(tf.reduce_sum(x) * sign > 0, loop, lambda: step(-x))
        return (
            outer,
            tf.cond(training, loop, lambda: x),
            tf.function(step)(x),
            tf.where(training, x, -x),
        )

    graph_def = build(function, SHAPE, flow=flow)
    assert_same(graph_def, optimize(graph_def), X, {"is_training": False})
    stripped = transform(graph_def, "strip_unused_nodes")
    assert_same(graph_def, stripped, X, {"is_training": False})
    assert "SelectV2" not in ops(stripped)


def test_an_output_that_only_training_has():
    graph_def = build(lambda x, w: tf.raw_ops.Switch(data=x, pred=flag())[1], SHAPE)
    with pytest.raises(ValueError, match=r"'output' is in a branch that is never taken"):
        optimize(graph_def)


def uniform(x):
    return tf.random.uniform(tf.shape(x))


DROPOUTS = {
    "2015": lambda x, keep: x * tf.math.reciprocal(keep) * tf.floor(keep + uniform(x)),
    "2017": lambda x, keep: x / keep * tf.floor(keep + uniform(x)),
    "2019": lambda x, keep: x * (1 / keep) * tf.cast(uniform(x) >= 1 - keep, tf.float32),
    "today": lambda x, keep: tf.nn.dropout(x, 1 - keep),
    "stateless": lambda x, keep: tf.nn.experimental.stateless_dropout(x, 1 - keep, [1, 2]),
}


@pytest.mark.parametrize("spelling", DROPOUTS)
@pytest.mark.parametrize(
    ("name", "is_keep"),
    [
        ("keep_prob", True),
        ("dropout_keep_rate", True),
        ("drop_rate", False),
        ("dropout_rate", True),
    ],
)
def test_dropout_goes_whatever_its_placeholder_means(spelling, name, is_keep):
    def function(x, w):
        rate = v1.placeholder(tf.float32, None, name)
        return DROPOUTS[spelling](tf.tanh(x), rate if is_keep else 1 - rate)

    result = optimize(build(function, SHAPE))
    assert set(ops(result)) == {"Placeholder", "Tanh", "Identity"}
    np.testing.assert_allclose(run(result, X), np.tanh(X), atol=1e-6)


@pytest.mark.parametrize("spelling", DROPOUTS)
def test_dropout_that_is_always_on_goes_from_a_training_graph(spelling, log):
    def function(x, w):
        tf.gradients(y := DROPOUTS[spelling](x, tf.constant(0.7)), x)
        return y

    result = optimize(build(function, SHAPE))
    np.testing.assert_array_equal(run(result, X), X)
    assert "always on" in log.text
    assert "Verified" in log.text


def test_other_dropout_that_is_always_on_stays_unless_asked(log):
    graph_def = build(lambda x, w: tf.nn.dropout(x, 0.5), SHAPE)
    assert not run(optimize(graph_def), X).all()
    assert "kept dropout" in log.text
    assert run(transform(graph_def, "strip_unused_nodes(keep_dropout=false)"), X).all()
    assert not run(transform(graph_def, "strip_unused_nodes(keep_dropout=true)"), X).all()


@pytest.mark.parametrize(
    "function",
    [
        lambda x, w: x + uniform(x),
        lambda x, w: x * tf.floor(0.5 + uniform(x)),
        lambda x, w: x / 0.5 * tf.floor(0.5 + tf.random.uniform(tf.shape(x), 0, 9)),
        lambda x, w: tf.nn.dropout(x, 1 - v1.placeholder(tf.float32, [], "share")),
    ],
)
def test_other_randomness_stays(function):
    assert "RandomUniform" in ops(optimize(build(function, SHAPE)))


@pytest.mark.parametrize("flow", [1, 2])
def test_asserts_summaries_savers_and_optimizers_go(flow):
    def function(x, w):
        labels = v1.placeholder(tf.float32, None, "labels")
        y = w.conv(x, 4)
        v1.train.AdamOptimizer().minimize(tf.reduce_sum(y * v1.Variable(1.0)))
        v1.train.Saver()
        reports = [
            v1.assert_less(y, 99.0),
            tf.Assert(tf.size(labels) > 0, [y]),
            v1.summary.histogram("y", y),
        ]
        with tf.control_dependencies(reports):
            return w.batch_norm(tf.debugging.check_numerics(y, "y"))

    graph_def = build(function, SHAPE, flow=flow)
    result = optimize(graph_def)
    assert_same(graph_def, result, X, {"labels": 1.0})
    assert ops(result) == {"Placeholder": 1, "Const": 2, "Conv2D": 1, "BiasAdd": 1, "Identity": 1}


def test_trained_ranges_of_weights_stay():
    def function(x, w):
        filter = tf.quantization.fake_quant_with_min_max_vars(w(1, 1, 4, 4), -1.0, 1.0)
        return tf.nn.conv2d(x, filter, 1, "SAME") * w(4)

    assert "FakeQuantWithMinMaxVars" in ops(optimize(build(function, SHAPE)))


def test_a_graph_that_the_original_froze_into_one_that_does_not_load():
    def function(x, w):
        mean = v1.Variable(w(4), use_resource=False, name="mean")
        return tf.cond(flag(), lambda: x - mean.assign_sub(x[0, 0, 0]), lambda: x - mean)

    graph_def = build(function, SHAPE, flow=1)
    next(node for node in graph_def.node if node.name == "mean").CopyFrom(
        make_constant("mean", X[0, 0, 0])
    )
    np.testing.assert_array_equal(run(optimize(graph_def), X), X - X[0, 0, 0])


def with_inner_inputs(x, w):
    ids = tf.abs(v1.placeholder(tf.int64, [5], "source"), name="ids")
    return tf.gather(w(8, 4), ids) * tf.reduce_sum(tf.nn.relu(x, name="inner"))


def declared(graph_def):
    placeholders = (node for node in graph_def.node if node.op == "Placeholder")
    return {
        n.name: (n.attr["dtype"].type, tf.TensorShape(n.attr["shape"].shape).as_list())
        for n in placeholders
    }


@pytest.mark.parametrize(
    ("arguments", "shapes"),
    [
        ("", {"ids": [5], "inner": [None, 6, 6, 4]}),
        (
            '(type=float, name=inner:0, type_for_name=float, shape_for_name="1,-1,9,4")',
            {"ids": [5], "inner": [1, None, 9, 4]},
        ),
    ],
)
def test_inner_inputs_keep_their_types(arguments, shapes):
    graph_def = build(with_inner_inputs, SHAPE)
    result = transform(graph_def, f"strip_unused_nodes{arguments}", ["ids:0", "inner"], verify=True)
    assert declared(result) == {
        "ids": (tf.int64, shapes["ids"]),
        "inner": (tf.float32, shapes["inner"]),
    }


def test_placeholders_stay_as_they_are():
    graph_def = build(with_inner_inputs, SHAPE)
    result = transform(
        graph_def, 'strip_unused_nodes(type=uint8, shape="1,2")', ["input", "source"]
    )
    assert (
        declared(result)
        == declared(graph_def)
        == declared(optimize(graph_def, ["input", "source"]))
    )


@pytest.mark.parametrize("names", [["parts"], ["parts:1"], ["parts:0", "parts:1"]])
def test_one_placeholder_cannot_stand_for_several_outputs(names):
    graph_def = build(lambda x, w: tf.subtract(*tf.split(x, 2, name="parts")), SHAPE)
    with pytest.raises(ValueError, match="'parts' becomes a placeholder"):
        optimize(graph_def, names)


def test_a_very_deep_chain():
    graph_def = build(lambda x, w: x, [4])
    previous = "input"
    for index in range(20_000):
        node = graph_def.node.add(
            name=f"n{index}", op=("Identity", "Neg")[index % 2], input=[previous]
        )
        node.attr["T"].type, previous = 1, node.name
    graph_def.node[1].input[0] = previous
    result = optimize(graph_def, verify=False)
    assert ops(result) == {"Placeholder": 1, "Neg": 10_000, "Identity": 1}
