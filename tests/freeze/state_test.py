"""A model that carries state or draws samples goes on doing so, and training's updates stop."""

from concurrent.futures import ThreadPoolExecutor

import keras
import numpy as np
import pytest
import tensorflow as tf
from keras import layers

import graphpress
from graphpress.freeze_graph import freeze_graph_with_def_protos
from graphpress.graph.index import Graph
from graphpress.graph.session import Runner
from support import Weights, control_flow, decibels, inputs, ops, session, v1

STREAM = inputs(8, 1, 2, 16)
ROWS = inputs(8, 1, 64)
VECTOR = [tf.TensorSpec([2], tf.float32)]
ONES = np.ones(2, "f")


def outputs_of(model, stream):
    return np.array([np.asarray(model(step)) for step in stream])


def recurrent(kind=layers.LSTM):
    keras.utils.set_random_seed(0)
    x = keras.Input(batch_shape=STREAM.shape[1:])
    return keras.Model(x, layers.Dense(64)(kind(64, stateful=True)(layers.Dense(128)(x))))


def sampling():
    keras.utils.set_random_seed(0)
    x = keras.Input((64,))
    y = layers.Dropout(0.5)(layers.Dense(64)(x), training=True)
    return keras.Model(x, layers.Dense(64)(layers.GaussianNoise(0.5)(y, training=True)))


def in_stock_tensorflow(folder):
    serve = tf.saved_model.load(folder).signatures["serving_default"]
    (key,) = serve.structured_input_signature[1]
    return lambda x: next(iter(serve(**{key: x}).values()))


@pytest.mark.parametrize("form", ["object", "export"])
@pytest.mark.parametrize(("make", "stream"), [(recurrent, STREAM), (sampling, ROWS)])
def test_keras_state_outlives_every_step(make, stream, form, log):
    source = make()
    source(stream[0])  # The state is not the initial one.
    if form == "export":
        source.export("float", verbose=False, input_signature=[tf.TensorSpec(stream.shape[1:])])
    model = graphpress.load("float" if form == "export" else source)
    expected = outputs_of(source, stream)
    steps = "remove_control_dependencies fold_constants merge_duplicate_nodes obfuscate_names"
    optimized = model.optimize().transform(steps)
    assert "Not checked" not in log.text
    for each in (model, optimized):
        assert decibels(expected, outputs_of(each, stream)) > 90

    small = model.quantize(list(stream) * 4)
    results = outputs_of(small, stream)
    assert 25 < decibels(expected, results) < 70
    small.save("small.pb"), small.save("small")
    graphpress.load("small").save("again")
    for each in (*map(graphpress.load, ("small.pb", "again")), in_stock_tensorflow("again")):
        assert decibels(results, outputs_of(each, stream)) > 90
    assert decibels(expected, outputs_of(model.quantize(mode="weights"), stream)) > 25


def test_a_keras_file_is_stateful():
    (source := recurrent(layers.GRU)).save("model.keras")
    results = outputs_of(graphpress.load("model.keras"), STREAM)
    assert decibels(outputs_of(source, STREAM), results) > 90


class Subclassed(keras.Model):
    def __init__(self):
        super().__init__()
        self.gru, self.seeds = layers.GRU(4, stateful=True), keras.random.SeedGenerator(1)

    def build(self, shape):
        self.gru.build(shape)

    def call(self, x):
        return self.gru(x) + keras.random.normal([1, 4], seed=self.seeds)


def test_xla_carries_state():
    results = outputs_of(graphpress.load(source := recurrent()).function(use_xla=True), STREAM)
    assert decibels(outputs_of(source, STREAM), results) > 90


def test_a_subclassed_model_is_stateful():
    (source := Subclassed())(STREAM[0])
    results = outputs_of(graphpress.load(source), STREAM)
    assert decibels(outputs_of(source, STREAM), results) > 90


class Sampler(layers.Layer):
    def call(self, x):
        return x + keras.random.normal(keras.ops.shape(x))


def test_the_global_seed_generator_is_carried():
    (source := keras.Sequential([keras.Input((64,)), Sampler()]))(ROWS[0])
    results = outputs_of(graphpress.load(source), ROWS)
    np.testing.assert_array_equal(results, outputs_of(source, ROWS))


class Accumulator(tf.Module):
    def __init__(self):
        self.total, self.gain = tf.Variable(ONES), tf.Variable(2.0)

    @tf.function(input_signature=VECTOR)
    def __call__(self, x):
        before = self.total + 0
        for _ in tf.range(2):
            self.total.assign_add(x * self.gain)
        return before + 100 * self.total

    @tf.function(input_signature=[])
    def clear(self):
        return self.total.assign([0.0, 0.0]) + 0


def test_signatures_share_their_state_which_can_be_reset():
    model = graphpress.load(Accumulator())
    assert ops(model.graph_def)["VarHandleOp"] == 1
    model.save("saved")
    loaded, again = tf.saved_model.load("saved"), graphpress.load("saved")
    for step, clear in [
        (loaded, loaded.clear),
        *((x, x.function("clear")) for x in (model, again)),
    ]:
        assert [step(ONES)[0], step(ONES)[0], clear()[0], step(ONES)[0]] == [501, 905, 0, 400]
    model.benchmark(ONES)
    assert model(ONES)[0] == 804
    model.reset_state()
    assert model(ONES)[0] == 501


def test_threads_lose_no_update():
    model = graphpress.load(Accumulator())
    model(ONES * 0)
    with ThreadPoolExecutor(4) as pool:
        results = sorted(each[0] for each in pool.map(model, [ONES] * 200))
    assert results == [501 + 404 * call for call in range(200)]


def test_a_generator_goes_on_from_where_it_was():
    generator = tf.random.Generator.from_seed(1)
    source = tf.function(lambda x: x + generator.normal([2]), input_signature=VECTOR)
    source(ONES)
    model = graphpress.load(source.get_concrete_function()).optimize()
    np.testing.assert_array_equal(outputs_of(model, [ONES] * 3), outputs_of(source, [ONES] * 3))


def test_a_table_keeps_what_the_model_inserts():
    module = tf.Module()
    module.table = tf.lookup.experimental.MutableHashTable(tf.string, tf.int64, 0)
    module.table.insert("old", 5)

    @tf.function(input_signature=[tf.TensorSpec([], tf.string)])
    def count(word):
        module.table.insert(word, seen := module.table.lookup(word) + 1)
        return seen

    module.count = count
    (model := graphpress.load(module).optimize()).save("saved")
    for each in (model, graphpress.load("saved"), tf.saved_model.load("saved").count):
        assert [each(word) for word in ("old", "new", "old", "new")] == [6, 1, 7, 2]
    model.reset_state()
    assert [model("new"), model("old")] == [1, 6]


def frozen(function, resource, flow=1, outputs="output", **flags):
    with tf.Graph().as_default() as graph, control_flow(flow), v1.Session() as opened:
        x = v1.placeholder(tf.float32, [2], "input")
        variable = lambda value, name: v1.Variable(value, name=name, use_resource=resource)  # noqa: E731
        tf.identity(function(x, variable), "output")
        opened.run(v1.global_variables_initializer())
        prefix = v1.train.Saver().save(opened, "./model.ckpt")
    graph_def = graph.as_graph_def()
    outputs = outputs or ",".join(node.name for node in graph_def.node)
    arguments = prefix, outputs, "", "", "", True, ""
    return freeze_graph_with_def_protos(graph_def, None, *arguments, **flags)


def running_sum(x, variable):
    return variable(ONES, "total").assign_add(x) * variable(2.0, "gain")


def variables_of(graph_def):
    return [node.name for node in graph_def.node if node.op in ("VariableV2", "VarHandleOp")]


@pytest.mark.parametrize("resource", [False, True])
def test_a_checkpoints_state_needs_no_init_step(resource):
    graph_def = frozen(running_sum, resource)
    assert variables_of(graph_def) == ["total"]
    with session(graph_def) as opened:
        assert [opened.run("output:0", {"input:0": ONES})[0] for _ in range(3)] == [4, 6, 8]
    model = graphpress.load(graph_def).optimize().quantize(np.ones((4, 2), "f"))
    assert [model(ONES)[0], model(ONES)[0], model.reset_state(), model(ONES)[0]] == [4, 6, None, 4]
    assert not variables_of(frozen(running_sum, resource, variable_names_whitelist="total,gain"))


def global_step(x, variable):
    with tf.control_dependencies([variable(0, "global_step").assign_add(1)]):
        return x + 1


def averaged_with_a_factor_of_zero(x, variable):
    mean = variable(ONES, "mean")
    momentum = tf.cond(v1.placeholder(tf.bool, [], "is_training"), lambda: 0.9, lambda: 1.0)
    with tf.control_dependencies([mean.assign_sub((mean - x) * (1 - momentum))]):
        return x - mean


def initialized_from_data(x, variable):
    scale, is_set = variable(ONES, "scale"), variable(True, "is_set")

    def initialize():
        with tf.control_dependencies([scale.assign(x), is_set.assign(True)]):
            return tf.identity(x)

    return tf.cond(tf.identity(is_set), lambda: x, initialize) * scale


@pytest.mark.parametrize(("resource", "flow"), [(False, 1), (True, 2)])
@pytest.mark.parametrize(
    "function", [global_step, averaged_with_a_factor_of_zero, initialized_from_data]
)
def test_updates_that_inference_cannot_see_are_no_state(function, resource, flow):
    assert not variables_of(frozen(function, resource, flow))


@pytest.mark.parametrize("resource", [False, True])
def test_naming_every_node_of_a_training_graph_freezes_its_weights(resource):
    def function(x, variable):
        v1.train.GradientDescentOptimizer(0.1).minimize(y := x * variable(ONES, "w"))
        return y

    assert not variables_of(frozen(function, resource, outputs=""))


def test_a_training_signature_does_not_keep_the_weights_from_8_bits():
    module, spec = tf.Module(), [tf.TensorSpec([None, 64])]
    module.weights = tf.Variable(Weights()(64, 64))
    infer = tf.function(lambda x: x @ module.weights, input_signature=spec)

    @tf.function(input_signature=spec)
    def train(x):
        with tf.GradientTape() as tape:
            loss = tf.reduce_sum(x @ module.weights)
        module.weights.assign_sub(tape.gradient(loss, module.weights))
        return loss

    tf.saved_model.save(module, "model", {"serving_default": infer, "train": train})
    assert not variables_of(graphpress.load("model").graph_def)


def test_sampling_noise_is_not_taken_for_quantization_error():
    first, second = Weights(1)(64, 64), Weights(2)(64, 64)

    @tf.function(input_signature=[tf.TensorSpec([None, 64])])
    def source(x):
        return tf.nn.dropout(x @ first + tf.random.normal(tf.shape(x)), 0.5) @ second

    model = graphpress.load(source).optimize()
    small = model.quantize(ROWS[:, 0], max_error=0.2)
    assert "Int8Region" in ops(small.graph_def)
    assert decibels(small(ROWS[0]), small(ROWS[0])) < 10
    (key,), (name,) = model.inputs.values(), model.outputs.values()
    runs = (
        Runner(Graph(x.graph_def), [name]).each({key: row} for row in ROWS) for x in (model, small)
    )
    assert decibels(*(np.array([each[name] for each in run]) for run in runs)) > 25


def test_a_runner_updates_the_state_whatever_it_fetches():
    def function(x, variable):
        total = variable(ONES, "total")
        with tf.control_dependencies([total.assign(tf.add(total, x, "inner"))]):
            return tf.identity(x) * total

    runner = Runner(Graph(frozen(function, True)), ["inner"], optimized=False)
    assert [each["inner"][0] for each in runner.each([{"input": ONES}] * 4)] == [2, 3, 4, 5]
